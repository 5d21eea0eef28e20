"""Print side-by-side timings: `python -m benchmarks.speed [area ...]`, where an area is a module in this folder."""

import importlib
import sys
from pathlib import Path

from rich.console import Console
from rich.table import Table


def main() -> None:
    modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    areas = sys.argv[1:] or [path.stem for path in modules if "def comparisons(" in path.read_text(encoding="utf-8")]
    table = Table("Job", "Peer", "Ours (s)", "Peer (s)", "Ratio", "Target")
    console = Console(width=None if sys.stdout.isatty() else 180)
    for area in areas:
        with console.status(f"Timing {area}"):
            for row in importlib.import_module(f"{__package__}.{area}").comparisons():
                verdict = "" if row.target is None else f"{row.target:.3g}×" + " missed" * (row.ratio < row.target)
                seconds = f"{row.our_seconds:.3g}", f"{row.peer_seconds:.3g}"
                table.add_row(row.job, row.peer, *seconds, f"{row.ratio:,.2f}×", verdict)
        table.add_section()
    console.print(table)


if __name__ == "__main__":
    main()

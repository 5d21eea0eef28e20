"""Print side-by-side timings: `python -m benchmarks.speed [area ...]`, where an area is a module in this folder."""

import importlib
import sys
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.speed.timing import Comparison
from markov_gym.checks import unknown_name


def _cells(row: Comparison) -> list[str]:
    verdict = "" if row.target is None else f"{row.target:.3g}×" + " missed" * (row.ratio < row.target)
    return [row.job, row.peer, f"{row.our_seconds:.3g}", f"{row.peer_seconds:.3g}", f"{row.ratio:,.2f}×", verdict]


def main() -> None:
    modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    areas = [path.stem for path in modules if "def comparisons(" in path.read_text(encoding="utf-8")]
    for area in set(sys.argv[1:]).difference(areas):
        sys.exit(str(unknown_name("area", area, areas)))
    table = Table("Job", "Peer", "Ours (s)", "Peer (s)", "Ratio", "Target")
    console = Console(width=None if sys.stdout.isatty() else 180)
    try:
        for area in sys.argv[1:] or areas:
            with console.status(f"Timing {area}"):
                for row in importlib.import_module(f"{__package__}.{area}").comparisons():
                    table.add_row(*_cells(row))
            table.add_section()
    finally:  # a failure or Ctrl-C keeps what has been measured
        console.print(table)


if __name__ == "__main__":
    main()

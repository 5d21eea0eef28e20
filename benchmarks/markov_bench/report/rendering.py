"""From a figure to SVG and PDF files with a legend, and to an image for the page, which sets its legends as text."""

import io
import re
from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D, Bbox

from markov_bench.report.fonts import SmallFont
from markov_bench.report.sections import Picture
from markov_bench.report.styles import Style
from markov_bench.report.tables import printable

_POINTS = 72
"""In an inch."""
_ROW, _SAMPLE, _GAP, _MARGIN = 0.17, 0.3, 0.08, 0.05
"""In inches: a legend's row, its piece of line, the space after that, and the margin of a file."""


def rendered(picture: Picture, styles: Mapping[str, Style], font: SmallFont) -> tuple[bytes, dict[str, bytes]]:
    """The SVG for the page, and the files for a paper by their suffix."""
    figure, agents = picture.figure, picture.agents
    names = [figure.text(0, 0, printable(agent), parse_math=False, va="center_baseline") for agent in agents]
    font.apply_to(figure)
    if not agents:
        box = figure.get_tightbbox().padded(_MARGIN)
        files = {suffix: _saved(figure, suffix, box) for suffix in ("svg", "pdf")}
        return files["svg"], files

    # A grid of our own, since Matplotlib's legend lays itself out several times at each drawing, which is slow.
    width, height = figure.get_size_inches()
    inches = Affine2D().scale(1 / width, 1 / height) + figure.transFigure
    column = _SAMPLE + 3 * _GAP + max(name.get_window_extent().width for name in names) / figure.dpi
    columns = max(1, min(len(agents), int(width / column)))
    rows, left = -(-len(agents) // columns), max(_MARGIN, (width - columns * column) / 2)
    for index, (agent, name) in enumerate(zip(agents, names, strict=True)):
        x, y = left + column * (index // rows), -_ROW * (index % rows + 0.7)
        look = styles[agent].as_line(markevery=[1], transform=inches)
        figure.add_artist(Line2D([x, x + _SAMPLE / 2, x + _SAMPLE], [y] * 3, **look))
        name.set(position=(x + _SAMPLE + _GAP, y), transform=inches)
    box = Bbox.from_extents(0, -_ROW * (rows + 0.2) - _MARGIN, max(width, left + column), height)
    files = {suffix: _saved(figure, suffix, box) for suffix in ("svg", "pdf")}
    return _cropped(files["svg"], figure), files


def _cropped(svg: bytes, figure: Figure) -> bytes:
    """The same drawing, seen through a window of the figure's own size, which leaves the legend out."""
    width, height = figure.get_size_inches() * _POINTS
    window = f'width="{width:g}pt" height="{height:g}pt" viewBox="0 0 {width:g} {height:g}"'
    return re.sub(rb'width="[^"]*" height="[^"]*" viewBox="[^"]*"', window.encode(), svg, count=1)


def _saved(figure: Figure, suffix: str, box: Bbox) -> bytes:
    content, undated = io.BytesIO(), {"Date" if suffix == "svg" else "CreationDate": None}
    figure.savefig(content, format=suffix, bbox_inches=box, metadata=undated)
    return content.getvalue()

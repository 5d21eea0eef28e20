"""Each agent's colour, marker and line, the same in every figure and table of a report."""

import collections
from typing import Any, NamedTuple

from markov_bench.results import Results

_OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
PALETTE = (*_OKABE_ITO, "#332288", "#882255", "#999933", "#000000", "#AA4499", "#117733", "#CC6677")
"""Okabe and Ito's colours without the pale yellow, and six of Paul Tol's. Markers repeat what colour says."""
_GREY = "#8A8F98"
_MARKERS = {
    "o": "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "s": "M-3.5-3.5h7v7h-7z",
    "^": "M0-4.5l4.5 8h-9z",
    "D": "M0-5l5 5-5 5-5-5z",
    "v": "M0 4.5l4.5-8h-9z",
    "<": "M-4.5 0l8-4.5v9z",
    ">": "M4.5 0l-8-4.5v9z",
}
"""Matplotlib's name for each marker, and its outline in SVG."""


class Style(NamedTuple):
    colour: str
    marker: str
    line: str

    @property
    def outline(self) -> str:
        return _MARKERS.get(self.marker, "")

    @property
    def fill(self) -> str:
        """Markers on a dashed line are hollow, since markers close together hide the dashes."""
        return "#FFFFFF" if self.line == "--" else self.colour

    def as_line(self, **changes: Any) -> dict[str, Any]:
        """Keywords for Matplotlib."""
        look = {"color": self.colour, "marker": self.marker, "markerfacecolor": self.fill, "linestyle": self.line}
        return look | changes


def styles_of(results: Results) -> dict[str, Style]:
    """Agents that meet on a problem get different colours while there are enough. SB3's lines are dashed."""
    problems = collections.defaultdict(set)
    for entry in results.manifest["entries"]:
        if entry["role"] != "reference":
            problems[entry["agent"]].add(entry["problem"])
    styles: dict[str, Style] = {}
    for index, (agent, facts) in enumerate(results.agents.items()):
        if agent == "RandomAgent":
            styles[agent] = Style(_GREY, "", ":")
            continue
        used = [style.colour for style in styles.values()]
        rivals = [style.colour for other, style in styles.items() if problems[other] & problems[agent]]
        colour = min(PALETTE, key=lambda colour: (rivals.count(colour), used.count(colour)))
        styles[agent] = Style(colour, list(_MARKERS)[index % len(_MARKERS)], "--" if facts["sb3"] else "-")
    return styles

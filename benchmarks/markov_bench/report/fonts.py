"""The figures' font, cut down once for a whole report.

Matplotlib embeds the glyphs that a PDF uses, and finding them in all of DejaVu Sans takes longer than drawing it.
"""

import string
from pathlib import Path

from fontTools import subset  # type: ignore[import-untyped]
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

FAMILY = "DejaVu Sans"
_ALWAYS = frozenset(string.printable + "\N{MINUS SIGN}")
"""Enough for tick labels, which have no text until they are drawn."""


class SmallFont:
    """Keeps its files in `folder`, which must last until the figures are saved."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[frozenset[str], Path] = {}

    def apply_to(self, figure: Figure) -> None:
        texts = figure.findobj(Text)
        path = self._file(_ALWAYS.union(*(text.get_text() for text in texts)))
        for text in texts:
            text.get_fontproperties().set_file(path)

    def _file(self, characters: frozenset[str]) -> Path:
        if characters not in self._files:
            options = subset.Options(glyph_names=True, notdef_outline=True, legacy_kern=True)
            options.drop_tables += ["FFTM", "MATH"]
            if characters == _ALWAYS:  # only other scripts need shaping
                options.drop_tables += ["GDEF", "GPOS", "GSUB"]
            self._files[characters] = path = self._folder / f"{len(self._files)}.ttf"
            with subset.load_font(str(font_manager.findfont(FAMILY)), options) as font:
                subsetter = subset.Subsetter(options)
                subsetter.populate(unicodes=map(ord, characters))
                subsetter.subset(font)
                font.save(path)
        return self._files[characters]

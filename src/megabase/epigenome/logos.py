"""Sequence logos."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from megabase.core.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.path import Path

# The customary green, blue, orange and red, in Okabe and Ito's colour-blind-safe shades.
_COLOURS = {"A": "#009E73", "C": "#0072B2", "G": "#E69F00", "T": "#D55E00"}
_LETTER_WIDTH = 0.92


def draw_logo(axes: "Axes", heights: Floats) -> None:
    """Stack letters of signed `heights`, (4, length) in the order ACGT, at x = 1, 2, ...

    The largest letter is outermost, and negative ones hang below the axis. Sets both limits.
    """
    from matplotlib.collections import PathCollection
    from matplotlib.path import Path
    from matplotlib.ticker import MaxNLocator

    heights = np.nan_to_num(np.asarray(heights, dtype=np.float64))
    letters = list(_COLOURS)
    paths, colours = [], []
    for position, column in enumerate(heights.T, start=1):
        above = below = 0.0
        for base in np.argsort(np.abs(column), kind="stable"):
            height = column[base]
            if height > 0:
                bottom, above = above, above + height
            elif height < 0:
                bottom = below = below + height
            else:
                continue
            glyph = _glyph(letters[base])
            corner = (position - _LETTER_WIDTH / 2, bottom)
            paths.append(
                Path(
                    np.multiply(glyph.vertices, (_LETTER_WIDTH, abs(height))) + corner, glyph.codes
                )
            )
            colours.append(_COLOURS[letters[base]])
    axes.add_collection(PathCollection(paths, facecolors=colours, linewidths=0), autolim=False)
    low = heights.clip(max=0).sum(axis=0).min(initial=0)
    high = heights.clip(min=0).sum(axis=0).max(initial=0)
    axes.set_xlim(0.5, max(heights.shape[1], 1) + 0.5)
    axes.set_ylim(1.05 * low, 1.05 * high if high > low else 1)
    axes.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True))
    axes.grid(False)
    if low < 0:
        axes.axhline(0, color="0.4", linewidth=0.6)


def information_heights(probabilities: Floats) -> Floats:
    """Letter heights in bits for (4, length) probabilities (Schneider and Stephens 1990)."""
    logs = np.log2(np.where(probabilities > 0, probabilities, 1))
    return np.asarray(probabilities * (2 + (probabilities * logs).sum(axis=0)))


@cache
def _glyph(letter: str) -> "Path":
    """The letter's outline, stretched to fill the unit square."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.path import Path
    from matplotlib.textpath import TextPath

    text = TextPath(
        (0, 0), letter, size=1, prop=FontProperties(family="DejaVu Sans", weight="bold")
    )
    box = text.get_extents()
    return Path((np.asarray(text.vertices) - box.min) / box.size, text.codes)

"""One look for every figure."""

from typing import Any

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, YELLOW, GREY = "#CC79A7", "#56B4E9", "#F0E442", "#8C8C8C"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, "#000000")

SETTINGS: dict[str, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "image.cmap": "viridis",
    # A dollar sign in an ID is text. Logarithmic axes then need plain tick labels.
    "text.parse_math": False,
    "text.usetex": False,
}


def shorten(name: object, limit: int = 28) -> str:
    """An ID cut in the middle to fit a label."""
    text = str(name)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit - 1) // 2 :]}"


def distinct_colours(count: int) -> list[str]:
    """A colour for each of `count` groups: the palette, or a rainbow where that is too short."""
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return [to_hex(colormaps["turbo"]((i + 0.5) / count)) for i in range(count)]

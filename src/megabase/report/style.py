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
    # A figure is laid out once, whatever the user's matplotlibrc asks for.
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    # A dollar sign in an ID is text. Logarithmic axes then need plain tick labels.
    "text.parse_math": False,
    "text.usetex": False,
}


def shorten(name: object, limit: int = 28) -> str:
    """An ID cut in the middle to fit a label."""
    text = str(name)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit - 1) // 2 :]}"


def distinct_colours(count: int) -> list[str]:
    """A colour for each of `count` groups: the palette, then its tints and shades, which
    colour-blind readers tell apart by lightness. They repeat after 29."""
    hues = PALETTE[:-1]
    mixes = ((255, 0.6), (0, 0.45), (255, 0.82))
    colours = [*PALETTE, *(_mixed(hue, *mix) for mix in mixes for hue in hues)]
    return [colours[group % len(colours)] for group in range(count)]


def _mixed(colour: str, grey: int, share: float) -> str:
    channels = (round(value + share * (grey - value)) for value in bytes.fromhex(colour[1:]))
    return f"#{bytes(channels).hex()}"

"""Methylation, chromatin signal, regulatory elements, motifs and sequence models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from megabase.epigenome import sequence
    from megabase.epigenome.binding import MotifsResult, motifs
    from megabase.epigenome.cpgs import MethylationResult, methylation
    from megabase.epigenome.enhancers import ElementsResult, LinksResult, elements, links
    from megabase.epigenome.histones import ExpressionResult, expression
    from megabase.epigenome.tracks import SignalResult, signal

__all__ = [
    "ElementsResult",
    "ExpressionResult",
    "LinksResult",
    "MethylationResult",
    "MotifsResult",
    "SignalResult",
    "elements",
    "expression",
    "links",
    "methylation",
    "motifs",
    "sequence",
    "signal",
]

_PACKAGES = {
    "binding": ("MotifsResult", "motifs"),
    "cpgs": ("MethylationResult", "methylation"),
    "enhancers": ("ElementsResult", "LinksResult", "elements", "links"),
    "histones": ("ExpressionResult", "expression"),
    "tracks": ("SignalResult", "signal"),
}


def __getattr__(name: str) -> Any:
    # Each part loads on first use, so that only the two with networks wait for PyTorch.
    if name == "sequence":
        return import_module(f"{__name__}.{name}")
    for package, names in _PACKAGES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{package}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

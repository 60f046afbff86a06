"""The heavy statistics of cohort genomics, on a GPU or without one."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from megabase.core.errors import InputError, MegabaseError, ResourceError
from megabase.core.version import VERSION

if TYPE_CHECKING:
    from megabase import expression, networks, predict, qtl, signatures

__version__ = VERSION
__all__ = [
    "InputError",
    "MegabaseError",
    "ResourceError",
    "expression",
    "networks",
    "predict",
    "qtl",
    "signatures",
]


def __getattr__(name: str) -> ModuleType:
    # Areas load on first use, so that `megabase --help` imports nothing heavy.
    if name in __all__:
        return import_module(f"megabase.{name}")
    raise AttributeError(f"module 'megabase' has no attribute {name!r}")

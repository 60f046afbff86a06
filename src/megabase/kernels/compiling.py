"""How megabase compiles a Numba function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code for later runs."""
    return _compile(function, set())


def compiled_sums(function: Function) -> Function:
    """As `compiled`, with leave to reorder sums so that they vectorise. NaN keeps its meaning."""
    return _compile(function, {"reassoc", "contract", "nsz"})


def compiled_inline(function: Function) -> Function:
    """As `compiled`, for a piece of a hot loop that makes no array. It counts no references."""
    return _compile(function, set(), forceinline=True, _nrt=False)


def _compile(function: Function, fastmath: set[str], **extra: bool) -> Function:
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath, **extra}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder that Numba may write to, as in a read-only container
        return cast(Function, numba.njit(**options)(function))

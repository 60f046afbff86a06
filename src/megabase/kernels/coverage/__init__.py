"""Adding intervals with values into the bins of windows on one chromosome."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from megabase.core.arrays import Floats, Integers
from megabase.runtime.backend import Backend

__all__ = ["COUNT", "MAX", "SUM", "AddIntervals", "coverage_for"]

SUM, COUNT, MAX = range(3)
"""A bin gains value × shared bases, gains 1, or keeps the largest value."""

AddIntervals: TypeAlias = Callable[
    [Floats, Integers, Integers, Integers, Integers, Floats, Integers, int], None
]
"""(totals, firsts, widths, starts, ends, values, columns, rule) changes `totals` in place.

`totals` is windows × columns × bins in float64. Window w begins at `firsts[w]`, and its bins have
`widths[w]` bases. Intervals are half-open, not empty, and sorted by start; they may overlap.
"""


def coverage_for(backend: Backend) -> AddIntervals:
    # Decoding the files is nearly all the work, so a GPU would only add copies.
    if backend.kernels == "reference":
        from megabase.kernels.coverage import reference

        backend.record("coverage", "reference")
        return partial(reference.add_intervals, device=backend.torch_device())
    from megabase.kernels.coverage import cpu

    backend.record("coverage", "cpu")
    return cpu.add_intervals

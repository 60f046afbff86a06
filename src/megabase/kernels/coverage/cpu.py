"""Each window walks over the intervals that reach it."""

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.kernels.compiling import compiled
from megabase.kernels.coverage import COUNT, SUM


def add_intervals(
    totals: Floats,
    firsts: Integers,
    widths: Integers,
    starts: Integers,
    ends: Integers,
    values: Floats,
    columns: Integers,
    rule: int,
) -> None:
    lows = np.searchsorted(np.maximum.accumulate(ends), firsts, "right")
    highs = np.searchsorted(starts, firsts + widths * totals.shape[2])
    _walk(totals, firsts, widths, lows, highs, starts, ends, values, columns, rule)


@compiled
def _walk(
    totals: Floats,
    firsts: Integers,
    widths: Integers,
    lows: Integers,
    highs: Integers,
    starts: Integers,
    ends: Integers,
    values: Floats,
    columns: Integers,
    rule: int,
) -> None:
    for window in range(len(firsts)):
        first, width = firsts[window], widths[window]
        for interval in range(lows[window], highs[window]):
            start = max(starts[interval] - first, 0)
            end = min(ends[interval] - first, width * totals.shape[2])
            column, value = columns[interval], values[interval]
            while start < end:
                at = start // width
                stop = min((at + 1) * width, end)
                if rule == SUM:
                    totals[window, column, at] += value * (stop - start)
                elif rule == COUNT:
                    totals[window, column, at] += 1
                else:
                    totals[window, column, at] = max(totals[window, column, at], value)
                start = stop

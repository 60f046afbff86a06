"""Agglomerative clustering by the nearest-neighbour chain (Müllner 2011), in Numba.

Every merge depends on the last, so this runs on the host whatever the device. Unlike SciPy's
version it works on a square matrix, whose rows are contiguous and may be float32.
"""

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.kernels.compiling import compiled

LINKAGES = ("single", "complete", "average", "ward")
_SINGLE, _COMPLETE, _AVERAGE = range(3)


@compiled
def chain_merges(distances: Floats, linkage: int) -> Floats:
    """A point of either cluster and the height of each merge, unsorted. Overwrites the input."""
    count = len(distances)
    merges, sizes = np.empty((count - 1, 3)), np.ones(count)
    active, chain, length = np.arange(count), np.empty(count, np.int64), 0
    for step in range(count - 1):
        alive = active[: count - step]
        if length == 0:
            chain[0], length = alive[0], 1
        while True:
            last, before = chain[length - 1], chain[length - 2] if length > 1 else -1
            nearest = _nearest(distances[last], alive, last, before)
            if nearest == before:
                break
            chain[length] = nearest
            length += 1
        length -= 2
        gone, kept = min(last, nearest), max(last, nearest)
        merges[step, 0], merges[step, 1], merges[step, 2] = gone, kept, distances[gone, kept]
        _merge(distances, alive, sizes, gone, kept, linkage)
    return merges


@compiled
def _nearest(row: Floats, alive: Integers, own: int, preferred: int) -> int:
    """A tie goes to the chain's previous cluster, so that the chain cannot run in a circle."""
    nearest, least = preferred, row[preferred] if preferred >= 0 else np.inf
    for other in alive:
        if row[other] < least and other != own:
            nearest, least = other, row[other]
    return nearest


@compiled
def _merge(
    distances: Floats, alive: Integers, sizes: Floats, gone: int, kept: int, linkage: int
) -> None:
    """Lance and Williams' update of the distances to `kept`. `gone` leaves `alive`."""
    left, right, height = sizes[gone], sizes[kept], float(distances[gone, kept])
    filled = 0
    for other in alive:
        if other == gone:
            continue
        alive[filled] = other
        filled += 1
        a, b, size = (
            np.float64(distances[gone, other]),
            np.float64(distances[kept, other]),
            sizes[other],
        )
        if linkage == _SINGLE:
            merged = min(a, b)
        elif linkage == _COMPLETE:
            merged = max(a, b)
        elif linkage == _AVERAGE:
            merged = (left * a + right * b) / (left + right)
        else:
            squares = (left + size) * a * a + (right + size) * b * b - size * height * height
            merged = np.sqrt(abs(squares) / (left + right + size))
        distances[kept, other] = merged
    for other in alive[:filled]:
        distances[other, kept] = distances[kept, other]
    sizes[kept] += left

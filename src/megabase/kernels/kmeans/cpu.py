"""k-means in Numba: Lloyd's iterations with Elkan's bounds, and Hartigan's single moves."""

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.kernels.compiling import compiled, compiled_sums


def lloyd(points: Floats, centres: Floats, tolerance: float, iterations: int) -> Integers:
    centres = centres.copy()
    labels = np.zeros(len(points), np.int32)
    upper = np.full(len(points), np.inf, points.dtype)
    lower = np.zeros((len(points), len(centres)), points.dtype)
    drift = np.zeros(len(centres), points.dtype)
    sums, sizes = cluster_sums(points, labels, len(centres))
    for _ in range(iterations):
        _assign(points, centres, drift, labels, upper, lower, sums, sizes)
        moved = np.where(sizes[:, None] > 0, sums / sizes.clip(1)[:, None], centres)
        steps = ((moved - centres) ** 2).sum(axis=1)
        centres[:] = moved
        drift += np.sqrt(steps)
        if steps.sum() <= tolerance:
            break
    _assign(points, centres, drift, labels, upper, lower, sums, sizes)
    return labels


@compiled_sums
def _squared(points: Floats, i: int, centres: Floats, j: int) -> float:
    total = centres.dtype.type(0)
    for axis in range(points.shape[1]):
        step = points[i, axis] - centres[j, axis]
        total += step * step
    return total  # type: ignore[return-value]


@compiled
def _move(points: Floats, i: int, old: int, new: int, sums: Floats, sizes: Integers) -> None:
    for axis in range(points.shape[1]):
        sums[old, axis] -= points[i, axis]
        sums[new, axis] += points[i, axis]
    sizes[old] -= 1
    sizes[new] += 1


@compiled_sums
def _assign(
    points: Floats,
    centres: Floats,
    drift: Floats,
    labels: Integers,
    upper: Floats,
    lower: Floats,
    sums: Floats,
    sizes: Integers,
) -> None:
    """Give each point its nearest centre, skipping those that its bounds rule out (Elkan 2003).

    Bounds are stored relative to `drift`, the length of each centre's path, so they need no update.
    """
    for i in range(len(points)):
        old = own = labels[i]
        best, is_exact = upper[i] + drift[own], False
        for j in range(len(centres)):
            if j == old or lower[i, j] - drift[j] >= best:
                continue
            if not is_exact:
                best, is_exact = np.sqrt(_squared(points, i, centres, own)), True
                lower[i, own] = best + drift[own]
                if lower[i, j] - drift[j] >= best:
                    continue
            distance = np.sqrt(_squared(points, i, centres, j))
            lower[i, j] = distance + drift[j]
            if distance < best:
                best, own = distance, j
        if is_exact:
            upper[i], labels[i] = best - drift[own], own
        if own != old:
            _move(points, i, old, own, sums, sizes)


@compiled
def cluster_sums(points: Floats, labels: Integers, count: int) -> tuple[Floats, Integers]:
    """Each cluster's sum of points, in float64, and its size."""
    sums, sizes = np.zeros((count, points.shape[1])), np.zeros(count, np.int64)
    for i in range(len(points)):
        own = labels[i]
        sizes[own] += 1
        for axis in range(points.shape[1]):
            sums[own, axis] += points[i, axis]
    return sums, sizes


def within_squares(points: Floats, labels: Integers, count: int) -> float:
    """The inertia: the sum of the squared distances to the clusters' means."""
    sums, sizes = cluster_sums(points, labels, count)
    return _within(points, labels, sums / sizes.clip(1)[:, None])


@compiled_sums
def _within(points: Floats, labels: Integers, centres: Floats) -> float:
    total = 0.0
    for i in range(len(points)):
        total += _squared(points, i, centres, labels[i])
    return total


def hartigan(points: Floats, labels: Integers, count: int, passes: int) -> None:
    """Move single points, in `labels`, while that lowers the inertia (Hartigan 1975)."""
    sums, sizes = cluster_sums(points, labels, count)
    centres = (sums / sizes.clip(1)[:, None]).astype(points.dtype)
    for _ in range(passes):
        if not _hartigan_pass(points, labels, centres, sums, sizes):
            break


@compiled_sums
def _hartigan_pass(
    points: Floats, labels: Integers, centres: Floats, sums: Floats, sizes: Integers
) -> bool:
    moved = False
    for i in range(len(points)):
        old = own = labels[i]
        if sizes[old] < 2:
            continue
        best = _squared(points, i, centres, old) * sizes[old] / (sizes[old] - 1) * (1 - 1e-6)
        for j in range(len(centres)):
            cost = _squared(points, i, centres, j) * sizes[j] / (sizes[j] + 1)
            if j != old and cost < best:
                best, own = cost, j
        if own != old:
            labels[i], moved = own, True
            _move(points, i, old, own, sums, sizes)
            for axis in range(points.shape[1]):
                centres[old, axis] = sums[old, axis] / sizes[old]
                centres[own, axis] = sums[own, axis] / sizes[own]
    return moved

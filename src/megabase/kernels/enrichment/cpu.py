"""Enrichment scores of random gene sets in Numba, and a random walk among high-scoring sets."""

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.kernels.compiling import compiled, compiled_sums


@compiled
def extremes(weights: Floats, ranks: Integers) -> tuple[float, float]:
    """The highest and lowest points of the running sum for a set's ascending ranks."""
    total = 0.0
    for rank in ranks:
        total += weights[rank]
    rise, fall = 1 / total, 1 / (len(weights) - len(ranks))
    hits = high = low = 0.0
    for i in range(len(ranks)):
        missed = (ranks[i] - i) * fall
        low = min(low, hits * rise - missed)
        hits += weights[ranks[i]]
        high = max(high, hits * rise - missed)
    return high, low


@compiled
def null_scores(weights: Floats, draws: Integers, sizes: Integers) -> Floats:
    scores = np.empty((len(draws), len(sizes)))
    ranks = np.empty(draws.shape[1], draws.dtype)
    for row in range(len(draws)):
        filled = 0
        for column in range(len(sizes)):
            while filled < sizes[column]:
                rank, place = draws[row, filled], filled
                while place > 0 and ranks[place - 1] > rank:
                    ranks[place] = ranks[place - 1]
                    place -= 1
                ranks[place] = rank
                filled += 1
            high, low = extremes(weights, ranks[:filled])
            scores[row, column] = high if high > -low else low
    return scores


@compiled
def walk_above(
    weights: Floats, sets: Integers, bar: float, leaving: Integers, entering: Integers
) -> Floats:
    """Swap genes in each set (a row of ascending ranks) while its highest point stays above `bar`.

    `leaving` (places in the set) and `entering` (ranks) are sets × steps, and uniformly random.
    Returns the sets' highest and lowest points, as sets × 2.
    """
    count, size = sets.shape
    fall = 1 / (len(weights) - size)
    hits, misses = np.empty(size), np.empty(size)
    points = np.empty((count, 2))
    for row in range(count):
        ranks = sets[row]
        _tally(weights, ranks, hits, misses, 0)
        for step in range(leaving.shape[1]):
            out, new = leaving[row, step], entering[row, step]
            place = _place(ranks, new)
            if place < size and ranks[place] == new:
                continue
            lost, gained = weights[ranks[out]], weights[new]
            total = hits[-1] - lost + gained
            # A hit is above the bar if hits - slope × misses > level. The swap shifts both terms
            # alike for all hits before, between and after the two genes.
            slope, level = total * fall, total * bar
            own = (hits[place - 1] if place else 0.0) + gained - slope * (new - place)
            if out < place:
                first, last, shift, own = out, place, -lost - slope, own - lost - slope
                between, after = (out + 1, place), place
            else:
                first, last, shift = place, out + 1, gained + slope
                between, after = (place, out), last
            if (
                own > level
                or _any_above(hits, misses, 0, first, slope, level)
                or _any_above(hits, misses, between[0], between[1], slope, level - shift)
                or _any_above(hits, misses, after, size, slope, level + lost - gained)
            ):
                _swap(ranks, out, place, new)
                _tally(weights, ranks, hits, misses, first)
        points[row, 0], points[row, 1] = extremes(weights, ranks)
    return points


@compiled
def _place(ranks: Integers, rank: int) -> int:
    below = 0
    for i in range(len(ranks)):
        below += ranks[i] < rank
    return below


@compiled_sums
def _any_above(
    hits: Floats, misses: Floats, first: int, last: int, slope: float, level: float
) -> bool:
    found = 0
    for i in range(np.uint64(first), np.uint64(last)):
        found += hits[i] - slope * misses[i] > level
    return found > 0


@compiled
def _swap(ranks: Integers, out: int, place: int, new: int) -> None:
    for i in range(out, place - 1):
        ranks[i] = ranks[i + 1]
    for i in range(out, place, -1):
        ranks[i] = ranks[i - 1]
    ranks[place - 1 if out < place else place] = new


@compiled
def _tally(weights: Floats, ranks: Integers, hits: Floats, misses: Floats, first: int) -> None:
    """From the `first` hit on, the weight of the hits so far and the number of misses."""
    total = hits[first - 1] if first else 0.0
    for i in range(first, len(ranks)):
        total += weights[ranks[i]]
        hits[i], misses[i] = total, ranks[i] - i

"""Arithmetic on half-open intervals, with all chromosomes laid far apart on one line."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from megabase.core.arrays import Booleans, Integers
from megabase.core.errors import examples
from megabase.io.ids import match_chromosomes

CHROMOSOME_SPAN = 1 << 40


def on_line(table: pd.DataFrame, chromosomes: Sequence[str]) -> tuple[Integers, Integers, Integers]:
    """Starts, ends and rows of the intervals that have a length and a known chromosome."""
    codes, names = pd.factorize(table["chrom"])
    matched = match_chromosomes(names, chromosomes)
    numbers = pd.Index(chromosomes).get_indexer([matched.get(name, "") for name in names])[codes]
    starts, ends = table["start"].to_numpy(), table["end"].to_numpy()
    kept = np.flatnonzero((numbers >= 0) & (ends > starts))
    shifts = numbers[kept].astype(np.int64) * CHROMOSOME_SPAN
    return starts[kept] + shifts, ends[kept] + shifts, kept


def off_line(starts: Integers, ends: Integers, chromosomes: Sequence[str]) -> pd.DataFrame:
    """The columns chrom (categorical), start and end."""
    numbers, own = np.divmod(starts, CHROMOSOME_SPAN)
    chrom = pd.Categorical.from_codes(numbers, list(chromosomes))
    return pd.DataFrame({"chrom": chrom, "start": own, "end": own + (ends - starts)})


def no_chromosome(table: pd.DataFrame, chromosomes: Sequence[str], holding: str) -> str:
    """The message for a table of which nothing lies on the line."""
    return (
        f"No chromosome of {table.attrs['name']} ({examples(table['chrom'].unique())}) has "
        f"{holding} ({examples(chromosomes)}). Use the same names in both."
    )


def merge(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """The union, as sorted intervals that do not touch."""
    if len(starts) == 0:
        return starts, ends
    order = np.argsort(starts)
    starts, reached = starts[order], np.maximum.accumulate(ends[order])
    gaps = starts[1:] > reached[:-1]
    return starts[np.append(True, gaps)], reached[np.append(gaps, True)]


def overlaps_any(
    starts: Integers, ends: Integers, other_starts: Integers, other_ends: Integers
) -> Booleans:
    """Which intervals share a base with one of the others."""
    begun = np.searchsorted(np.sort(other_starts), ends, "left")
    return np.asarray(begun > np.searchsorted(np.sort(other_ends), starts, "right"))


def expand(first: Integers, last: Integers) -> tuple[Integers, Integers]:
    """Each i, paired with each number from first[i] up to but without last[i]."""
    counts = np.maximum(last - first, 0)
    owners = np.repeat(np.arange(len(first)), counts)
    return owners, np.arange(len(owners)) + (first - (np.cumsum(counts) - counts))[owners]


def overlapping_pairs(
    starts: Integers, ends: Integers, other_starts: Integers, other_ends: Integers
) -> tuple[Integers, Integers]:
    """The positions of the intervals and others that share a base. `other_starts` ascend."""
    first = np.searchsorted(np.maximum.accumulate(other_ends), starts, "right")
    own, other = expand(first, np.searchsorted(other_starts, ends, "left"))
    shared = other_ends[other] > starts[own]
    return own[shared], other[shared]


def intersect(
    starts: Integers, ends: Integers, other_starts: Integers, other_ends: Integers
) -> tuple[Integers, Integers, Integers]:
    """The pieces of intervals within sorted disjoint others, and each piece's interval."""
    own, other = overlapping_pairs(starts, ends, other_starts, other_ends)
    return (
        np.maximum(starts[own], other_starts[other]),
        np.minimum(ends[own], other_ends[other]),
        own,
    )


def nearest(points: Integers, others: Integers) -> Integers:
    """The position of the closest of the ascending `others`; the earlier of two as close."""
    after = np.searchsorted(others, points).clip(max=len(others) - 1)
    before = (after - 1).clip(min=0)
    is_before = np.abs(points - others[before]) <= np.abs(others[after] - points)
    return np.where(is_before, before, after)


def strongest_apart(points: Integers, ranks: Integers, distance: int) -> Integers:
    """The positions chosen by taking the highest rank, dropping all that is closer, and repeating.

    `points` ascend and `ranks` are distinct. Each round takes, all at once, every point that
    leads its own bin of width `distance` and both bins beside it.
    """
    left = np.arange(len(points))
    chosen = [left[:0]]
    while len(left):
        bins = points[left] // distance
        first = np.flatnonzero(np.diff(bins, prepend=bins[0] - 1))
        best = np.maximum.reduceat(ranks[left], first)
        is_beside = np.diff(bins[first]) == 1
        beaten = np.append(is_beside & (best[1:] > best[:-1]), False)
        beaten[1:] |= is_beside & (best[:-1] > best[1:])
        leads = np.repeat(np.where(beaten, -1, best), np.diff(first, append=len(left)))
        chosen.append(left[ranks[left] == leads])
        taken = points[chosen[-1]]
        left = left[np.abs(points[left] - taken[nearest(points[left], taken)]) >= distance]
    return np.sort(np.concatenate(chosen))

"""Genotypes with realistic linkage: every haplotype is a mosaic of a few hundred founders.

The founders are the leaves of a coalescent tree that changes along the chromosome, and a variant
is a mutation on one of its branches. Neighbours on one branch are in perfect linkage. The rates
below are set so that linkage resembles that of common variants in Europeans: at 358 samples,
nearly half of the variants repeat one of the 64 before them.
"""

from collections.abc import Iterator

import numpy as np

from megabase.core.arrays import Array, Booleans

_FOUNDERS = 256
_MIN_CARRIERS = 15  # Founders with the rarer allele, which keeps frequencies above about 5%.
_SEGMENT = 16  # Variants between two chances to recombine.
_HOT_SPOT_CHANCE = 0.2
_HOT_SPOT_SWITCHES = 0.3  # The share of haplotypes that change founder there.
_WARM_SPOT_CHANCE = 0.4
_WARM_SPOT_SWITCHES = 0.01
_REGRAFTED_FOUNDERS = 4
_MUTATED_VARIANTS = 0.25
_MUTATED_HAPLOTYPES = 0.008
_REF_IS_DERIVED = 0.15
_BITS = np.arange(8, dtype=np.uint8)[:, None]


class _Genealogy:
    """A coalescent tree, drawn so that the leaves under each branch lie side by side."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._leaf_of_founder = random.permutation(_FOUNDERS)
        # Going back in time, a random pair of neighbouring lineages joins at each event.
        lineages = np.arange(_FOUNDERS, 1, -1)
        times = np.cumsum(random.exponential(2 / (lineages * (lineages - 1))))
        starts, births = list(range(_FOUNDERS + 1)), [0.0] * _FOUNDERS
        branches = []
        for time, left in zip(times.tolist(), random.integers(lineages - 1).tolist(), strict=True):
            branches += [(starts[at], starts[at + 1], time - births[at]) for at in (left, left + 1)]
            del starts[left + 1], births[left + 1]
            births[left] = time
        self._starts, self._stops, lengths = np.array(branches).T
        carriers = self._stops - self._starts
        is_common = np.minimum(carriers, _FOUNDERS - carriers) >= _MIN_CARRIERS
        self._cumulative_length = np.cumsum(lengths * is_common)

    def regraft(self) -> None:
        """Move a few related founders elsewhere in the tree, as an old recombination does."""
        leaves = self._leaf_of_founder
        count = min(self._random.geometric(1 / _REGRAFTED_FOUNDERS), _FOUNDERS // 2)
        source, target = self._random.integers(_FOUNDERS - count + 1, size=2)
        founders = np.argsort(leaves)
        moved = slice(source, source + count)
        leaves[np.insert(np.delete(founders, moved), target, founders[moved])] = np.arange(
            _FOUNDERS
        )

    def mutate(self, count: int) -> Booleans:
        """Which founders carry the ALT allele of new variants: count x founders."""
        points = self._random.random(count) * self._cumulative_length[-1]
        branch = np.searchsorted(self._cumulative_length, points, side="right")[:, None]
        leaves = self._leaf_of_founder
        derived = (leaves >= self._starts[branch]) & (leaves < self._stops[branch])
        carriers: Booleans = derived ^ (self._random.random((count, 1)) < _REF_IS_DERIVED)
        return carriers


def chromosome_calls(samples: int, variants: int, random: np.random.Generator) -> Iterator[Array]:
    """The ALT allele counts along one chromosome, in int8 blocks of variants x samples."""
    copied = random.integers(_FOUNDERS, size=2 * samples)
    genealogy = _Genealogy(random)
    for start in range(0, variants, _SEGMENT):
        spot = random.random()
        if spot < _HOT_SPOT_CHANCE:
            genealogy = _Genealogy(random)
            _switch_founders(copied, _HOT_SPOT_SWITCHES, random)
        elif spot < _HOT_SPOT_CHANCE + _WARM_SPOT_CHANCE:
            genealogy.regraft()
            _switch_founders(copied, _WARM_SPOT_SWITCHES, random)
        # Eight variants a byte, so that one look-up for each haplotype fetches all eight.
        packed = np.packbits(genealogy.mutate(_SEGMENT), axis=0, bitorder="little")
        haplotypes = (packed.take(copied, axis=1)[:, None] >> _BITS).reshape(_SEGMENT, -1)
        haplotypes &= 1
        _add_recent_mutations(haplotypes, random)
        calls = haplotypes[:, :samples] + haplotypes[:, samples:]
        yield calls[: variants - start].view(np.int8)


def _switch_founders(copied: Array, share: float, random: np.random.Generator) -> None:
    count = random.binomial(len(copied), share)
    copied[random.integers(len(copied), size=count)] = random.integers(_FOUNDERS, size=count)


def _add_recent_mutations(haplotypes: Array, random: np.random.Generator) -> None:
    variants, count = haplotypes.shape
    mutated = np.flatnonzero(random.random(variants) < _MUTATED_VARIANTS)
    rows = np.repeat(mutated, random.binomial(count, _MUTATED_HAPLOTYPES, size=len(mutated)))
    haplotypes[rows, random.integers(count, size=len(rows))] ^= 1

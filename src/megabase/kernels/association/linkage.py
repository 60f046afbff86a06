"""Planning the walk along the linkage.

Neighbouring variants are nearly the same vector, so a variant's product with a phenotype is the
sum of one or two earlier products and a few of the phenotype's values. A plan writes that down as
steps over a table whose rows are first the samples and then the variants' products:

    table[target] = Σ factor × table[source]

Exact repeats get no step. Because the phenotypes are centred, constants drop out, and a variant
can be counted by its rarer allele. Many samples are cut into slabs that stay in cache, and a
variant then has one step in each slab.
"""

from typing import Any, NamedTuple

import numpy as np

from megabase.core.arrays import Array, Floats, Integers
from megabase.kernels.compiling import compiled, compiled_sums

LOOKBACK = 64
_RING = LOOKBACK + 1
_MAX_PARENTS = 3
SLAB = 1024
# Parents are chosen on this many samples, by dosages rounded to thousandths.
_COMPARED_SAMPLES, _CODE_OF_ONE = 1024, 1000
# Below this, a difference between float32 dosages is their own rounding.
_SAME = 2.5e-7
# A chain is cut before its rounding error passes that of a plain sum of this many terms.
_ERROR_TERMS = 2048
# A term costs about as much as two samples of the dense product.
_MOST_TERMS_PER_SAMPLE = 0.4


class Steps(NamedTuple):
    """Step s has the terms bounds[s] … bounds[s + 1] − 1."""

    bounds: Integers
    sources: Integers
    factors: Floats
    targets: Integers


class Plan(NamedTuple):
    """Steps slab by slab, and in each slab by distinct variant."""

    steps: Steps
    slabs: int
    table_rows: int
    distinct: Integers
    """The first row of each distinct variant."""
    stand_in: Integers
    """For each row, the distinct variant with the same |r|."""
    parents: Integers
    """distinct × _MAX_PARENTS; −1 for none."""


def plan_walk(dosages: Floats) -> Plan | None:
    """The plan for variants × samples, or None where the dense product would be faster."""
    samples = dosages.shape[1]
    slabs = -(-samples // SLAB)
    bounds = np.linspace(0, samples, slabs + 1).astype(np.int64)
    distinct, stand_in, parents, signs, shifts, counts = _choose_parents(dosages, bounds)
    if counts.sum() > _MOST_TERMS_PER_SAMPLE * samples * len(distinct):
        return None
    # With one slab a product is needed only briefly, and a ring keeps those in cache.
    slots = _RING if slabs == 1 else len(distinct)
    targets = (samples + np.arange(len(distinct)) % slots).astype(np.int32)
    counts[1:] += 1
    counts[-1] += (parents >= 0).sum(axis=1)
    ends = np.concatenate([[0], np.cumsum(counts)])
    steps = Steps(
        ends, np.empty(ends[-1], np.int32), np.empty(ends[-1], np.float32), np.tile(targets, slabs)
    )
    _write_terms(dosages, distinct, parents, signs, shifts, bounds, steps)
    return Plan(steps, slabs, samples + slots, distinct, stand_in, parents)


def direct_steps(dosages: Floats, plan: Plan, which: Integers) -> Steps:
    """Steps that compute some distinct variants from the samples alone, to enter a plan midway."""
    rows = dosages[plan.distinct[which]]
    flipped = _flipped(rows)
    rows[flipped] = 2 - rows[flipped]
    variants, samples = np.nonzero(rows)
    bounds = np.searchsorted(variants, np.arange(len(which) + 1))
    return Steps(
        bounds, samples.astype(np.int32), rows[variants, samples], plan.steps.targets[which]
    )


@compiled
def _flipped(rows: Floats) -> Array:
    return np.array([_is_flipped(rows[row]) for row in range(len(rows))], dtype=np.bool_)


@compiled_sums
def _is_flipped(row: Floats) -> bool:
    # Counted in integers, so that every caller decides alike.
    lean = 0
    for sample in range(len(row)):
        lean += int(row[sample] > 1.5) - int(row[sample] < 0.5)
    return lean > 0


@compiled_sums
def _add_counts(total: Floats, row: Floats, sign: float) -> None:
    """total += sign × the row's count of its rarer allele."""
    offset, factor = (2 * sign, -sign) if _is_flipped(row) else (0.0, sign)
    for sample in range(len(row)):
        total[sample] += offset + factor * row[sample]


@compiled_sums
def _remainder(
    out: Floats,
    dosages: Floats,
    row: int,
    distinct: Integers,
    parents: Integers,
    signs: Floats,
    shift: float,
) -> None:
    out[:] = -shift
    _add_counts(out, dosages[row], 1.0)
    for k in range(_MAX_PARENTS):
        if parents[k] >= 0:
            _add_counts(out, dosages[distinct[parents[k]]], -float(signs[k]))


@compiled_sums
def _count_and_square(values: Floats) -> tuple[int, float]:
    count, square = 0, 0.0
    for index in range(len(values)):
        count += abs(values[index]) > _SAME
        square += values[index] * values[index]
    return count, square


@compiled
def _mismatches(left: Integers, parent: Integers) -> tuple[Any, Any, Any]:
    """How many entries stay non-zero in left − parent, left + parent and left + parent − 2."""
    minus = plus = complement = np.int16(0)
    for sample in range(len(left)):
        total = np.int16(left[sample] + parent[sample])
        minus = np.int16(minus + (left[sample] != parent[sample]))
        plus = np.int16(plus + (total != 0))
        complement = np.int16(complement + (total != 2 * _CODE_OF_ONE))
    return np.int64(minus), np.int64(plus), np.int64(complement)


@compiled
def _pursue(
    left: Integers, compared: int, codes: Integers, count: int, parents: Integers, signs: Floats
) -> float:
    """Greedily take recent variants out of `left`. Fills parents and signs; returns the shift."""
    shift = 0.0
    remaining = 0
    for sample in range(len(left)):
        remaining += left[sample] != 0
    for k in range(_MAX_PARENTS):
        best, way = -1, 0
        # A parent is itself one term, so it must save more than one. A repeat always pays.
        fewest = max(remaining - 1, 1) if k == 0 else remaining - 1
        for parent in range(count - 1, max(count - LOOKBACK, 0) - 1, -1):
            if fewest <= 0:
                break
            minus, plus, complement = _mismatches(left, codes[parent % _RING])
            # Rows are padded with zeros to whole vectors, and those never sum to 2.
            mismatches = (minus, plus, complement - (len(left) - compared))
            for option in range(3):
                if mismatches[option] < fewest:
                    best, way, fewest = parent, option, mismatches[option]
        if best < 0:
            break
        sign, constant = (1 if way == 0 else -1), (2 if way == 2 else 0)
        parents[k], signs[k], remaining = best, sign, fewest
        shift += constant
        code = codes[best % _RING]
        for sample in range(compared):
            left[sample] -= sign * code[sample] + constant * _CODE_OF_ONE
    return shift


@compiled
def _choose_parents(
    dosages: Floats, bounds: Integers
) -> tuple[Array, Array, Array, Array, Array, Array]:
    variants, samples = dosages.shape
    stride = -(-samples // _COMPARED_SAMPLES)
    compared = -(-samples // stride)
    width = -(-compared // 64) * 64
    codes, left = np.zeros((_RING, width), np.int16), np.zeros(width, np.int16)
    distinct, stand_in = np.empty(variants, np.int64), np.empty(variants, np.int64)
    parents = np.empty((variants, _MAX_PARENTS), np.int64)
    signs, shifts = np.zeros((variants, _MAX_PARENTS), np.float32), np.zeros(variants)
    counts, errors = np.zeros((len(bounds) - 1, variants), np.int64), np.zeros(variants)
    own, rest = np.empty(samples), np.empty(samples)
    count = 0
    for row in range(variants):
        chosen, code = parents[count], codes[count % _RING]
        chosen[:] = -1
        _remainder(own, dosages, row, distinct, chosen, signs[count], 0.0)
        for sample in range(compared):
            code[sample] = left[sample] = np.int16(own[sample * stride] * _CODE_OF_ONE + 0.5)
        shift = _pursue(left, compared, codes, count, chosen, signs[count])
        _remainder(rest, dosages, row, distinct, chosen, signs[count], shift)
        terms, rest_square = _count_and_square(rest)
        if terms == 0 and chosen[0] >= 0 and chosen[1] < 0:
            stand_in[row] = chosen[0]
            continue
        own_terms, own_square = _count_and_square(own)
        inherited = 0.0
        for parent in chosen:
            inherited += errors[parent] if parent >= 0 else 0.0
        error = np.sqrt(inherited**2 + terms * rest_square / 2 + own_square)
        if terms >= own_terms or error**2 > max(_ERROR_TERMS, 4 * samples) * own_square / 2:
            chosen[:], shift = -1, 0.0
            rest[:] = own
            error = np.sqrt(own_terms * own_square / 2)
        for slab in range(len(bounds) - 1):
            counts[slab, count] = _count_and_square(rest[bounds[slab] : bounds[slab + 1]])[0]
        distinct[count], stand_in[row], shifts[count], errors[count] = row, count, shift, error
        count += 1
    return distinct[:count], stand_in, parents[:count], signs, shifts, counts[:, :count].copy()


@compiled
def _write_terms(
    dosages: Floats,
    distinct: Integers,
    parents: Integers,
    signs: Floats,
    shifts: Floats,
    bounds: Integers,
    steps: Steps,
) -> None:
    rest = np.empty(dosages.shape[1])
    ends, sources, factors, targets = steps
    for variant in range(len(distinct)):
        _remainder(
            rest,
            dosages,
            distinct[variant],
            distinct,
            parents[variant],
            signs[variant],
            shifts[variant],
        )
        term = 0
        for slab in range(len(bounds) - 1):
            term = ends[slab * len(distinct) + variant]
            for sample in range(bounds[slab], bounds[slab + 1]):
                if abs(rest[sample]) > _SAME:
                    sources[term], factors[term] = sample, rest[sample]
                    term += 1
            # The large terms come last, so that they are rounded once.
            if slab > 0:
                sources[term], factors[term] = targets[variant], 1
                term += 1
        for k in range(_MAX_PARENTS):
            if parents[variant, k] >= 0:
                sources[term + k], factors[term + k] = (
                    targets[parents[variant, k]],
                    signs[variant, k],
                )

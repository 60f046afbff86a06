"""The loops that run a plan (see `linkage`) on LANES phenotypes at a time."""

from typing import Any

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.kernels.association.interface import LEAST_LENGTH_SQUARED
from megabase.kernels.association.linkage import Steps
from megabase.kernels.compiling import compiled
from megabase.kernels.simd import (
    REGISTER_LANES,
    REGISTERS,
    absolute,
    any_above,
    load,
    maximum,
    multiply,
    multiply_add,
    splat,
    store,
)

# Eight registers hold a running sum: enough independent additions to hide their latency.
LANES = 8 * REGISTER_LANES
# The projection keeps this many rows of sums in registers, each PANEL_LANES wide.
PANEL_ROWS = 6
_PANEL_LANES = REGISTER_LANES * REGISTERS // 8
_PANEL_DEPTH = 384


@compiled
def _step(table: Floats, steps: Steps, step: int) -> Any:
    total = splat(0.0, LANES)
    for term in range(np.uint64(steps.bounds[step]), np.uint64(steps.bounds[step + 1])):
        row = load(table, np.int64(steps.sources[term]) * LANES, LANES)
        total = multiply_add(row, splat(steps.factors[term], LANES), total)
    store(table, np.int64(steps.targets[step]) * LANES, total)
    return total


@compiled
def _walk_early_slabs(table: Floats, steps: Steps, slabs: int, first: int, count: int) -> int:
    """Run all slabs but the last for `count` variants. Returns the first step of the last."""
    per_slab = len(steps.targets) // slabs
    for slab in range(slabs - 1):
        for step in range(slab * per_slab + first, slab * per_slab + first + count):
            _step(table, steps, step)
    return (slabs - 1) * per_slab + first


@compiled
def _walk_to_maxima(
    table: Floats, steps: Steps, slabs: int, first: int, scale: Floats, largest: Floats
) -> None:
    start = _walk_early_slabs(table, steps, slabs, first, len(scale))
    best = load(largest, 0, LANES)
    for variant in range(len(scale)):
        product = absolute(_step(table, steps, start + variant))
        best = maximum(multiply(product, splat(scale[variant], LANES)), best)
    store(largest, 0, best)


@compiled
def _add_panel(out: Floats, row: int, panel: Floats, rows: Floats, begin: int, end: int) -> None:
    """out[row : row + 6] += panel[begin:end].T @ rows[begin:end]."""
    for lane in range(0, LANES, _PANEL_LANES):
        at = row * LANES + lane
        a = b = c = d = e = f = splat(0.0, _PANEL_LANES)
        for k in range(np.uint64(begin), np.uint64(end)):
            x = load(rows, np.int64(k) * LANES + lane, _PANEL_LANES)
            a = multiply_add(x, splat(panel[k, 0], _PANEL_LANES), a)
            b = multiply_add(x, splat(panel[k, 1], _PANEL_LANES), b)
            c = multiply_add(x, splat(panel[k, 2], _PANEL_LANES), c)
            d = multiply_add(x, splat(panel[k, 3], _PANEL_LANES), d)
            e = multiply_add(x, splat(panel[k, 4], _PANEL_LANES), e)
            f = multiply_add(x, splat(panel[k, 5], _PANEL_LANES), f)
        _add_to(out, at, a)
        _add_to(out, at + LANES, b)
        _add_to(out, at + 2 * LANES, c)
        _add_to(out, at + 3 * LANES, d)
        _add_to(out, at + 4 * LANES, e)
        _add_to(out, at + 5 * LANES, f)


@compiled
def _add_to(out: Floats, at: int, vector: Any) -> None:
    store(out, at, multiply_add(vector, splat(1.0, _PANEL_LANES), load(out, at, _PANEL_LANES)))


def panels(matrix: Floats) -> Floats:
    """Columns in groups of six, padded with zeros: groups × rows × 6, float32."""
    rows, columns = matrix.shape
    padded = np.zeros((rows, -(-columns // PANEL_ROWS) * PANEL_ROWS), dtype=np.float32)
    padded[:, :columns] = matrix
    return np.ascontiguousarray(padded.reshape(rows, -1, PANEL_ROWS).swapaxes(0, 1))


@compiled
def _project(table: Floats, onto: Floats, back: Floats, loadings: Floats) -> None:
    samples = onto.shape[1]
    loadings[:] = 0
    for begin in range(0, samples, _PANEL_DEPTH):
        end = min(begin + _PANEL_DEPTH, samples)
        for group in range(len(onto)):
            _add_panel(loadings, group * PANEL_ROWS, onto[group], table, begin, end)
    # The last group runs over into rows of products, and adds zeros there.
    for group in range(len(back)):
        _add_panel(table, group * PANEL_ROWS, back[group], loadings, 0, back.shape[1])


@compiled
def permutation_maxima(
    table: Floats,
    loadings: Floats,
    values: Floats,
    orders: Integers,
    onto: Floats,
    back: Floats,
    entry: Steps,
    entry_scale: Floats,
    steps: Steps,
    slabs: int,
    first: int,
    scale: Floats,
    r2: Floats,
) -> None:
    """Fill r2 (tiles × TILE) for the permutations in `orders` (tiles × samples × TILE).

    `onto` is panels(basis) and `back` panels(−basis.T). The `entry` steps come first, and then
    the plan from distinct variant `first` on.
    """
    largest, squares = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for tile in range(len(orders)):
        for lane in range(0, orders.shape[2], LANES):
            for sample in range(len(values)):
                for k in range(LANES):
                    table[sample, k] = values[orders[tile, sample, np.uint64(lane + k)]]
            _project(table, onto, back, loadings)
            lengths = _lengths_squared(table, len(values), squares)
            largest[:] = 0
            _walk_to_maxima(table, entry, 1, 0, entry_scale, largest)
            _walk_to_maxima(table, steps, slabs, first, scale, largest)
            for k in range(LANES):
                r2[tile, lane + k] = np.float64(largest[k]) ** 2 / lengths[k]


@compiled
def _lengths_squared(table: Floats, samples: int, squares: Floats) -> Floats:
    lengths = np.full(LANES, LEAST_LENGTH_SQUARED)
    for begin in range(0, samples, _PANEL_DEPTH):
        total = splat(0.0, LANES)
        for sample in range(begin, min(begin + _PANEL_DEPTH, samples)):
            row = load(table, sample * LANES, LANES)
            total = multiply_add(row, row, total)
        store(squares, 0, total)
        for k in range(LANES):
            lengths[k] += squares[k]
    return lengths


@compiled
def maxima(table: Floats, steps: Steps, slabs: int, scale: Floats) -> Floats:
    """The largest |r| in each lane of the phenotypes that fill the table's first rows."""
    largest = np.zeros(LANES, np.float32)
    _walk_to_maxima(table, steps, slabs, 0, scale, largest)
    return largest


@compiled
def pairs_above(
    table: Floats, steps: Steps, slabs: int, scale: Floats, bar: Floats, found: Integers
) -> int:
    """Write variant × LANES + lane to `found` wherever |r| > bar[lane], and return the count."""
    start = _walk_early_slabs(table, steps, slabs, 0, len(scale))
    lanes, count = np.empty(LANES, np.float32), 0
    for variant in range(len(scale)):
        r = multiply(absolute(_step(table, steps, start + variant)), splat(scale[variant], LANES))
        if any_above(r, load(bar, 0, LANES)):
            store(lanes, 0, r)
            for lane in range(LANES):
                if lanes[lane] > bar[lane]:
                    found[count] = variant * LANES + lane
                    count += 1
    return count

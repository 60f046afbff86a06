# mypy: disable-error-code="untyped-decorator"
"""The Triton programs of the Poisson update of one factor, `own`, in values ≈ own otherᵀ.

Factors are padded with zeros to WIDTH components and to whole blocks of rows, which no update
changes. The work on a row of `own` is cut into splits, whose shares are added in a fixed order.
Every number that may change between launches is read from the device, so a graph can replay them.
"""

import triton
import triton.language as tl

from megabase.kernels.nmf.interface import EPSILON, LARGEST_STEP

CONSTANTS = ("phi", "b", "c", "dispersion", "sparsity", "momentum", "l2_w", "l2_h")
"""The fields of the `Model`, as they lie in the float64 vector `model`."""
_PHI, _B, _C, _DISPERSION, _SPARSITY, _MOMENTUM, _L2 = map(tl.constexpr, range(7))
# The float64 vector `status` holds the last change of λ, the iterations done and the tolerance.
_CHANGE, _DONE, _TOLERANCE = map(tl.constexpr, range(3))
# `totals` has three rows for w, then three for h: Σ x, the prior's penalty, and sparsity's pull.
_EPSILON, _LARGEST_STEP = tl.constexpr(EPSILON), tl.constexpr(LARGEST_STEP)


@triton.jit
def _rounded(x: tl.tensor) -> tl.tensor:
    """To the 11 significant bits of TF32."""
    return ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


@triton.jit
def _split_dot(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a·b from three TF32 products of high and low parts, which keep 22 bits and float32's range.

    The parts are rounded here, so the interpreter shows their error. Tensor cores truncate as they
    add, so this starts from zero and the caller keeps the running sum.
    """
    a_high, b_high = _rounded(a), _rounded(b)
    total = tl.dot(_rounded(a - a_high), b_high, input_precision="tf32")
    total = tl.dot(a_high, _rounded(b - b_high), total, input_precision="tf32")
    return tl.dot(a_high, b_high, total, input_precision="tf32")


@triton.jit(do_not_specialize=["steps"])
def dense_terms(
    values: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    model: tl.tensor,
    gains: tl.tensor,
    losses: tl.tensor,
    steps: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    WEIGHTED: tl.constexpr,
) -> None:
    """One split's share of (values / mean) other, for a block of rows. The mean stays on the chip.

    `values` has steps · STEP columns. If WEIGHTED, negative values are held out, the dispersion
    applies, and `losses` gets the share of weights · other.
    """
    block, split, splits = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    rows, inner, components = tl.arange(0, ROWS), tl.arange(0, STEP), tl.arange(0, WIDTH)
    cells = rows[:, None] * WIDTH + components[None, :]
    x = tl.load(own + block * ROWS * WIDTH + cells)
    values += (block * ROWS + rows[:, None]) * steps * STEP + inner[None, :]
    other += inner[:, None] * WIDTH + components[None, :]
    dispersion = tl.load(model + _DISPERSION).to(tl.float32)
    gain, loss = tl.zeros((ROWS, WIDTH), tl.float32), tl.zeros((ROWS, WIDTH), tl.float32)
    first, last = steps.to(tl.int64) * split // splits, steps.to(tl.int64) * (split + 1) // splits
    for step in range(first, last):
        y = tl.load(other + step * STEP * WIDTH)
        counts = tl.load(values + step * STEP)
        mean = _split_dot(x, tl.trans(y)) + _EPSILON
        ratio = counts / mean
        if WEIGHTED:
            weights = tl.where(counts < 0, 0.0, 1 / (1 + dispersion * mean))
            ratio *= weights
            loss += _split_dot(weights, y)
        gain += _split_dot(ratio, y)
    share = (split.to(tl.int64) * tl.num_programs(0) + block) * ROWS * WIDTH
    tl.store(gains + share + cells, gain)
    if WEIGHTED:
        tl.store(losses + share + cells, loss)


@triton.jit(do_not_specialize=["height", "divided"])
def sparse_terms(
    bounds: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    shares: tl.tensor,
    height: tl.tensor,
    divided: tl.tensor,
    WIDTH: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    """One split's share of Σ value / mean × (row of other), over the stored entries of one row.

    `own` has `height` rows with its padding. Unless `divided`, the rows of `other` are just summed.
    """
    row, split, splits = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    components = tl.arange(0, WIDTH)
    start = tl.load(bounds + row)
    count = tl.load(bounds + row + 1) - start
    stop = start + count * (split + 1) // splits
    x = tl.load(own + row * WIDTH + components)
    total = tl.zeros((ENTRIES, WIDTH), tl.float32)
    for first in range(start + count * split // splits, stop, ENTRIES):
        entries = first + tl.arange(0, ENTRIES)[:, None]
        at = tl.load(columns + entries, entries < stop, 0).to(tl.int64) * WIDTH
        y = tl.load(other + at + components[None, :], entries < stop, 0.0)
        mean = tl.sum(y * x[None, :], 1, keep_dims=True) + _EPSILON
        ratio = tl.load(values + entries, entries < stop, 0.0) / mean
        total += y * tl.where(divided != 0, ratio, 1.0)
    share = (split.to(tl.int64) * height + row) * WIDTH
    tl.store(shares + share + components, tl.sum(total, 0))


@triton.jit
def _added(shares: tl.tensor, splits: tl.tensor, stride: tl.tensor) -> tl.tensor:
    total = tl.load(shares)
    for split in tl.range(1, splits, loop_unroll_factor=4):
        total += tl.load(shares + split * stride)
    return total


@triton.jit
def _moved_on(x: tl.tensor, before: tl.tensor, momentum: tl.tensor) -> tl.tensor:
    step = x / before
    step = tl.where(step == step, step, 1.0)
    step = tl.minimum(tl.maximum(step, 1 / _LARGEST_STEP), _LARGEST_STEP)
    return tl.maximum(x * (1 + momentum * (step - 1)), tl.minimum(x, _EPSILON))


@triton.jit(do_not_specialize=["side", "blocks", "splits", "sign"])
def update_factor(
    state: tl.tensor,
    plain: tl.tensor,
    gains: tl.tensor,
    losses: tl.tensor,
    model: tl.tensor,
    status: tl.tensor,
    relevance: tl.tensor,
    totals: tl.tensor,
    parts: tl.tensor,
    side: tl.tensor,
    blocks: tl.tensor,
    splits: tl.tensor,
    sign: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Update w (side 0) or h (side 1), move it on, and give this program's part of its `totals`.

    The denominator is the other factor's sum if `sign` is 0, the losses if it is 1, and that sum
    less the losses if it is −1. After convergence nothing is done.
    """
    if tl.load(status + _CHANGE) >= tl.load(status + _TOLERANCE):
        components = tl.arange(0, WIDTH)[None, :]
        cells = tl.arange(0, ROWS)[:, None] * WIDTH + components
        l2, stride = tl.load(model + _L2 + side) != 0, blocks.to(tl.int64) * ROWS * WIDTH
        sparsity = tl.load(model + _SPARSITY).to(tl.float32)
        momentum = tl.load(model + _MOMENTUM).to(tl.float32)
        prior = (tl.load(model + _PHI) / tl.load(relevance + components)).to(tl.float32)
        other_sum = tl.load(totals + (1 - side) * 3 * WIDTH + components).to(tl.float32)
        pull_on_w = tl.load(totals + 5 * WIDTH + components).to(tl.float32)
        sums = tl.zeros((ROWS, WIDTH), tl.float64)
        penalties, pulls = sums, sums
        for block in range(tl.program_id(0).to(tl.int64), blocks, tl.num_programs(0)):
            at = block * ROWS * WIDTH + cells
            x = tl.load(state + at)
            below = tl.broadcast_to(tl.where(sign == 1, 0.0, other_sum), (ROWS, WIDTH))
            if sign != 0:
                below = tl.maximum(below + sign * _added(losses + at, splits, stride), 0.0)
            below += tl.where(side == 0, pull_on_w, sparsity / (1 + x * other_sum) * other_sum)
            below += tl.where(l2, prior * x, prior)
            ratio = _added(gains + at, splits, stride) / (below + _EPSILON)
            ratio = tl.where(ratio < float("inf"), ratio, 1 / _EPSILON)
            new = x * tl.where(l2, tl.sqrt(ratio), ratio)
            if momentum > 0:
                new = tl.where(x < _EPSILON, 0.0, tl.where(new < _EPSILON, _EPSILON, new))
                ahead = _moved_on(new, tl.load(plain + at), momentum)
                tl.store(plain + at, new)
                tl.store(state + at, ahead)
                new = tl.where(side == 0, ahead, new)  # w moves on before λ is set, h after.
            else:
                new = tl.where(new < _EPSILON, 0.0, new)
                tl.store(state + at, new)
            sums += new.to(tl.float64)
            penalties += tl.where(l2, new * new / 2, new).to(tl.float64)
            pulls += (sparsity / (1 + new * other_sum) * new).to(tl.float64)
        part = parts + tl.program_id(0) * 3 * WIDTH + components
        tl.store(part, tl.sum(sums, 0, keep_dims=True))
        tl.store(part + WIDTH, tl.sum(penalties, 0, keep_dims=True))
        tl.store(part + 2 * WIDTH, tl.sum(pulls, 0, keep_dims=True))


@triton.jit(do_not_specialize=["side", "count"])
def total_factor(
    model: tl.tensor,
    status: tl.tensor,
    relevance: tl.tensor,
    totals: tl.tensor,
    parts: tl.tensor,
    side: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """A single program adds up a factor's `count` parts. After w's, it sets λ and the status."""
    if tl.load(status + _CHANGE) >= tl.load(status + _TOLERANCE):
        components = tl.arange(0, WIDTH)
        sums = tl.zeros((ROWS, WIDTH), tl.float64)
        penalties, pulls = sums, sums
        for first in range(0, count, ROWS):
            rows = first + tl.arange(0, ROWS)[:, None]
            part = parts + rows * 3 * WIDTH + components[None, :]
            sums += tl.load(part, rows < count, 0.0)
            penalties += tl.load(part + WIDTH, rows < count, 0.0)
            pulls += tl.load(part + 2 * WIDTH, rows < count, 0.0)
        total, penalty = totals + side * 3 * WIDTH + components, tl.sum(penalties, 0)
        tl.store(total, tl.sum(sums, 0))
        tl.store(total + WIDTH, penalty)
        tl.store(total + 2 * WIDTH, tl.sum(pulls, 0))
        if side == 0:
            penalty += tl.load(totals + 4 * WIDTH + components)
            old, done = tl.load(relevance + components), tl.load(status + _DONE)
            new = (penalty + tl.load(model + _B)) / tl.load(model + _C)
            moves = tl.abs(new - old) / (old + _EPSILON)
            overall = tl.sum(moves)  # A maximum would pass over a NaN, which must stop the fit.
            change = tl.where(overall == overall, tl.max(moves), overall)
            tl.debug_barrier()  # Every thread has read what is now overwritten.
            tl.store(relevance + components, new)
            tl.store(status + _CHANGE, change)
            tl.store(status + _DONE, done + 1)

# mypy: disable-error-code="untyped-decorator"
"""PANDA's Triton programs.

A factor of a product is scaled by a power of two and split into a high and a low float16, which
together hold 22 bits. The network comes already split, and padded with zeros to whole blocks.
"""

import triton
import triton.language as tl

from megabase.kernels.panda.interface import TINY

_TINY = tl.constexpr(TINY)


@triton.jit
def _split_dot(
    a_high: tl.tensor, a_low: tl.tensor, b_high: tl.tensor, b_low: tl.tensor
) -> tl.tensor:
    """Tensor cores truncate as they add, so this starts from zero and the caller keeps the sum."""
    return tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high)))


@triton.jit
def _tanimoto(dots: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    return dots / tl.sqrt(rows[:, None] - tl.abs(dots) + (columns + _TINY)[None, :])


@triton.jit
def _store_moments(
    sums: tl.tensor,
    stride: tl.tensor,
    similarity: tl.tensor,
    counted: tl.tensor,
    counts: tl.tensor,
    AXIS: tl.constexpr,
) -> None:
    """Στ and Στ². Squares are taken about the block's mean, so the variance survives float32."""
    total, counts = tl.sum(similarity, AXIS), tl.maximum(counts, 1)
    deviations = tl.where(counted, similarity - tl.expand_dims(total / counts, AXIS), 0.0)
    spread, wide = tl.sum(deviations * deviations, AXIS), total.to(tl.float64)
    tl.store(sums, wide)
    tl.store(sums + stride, spread.to(tl.float64) + wide * wide / counts.to(tl.float64))


@triton.jit(do_not_specialize=["height", "first_row", "first_column", "depth", "blocks"])
def blend_tile(
    tile: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    scale: tl.tensor,
    squares: tl.tensor,
    sums: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    depth: tl.tensor,
    stride: tl.tensor,
    blocks: tl.tensor,
    alpha: tl.tensor,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Blend τ into one block of the tile, and give that block's share of the sums.

    `sums` is 2 (of rows, of columns) × 3 (τ, τ², C²) × blocks × (blocks · BLOCK).
    """
    down, across = tl.program_id(1), tl.program_id(0)
    local, inner = tl.arange(0, BLOCK), tl.arange(0, STEP)
    left = (first_row + down * BLOCK).to(tl.int64) * stride
    right = (first_column + across * BLOCK).to(tl.int64) * stride
    a, b = local[:, None] * stride + inner[None, :], local[None, :] * stride + inner[:, None]
    dots = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, depth, STEP):
        dots += _split_dot(
            tl.load(high + left + first + a),
            tl.load(low + left + first + a),
            tl.load(high + right + first + b),
            tl.load(low + right + first + b),
        )
    rows, columns = down * BLOCK + local, across * BLOCK + local
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    counted = inside & ((first_row + rows)[:, None] != (first_column + columns)[None, :])
    shrink = 1 / tl.load(scale)
    similarity = _tanimoto(
        tl.where(counted, dots * shrink * shrink, 0.0),
        tl.load(squares + first_row + rows, rows < height, 0.0),
        tl.load(squares + first_column + columns, columns < width, 0.0),
    )
    length = blocks * BLOCK
    plane = blocks * length
    of_rows, of_columns = sums + across * length + rows, sums + 3 * plane + down * length + columns
    own = (left == right).to(tl.int32)
    in_row = tl.minimum(width - across * BLOCK, BLOCK) - own
    in_column = tl.minimum(height - down * BLOCK, BLOCK) - own
    _store_moments(of_rows, plane, similarity, counted, in_row, 1)
    _store_moments(of_columns, plane, similarity, counted, in_column, 0)
    corner = tile + (down * BLOCK).to(tl.int64) * width + across * BLOCK
    cells = corner + (local[:, None] * width + local[None, :])
    old = tl.load(cells, inside, 0.0)
    # From the nearer end, which keeps α = 1 exact.
    near = alpha < 0.5
    new = tl.where(near, old, similarity) + tl.where(near, alpha, alpha - 1) * (similarity - old)
    tl.store(cells, new, inside)
    tl.store(of_rows + 2 * plane, tl.sum(new * new, 1).to(tl.float64))
    tl.store(of_columns + 2 * plane, tl.sum(new * new, 0).to(tl.float64))


@triton.jit
def _add_product(
    tile: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    scale: tl.tensor,
    gene_scales: tl.tensor,
    product: tl.tensor,
    count: tl.tensor,
    depth: tl.tensor,
    own_stride: tl.tensor,
    inner_stride: tl.tensor,
    first_own: tl.tensor,
    first_inner: tl.tensor,
    regulators: tl.tensor,
    stride: tl.tensor,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Add a block of tile · network, for a tile read as count × depth with these strides."""
    start = tl.program_id(1) * BLOCK
    local, inner = tl.arange(0, BLOCK), tl.arange(0, STEP)
    own, columns = start + local, tl.program_id(0) * BLOCK + local
    scales = tl.load(gene_scales + first_own + own, own < count, 1.0)
    tile += start.to(tl.int64) * own_stride
    a = local[:, None] * own_stride + inner[None, :] * inner_stride
    b = inner[:, None] * stride + columns[None, :]
    at = first_inner.to(tl.int64) * stride
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, depth, STEP):
        inside = (own < count)[:, None] & (first + inner < depth)[None, :]
        values = tl.load(tile + a, inside, 0.0) * scales[:, None]
        upper = values.to(tl.float16)
        lower = (values - upper.to(tl.float32)).to(tl.float16)
        total += _split_dot(upper, lower, tl.load(high + at + b), tl.load(low + at + b))
        tile += STEP * inner_stride
        at += STEP * stride
    product += (first_own + start).to(tl.int64) * regulators
    cells = product + (local[:, None] * regulators + columns[None, :])
    kept = (own < count)[:, None] & (columns < regulators)[None, :]
    total *= (1 / scales / tl.load(scale))[:, None]
    tl.store(cells, tl.load(cells, kept, 0.0) + total, kept)


@triton.jit(do_not_specialize=["height", "first_row", "first_column", "regulators"])
def multiply_tile(
    tile: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    scale: tl.tensor,
    gene_scales: tl.tensor,
    product: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    regulators: tl.tensor,
    stride: tl.tensor,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Add the tile's share of C·W. The grid's second layer adds that of its mirror image."""
    start = tl.program_id(1) * BLOCK
    # fmt: off
    if tl.program_id(2) == 0:
        _add_product(tile, high, low, scale, gene_scales, product, height, width, width, 1,
                     first_row, first_column, regulators, stride, BLOCK, STEP)
    elif start < width:
        _add_product(tile, high, low, scale, gene_scales, product, width, height, 1, width,
                     first_column, first_row, regulators, stride, BLOCK, STEP)
    # fmt: on


@triton.jit(do_not_specialize=["genes", "regulators"])
def update_network(
    network: tl.tensor,
    cooperated: tl.tensor,
    product: tl.tensor,
    of_regulators: tl.tensor,
    of_genes: tl.tensor,
    changes: tl.tensor,
    genes: tl.tensor,
    regulators: tl.tensor,
    alpha: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Move one block of the network, in float64. `of_*` stack the three vectors of a `Side`."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    is_gene, is_regulator = rows < genes, columns < regulators
    inside = is_gene[:, None] & is_regulator[None, :]
    at = rows[:, None].to(tl.int64) * regulators + columns[None, :]
    of_genes, of_regulators = of_genes + rows, of_regulators + columns
    old = tl.load(network + at, inside, 0.0).to(tl.float64)
    responsibility = _tanimoto(
        old * tl.load(of_regulators, is_regulator, 0.0)[None, :]
        + tl.load(cooperated + at, inside, 0.0).to(tl.float64),
        tl.load(of_genes + 2 * genes, is_gene, 1.0),
        tl.load(of_regulators + regulators, is_regulator, 1.0),
    )
    availability = _tanimoto(
        old * tl.load(of_genes, is_gene, 0.0)[:, None]
        + tl.load(product + at, inside, 0.0).to(tl.float64),
        tl.load(of_genes + genes, is_gene, 1.0),
        tl.load(of_regulators + 2 * regulators, is_regulator, 1.0),
    )
    move = (responsibility + availability) * 0.5 - old
    tl.store(network + at, (old + alpha * move).to(tl.float32), inside)
    slot = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tl.store(changes + slot, tl.sum(tl.abs(move)))

"""Principal components of dense and sparse matrices."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from megabase.core.arrays import Array, Floats
from megabase.kernels.spaces import product_type, space_for, spans
from megabase.kernels.sparse_products import centred
from megabase.runtime.backend import Backend

# Up to these sizes the scatter matrix is decomposed exactly.
_EXACT_DENSE, _EXACT_SPARSE = 1000, 3000
_EXTRA_VECTORS, _MOST_BLOCKS, _TOLERANCE = 10, 12, 1e-6
_VALUES_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Components:
    scores: Floats
    """Points × components. A component's most extreme score is positive."""
    variances: Floats
    total_variance: float


def column_moments(matrix: sparse.csr_array) -> tuple[Floats, Floats]:
    """The means and sample variances of a sparse matrix's columns, in float64."""
    rows, columns = matrix.shape
    sums, squares = np.zeros((2, columns))
    for part in spans(matrix.nnz, _VALUES_AT_ONCE):
        indices, values = matrix.indices[part].astype(np.intp), matrix.data[part].astype(float)
        sums += np.bincount(indices, values, columns)
        squares += np.bincount(indices, values * values, columns)
    return sums / rows, np.maximum(squares - sums**2 / rows, 0) / max(rows - 1, 1)


def components_memory(points: Floats | sparse.csr_array, count: int) -> int:
    """The bytes that `principal_components` needs beside its input."""
    rows, columns = points.shape
    is_sparse = sparse.issparse(points)
    side = columns if is_sparse else min(rows, columns)
    is_exact = side <= (_EXACT_SPARSE if is_sparse else _EXACT_DENSE)
    width = side if is_exact else min(side, (count + _EXTRA_VECTORS) * _MOST_BLOCKS)
    copy = 64 * _VALUES_AT_ONCE if is_sparse else 8 * rows * columns
    return int(copy + 32 * side * width + 8 * rows * (count + _EXTRA_VECTORS))


def principal_components(
    points: Floats | sparse.csr_array, count: int, *, seed: int, backend: Backend
) -> Components:
    """The first components of points × variables, centred and not scaled.

    A sparse matrix stays sparse. Large problems use a randomised block Krylov method.
    """
    count = min(count, points.shape[0] - 1, points.shape[1])
    solve = _of_sparse if sparse.issparse(points) else _of_dense
    scores, squares, total = solve(points, count, seed, backend)
    scores *= np.where(scores.max(axis=0) >= -scores.min(axis=0), 1, -1).astype(scores.dtype)
    return Components(scores, squares / (len(scores) - 1), total)


def _of_sparse(
    points: sparse.csr_array, count: int, seed: int, backend: Backend
) -> tuple[Floats, Floats, float]:
    means, variances = column_moments(points)
    products = centred(points, means, backend)
    if len(means) <= _EXACT_SPARSE:
        squares, vectors = _leading(products.scatter(), count)
    else:
        squares, vectors = _krylov(products.scatter_times, len(means), count, seed)
    return products.times(vectors), squares, float(variances.sum())


def _of_dense(
    points: Floats, count: int, seed: int, backend: Backend
) -> tuple[Floats, Floats, float]:
    space = space_for(backend, "components")
    is_exact = min(points.shape) <= max(_EXACT_DENSE, 4 * count)
    dtype = np.float64 if is_exact else product_type(backend)
    values: Floats = np.empty_like(points, dtype)
    np.subtract(points, points.mean(axis=0, dtype=np.float64), out=values)
    total = float(np.einsum("ij,ij->", values, values, dtype=np.float64)) / (len(values) - 1)
    is_wide = len(values) < values.shape[1]
    tall = space.put(values.T if is_wide else values, dtype)

    def scatter_times(vectors: Floats) -> Floats:
        return space.get(tall.T @ (tall @ space.put(vectors, dtype))).astype(np.float64)

    if is_exact:
        squares, vectors = _leading(space.get(tall.T @ tall), count)
    else:
        squares, vectors = _krylov(scatter_times, tall.shape[1], count, seed)
    scores = vectors * np.sqrt(squares) if is_wide else space.get(tall @ space.put(vectors, dtype))
    return scores, squares, total


def _leading(symmetric: Floats, count: int) -> tuple[Floats, Floats]:
    size = len(symmetric)
    values, vectors = linalg.eigh(symmetric, subset_by_index=(size - count, size - 1))
    return values[::-1].clip(0), vectors[:, ::-1]


def _krylov(
    times: Callable[[Floats], Floats], size: int, count: int, seed: int
) -> tuple[Floats, Floats]:
    """Leading eigenpairs from the span of a random block's powers (Musco and Musco 2015)."""
    width = min(count + _EXTRA_VECTORS, size)
    block: Array = np.random.default_rng(seed).standard_normal((size, width))
    basis, images = np.empty((2, size, 0))
    previous: Array = np.zeros(count)
    for _ in range(_MOST_BLOCKS):
        block = block[:, : size - basis.shape[1]]
        for _ in range(2):  # Once leaves rounding error where the matrix has a low rank.
            block = np.linalg.qr(block - basis @ (basis.T @ block)).Q
        basis, block = np.hstack([basis, block]), times(block)
        images = np.hstack([images, block])
        values, vectors = _leading(basis.T @ images, count)
        if basis.shape[1] == size or (values - previous <= _TOLERANCE * values).all():
            break
        previous = values
    return values, basis @ vectors

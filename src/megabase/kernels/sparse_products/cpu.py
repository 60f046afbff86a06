"""The products on a CPU, with work at the non-zeros only."""

import numpy as np
from scipy import sparse

from megabase.core.arrays import Floats, Integers
from megabase.kernels.compiling import compiled_sums
from megabase.kernels.spaces import product_type, spans
from megabase.runtime.backend import Backend
from megabase.runtime.threads import thread_map

_CACHED_VALUES = 1 << 17
_ROWS_AT_ONCE = 1 << 14


class NonZeros:
    def __init__(self, matrix: sparse.csr_array, means: Floats, backend: Backend) -> None:
        self.matrix, self.means, self.threads = matrix, means, backend.threads
        self.dtype = product_type(backend)

    def scatter(self) -> Floats:
        rows, columns = self.matrix.shape
        starts, upper = self.matrix.indptr, np.zeros((columns, columns))
        # Unsigned, so that Numba does not test each index for being negative.
        indices = self.matrix.indices.view(f"u{self.matrix.indices.itemsize}")
        blocks = spans(rows, rows * _CACHED_VALUES // max(self.matrix.nnz, 1))

        def add(share: int) -> None:
            for block in blocks:
                own = starts[block.start : block.stop + 1]
                _add_pairs(self.matrix.data, indices, own, share, self.threads, upper)

        thread_map(add, range(self.threads), self.threads)
        upper += np.triu(upper, 1).T
        upper -= np.outer(rows * self.means, self.means)
        return upper

    def times(self, vectors: Floats) -> Floats:
        right: Floats = np.ascontiguousarray(vectors, self.dtype)
        product: Floats = np.empty((self.matrix.shape[0], right.shape[1]), self.dtype)
        offset = self.means @ right

        def fill(rows: slice) -> None:
            product[rows] = self.matrix[rows] @ right - offset

        thread_map(fill, spans(len(product), _ROWS_AT_ONCE), self.threads)
        return product

    def scatter_times(self, vectors: Floats) -> Floats:
        left = self.times(vectors)
        blocks = spans(len(left), _ROWS_AT_ONCE)
        total = -np.outer(self.means, left.sum(axis=0, dtype=np.float64))
        for group in spans(len(blocks), self.threads):
            total += sum(
                thread_map(lambda b: self.matrix[b].T @ left[b], blocks[group], self.threads)
            )
        return total


@compiled_sums
def _add_pairs(
    data: Floats, indices: Integers, starts: Integers, share: int, shares: int, upper: Floats
) -> None:
    """Add some rows' outer products to every `shares`-th row of the upper triangle.

    The entries are taken column by column, so that one row of the sum stays in the nearest cache.
    """
    first = starts[0]
    latest = np.full(len(upper), -1, np.int32)
    earlier = np.empty(starts[-1] - first, np.int32)
    ends = np.empty(starts[-1] - first, np.int32)
    for row in range(len(starts) - 1):
        for entry in range(starts[row] - first, starts[row + 1] - first):
            column = indices[first + entry]
            earlier[entry], ends[entry] = latest[column], starts[row + 1] - first
            latest[column] = entry
    for column in range(share, len(upper), shares):
        sums, entry = upper[column], latest[column]
        while entry >= 0:
            value = np.float64(data[first + entry])
            for other in range(np.uint64(first + entry), np.uint64(first + ends[entry])):
                sums[indices[other]] += value * data[other]
            entry = earlier[entry]

"""The products in plain PyTorch, on blocks of rows that are expanded on the device."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse

from megabase.core.arrays import Floats
from megabase.kernels.spaces import product_type, space_for, spans
from megabase.runtime.backend import Backend

_VALUES_AT_ONCE = 1 << 24


class DenseBlocks:
    def __init__(self, matrix: sparse.csr_array, means: Floats, backend: Backend) -> None:
        self.matrix, self.dtype = matrix, product_type(backend)
        self.space = space_for(backend, "sparse_products")
        self.means = self.space.put(means, self.dtype)

    def _blocks(self) -> Iterator[torch.Tensor]:
        put, starts = self.space.put, self.matrix.indptr
        for rows in spans(self.matrix.shape[0], _VALUES_AT_ONCE // self.matrix.shape[1]):
            first, last = int(starts[rows.start]), int(starts[rows.stop])
            sizes = put(np.diff(starts[rows.start : rows.stop + 1]), np.int64)
            owners = torch.repeat_interleave(sizes, output_size=last - first)
            columns = put(self.matrix.indices[first:last], np.int32).long()
            block = self.means.new_zeros((len(sizes), len(self.means)))
            block[owners, columns] = put(self.matrix.data[first:last], self.dtype)
            yield block.sub_(self.means)

    def scatter(self) -> Floats:
        return self.space.get(sum((block.T @ block).double() for block in self._blocks()))

    def times(self, vectors: Floats) -> Floats:
        right = self.space.put(vectors, self.dtype)
        return self.space.get(torch.cat([block @ right for block in self._blocks()]))

    def scatter_times(self, vectors: Floats) -> Floats:
        right = self.space.put(vectors, self.dtype)
        return self.space.get(sum((block.T @ (block @ right)).double() for block in self._blocks()))

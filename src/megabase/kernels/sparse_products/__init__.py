"""Products of a CSR matrix X (rows × columns, sorted indices) less its column means."""

from typing import Protocol

from scipy import sparse

from megabase.core.arrays import Floats
from megabase.kernels.spaces import uses_torch
from megabase.runtime.backend import Backend

__all__ = ["Centred", "centred"]


class Centred(Protocol):
    def scatter(self) -> Floats:
        """XᵀX, in float64."""

    def times(self, vectors: Floats) -> Floats:
        """X V for V of columns × k, in the backend's precision."""

    def scatter_times(self, vectors: Floats) -> Floats:
        """XᵀX V, in float64."""


def centred(matrix: sparse.csr_array, means: Floats, backend: Backend) -> Centred:
    backend.record("sparse_products", "reference" if uses_torch(backend) else "cpu")
    if uses_torch(backend):
        from megabase.kernels.sparse_products.reference import DenseBlocks

        return DenseBlocks(matrix, means, backend)
    from megabase.kernels.sparse_products.cpu import NonZeros

    return NonZeros(matrix, means, backend)

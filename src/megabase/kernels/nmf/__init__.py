"""Multiplicative updates of ARD-NMF, for dense and sparse matrices."""

from scipy import sparse

from megabase.kernels.gate import use_triton
from megabase.kernels.nmf.interface import Factors, Matrix, Model, Solver
from megabase.runtime.backend import Backend

__all__ = ["Factors", "Matrix", "Model", "Solver", "load_matrix"]

# A sparse kernel holds a whole row of a factor in one vector.
_WIDEST_SPARSE_KERNEL = 256


def load_matrix(
    values: Matrix, held_out: Matrix | None, components: int, gaussian: bool, backend: Backend
) -> Solver:
    """The fastest version of the kernel for samples × features, as an array or in CSR form.

    `held_out` has the same form, and is true at the entries that the fit must not see.
    """
    # The Gaussian model is a few plain matrix products, which leave nothing to fuse.
    if not gaussian and use_triton("nmf", backend):
        from megabase.kernels.nmf.cuda import TritonSolver

        return TritonSolver(values, held_out, backend)
    if (
        backend.on_cpu
        and (backend.kernels, backend.precision) == ("auto", "single")
        and not gaussian
    ):
        from megabase.kernels.nmf.cpu import DenseSolver, SparseSolver

        if not sparse.issparse(values):
            return DenseSolver(values, held_out, backend)
        if held_out is None and components <= _WIDEST_SPARSE_KERNEL:
            return SparseSolver(values, backend)
    from megabase.kernels.nmf.reference import TorchSolver

    return TorchSolver(values, held_out, backend)

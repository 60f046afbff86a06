"""Genotypes times many phenotypes, reduced at once to maxima or to the pairs above a threshold."""

from megabase.core.arrays import Floats
from megabase.kernels.association.interface import Block, Permutations, Phenotypes, Scan
from megabase.kernels.gate import use_triton
from megabase.runtime.backend import Backend

__all__ = ["Block", "Permutations", "Phenotypes", "Scan", "load_block"]


def load_block(dosages: Floats, backend: Backend) -> Block:
    """The fastest version of the kernel for these dosages (variants × samples, float32, no NaN)."""
    if use_triton("association", backend):
        from megabase.kernels.association.cuda import TritonBlock

        return TritonBlock(dosages, backend)
    if backend.on_cpu and backend.kernels == "auto" and backend.precision == "single":
        from megabase.kernels.association.cpu import WalkBlock

        return WalkBlock(dosages, backend)
    from megabase.kernels.association.reference import DenseBlock

    return DenseBlock(dosages, backend)

"""The places in a sequence at which weight matrices reach their thresholds."""

from megabase.core.arrays import Array, Integers
from megabase.kernels.spaces import uses_torch
from megabase.runtime.backend import Backend

__all__ = ["scan"]


def scan(
    bases: Array, scores: Integers, widths: Integers, thresholds: Integers, backend: Backend
) -> Integers:
    """A row for each hit, in no set order: its matrix, its start and its score.

    `bases` are uint8 codes, and a word with one above 3 is no hit. `scores` (matrices × the
    largest width × 4) are int32, and zero beyond each matrix's width.
    """
    backend.record("motif_scan", "reference" if uses_torch(backend) else "cpu")
    if uses_torch(backend):
        from megabase.kernels.motif_scan import reference

        return reference.scan(bases, scores, widths, thresholds, backend)
    from megabase.kernels.motif_scan import cpu

    return cpu.scan(bases, scores, widths, thresholds, backend)

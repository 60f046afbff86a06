"""Enrichment scores of random gene sets."""

from megabase.core.arrays import Floats, Integers
from megabase.kernels.spaces import uses_torch
from megabase.runtime.backend import Backend

__all__ = ["null_scores"]


def null_scores(weights: Floats, draws: Integers, sizes: Integers, backend: Backend) -> Floats:
    """The signed scores (draws × sizes) of the first `size` genes of each draw.

    `weights` are positive and in the order of the ranking. A row of `draws` holds distinct ranks,
    from 0. `sizes` ascend.
    """
    backend.record("enrichment", "reference" if uses_torch(backend) else "cpu")
    if uses_torch(backend):
        from megabase.kernels.enrichment import reference

        return reference.null_scores(weights, draws, sizes, backend)
    from megabase.kernels.enrichment import cpu

    return cpu.null_scores(weights, draws, sizes)

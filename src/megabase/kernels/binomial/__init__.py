"""Logistic fits and beta-binomial likelihoods, for many sites at once."""

from typing import Protocol

from megabase.core.arrays import Floats
from megabase.kernels.spaces import uses_torch
from megabase.runtime.backend import Backend

__all__ = ["Binomial", "binomial_for"]


class Binomial(Protocol):
    """Arrays are float64, C-ordered and on the host."""

    def fit(
        self, successes: Floats, trials: Floats, basis: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """A logistic regression of each row (sites × cells) on `basis` (cells × rank).

        Returns the coefficients, their covariance, the fitted shares and the log likelihood.
        Successes lie strictly between 0 and the trials, or both are 0. A direction that the row
        does not determine has a variance near 1 / RIDGE.
        """

    def likelihoods(
        self, successes: Floats, trials: Floats, shares: Floats, leverages: Floats, grid: Floats
    ) -> Floats:
        """Each row's beta-binomial log likelihood at each dispersion of the grid, less a constant.

        The counts (sites × samples) are whole, and the grid ascends. Each sample adds half of
        leverage × log(1 + (trials − 1) φ): Cox and Reid's (1987) allowance for the fitted shares.
        """


def binomial_for(backend: Backend) -> Binomial:
    backend.record("binomial", "reference" if uses_torch(backend) else "cpu")
    if uses_torch(backend):
        from megabase.kernels.binomial.reference import Reference

        return Reference(backend.torch_device())
    from megabase.kernels.binomial import cpu

    return cpu

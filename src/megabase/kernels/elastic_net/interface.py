"""What the elastic-net kernels take and return.

They minimise  loss + λ (α ‖β‖₁ + (1 − α) ‖β‖² / 2),  where the loss is the weighted mean of half
the squared error or of the negative log-likelihood. Cox's partial likelihood has Efron's ties.
"""

from dataclasses import dataclass

import numpy as np

from megabase.core.arrays import Array, Booleans, Floats, Integers

FAMILIES = GAUSSIAN, BINOMIAL, MULTINOMIAL, COX = "gaussian", "binomial", "multinomial", "cox"


@dataclass(frozen=True)
class Response:
    family: str
    values: Floats
    """Outputs × samples: independent targets, 0 or 1, one-hot classes, or survival times."""
    weights: Floats
    """As `values`. Each row adds up to 1. Only Gaussian rows may differ; Cox's are all equal."""
    events: Booleans

    def variances(self) -> Floats:
        """For each output, the scale against which convergence is judged."""
        if self.family != GAUSSIAN:
            return np.ones(len(self.values))
        centred = self.values - (self.weights * self.values).sum(axis=1, keepdims=True)
        return np.asarray(np.maximum((self.weights * centred**2).sum(axis=1), 1e-30))

    def ties(self) -> tuple[Integers, Integers, Integers, Floats]:
        """The order of the times and, in that order, each sample's run of equal times (first and
        past the last) and the share of the run's events that come before it."""
        order = np.argsort(self.values[0], kind="stable")
        times = self.values[0, order]
        first, stop = np.searchsorted(times, times), np.searchsorted(times, times, "right")
        before = np.concatenate([[0], np.cumsum(self.events[order])])
        shares = (before[:-1] - before[first]) / np.maximum(before[stop] - before[first], 1)
        return order, first, stop, shares


@dataclass(frozen=True)
class Problem:
    features: Array
    """Features × samples, centred. An intercept is always fitted."""
    response: Response
    l1_ratio: float
    free: int = 0
    """The number of leading features to which the penalty does not apply."""
    free_ridge: float = 0.0
    """A fixed ridge on those, which keeps them finite when they separate the outcome."""


@dataclass(frozen=True)
class Solution:
    rows: Integers
    """The features with a coefficient other than 0."""
    coefficients: Floats
    """Those features × outputs."""
    intercepts: Floats
    converged: bool

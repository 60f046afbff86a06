"""Batch effects: estimated on some samples, and removed from those or from others."""

from dataclasses import dataclass

import numpy as np

from megabase.core.arrays import Booleans, Floats, Integers
from megabase.runtime.backend import Backend
from megabase.stats.linear_models import fit_rows

_TOLERANCE, _MOST_ITERATIONS = 1e-9, 1000


@dataclass(frozen=True)
class BatchEffects:
    """Batches are numbered from 0, and covariates (samples × k) have no intercept."""

    coefficients: Floats
    """Features × (1 + k): the common mean, then the protected effects."""
    shifts: Floats
    """Features × batches."""
    scales: Floats
    """Features × batches: the factor by which a batch widens a feature's residuals."""
    adjusted: Booleans
    """The other features have a shift of 0 and a scale of 1."""

    def remove(self, values: Floats, batches: Integers, covariates: Floats) -> Floats:
        """The values (features × samples) without their batches' effects. NaN stays NaN."""
        corrected = np.empty(values.shape)
        for batch in np.unique(batches):
            own = batches == batch
            kept = self.coefficients[:, :1] + self.coefficients[:, 1:] @ covariates[own].T
            residuals = values[:, own] - kept - self.shifts[:, [batch]]
            corrected[:, own] = kept + residuals / self.scales[:, [batch]]
        corrected[~self.adjusted] = values[~self.adjusted]
        return corrected


@dataclass(frozen=True)
class _BatchFit:
    levels: Floats
    slopes: Floats
    sizes: Integers
    squares: Floats
    """As `levels` and `sizes`, features × batches: the residual sums of squares."""
    identified: Booleans
    varies: Booleans

    def effects(self, weights: Floats) -> tuple[Floats, Floats]:
        """The coefficients with a weighted mean of the batches first, and the batches' shifts."""
        total = np.maximum(weights.sum(axis=1, keepdims=True), 1)
        mean = (self.levels * weights).sum(axis=1, keepdims=True) / total
        return np.hstack([mean, self.slopes]), np.where(self.sizes > 0, self.levels - mean, 0)


def _fit(values: Floats, batches: Integers, covariates: Floats, backend: Backend) -> _BatchFit:
    count = int(batches.max()) + 1
    design = np.hstack([np.eye(count)[batches], covariates])
    fit = fit_rows(values, design, backend=backend)
    sizes, squares = np.empty((len(values), count), int), np.empty((len(values), count))
    varies = np.ones(len(values), dtype=bool)
    for batch in range(count):
        own = values[:, batches == batch]
        sizes[:, batch] = np.count_nonzero(~np.isnan(own), axis=1)
        varies &= np.fmax.reduce(own, axis=1) > np.fmin.reduce(own, axis=1)
        own -= fit.coefficients @ design[batches == batch].T
        squares[:, batch] = np.nansum(own * own, axis=1)
    rank = sizes.sum(axis=1) - fit.df
    identified = rank >= np.count_nonzero(sizes, axis=1) + covariates.shape[1]
    levels, slopes = np.hsplit(fit.coefficients, [count])
    return _BatchFit(levels, slopes, sizes, squares, identified, varies)


def linear_effects(
    values: Floats, batches: Integers, covariates: Floats, backend: Backend
) -> BatchEffects:
    """Each batch's least-squares shift from the batches' mean, as in limma's removeBatchEffect."""
    fit = _fit(values, batches, covariates, backend)
    coefficients, shifts = fit.effects((fit.sizes > 0).astype(float))
    shifts[~fit.identified] = 0
    return BatchEffects(coefficients, shifts, np.ones(shifts.shape), fit.identified)


def combat_effects(
    values: Floats, batches: Integers, covariates: Floats, backend: Backend
) -> BatchEffects:
    """Parametric ComBat (Johnson et al. 2007) for features × samples.

    A feature is adjusted if it varies within every batch, and if two features or more do.
    """
    fit = _fit(values, batches, covariates, backend)
    coefficients, observed = fit.effects(fit.sizes.astype(float))
    kept = fit.identified & fit.varies & (fit.squares.sum(axis=1) > 0)
    kept &= kept.sum() > 1
    shifts, scales = np.zeros(observed.shape), np.ones(observed.shape)
    if kept.any():
        sizes, squares = fit.sizes[kept], fit.squares[kept]
        variance = squares.sum(axis=1, keepdims=True) / sizes.sum(axis=1, keepdims=True)
        means, variances = _shrink(observed[kept] / np.sqrt(variance), squares / variance, sizes)
        shifts[kept], scales[kept] = means * np.sqrt(variance), np.sqrt(variances)
    return BatchEffects(coefficients, shifts, scales, kept)


def _shrink(means: Floats, squares: Floats, sizes: Integers) -> tuple[Floats, Floats]:
    """Posterior means and variances under normal and inverse gamma priors for each batch.

    The iteration needs only each batch's mean and sum of squares, not the samples.
    """
    variances = squares / (sizes - 1)
    centre, spread = means.mean(axis=0), means.var(axis=0, ddof=1)
    typical = variances.mean(axis=0)
    shape = 2 + typical**2 / np.maximum(variances.var(axis=0, ddof=1), 1e-30)
    scale = typical * (shape - 1)
    for _ in range(_MOST_ITERATIONS):
        shrunk = (sizes * spread * means + variances * centre) / (sizes * spread + variances)
        updated = (scale + (squares + sizes * (means - shrunk) ** 2) / 2) / (sizes / 2 + shape - 1)
        change = np.abs(variances / updated - 1).max()
        variances = updated
        if change < _TOLERANCE:
            break
    return shrunk, variances

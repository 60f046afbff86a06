"""Tests of methylated shares of reads, with each site's dispersion shrunk towards all sites'.

A sample's count has the variance n μ (1 − μ) (1 + (n − 1) φ), and logit μ is linear in the design
(Williams 1982). φ has a prior that is estimated from the sites (Feng, Conneely and Wu 2014).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from megabase.core.arrays import Floats, Integers
from megabase.kernels.binomial import Binomial
from megabase.stats.linear_models import design_basis

_LOGIT_RANGE, _LEAST_POINTS = (-7.0, 1.0), 16
# The weights of the first fit, which precedes any estimate of the dispersion.
_FIRST_DISPERSION = 0.05
# Samples tell nothing of the dispersion if they are fitted exactly, or if those that share their
# fitted value have hardly a read of the rarer kind.
_EXACT_LEVERAGE, _LEAST_INFORMATION = 0.99, 1.5
_UNDETERMINED = 1e5
_SHARE_MARGIN = 1e-6
_PRIOR_STEPS = 100
# This many imagined sites around φ = 0.05 keep the prior sensible where real ones are few.
_IMAGINED_SITES = 2.0
_SMALLEST_P = 1e-280


@dataclass(frozen=True)
class Model:
    """A design and its contrast. Samples with the same row of the design form a cell."""

    cell: Integers
    basis: Floats
    """Cells × rank."""
    null_basis: Floats
    contrasts: Floats
    """Contrasts × rank."""
    others: Floats
    """Samples × rank: each sample's row without the tested term."""
    ends: Floats
    """2 × rank: the tested term at its base, and at the level that is compared with it."""
    grid: Floats
    """The dispersions at which the likelihood is taken. It is finer for more samples."""


def model_of(design: Floats, contrasts: Floats, columns: list[int], ends: Floats) -> Model:
    """`columns` are the tested term's; `contrasts` and `ends` are rows on all the columns."""
    rows, cell = np.unique(design, axis=0, return_inverse=True)
    basis, back = design_basis(rows)
    own = contrasts @ back
    free = np.linalg.svd(own)[2][len(own) :].T
    others = design.copy()
    others[:, columns] = 0
    points = max(_LEAST_POINTS, 8 * int(np.ceil(np.sqrt(len(design) - basis.shape[1]) / 2)))
    grid = special.expit(np.linspace(*_LOGIT_RANGE, points))
    basis, null_basis = np.ascontiguousarray(basis), np.ascontiguousarray(basis @ free)
    return Model(cell.ravel(), basis, null_basis, own, others @ back, ends @ back, grid)


@dataclass(frozen=True)
class SiteTests:
    """NaN where a site's samples do not determine the contrast."""

    effects: Floats
    """Sites × contrasts, in natural logits."""
    errors: Floats
    difference: Floats
    """The fitted share at the level less that at the base, with the other terms at their means."""
    statistic: Floats
    """A signed normal deviate for one contrast, and χ² over its degrees of freedom for several."""
    log_p: Floats
    dispersion: Floats


class _Fit:
    """The logistic fit at given dispersions."""

    def __init__(
        self, methylated: Floats, reads: Floats, phi: Floats | float, model: Model, kernel: Binomial
    ) -> None:
        members = np.eye(len(model.basis))[model.cell]
        self.weights = 1 / (reads * phi + (1 - phi))
        self.effective = reads * self.weights
        trials, raw = self.effective @ members, reads @ members
        # Half a read of each kind for every coefficient keeps the logits finite.
        cells = np.maximum((raw > 0) @ np.ones(len(model.basis)), model.basis.shape[1])
        added = trials / np.maximum(raw, 1) * (model.basis.shape[1] / cells)[:, None]
        self.successes = (methylated * self.weights) @ members + added / 2
        self.trials = trials + added
        self.coefficients, self.covariance, shares, self.likelihood = kernel.fit(
            self.successes, self.trials, model.basis
        )
        self.shares = shares.clip(_SHARE_MARGIN, 1 - _SHARE_MARGIN)
        self.spread = self.shares * (1 - self.shares)
        self.unpadded = trials / np.maximum(self.trials, _SHARE_MARGIN)

    def between(self, left: Floats, right: Floats) -> Floats:
        """Sites × rows: the covariance of each row of `left` with the same row of `right`."""
        pairs = (left[:, :, None] * right[:, None]).reshape(len(left), -1)
        return np.asarray(self.covariance.reshape(-1, pairs.shape[1]) @ pairs.T)


def dispersion_likelihoods(
    methylated: Floats, reads: Floats, model: Model, kernel: Binomial
) -> Floats:
    """Sites × the model's grid: the adjusted profile likelihood, as a share of its largest."""
    fit = _Fit(methylated, reads, _FIRST_DISPERSION, model, kernel)
    per_read = fit.between(model.basis, model.basis) * fit.spread
    per_read /= np.maximum(fit.unpadded, _SHARE_MARGIN)
    leverages = per_read.take(model.cell, axis=1) * fit.effective
    is_useful = leverages < _EXACT_LEVERAGE
    is_useful &= fit.spread.take(model.cell, axis=1) * reads >= _LEAST_INFORMATION * leverages
    shares = fit.shares.take(model.cell, axis=1)
    logs = kernel.likelihoods(
        methylated * is_useful, reads * is_useful, shares, leverages, model.grid
    )
    logs -= logs.max(axis=1, keepdims=True)
    return np.asarray(np.exp(logs, out=logs))


def dispersion_prior(likelihoods: Floats, grid: Floats) -> Floats:
    """Weights on the grid: the logit-normal that makes the sites most likely."""
    from scipy import optimize

    logits = special.logit(grid)
    centred = logits - special.logit(_FIRST_DISPERSION)
    powers = np.column_stack([centred, centred**2])
    imagined = _IMAGINED_SITES * special.softmax(-(centred**2) / 2)
    informative = likelihoods[likelihoods.min(axis=1) < 1]
    count = len(informative) + _IMAGINED_SITES

    def loss(natural: Floats) -> tuple[float, Floats]:
        log_prior = special.log_softmax(powers @ natural)
        prior = np.exp(log_prior)
        marginal = informative @ prior + _SMALLEST_P
        expected = prior * ((1 / marginal) @ informative) + imagined
        value = np.log(marginal).sum() + imagined @ log_prior
        return -value / count, (prior - expected / count) @ powers

    best = optimize.minimize(
        loss,
        np.array([0, -0.5]),
        jac=True,
        bounds=[(None, None), (None, 0)],
        options={"maxiter": _PRIOR_STEPS, "ftol": 1e-14, "gtol": 1e-9},
    )
    return np.asarray(np.maximum(special.softmax(powers @ best.x), _SMALLEST_P))


def compare_sites(
    methylated: Floats, reads: Floats, model: Model, prior: Floats, test: str, kernel: Binomial
) -> SiteTests:
    """Test the model's contrast at each site (sites × samples; no reads means missing).

    'wald' divides the difference by its error at the shrunken dispersion, as DSS does. 'lrt' takes
    the quasi-likelihood ratio, and averages its p-value over the dispersion's posterior, as a
    moderated t does over the variance's. Several contrasts at once always get 'lrt'.
    """
    posterior = dispersion_likelihoods(methylated, reads, model, kernel)
    posterior *= prior
    posterior /= (posterior @ np.ones(len(prior)))[:, None]
    dispersion = special.expit(posterior @ special.logit(model.grid))
    fit = _Fit(methylated, reads, dispersion[:, None], model, kernel)
    effects = fit.coefficients @ model.contrasts.T
    variances = fit.between(model.contrasts, model.contrasts)
    difference, variance = _difference(fit, reads, model)
    count = len(model.contrasts)
    if test == "wald" and count == 1:
        statistic = difference / np.sqrt(np.maximum(variance, _SMALLEST_P))
        log_p = _log_chi2_tail(statistic**2, 1)
    else:
        null = kernel.fit(fit.successes, fit.trials, model.null_basis)[3]
        ratio = np.maximum(2 * (fit.likelihood - null), 0)
        depth = _depth(fit, reads, model)[:, None]
        at_grid = ratio[:, None] * (1 + depth * dispersion[:, None]) / (1 + depth * model.grid)
        log_p = _log_mean_tail(at_grid, posterior, count)
        deviate = -special.ndtri_exp(log_p - np.log(2))
        statistic = ratio / count if count > 1 else np.sign(effects[:, 0]) * deviate
    tests = (effects, np.sqrt(variances), difference, statistic, log_p, dispersion)
    is_lost = (variances > _UNDETERMINED * (model.contrasts**2).sum(axis=1)).any(axis=1)
    for values in tests:
        values[is_lost] = np.nan
    return SiteTests(*tests)


def _difference(fit: _Fit, reads: Floats, model: Model) -> tuple[Floats, Floats]:
    """The difference of the fitted shares, and its variance by the delta method."""
    present = (reads > 0).astype(np.float64)
    centre = present @ model.others / np.maximum(present @ np.ones(len(model.cell)), 1)[:, None]
    rows = [centre + end for end in model.ends]
    base, level = (special.expit(np.einsum("si,si->s", row, fit.coefficients)) for row in rows)
    slope = (level * (1 - level))[:, None] * rows[1] - (base * (1 - base))[:, None] * rows[0]
    return level - base, np.einsum("si,sij,sj->s", slope, fit.covariance, slope)


def _depth(fit: _Fit, reads: Floats, model: Model) -> Floats:
    """d, such that the contrast's variance is proportional to 1 + d φ."""
    influence = sum(
        fit.between(model.basis, np.broadcast_to(contrast, model.basis.shape)) ** 2
        for contrast in model.contrasts
    )
    parts = (influence * fit.spread).take(model.cell, axis=1) * fit.effective * fit.weights
    total = np.maximum(parts @ np.ones(len(model.cell)), _SMALLEST_P)
    return np.asarray(np.maximum(np.einsum("ij,ij->i", parts, reads) / total - 1, 0))


def _chi2_tail(x: Floats, df: int) -> Floats:
    return np.asarray(special.erfc(np.sqrt(x / 2)) if df == 1 else special.chdtrc(df, x))


def _log_chi2_tail(x: Floats, df: int) -> Floats:
    p = _chi2_tail(x, df)
    result = np.log(np.maximum(p, _SMALLEST_P))
    far, a = x[p < _SMALLEST_P] / 2, df / 2
    series = np.log1p((a - 1) / far * (1 + (a - 2) / far))  # DLMF 8.11.2
    result[p < _SMALLEST_P] = (a - 1) * np.log(far) - far - special.gammaln(a) + series
    return np.asarray(result)


def _log_mean_tail(x: Floats, weights: Floats, df: int) -> Floats:
    p = np.einsum("ij,ij->i", _chi2_tail(x, df), weights)
    result = np.log(p.clip(_SMALLEST_P, 1))
    if (far := p < _SMALLEST_P).any():
        result[far] = special.logsumexp(_log_chi2_tail(x[far], df), axis=1, b=weights[far])
    return np.asarray(result)

"""The Beta approximation to a permutation null (Ongen et al. 2016, Bioinformatics 32:1479).

The fit needs only means of smooth functions of the maxima. Each null is therefore first reduced
to weights on a small grid that give those same means, which makes the fit's cost independent of
the number of permutations and lets many nulls be fitted together.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from megabase.core.arrays import Booleans, Floats
from megabase.kernels.grid_moments import grid_moments
from megabase.runtime.backend import Backend
from megabase.stats.tails import log_beta_cdf, log_p_of_r2

_NODES = 160
_STENCIL = np.arange(-2, 4)
# Row k holds the t^k coefficients of the Lagrange polynomials through the stencil.
_LAGRANGE = np.linalg.inv(np.vander(_STENCIL.astype(np.float64), increasing=True))
_R2_RANGE = (1e-14, 1 - 1e-14)
_LEAST_SPREAD = 1e-3
_MAX_STEPS = 50


@dataclass(frozen=True)
class BetaNull:
    """For each null: the p-value of its maximum at `true_df` follows Beta(shape1, shape2).

    All three are NaN where the maxima do not vary.
    """

    shape1: Floats
    shape2: Floats
    true_df: Floats

    def log_p(self, r2: Floats) -> tuple[Floats, Floats]:
        """Logs of the observed r²'s p-value at `true_df`, and of the Beta distribution there."""
        at_true_df = log_p_of_r2(r2, self.true_df)
        return at_true_df, log_beta_cdf(at_true_df, self.shape1, self.shape2)


def fit_beta_null(maxima: Floats, df: Floats, backend: Backend) -> BetaNull:
    """Fit nulls from each permutation's largest r² (nulls × permutations) and nominal `df`."""
    maxima = np.clip(maxima, *_R2_RANGE, dtype=np.float64)
    low, high = special.logit(maxima.min(axis=1)), special.logit(maxima.max(axis=1))
    varies = high - low > _LEAST_SPREAD
    fitted = np.full((3, len(maxima)), np.nan)
    if varies.any():
        r2, weights = _on_grid(maxima[varies], low[varies], high[varies], backend)
        with np.errstate(all="ignore"):
            true_df = _true_df(r2, weights, np.asarray(df, dtype=np.float64)[varies])
            shapes = _beta_shapes(log_p_of_r2(r2, true_df[:, None]), weights)
        fitted[:, varies] = [*shapes, true_df]
    fitted[:, ~(np.isfinite(fitted) & (fitted > 0)).all(axis=0)] = np.nan
    return BetaNull(*fitted)


def _on_grid(maxima: Floats, low: Floats, high: Floats, backend: Backend) -> tuple[Floats, Floats]:
    """Nodes and weights (nulls × nodes) whose sums equal means over the maxima, to about 1e-7."""
    cells = _NODES - len(_STENCIL) + 1
    step = (high - low) / cells
    moments = grid_moments(maxima, low, step, (len(_STENCIL), cells), backend)
    shares, weights = _LAGRANGE.T @ moments / maxima.shape[1], np.zeros((len(maxima), _NODES))
    for shift in range(len(_STENCIL)):
        weights[:, shift : shift + cells] += shares[:, shift]
    nodes = low[:, None] + step[:, None] * (np.arange(_NODES) + _STENCIL[0])
    return special.expit(nodes), weights


def _moment_shapes(log_p: Floats, weights: Floats) -> tuple[Floats, Floats]:
    p = np.exp(log_p)
    mean = (weights * p).sum(axis=1)
    variance = (weights * (p - mean[:, None]) ** 2).sum(axis=1)
    size = mean * (1 - mean) / variance - 1
    return mean * size, (1 - mean) * size


def _true_df(r2: Floats, weights: Floats, df: Floats) -> Floats:
    """Where the moment estimate of shape1 is 1, by secants in log df; `df` if there is no root."""

    def excess(log_df: Floats, rows: Booleans) -> Floats:
        log_p = log_p_of_r2(r2[rows], np.exp(log_df)[:, None])
        return np.asarray(np.log(_moment_shapes(log_p, weights[rows])[0]))

    log_df, slope = np.log(df), np.full(len(df), -1.2)
    searching, found = np.ones(len(df), dtype=bool), np.zeros(len(df), dtype=bool)
    value = excess(log_df, searching)
    for _ in range(_MAX_STEPS):
        found |= np.abs(value) < 1e-9
        searching = ~found & np.isfinite(value)
        if not searching.any():
            break
        step = np.clip(-value[searching] / slope[searching], -1, 1)
        log_df[searching] += step
        moved = excess(log_df[searching], searching)
        slope[searching] = np.minimum((moved - value[searching]) / step, -0.1)
        value[searching] = moved
    return np.where(found, np.exp(log_df), df)


def _beta_shapes(log_p: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Maximum likelihood by Newton's method, which needs only the means of log p and log(1 − p)."""
    mean_log = (weights * log_p).sum(axis=1)
    mean_log_rest = (weights * np.log(-np.expm1(log_p))).sum(axis=1)
    a, b = _moment_shapes(log_p, weights)
    for _ in range(_MAX_STEPS):
        both, curve = special.digamma(a + b), special.zeta(2, a + b)
        score_a = mean_log + both - special.digamma(a)
        score_b = mean_log_rest + both - special.digamma(b)
        info_a, info_b = special.zeta(2, a) - curve, special.zeta(2, b) - curve
        determinant = info_a * info_b - curve**2
        step_a = (info_b * score_a + curve * score_b) / determinant
        step_b = (curve * score_a + info_a * score_b) / determinant
        a, b = np.maximum(a + step_a, a / 4), np.maximum(b + step_b, b / 4)
        if not (np.abs(step_a / a) + np.abs(step_b / b) > 1e-8).any():
            break
    return a, b

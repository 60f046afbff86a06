"""False discovery rates."""

import numpy as np

from megabase.core.arrays import Floats

_LAMBDAS = np.arange(1, 20) / 20
_SPLINE_DF = 3


def benjamini_hochberg(p: Floats) -> Floats:
    """Adjusted p-values (Benjamini and Hochberg 1995). NaN is not counted and stays NaN."""
    adjusted = np.full(len(p), np.nan)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    adjusted[order] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 1)
    return adjusted


def null_share(p: Floats, fixed_lambda: float | None = None) -> float | None:
    """π₀, the share of true nulls (Storey and Tibshirani 2003); None if it has no estimate.

    Without `fixed_lambda`, π₀(λ) is smoothed over λ = 0.05 … 0.95 by a cubic spline with three
    degrees of freedom and read at 0.95, as R's qvalue does.
    """
    p = p[~np.isnan(p)]
    lambdas = _LAMBDAS if fixed_lambda is None else np.array([fixed_lambda])
    if not (p >= lambdas[-1]).any():
        return None
    shares = np.array([np.mean(p >= value) / (1 - value) for value in lambdas])
    estimate = shares[0] if fixed_lambda is not None else _smooth(shares)[-1]
    return min(float(estimate), 1.0) if estimate > 0 else None


def _smooth(values: Floats) -> Floats:
    """The smoothing spline through evenly spaced values (Green and Silverman 1994, section 2.3)."""
    inner = len(values) - 2
    differences = np.diff(np.eye(len(values)), 2, axis=0)
    band = (4 * np.eye(inner) + np.eye(inner, k=1) + np.eye(inner, k=-1)) / 6
    roughness, modes = np.linalg.eigh(differences.T @ np.linalg.solve(band, differences))
    low, high = 1e-3, 1e6
    for _ in range(60):
        penalty = np.sqrt(low * high)
        shrinkage = 1 / (1 + penalty * roughness)
        low, high = (penalty, high) if shrinkage.sum() > _SPLINE_DF else (low, penalty)
    return np.asarray(modes @ (shrinkage * (modes.T @ values)))

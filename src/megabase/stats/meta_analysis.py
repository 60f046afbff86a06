"""Fixed- and random-effects meta-analysis of rows of effects."""

from itertools import combinations

import numpy as np
from scipy import special

from megabase.core.arrays import Array, Floats
from megabase.stats.mash.model import precisions
from megabase.stats.mash.prior import as_correlation
from megabase.stats.tails import LOG_10, normal_log_p

_VALUES_AT_ONCE = 1 << 18
_LEAST_ROWS, _SURE_Z = 20, 4


def meta_analyse(beta: Floats, se: Floats, correlation: Floats | None = None) -> dict[str, Array]:
    """Combine each row of rows × studies. NaN in both marks a study without the test.

    The weights are inverse variances, and τ² is DerSimonian and Laird's (1986). With the
    `correlation` of the studies' errors, both become generalised least squares (Lin and Sullivan
    2009). A row needs one study, and two for its heterogeneity.
    """
    studies = (~np.isnan(beta)).sum(axis=1)
    if correlation is None:
        fits = _independent(beta, se, studies)
    else:
        blocks = _blocks(beta)
        fits = np.hstack([_correlated(beta[b], se[b], studies[b], correlation) for b in blocks])
    columns: dict[str, Array] = {"conditions": studies}
    for model, (mean, weight) in {"fixed": fits[:2], "random": fits[2:4]}.items():
        log_p = normal_log_p(mean * np.sqrt(weight))
        columns |= {f"beta_{model}": mean, f"se_{model}": weight**-0.5}
        columns |= {f"pval_{model}": np.exp(log_p), f"neg_log10_pval_{model}": abs(log_p) / LOG_10}
    q, tau2 = np.where(studies > 1, fits[4:], np.nan)
    i2 = 1 - (studies - 1) / np.maximum(q, studies - 1)
    return columns | {"q": q, "pval_q": special.chdtrc(studies - 1, q), "i2": i2, "tau2": tau2}


def fixed_z(beta: Floats, se: Floats, correlation: Floats | None = None) -> Floats:
    """The fixed effect over its error, and nothing else of `meta_analyse`."""
    if correlation is None:
        weights = 1 / se**2
    else:
        weights = np.vstack([_precision(se[own], correlation).sum(axis=2) for own in _blocks(se)])
    return np.asarray(np.nansum(weights * beta, axis=1) / np.sqrt(np.nansum(weights, axis=1)))


def _blocks(values: Floats) -> list[slice]:
    step = max(_VALUES_AT_ONCE // values.shape[1] ** 2, 1)
    return [slice(first, first + step) for first in range(0, len(values), step)]


def _precision(se: Floats, correlation: Floats) -> Floats:
    return precisions(np.nan_to_num(1 / se), correlation)[0]


def _tau2(q: Floats, studies: Array, growth: Floats) -> Floats:
    return np.asarray(np.maximum(q - (studies - 1), 0) / np.where(studies > 1, growth, np.inf))


def _independent(beta: Floats, se: Floats, studies: Array) -> Floats:
    # Studies first, since sums along a short last axis are slow.
    beta, weights = (np.where(np.isnan(beta), 0, own).T.copy() for own in (beta, 1 / se**2))
    total = weights.sum(axis=0)
    fixed = (weights * beta).sum(axis=0) / total
    q = (weights * (beta - fixed) ** 2).sum(axis=0)
    tau2 = _tau2(q, studies, total - (weights**2).sum(axis=0) / total)
    weights /= 1 + tau2 * weights
    wider = weights.sum(axis=0)
    return np.stack([fixed, total, (weights * beta).sum(axis=0) / wider, wider, q, tau2])


def _correlated(beta: Floats, se: Floats, studies: Array, correlation: Floats) -> Floats:
    precision, beta = _precision(se, correlation), np.nan_to_num(beta)
    weights = precision.sum(axis=2)
    total = weights.sum(axis=1)
    fixed = (weights * beta).sum(axis=1) / total
    left = beta - fixed[:, None]
    q = np.maximum(np.einsum("ni,nij,nj->n", left, precision, left), 0)
    tau2 = _tau2(q, studies, np.einsum("nii->n", precision) - (weights**2).sum(axis=1) / total)
    varied = tau2 > 0
    widening = np.eye(len(correlation)) + tau2[varied, None, None] * precision[varied]
    weights[varied] = np.linalg.solve(widening, weights[varied, :, None])[:, :, 0]
    wider = weights.sum(axis=1)
    return np.stack([fixed, total, (weights * beta).sum(axis=1) / wider, wider, q, tau2])


def error_correlation(z: Floats) -> Floats:
    """The correlation of the errors of mostly null z-scores: rows × studies, NaN where missing.

    It comes from the median sizes of each pair's sum and difference (Gnanadesikan and Kettenring
    1972). Weak effects hardly move those, and a cut at |z| = 4 is too wide to bias them.
    """
    found = np.eye(z.shape[1])
    for a, b in combinations(range(z.shape[1]), 2):
        both = z[:, [a, b]][np.maximum(np.abs(z[:, a]), np.abs(z[:, b])) < _SURE_Z]
        if len(both) >= _LEAST_ROWS:
            plus, minus = np.median(np.abs(both @ [[1, 1], [1, -1]]), axis=0) ** 2
            found[a, b] = found[b, a] = (plus - minus) / max(plus + minus, 1e-300)
    return as_correlation(found)

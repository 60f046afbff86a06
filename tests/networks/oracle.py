"""PANDA written out in float64 with whole matrices, as the papers give it."""

import numpy as np
from scipy.spatial.distance import cdist

_SCIPY = {"squaredeuclidean": "sqeuclidean", "chebychev": "chebyshev"}


def correlation(expression):
    defined = np.array([np.isfinite(row).all() and len(set(row)) > 1 for row in expression])
    result = np.eye(len(expression))
    result[np.ix_(defined, defined)] = np.corrcoef(expression[defined])
    return result


def normalise(x):
    whole = (x - x.mean()) / x.std(ddof=1)

    def along(axis):
        constant = np.ptp(x, axis, keepdims=True) == 0
        spread = np.where(constant, 1, x.std(axis, keepdims=True))
        return np.where(constant, whole, (x - x.mean(axis, keepdims=True)) / spread)

    return (along(0) + along(1)) / np.sqrt(2)


def similarity(x, y, metric="tanimoto"):
    if metric == "tanimoto":
        dots = x @ y.T
        return dots / np.sqrt((x * x).sum(1)[:, None] + (y * y).sum(1) - np.abs(dots))
    scale = {"V": x.var(0, ddof=1)} if metric == "seuclidean" else {}
    distance = cdist(x, y, _SCIPY.get(metric, metric), **scale)
    return 1 - distance if metric in ("cosine", "correlation") else distance / (1 + distance)


def panda(prior, ppi, coexpression, *, alpha=0.1, mirnas=(), metric="tanimoto", steps=10_000):
    """The network (regulators × genes) and each step's change."""
    w, p, c = normalise(prior), normalise(ppi), normalise(coexpression)
    first, changes = p.copy(), []

    def with_diagonal(m, step):
        others = m.T[~np.eye(len(m), dtype=bool)].reshape(len(m), -1)
        np.fill_diagonal(m, len(m) * np.exp(2 * alpha * step) * others.std(1))
        return m

    for step in range(steps):
        u = (similarity(p, w.T, metric) + similarity(c, w, metric).T) / 2
        changes.append(np.abs(w - u).mean())
        w = (1 - alpha) * w + alpha * u
        if changes[-1] <= 1e-3:
            break
        p = (1 - alpha) * p + alpha * with_diagonal(similarity(w, w, metric), step)
        c = (1 - alpha) * c + alpha * with_diagonal(similarity(w.T, w.T, metric), step)
        diagonal = p.diagonal().copy()
        for i in mirnas:
            p[i], p[:, i] = first[i], first[:, i]
        np.fill_diagonal(p, diagonal)
    return w, changes

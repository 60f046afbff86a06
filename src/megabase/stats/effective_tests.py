"""eigenMT's effective number of tests (Davis et al. 2016, Am J Hum Genet 98:216)."""

import numpy as np

from megabase.core.arrays import Floats, Integers

BLOCK = 200
_VARIANCE_SHARE = 0.99


def effective_tests(dosages: Floats, copies: Integers) -> int:
    """How many eigenvalues of a block's shrunk correlation matrix reach 99% of their sum.

    `dosages` (distinct variants × samples) stand for `copies` identical variants each. The
    covariance is shrunk as by Ledoit and Wolf (2004). The eigenvalues of the whole block follow
    exactly from those of the smaller matrix, since copies add only known ones.
    """
    size, samples = int(copies.sum()), dosages.shape[1]
    centred = dosages - dosages.mean(axis=1, keepdims=True, dtype=np.float64)
    covariance = centred @ centred.T / samples
    variance = covariance.diagonal()
    target = copies @ variance / size
    squared_norm = copies @ covariance**2 @ copies
    distance = squared_norm - size * target**2
    noise = (np.mean((copies @ centred**2) ** 2) - squared_norm) / samples
    shrinkage = float(np.clip(noise / distance, 0, 1)) if distance > 1e-12 * squared_norm else 0.0
    shrunk_variance = (1 - shrinkage) * variance + shrinkage * target
    ridge = shrinkage * target / shrunk_variance
    weights = np.sqrt((1 - shrinkage) * copies / shrunk_variance)
    reduced = covariance * weights * weights[:, None] + np.diag(ridge)
    eigenvalues = np.concatenate([np.linalg.eigvalsh(reduced), np.repeat(ridge, copies - 1)])
    explained = np.cumsum(np.sort(eigenvalues)[::-1])
    return min(int(np.searchsorted(explained, _VARIANCE_SHARE * size)) + 1, size)

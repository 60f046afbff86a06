"""eigenMT's effective number of tests (Davis et al. 2016, Am J Hum Genet 98:216)."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from megabase.core.arrays import Floats, Integers

BLOCK = 200
_VARIANCE_SHARE = 0.99
_BLOCKS_HELD = 32
# NumPy lets other threads run only during a call that gives more eigenvalues than this.
_LEAST_EIGENVALUES = 500


def effective_tests(blocks: Iterable[tuple[Floats, Integers]]) -> int:
    """The sum over blocks of how many eigenvalues of the shrunk correlations reach 99% of all.

    A block is dosages (distinct variants × samples), and how many identical variants each stands
    for. Its eigenvalues follow exactly from the smaller matrix, since copies add only known ones.
    """
    total, reduced = 0, (_reduce(*block) for block in blocks)
    while held := sorted(islice(reduced, _BLOCKS_HELD), key=lambda own: -len(own[0])):
        while held:
            width = len(held[0][0])
            count = _LEAST_EIGENVALUES // width + 1
            batch, held = held[:count], held[count:]
            stacked = np.zeros((len(batch), width, width))
            for padded, (matrix, _) in zip(stacked, batch, strict=True):
                padded[: len(matrix), : len(matrix)] = matrix
            for found, (matrix, known) in zip(np.linalg.eigvalsh(stacked), batch, strict=True):
                explained = np.cumsum(np.sort(np.concatenate([found, known]))[::-1])
                total += (
                    int(np.searchsorted(explained, _VARIANCE_SHARE * (len(matrix) + len(known))))
                    + 1
                )
    return total


def _reduce(dosages: Floats, copies: Integers) -> tuple[Floats, Floats]:
    """A matrix with some of a block's eigenvalues, and the others, after Ledoit-Wolf shrinkage."""
    weights, samples = copies.astype(np.float64), dosages.shape[1]
    centred = dosages.astype(np.float64)
    centred -= centred.mean(axis=1, keepdims=True)
    covariance = centred @ centred.T
    covariance /= samples
    variance = covariance.diagonal().copy()
    target = weights @ variance / weights.sum()
    squared_norm = weights @ covariance**2 @ weights
    distance = squared_norm - weights.sum() * target**2
    lengths = weights @ np.square(centred, out=centred)
    noise = (lengths @ lengths / samples - squared_norm) / samples
    shrinkage = min(max(noise / distance, 0.0), 1.0) if distance > 1e-12 * squared_norm else 0.0
    shrunk_variance = (1 - shrinkage) * variance + shrinkage * target
    ridge = shrinkage * target / shrunk_variance
    scale = np.sqrt((1 - shrinkage) * weights / shrunk_variance)
    covariance *= np.outer(scale, scale)
    covariance.flat[:: len(ridge) + 1] += ridge
    return covariance, np.repeat(ridge, copies - 1)

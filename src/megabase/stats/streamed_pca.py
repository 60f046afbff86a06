"""The samples' principal components, from a matrix that is seen a block of rows at a time."""

from collections.abc import Callable, Iterable

import numpy as np

from megabase.core.arrays import Floats

Blocks = Callable[[], Iterable[Floats]]
"""Each call yields the same centred rows × samples blocks."""

EXACT_SAMPLES = 4000
_EXTRA_DIRECTIONS, _PASSES = 20, 10
_NO_VARIANCE = 1e-9


def component_bytes(samples: int, count: int) -> int:
    """Memory for `principal_components`, without the blocks."""
    width = samples if samples <= EXACT_SAMPLES else _PASSES * (count + _EXTRA_DIRECTIONS)
    return 8 * 3 * samples * width


def principal_components(
    blocks: Blocks, samples: int, count: int, seed: int
) -> tuple[Floats, Floats]:
    """Unit-length components (samples × at most `count`) and their shares of the variance.

    They are exact up to `EXACT_SAMPLES` samples. Beyond that the samples × samples matrix is never
    formed, and they come from block Krylov iteration (Musco and Musco 2015).
    """
    from scipy import linalg

    count = min(count, samples)
    if count == 0:
        return np.empty((samples, 0)), np.empty(0)
    gram: Floats
    if samples <= EXACT_SAMPLES or _PASSES * (count + _EXTRA_DIRECTIONS) >= samples:
        basis, gram = None, np.zeros((samples, samples))
        for block in blocks():
            gram += block.T @ block
        total = float(np.trace(gram))
    else:
        basis, gram, total = _krylov(blocks, samples, count + _EXTRA_DIRECTIONS, seed)
    values, vectors = linalg.eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
    kept = np.flatnonzero(values > _NO_VARIANCE * total)[::-1]
    components = vectors[:, kept] if basis is None else basis @ vectors[:, kept]
    components *= np.sign(components[np.abs(components).argmax(axis=0), np.arange(len(kept))])
    return components, values[kept] / total


def _krylov(blocks: Blocks, samples: int, width: int, seed: int) -> tuple[Floats, Floats, float]:
    """An orthonormal basis, the Gram matrix in that basis, and the total sum of squares."""
    basis, images = np.empty((2, samples, _PASSES * width))
    latest, total = np.random.default_rng(seed).normal(size=(samples, width)), 0.0
    for done in range(0, _PASSES * width, width):
        for _ in range(2):  # The second round removes what rounding left of the earlier directions.
            latest = np.linalg.qr(latest - basis[:, :done] @ (basis[:, :done].T @ latest))[0]
        image, total = np.zeros_like(latest), 0.0
        for block in blocks():
            image += block.T @ (block @ latest)
            total += float(np.vdot(block, block))
        basis[:, done : done + width], images[:, done : done + width] = latest, image
        latest = image
    return basis, basis.T @ images, total

"""The fits one after another, each within the first-level cache."""

import math

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.kernels.compiling import compiled_sums
from megabase.kernels.exposures.steps import (
    EM_STEPS,
    LEAST_BARRIER,
    NEWTON_STEPS,
    SETTLED,
    TOWARDS_ZERO,
)
from megabase.runtime.backend import Backend
from megabase.runtime.threads import thread_map

_FITS_AT_ONCE = 512


def fit_subsets(
    counts: Floats,
    dispersions: Floats,
    signatures: Floats,
    samples: Integers,
    subsets: Integers,
    backend: Backend,
) -> tuple[Floats, Floats]:
    backend.record("exposures", "cpu")
    x, alpha, spectra = (
        np.require(a, np.float64, ["C", "W"]) for a in (counts, dispersions, signatures)
    )
    samples, subsets = (np.require(array, np.int64, ["C", "W"]) for array in (samples, subsets))
    exposures, evidence = np.zeros(subsets.shape), np.empty(len(subsets))

    def fit(start: int) -> None:
        own = slice(start, start + _FITS_AT_ONCE)
        _fit_all(x, alpha, spectra, samples[own], subsets[own], exposures[own], evidence[own])

    thread_map(fit, range(0, len(subsets), _FITS_AT_ONCE), backend.threads)
    return exposures, evidence


@compiled_sums
def _fit_all(
    counts: Floats,
    dispersions: Floats,
    signatures: Floats,
    samples: Integers,
    subsets: Integers,
    exposures: Floats,
    evidence: Floats,
) -> None:
    width, channels = subsets.shape[1], counts.shape[1]
    chosen, rows = np.empty((width, channels)), np.empty((3, channels))
    system = np.empty((width + 2, width))
    for fit in range(len(subsets)):
        size = 0
        while size < width and subsets[fit, size] >= 0:
            for f in range(channels):
                chosen[size, f] = signatures[subsets[fit, size], f]
            size += 1
        x, alpha = counts[samples[fit]], dispersions[samples[fit]]
        evidence[fit] = _fit(x, alpha, chosen[:size], exposures[fit], rows, system)


@compiled_sums
def _fit(x: Floats, alpha: float, chosen: Floats, e: Floats, rows: Floats, system: Floats) -> float:
    size, total = len(chosen), 0.0
    for f in range(len(x)):
        total += x[f]
    for k in range(size):
        e[k] = total / size
    slope, step = system[-2], system[-1]
    for _ in range(EM_STEPS):
        _derivatives(x, 0.0, chosen, e, rows, system)
        for k in range(size):
            e[k] = (e[k] * (slope[k] + 1) + 1) / (1 + size / total)
    for _ in range(NEWTON_STEPS):
        _derivatives(x, alpha, chosen, e, rows, system)
        for k in range(size):
            slope[k] -= size / total
            system[k, k] += max(-slope[k], LEAST_BARRIER / e[k]) / e[k]
            slope[k] += 1 / e[k]
        _solve(system, size)
        decrement, fall = 0.0, TOWARDS_ZERO
        for k in range(size):
            decrement += step[k] * slope[k]
            fall = max(fall, -step[k] / e[k])
        for k in range(size):
            e[k] += step[k] * TOWARDS_ZERO / fall
        if decrement < SETTLED:
            break
    _derivatives(x, alpha, chosen, e, rows, system)
    result = math.lgamma(size) + size * math.log(math.sqrt(2 * math.pi) / total)
    for k in range(size):
        system[k, k] += 1 / e[k] ** 2
    _solve(system, size)
    for k in range(size):
        result -= math.log(system[k, k])
    for f in range(len(x)):
        result += x[f] * math.log(rows[0, f]) - (x[f] + 1 / alpha) * math.log1p(alpha * rows[0, f])
    return result


@compiled_sums
def _derivatives(
    x: Floats, alpha: float, chosen: Floats, e: Floats, rows: Floats, system: Floats
) -> None:
    """The mean in rows[0], the likelihood's slope in system[-2], its curvature in the triangle."""
    size, channels = chosen.shape
    mean, residual, weight = rows[0], rows[1], rows[2]
    for f in range(channels):
        mean[f] = 0
    for k in range(size):
        exposure = e[k]
        for f in range(channels):
            mean[f] += exposure * chosen[k, f]
    for f in range(channels):
        inverse = 1 / (mean[f] * mean[f] * (1 + alpha * mean[f]))
        residual[f] = (x[f] - mean[f]) * mean[f] * inverse
        weight[f] = x[f] * inverse
    for k in range(size):
        total = 0.0
        for f in range(channels):
            total += residual[f] * chosen[k, f]
        system[-2, k] = total
        for j in range(k + 1):
            total = 0.0
            for f in range(channels):
                total += weight[f] * chosen[k, f] * chosen[j, f]
            system[k, j] = total


@compiled_sums
def _solve(system: Floats, size: int) -> None:
    """Replace the triangle by its Cholesky factor, and solve for system[-2] into system[-1]."""
    step = system[-1]
    for k in range(size):
        for j in range(k + 1):
            rest = system[k, j]
            for i in range(j):
                rest -= system[k, i] * system[j, i]
            system[k, j] = math.sqrt(rest) if j == k else rest / system[j, j]
        rest = system[-2, k]
        for i in range(k):
            rest -= system[k, i] * step[i]
        step[k] = rest / system[k, k]
    for k in range(size - 1, -1, -1):
        for i in range(k + 1, size):
            step[k] -= system[i, k] * step[i]
        step[k] /= system[k, k]

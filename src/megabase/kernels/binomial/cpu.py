"""Logistic fits and beta-binomial likelihoods in Numba, a site at a time."""

import math

import numpy as np

from megabase.core.arrays import Floats
from megabase.kernels.binomial.limits import CONVERGED, LONGEST_STEP, MOST_STEPS, RIDGE
from megabase.kernels.compiling import compiled, compiled_inline, compiled_sums

# Up to this many reads, a product over the reads is cheaper than six log-gamma functions.
_TABLE_READS = 512
_AT_ONCE, _LARGE_PRODUCT = 8, 1e240


def fit(successes: Floats, trials: Floats, basis: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    count, (cells, rank) = len(trials), basis.shape
    results = (
        np.zeros((count, rank)),
        np.empty((count, rank, rank)),
        np.empty((count, cells)),
        np.zeros(count),
    )
    _fit(successes, trials, basis, *results, np.empty((3, cells)), np.empty((rank + 2, rank)))
    return results


@compiled
def _fit(
    successes: Floats,
    trials: Floats,
    basis: Floats,
    coefficients: Floats,
    covariance: Floats,
    shares: Floats,
    likelihood: Floats,
    by_cell: Floats,
    by_column: Floats,
) -> None:
    cells, rank = basis.shape
    weights, residuals, logits = by_cell[0], by_cell[1], by_cell[2]
    step = by_column[rank + 1]
    for site in range(len(trials)):
        # Least squares on the observed logits is already the answer where each cell is free.
        for cell in range(cells):
            k, n = successes[site, cell], trials[site, cell]
            weights[cell] = k * (n - k) / n if n > 0 else 0.0
            residuals[cell] = weights[cell] * math.log(k / (n - k)) if n > 0 else 0.0
        _newton_step(basis, weights, residuals, by_column, covariance, site)
        length = 1.0
        for _ in range(MOST_STEPS):
            for i in range(rank):
                coefficients[site, i] += length * step[i]
            for cell in range(cells):
                logit = 0.0
                for i in range(rank):
                    logit += basis[cell, i] * coefficients[site, i]
                share = 1 / (1 + math.exp(-logit))
                logits[cell], shares[site, cell] = logit, share
                weights[cell] = trials[site, cell] * share * (1 - share)
                residuals[cell] = successes[site, cell] - trials[site, cell] * share
            if _newton_step(basis, weights, residuals, by_column, covariance, site) < CONVERGED:
                break
            longest = LONGEST_STEP
            for cell in range(cells):
                move = 0.0
                for i in range(rank):
                    move += basis[cell, i] * step[i]
                if trials[site, cell] > 0:
                    longest = max(longest, abs(move))
            length = LONGEST_STEP / longest
        for cell in range(cells):
            if trials[site, cell] > 0:
                failures = trials[site, cell] - successes[site, cell]
                likelihood[site] += trials[site, cell] * math.log(shares[site, cell])
                likelihood[site] -= failures * logits[cell]


@compiled_inline
def _newton_step(
    basis: Floats, weights: Floats, residuals: Floats, work: Floats, inverse: Floats, site: int
) -> float:
    """Put the inverse information in `inverse[site]`, and return step · score.

    `work` takes a Cholesky factor, then its inverse, and in two more rows the score and step.
    """
    cells, rank = basis.shape
    for i in range(rank):
        score = 0.0
        for cell in range(cells):
            score += basis[cell, i] * residuals[cell]
        work[rank, i] = score
        for j in range(i + 1):
            total = RIDGE if i == j else 0.0
            for cell in range(cells):
                total += weights[cell] * basis[cell, i] * basis[cell, j]
            for m in range(j):
                total -= work[i, m] * work[j, m]
            work[i, j] = 1 / math.sqrt(max(total, RIDGE)) if i == j else total * work[j, j]
    for i in range(rank):
        for j in range(i):
            total = 0.0
            for m in range(j, i):
                total -= work[i, m] * work[m, j]
            work[i, j] = total * work[i, i]
    gain = 0.0
    for i in range(rank):
        step = 0.0
        for j in range(rank):
            total = 0.0
            for m in range(max(i, j), rank):
                total += work[m, i] * work[m, j]
            inverse[site, i, j] = total
            step += total * work[rank, j]
        work[rank + 1, i] = step
        gain += step * work[rank, i]
    return gain


def likelihoods(
    successes: Floats, trials: Floats, shares: Floats, leverages: Floats, grid: Floats
) -> Floats:
    odds, reads = grid / (1 - grid), np.arange(_TABLE_READS + 1)[:, None]
    before = np.maximum(reads - 1, 0)
    tables = (odds, np.log1p(before * odds).cumsum(axis=0), np.log1p(before * grid) / 2)
    result = np.zeros((len(trials), len(grid)))
    work = (*np.empty((2, _TABLE_READS * trials.shape[1] + _AT_ONCE)), np.empty(len(grid)))
    _likelihoods(successes, trials, shares, leverages, grid, *tables, result, *work)
    return result


@compiled_sums
def _likelihoods(
    successes: Floats,
    trials: Floats,
    shares: Floats,
    leverages: Floats,
    grid: Floats,
    odds: Floats,
    divisors: Floats,
    inflation: Floats,
    result: Floats,
    starts: Floats,
    alike: Floats,
    product: Floats,
) -> None:
    """By Pólya's urn, a read's chance is (its kind's share + earlier reads alike × odds) over a
    divisor that depends only on the number of earlier reads."""
    points = len(grid)
    for site in range(len(trials)):
        count = 0
        for sample in range(trials.shape[1]):
            k, n = int(successes[site, sample]), int(trials[site, sample])
            share, leverage = shares[site, sample], leverages[site, sample]
            if n > _TABLE_READS:
                for g in range(points):
                    result[site, g] += _by_log_gamma(k, n, share, grid[g])
                    result[site, g] += leverage / 2 * math.log1p((n - 1) * grid[g])
            elif n > 0:
                for read in range(n):
                    at = np.uint64(count + read)
                    starts[at] = share if read < k else 1 - share
                    alike[at] = read if read < k else read - k
                count += n
                for g in range(points):
                    result[site, g] += leverage * inflation[n, g] - divisors[n, g]
        for read in range(count, count + _AT_ONCE):
            starts[read], alike[read] = 1.0, 0.0
        for g in range(points):
            product[g] = 1.0
        for first in range(0, count, _AT_ONCE):
            a0, a1, a2, a3, a4, a5, a6, a7 = _eight(starts, first)
            b0, b1, b2, b3, b4, b5, b6, b7 = _eight(alike, first)
            for g in range(points):
                x = odds[g]
                left = (a0 + b0 * x) * (a1 + b1 * x) * (a2 + b2 * x) * (a3 + b3 * x)
                product[g] *= left * (a4 + b4 * x) * (a5 + b5 * x) * (a6 + b6 * x) * (a7 + b7 * x)
            is_last = first + _AT_ONCE >= count
            if is_last or product[0] < 1 / _LARGE_PRODUCT or product[points - 1] > _LARGE_PRODUCT:
                for g in range(points):
                    result[site, g] += math.log(product[g])
                    product[g] = 1.0


@compiled_inline
def _eight(v: Floats, at: int) -> tuple[float, ...]:
    return v[at], v[at + 1], v[at + 2], v[at + 3], v[at + 4], v[at + 5], v[at + 6], v[at + 7]


@compiled_inline
def _by_log_gamma(k: int, n: int, share: float, dispersion: float) -> float:
    size = 1 / dispersion - 1
    a, b = share * size, (1 - share) * size
    rising = math.lgamma(a + k) - math.lgamma(a) + math.lgamma(b + n - k) - math.lgamma(b)
    return rising - math.lgamma(size + n) + math.lgamma(size)

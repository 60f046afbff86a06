"""The misfit of a factorisation, in float64 on the host. A fit needs it only now and then."""

import math

import numpy as np
from scipy import sparse

from megabase.core.arrays import Floats, Integers
from megabase.kernels.compiling import compiled_sums
from megabase.kernels.nmf.interface import EPSILON, Factors, Matrix, Model

_BLOCK = 1 << 16


def entry_divergences(values: Floats, mean: Floats, gaussian: bool, dispersion: float) -> Floats:
    """Half the deviance of each entry."""
    if gaussian:
        return np.asarray((values - mean) ** 2 / 2)
    surprise = values * np.log((values + EPSILON) / mean)
    if not dispersion:
        return np.asarray(surprise - values + mean)
    size = 1 / dispersion
    return np.asarray(surprise - (values + size) * np.log1p((values - mean) / (mean + size)))


def divergences(
    values: Matrix, held_out: Matrix | None, factors: Factors, model: Model
) -> tuple[float, float]:
    """The divergence over the entries that the fit sees, and over those that are held out."""
    if sparse.issparse(values):
        total, hidden = _sparse(values, held_out, factors, model.gaussian)
        return total - hidden, hidden
    total = hidden = 0.0
    w, height = factors.w.T.astype(np.float64), max(_BLOCK // values.shape[1], 1)
    for first in range(0, len(values), height):
        rows = slice(first, first + height)
        block, mean = values[rows].astype(np.float64), factors.h[rows] @ w + EPSILON
        each = entry_divergences(block, mean, model.gaussian, model.dispersion)
        total += each.sum()
        hidden += 0.0 if held_out is None else each[held_out[rows]].sum()
    return float(total - hidden), float(hidden)


def _sparse(
    values: Matrix, held_out: Matrix | None, factors: Factors, gaussian: bool
) -> tuple[float, float]:
    """As if every entry were zero, corrected at the non-zeros."""
    w, h = np.ascontiguousarray(factors.w, dtype=np.float64), factors.h

    def sums(matrix: Matrix) -> tuple[float, float]:
        return _entry_sums(matrix.indptr, matrix.indices, matrix.data, h, w, gaussian)

    if gaussian:
        blocks = (h[first : first + 4096].astype(np.float64) for first in range(0, len(h), 4096))
        as_zeros = (sum(block.T @ block for block in blocks) * (w.T @ w)).sum() / 2
    else:
        as_zeros = h.sum(axis=0, dtype=np.float64) @ w.sum(axis=0)
    hidden = 0.0
    if held_out is not None:
        hidden = sums(held_out.astype(values.dtype))[0] + sums(values.multiply(held_out).tocsr())[1]
    return float(as_zeros + sums(values)[1]), hidden


@compiled_sums
def _entry_sums(
    bounds: Integers, columns: Integers, values: Floats, h: Floats, w: Floats, gaussian: bool
) -> tuple[float, float]:
    """Over the stored entries: their divergence if they were zero, and what their values add."""
    as_zeros = added = 0.0
    own = np.empty(h.shape[1])
    for row in range(len(h)):
        for k in range(len(own)):
            own[k] = h[row, k]
        for entry in range(bounds[row], bounds[row + 1]):
            value, column, mean = np.float64(values[entry]), np.uint64(columns[entry]), 0.0
            for k in range(len(own)):
                mean += own[k] * w[column, k]
            as_zeros += mean * mean / 2 if gaussian else mean
            if gaussian:
                added += value * (value / 2 - mean)
            elif value > 0:
                added += value * (math.log(value / (mean + EPSILON)) - 1)
    return as_zeros, added

"""Tail probabilities on the log scale, which stay finite where a p-value underflows."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from megabase.core.arrays import Floats

LOG_10 = float(np.log(10))
# A perfect fit is reported as the strongest one that float64 can tell from it.
LARGEST_R2 = 1 - 2.0**-52
_SMALLEST_LOG = -690.0
_TABLE_STEPS_PER_UNIT, _TABLE_END = 256, 32
_TABLE_PAYS_FROM = 256


def log_beta_cdf(log_x: ArrayLike, a: ArrayLike, b: ArrayLike) -> Floats:
    """log P(X ≤ x) for X ~ Beta(a, b), from log x. Arguments broadcast."""
    log_x, a, b = np.broadcast_arrays(*(np.asarray(v, dtype=np.float64) for v in (log_x, a, b)))
    with np.errstate(divide="ignore"):
        result = np.array(np.log(special.betainc(a, b, np.exp(log_x))))
    tiny = ((result < _SMALLEST_LOG) | (log_x < _SMALLEST_LOG)) & np.isfinite(log_x)
    if tiny.any():
        result[tiny] = _log_beta_far_tail(log_x[tiny], a[tiny], b[tiny])
    return result


def _log_beta_far_tail(log_x: Floats, a: Floats, b: Floats) -> Floats:
    # The continued fraction of DLMF 8.17.22, from the back. This far out it converges at once.
    x = np.exp(log_x)
    fraction = np.ones_like(x)
    for m in range(20, 0, -1):
        fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
        fraction = (
            1 - (a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)) / fraction
        )
    front = a * log_x + b * np.log1p(-x) - np.log(a) - special.betaln(a, b)
    return np.asarray(front - np.log(fraction))


def log_p_of_r2(r2: ArrayLike, df: ArrayLike) -> Floats:
    """Natural log of the two-sided p-value of a squared correlation with `df` degrees of freedom.

    That is the Student tail at t² = df r² / (1 − r²). NaN stays NaN.
    """
    r2 = np.clip(np.asarray(r2, dtype=np.float64), 0, LARGEST_R2)
    df = np.asarray(df, dtype=np.float64)
    if df.ndim == 0 and r2.size >= _TABLE_PAYS_FROM:
        return _interpolated(r2, float(df))
    return _exact(r2, df)


def r2_of_p(p: ArrayLike, df: ArrayLike) -> Floats:
    """The squared correlation whose two-sided p-value is `p`."""
    return np.asarray(special.betainccinv(0.5, np.asarray(df) / 2, p))


def _exact(r2: Floats, df: Floats) -> Floats:
    r2, df = np.broadcast_arrays(r2, df)
    result = np.empty(r2.shape)
    # Near p = 1, forming 1 − r² would lose the digits that matter.
    weak = r2 * df < 1
    result[weak] = np.log1p(-special.betainc(0.5, df[weak] / 2, r2[weak]))
    result[~weak] = log_beta_cdf(np.log1p(-r2[~weak]), df[~weak] / 2, 0.5)
    return result


@lru_cache(maxsize=64)
def _table(df: float) -> Floats:
    """Cubic Hermite pieces of log p in z = √(−df log(1 − r²)), where it is nearly a parabola."""
    from_z = np.arange(_TABLE_END * _TABLE_STEPS_PER_UNIT + 2) / _TABLE_STEPS_PER_UNIT
    log_rest = -(from_z**2) / df
    r2 = -np.expm1(log_rest)
    value = log_beta_cdf(log_rest, df / 2, 0.5)
    value[r2 < 0.5] = _exact(r2[r2 < 0.5], np.asarray(df))
    z_over_r = np.divide(from_z, np.sqrt(r2), out=np.full_like(r2, np.sqrt(df)), where=r2 > 0)
    slope = -2 * z_over_r / df * np.exp(-(from_z**2) / 2 - special.betaln(df / 2, 0.5) - value)
    slope /= _TABLE_STEPS_PER_UNIT
    rise, left, right = np.diff(value), slope[:-1], slope[1:]
    return np.stack([value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise])


def _interpolated(r2: Floats, df: float) -> Floats:
    # Ten times faster than the incomplete beta function, and within 1e-10 of it.
    z = np.sqrt(-df * np.log1p(-r2))
    outside = ~(z < _TABLE_END)
    z[outside] = 0
    z *= _TABLE_STEPS_PER_UNIT
    piece = z.astype(np.intp)
    z -= piece
    constant, linear, square, cube = _table(df)
    result: Floats = constant[piece] + z * (linear[piece] + z * (square[piece] + z * cube[piece]))
    if outside.any():
        result[outside] = _exact(r2[outside], np.asarray(df))
    return result


def normal_log_p(z: Floats) -> Floats:
    """Natural log of the two-sided p-value of a standard normal deviate."""
    return np.asarray(np.minimum(special.log_ndtr(-np.abs(z)) + np.log(2), 0))

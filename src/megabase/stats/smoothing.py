"""Smooth curves: lowess and natural splines."""

import numpy as np

from megabase.core.arrays import Floats

_ROBUST_STEPS = 3
_KNOT_SPACING = 0.01


def lowess(x: Floats, y: Floats, span: float) -> tuple[Floats, Floats]:
    """Cleveland's (1979) robust local lines, with R's defaults, as knots to interpolate between."""
    order = np.argsort(x, kind="stable")
    x, y = x[order], y[order]
    knots = _knots(x)
    size = min(max(int(span * len(x) + 1e-7), 2), len(x))
    # A knot's nearest points are the first window whose next point is no nearer than its first.
    firsts = np.searchsorted(x[: len(x) - size] + x[size:], 2 * knots)
    radii = np.maximum(knots - x[firsts], x[firsts + size - 1] - knots)
    trust = np.ones(len(x))
    for _ in range(_ROBUST_STEPS + 1):
        fitted = np.array([_local(x, y, trust, *pair) for pair in zip(knots, radii, strict=True)])
        errors = np.abs(y - np.interp(x, knots, fitted))
        scale = 6 * np.median(errors)
        if scale <= 1e-7 * errors.mean():
            break
        trust = (1 - np.minimum(errors / scale, 1) ** 2) ** 2
    return knots, fitted


def _knots(x: Floats) -> Floats:
    """From each knot, the last point within a hundredth of the range, or else the next point."""
    knots, spacing = [x[0]], _KNOT_SPACING * (x[-1] - x[0])
    while knots[-1] < x[-1]:
        following, beyond = np.searchsorted(x, [knots[-1], knots[-1] + spacing], "right")
        knots.append(x[max(following, beyond - 1)])
    return np.array(knots)


def _local(x: Floats, y: Floats, trust: Floats, at: float, radius: float) -> float:
    near = slice(np.searchsorted(x, at - radius), np.searchsorted(x, at + radius, "right"))
    offsets = x[near] - at
    scaled = np.minimum(np.abs(offsets) / (radius or 1), 1)
    closeness = 1 - scaled * scaled * scaled
    weights = closeness * closeness * closeness * trust[near]
    if weights.sum() <= 0:
        return float(y[np.searchsorted(x, at)])
    weights /= weights.sum()
    centre = weights @ offsets
    offsets -= centre
    spread = weights @ offsets**2
    if np.sqrt(spread) > 0.001 * (x[-1] - x[0]):
        weights *= 1 - centre * offsets / spread
    return float(weights @ y[near])


def natural_splines(x: Floats, df: int, knots_from: Floats | None = None) -> Floats:
    """The basis (points × df) of R's ns(x, df): no intercept, and knots at quantiles.

    Points outside the range of `knots_from` take the value at its nearer end.
    """
    from scipy.interpolate import BSpline

    knots = np.quantile(x if knots_from is None else knots_from, np.linspace(0, 1, df + 1))
    ends = knots[[0, -1]]
    # A knot on the boundary would leave the curve undefined there.
    inner = np.clip(knots[1:-1], *(ends + np.array([1e-3, -1e-3]) * np.ptp(ends)))
    knots[1:-1] = np.where(np.isin(knots[1:-1], ends), inner, knots[1:-1])
    splines = BSpline(np.pad(np.sort(knots), 3, "edge"), np.eye(df + 3)[:, 1:], 3)
    straight_ends = np.linalg.qr(splines(ends, nu=2).T, mode="complete").Q[:, 2:]
    return np.asarray(splines(np.clip(x, *ends)) @ straight_ends)

"""Survival with right censoring: Kaplan-Meier curves and the log-rank test."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from megabase.core.arrays import Booleans, Floats, Integers


@dataclass(frozen=True)
class LogRank:
    chi_square: float
    df: int
    pval: float
    """NaN where fewer than two groups are at risk at any event."""
    observed: Floats
    """Events in each group, in the order of the sorted labels."""
    expected: Floats


def _risk_table(times: Floats, events: Booleans, at: Floats) -> tuple[Integers, Integers]:
    """How many are at risk, and how many have their event, at each of the times `at`."""
    ends = np.sort(times[events])
    happened = np.searchsorted(ends, at, "right") - np.searchsorted(ends, at)
    return len(times) - np.searchsorted(np.sort(times), at), happened


def kaplan_meier(times: Floats, events: Booleans) -> tuple[Floats, Floats]:
    """The distinct event times, and the share that survives each (Kaplan and Meier 1958)."""
    at = np.unique(times[events])
    at_risk, happened = _risk_table(times, events, at)
    return at, np.cumprod(1 - happened / at_risk)


def log_rank(times: Floats, events: Booleans, groups: Integers) -> LogRank:
    """Test whether the groups share one hazard (Mantel 1966), as R's survdiff."""
    at = np.unique(times[events])
    tables = [_risk_table(times[groups == g], events[groups == g], at) for g in np.unique(groups)]
    at_risk, happened = np.array(tables, dtype=np.float64).transpose(1, 0, 2)
    everyone, all_events = at_risk.sum(axis=0), happened.sum(axis=0)
    shares = at_risk / everyone
    observed, expected = happened.sum(axis=1), shares @ all_events
    weights = all_events * (everyone - all_events) / np.maximum(everyone - 1, 1)
    covariance = np.diag(shares @ weights) - (shares * weights) @ shares.T
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > 1e-9
    chi_square = float(np.sum(((observed - expected) @ directions[:, kept]) ** 2 / variances[kept]))
    df = int(kept.sum())
    pval = float(special.chdtrc(df, chi_square)) if df else np.nan
    return LogRank(chi_square, df, pval, observed, expected)

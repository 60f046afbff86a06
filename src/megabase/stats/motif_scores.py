"""A motif's log-odds scores, and their exact distribution in random sequence (Staden 1989)."""

import numpy as np

from megabase.core.arrays import Floats, Integers

STEPS_PER_BIT = 100


def log_odds(probabilities: Floats, background: Floats, pseudocount: float) -> Integers:
    """(width, 4) scores in whole steps, from (4, width) probabilities."""
    smoothed = (probabilities.T + pseudocount) / (1 + 4 * pseudocount)
    return np.asarray(np.rint(STEPS_PER_BIT * np.log2(smoothed / background)), dtype=np.int32)


def upper_tail(scores: Integers, background: Floats, pval: float) -> Floats:
    """P(score ≥ best − d) for d = 0, 1, ... while that is at most `pval`; bases are independent.

    It is empty if even the best word is more likely than that.
    """
    shortfalls = scores.max(axis=1, keepdims=True) - scores
    mass = np.ones(1)
    for column in shortfalls:
        spread = np.zeros(len(mass) + column.max())
        for shortfall, share in zip(column, background, strict=True):
            spread[shortfall : shortfall + len(mass)] += share * mass
        mass = spread
    tail = np.cumsum(mass)
    return tail[: np.searchsorted(tail, pval, "right")].copy()

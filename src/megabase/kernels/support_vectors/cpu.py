"""Sequential minimal optimisation with second-order pairs (Fan et al. 2005), warm along C."""

import numpy as np

from megabase.core.arrays import Array, Floats
from megabase.kernels.compiling import compiled
from megabase.kernels.support_vectors import Dual
from megabase.runtime.backend import Backend

_MOST_STEPS = 5_000_000


@compiled
def _optimise(
    gram: Array, residual: Array, lower: Array, upper: Array, epsilon: float, a: Array, limit: float
) -> None:
    count = len(a)
    diagonal = np.array([gram[i, i] for i in range(count)])
    for _ in range(_MOST_STEPS):
        up, highest = -1, -np.inf
        for i in range(count):
            slope = residual[i] - (epsilon if a[i] >= 0 else -epsilon)
            if a[i] < upper[i] and slope > highest:
                up, highest = i, slope
        down, best, widest, step = -1, 0.0, 0.0, 0.0
        for i in range(count):
            gap = highest - residual[i] + (epsilon if a[i] > 0 else -epsilon)
            if a[i] > lower[i] and gap > 0:
                widest = max(widest, gap)
                bend = max(diagonal[up] + diagonal[i] - 2 * gram[up, i], 1e-12)
                if gap * gap > best * bend:
                    down, best, step = i, gap * gap / bend, gap / bend
        if widest < limit:
            return
        # The objective has a kink at 0, so a step stops there.
        ceiling = upper[up] if a[up] >= 0 else 0.0
        floor = lower[down] if a[down] <= 0 else 0.0
        step = min(step, ceiling - a[up], a[down] - floor)
        a[up] = ceiling if step == ceiling - a[up] else a[up] + step
        a[down] = floor if step == a[down] - floor else a[down] - step
        for i in range(count):
            residual[i] -= step * (gram[up, i] - gram[down, i])


def solve(gram: Floats, dual: Dual, costs: Floats, tolerance: float, backend: Backend) -> Floats:
    coefficients = np.zeros((len(costs), *dual.targets.shape))
    gram = np.ascontiguousarray(gram, np.float64)
    for output, targets in enumerate(dual.targets):
        own, residual = np.zeros(len(gram)), targets.astype(np.float64)
        for step, cost in enumerate(costs):
            backend.check_stop()
            lower, upper = cost * dual.lower[output], cost * dual.upper[output]
            _optimise(gram, residual, lower, upper, float(dual.epsilon), own, tolerance)
            coefficients[step, output] = own
    return coefficients

"""The dual problem of support vector machines, in sample space.

Minimise  aᵀKa / 2 − yᵀa + ε ‖a‖₁  with  C × lower ≤ a ≤ C × upper  and  Σa = 0.  For classes y is
±1, ε is 0 and one bound is 0; for regression the bounds are symmetric.
"""

from dataclasses import dataclass

import numpy as np

from megabase.core.arrays import Floats
from megabase.kernels.spaces import uses_torch
from megabase.runtime.backend import Backend

__all__ = ["Dual", "solve_duals"]


@dataclass(frozen=True)
class Dual:
    targets: Floats
    """Outputs × samples, as are the bounds. A sample with both bounds 0 takes no part."""
    lower: Floats
    upper: Floats
    epsilon: float = 0.0


def solve_duals(
    gram: Floats, dual: Dual, costs: Floats, tolerance: float, backend: Backend
) -> tuple[Floats, Floats]:
    """Coefficients (costs × outputs × samples) and intercepts, for rising costs C.

    `tolerance` bounds the violation of the optimality conditions, as in LIBSVM.
    """
    backend.record("support_vectors", "reference" if uses_torch(backend) else "cpu")
    if uses_torch(backend):
        from megabase.kernels.support_vectors.reference import solve
    else:
        from megabase.kernels.support_vectors.cpu import solve
    coefficients = solve(gram, dual, costs, tolerance, backend)
    return coefficients, _intercepts(gram, dual, costs, coefficients)


def _intercepts(gram: Floats, dual: Dual, costs: Floats, coefficients: Floats) -> Floats:
    """The middle of the interval that the optimality conditions leave."""
    residuals, cost = dual.targets - coefficients @ gram, costs[:, None, None]
    slack = 1e-9 * cost
    rising = residuals - np.where(coefficients > -slack, dual.epsilon, -dual.epsilon)
    falling = residuals - np.where(coefficients > slack, dual.epsilon, -dual.epsilon)
    least = rising.max(axis=2, initial=-np.inf, where=coefficients < cost * dual.upper - slack)
    most = falling.min(axis=2, initial=np.inf, where=coefficients > cost * dual.lower + slack)
    least, most = np.where(np.isinf(least), most, least), np.where(np.isinf(most), least, most)
    return np.asarray(np.nan_to_num((least + most) / 2, posinf=0, neginf=0))

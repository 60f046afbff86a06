"""Every cost and output at once, by accelerated projected gradient steps."""

import torch
from torch import Tensor

from megabase.core.arrays import Floats
from megabase.kernels.support_vectors import Dual
from megabase.runtime.backend import Backend

_ROUNDS, _STEPS_A_ROUND = 2000, 25


def _project(values: Tensor, threshold: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Shrink by `threshold` and clip, after the one shift that makes the result add up to 0.

    The sum falls piecewise linearly with the shift, so its knots give that shift exactly.
    """
    top, bottom = values - threshold, values + threshold
    knots, order = torch.cat([top - upper, bottom, top, bottom - lower], dim=-1).sort(dim=-1)
    slopes = torch.where(order < 2 * values.shape[-1], 1, -1).cumsum(-1)
    fallen = torch.nn.functional.pad((slopes[..., :-1] * knots.diff()).cumsum(-1), (1, 0))
    sums = upper.sum(-1, keepdim=True) - fallen
    last = ((sums > 0).sum(-1, keepdim=True) - 1).clamp(min=0)
    shift = knots.gather(-1, last) + sums.gather(-1, last) / slopes.gather(-1, last).clamp(min=1)
    moved = values - shift
    return (moved.sign() * (moved.abs() - threshold).clamp(min=0)).clamp(lower, upper)


def solve(gram: Floats, dual: Dual, costs: Floats, tolerance: float, backend: Backend) -> Floats:
    def put(array: Floats) -> Tensor:
        return torch.tensor(array, device=backend.torch_device(), dtype=torch.float64)

    kernel, targets, cost = put(gram), put(dual.targets), put(costs)[:, None, None]
    # Centring changes nothing where the coefficients add up to 0, and allows longer steps.
    kernel = kernel - kernel.mean(0) - kernel.mean(1, keepdim=True) + kernel.mean()
    lower, upper = cost * put(dual.lower), cost * put(dual.upper)
    step = 1 / torch.linalg.eigvalsh(kernel)[-1].clamp(min=1e-6)
    current = point = move = torch.zeros_like(lower)
    age = torch.zeros_like(lower[..., :1])
    for _ in range(_ROUNDS):
        backend.check_stop()
        for _ in range(_STEPS_A_ROUND):
            pulled = point + step * (targets - point @ kernel)
            trial = _project(pulled, step * dual.epsilon, lower, upper)
            move = trial - point
            age = torch.where((move * (trial - current)).sum(-1, keepdim=True) < 0, 0, age + 1)
            current, point = trial, trial + age / (age + 3) * (trial - current)
        if move.abs().max() < step * tolerance / 4:
            break
    return current.cpu().numpy()

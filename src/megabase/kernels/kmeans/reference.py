"""Lloyd's iterations in plain PyTorch."""

import torch

from megabase.core.arrays import Integers

_STEPS_BETWEEN_CHECKS = 8


def lloyd(
    points: torch.Tensor, centres: torch.Tensor, tolerance: float, iterations: int
) -> Integers:
    clusters = torch.arange(len(centres), device=points.device)[:, None]
    done = torch.zeros((), dtype=torch.bool, device=points.device)
    for step in range(1, iterations + 1):
        members = (_nearest(points, centres) == clusters).to(points.dtype)
        sizes = members.sum(1, keepdim=True)
        # Frozen once converged, so that the host need not look at every step.
        moved = torch.where(done | (sizes == 0), centres, members @ points / sizes)
        done = (moved - centres).square().sum() <= tolerance
        centres = moved
        if step % _STEPS_BETWEEN_CHECKS == 0 and done.item():
            break
    return _nearest(points, centres).to(torch.int32).cpu().numpy()


def _nearest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    return torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)

"""Enrichment scores of random gene sets in plain PyTorch."""

import torch

from megabase.core.arrays import Floats, Integers
from megabase.runtime.backend import Backend


def null_scores(weights: Floats, draws: Integers, sizes: Integers, backend: Backend) -> Floats:
    device = backend.torch_device()
    all_weights, all_draws = (torch.tensor(array, device=device) for array in (weights, draws))
    scores = []
    for size in sizes.tolist():
        ranks = all_draws[:, :size].sort(dim=1).values
        steps = all_weights[ranks]
        steps /= steps.sum(1, keepdim=True)
        misses = (ranks - torch.arange(size, device=device)).double()
        after = steps.cumsum(1) - misses / (len(weights) - size)
        high, low = after.amax(1), (after - steps).amin(1)
        scores.append(torch.where(high > -low, high, low))
    return torch.stack(scores, dim=1).cpu().numpy()

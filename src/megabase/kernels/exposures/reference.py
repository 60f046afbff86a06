"""The fits as batches of plain PyTorch, on any device. Every fit takes the same number of steps."""

import math

import numpy as np
import torch
from torch import Tensor

from megabase.core.arrays import Floats, Integers
from megabase.kernels.exposures.steps import EM_STEPS, LEAST_BARRIER, NEWTON_STEPS, TOWARDS_ZERO
from megabase.runtime.backend import Backend

_CELLS_ON_CPU, _CELLS_ON_GPU = 1 << 20, 1 << 25


def fit_subsets(
    counts: Floats,
    dispersions: Floats,
    signatures: Floats,
    samples: Integers,
    subsets: Integers,
    backend: Backend,
) -> tuple[Floats, Floats]:
    backend.record("exposures", "reference")
    device = backend.torch_device()
    x, alpha, spectra = (
        torch.tensor(np.ascontiguousarray(array), dtype=torch.float64, device=device)
        for array in (counts, dispersions, signatures)
    )
    cells = _CELLS_ON_CPU if backend.on_cpu else _CELLS_ON_GPU
    step = max(1, cells // (subsets.shape[1] * counts.shape[1]))
    rows, members = (torch.tensor(a, device=device).split(step) for a in (samples, subsets))
    fits = [
        _fit(x[own], alpha[own, None], spectra[chosen] * (chosen >= 0)[..., None], chosen >= 0)
        for own, chosen in zip(rows, members, strict=True)
    ]
    exposures, evidence = (torch.cat(parts).cpu().numpy() for parts in zip(*fits, strict=True))
    return exposures, evidence


def _fit(x: Tensor, alpha: Tensor, chosen: Tensor, used: Tensor) -> tuple[Tensor, Tensor]:
    """Padding has an empty spectrum and the exposure 1, so it adds a unit row to each system."""
    size, total = used.sum(1, keepdim=True).double(), x.sum(1, keepdim=True)
    rate = size / total
    e = torch.where(used, 1 / rate, 1.0)
    for _ in range(EM_STEPS):
        slope = _derivatives(x, 0 * alpha, chosen, e)[1]
        e = torch.where(used, (e * (slope + 1) + 1) / (1 + rate), 1.0)
    for _ in range(NEWTON_STEPS):
        _, slope, curvature = _derivatives(x, alpha, chosen, e)
        factor = _cholesky(curvature, torch.maximum(rate - slope, LEAST_BARRIER / e) / e)
        step = torch.cholesky_solve(((slope - rate + 1 / e) * used)[..., None], factor)[..., 0]
        e = e + step * TOWARDS_ZERO / (-step / e).amax(1, keepdim=True).clamp(min=TOWARDS_ZERO)
    mean, _, curvature = _derivatives(x, alpha, chosen, e)
    volume = _cholesky(curvature, 1 / e**2).diagonal(dim1=1, dim2=2).log().sum(1)
    likelihood = (x * mean.log() - (x + 1 / alpha) * (alpha * mean).log1p()).sum(1)
    prior = size.lgamma() + size * (math.sqrt(2 * math.pi) / total).log()
    return e * used, likelihood + prior[:, 0] - volume


def _derivatives(
    x: Tensor, alpha: Tensor, chosen: Tensor, e: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the likelihood's slope, and its curvature: exact for α = 0, and never negative."""
    mean = (e[:, None] @ chosen)[:, 0]
    variance = mean * (1 + alpha * mean)
    slope = (chosen @ ((x - mean) / variance)[..., None])[..., 0]
    return mean, slope, (chosen * (x / (mean * variance))[:, None]) @ chosen.mT


def _cholesky(curvature: Tensor, diagonal: Tensor) -> Tensor:
    factor: Tensor = torch.linalg.cholesky_ex(curvature + diagonal.diag_embed()).L
    return factor

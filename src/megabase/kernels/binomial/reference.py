"""Logistic fits and beta-binomial likelihoods in plain PyTorch."""

from dataclasses import dataclass

import torch
from torch.nn.functional import softplus

from megabase.core.arrays import Floats
from megabase.kernels.binomial.limits import CONVERGED, LONGEST_STEP, MOST_STEPS, RIDGE


@dataclass(frozen=True)
class Reference:
    device: torch.device

    def fit(
        self, successes: Floats, trials: Floats, basis: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        k, n, x = (torch.tensor(a, device=self.device) for a in (successes, trials, basis))
        ridge = RIDGE * torch.eye(x.shape[1], dtype=x.dtype, device=self.device)

        def inverse(share: torch.Tensor) -> torch.Tensor:
            information = ((n * share * (1 - share))[:, None] * x.T) @ x + ridge
            return torch.cholesky_inverse(torch.linalg.cholesky(information))

        share = torch.where(n > 0, k / n, 0.5)
        score = (n * share * (1 - share) * share.logit()) @ x
        coefficients = (inverse(share) @ score[:, :, None])[:, :, 0]
        for _ in range(MOST_STEPS):
            logits = coefficients @ x.T
            share = logits.sigmoid()
            covariance, score = inverse(share), (k - n * share) @ x
            step = (covariance @ score[:, :, None])[:, :, 0]
            is_moving = (step * score).sum(1, keepdim=True) >= CONVERGED
            if not is_moving.any():
                break
            longest = ((step @ x.T).abs() * (n > 0)).amax(1, keepdim=True)
            coefficients += is_moving * step * LONGEST_STEP / longest.clamp(min=LONGEST_STEP)
        likelihood = (k * logits - n * softplus(logits, threshold=40)).sum(1)
        a, b, c, d = (t.cpu().numpy() for t in (coefficients, covariance, share, likelihood))
        return a, b, c, d

    def likelihoods(
        self, successes: Floats, trials: Floats, shares: Floats, leverages: Floats, grid: Floats
    ) -> Floats:
        k, n, share, leverage = (
            torch.tensor(a, device=self.device) for a in (successes, trials, shares, leverages)
        )

        def rising(start: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
            return torch.lgamma(start + count) - torch.lgamma(start)

        columns = []
        for dispersion in grid.tolist():
            size = 1 / dispersion - 1
            terms = rising(share * size, k) + rising((1 - share) * size, n - k)
            terms -= rising(n.new_tensor(size), n)
            terms += leverage / 2 * torch.log1p((n - 1).clamp(min=0) * dispersion)
            columns.append(terms.sum(1))
        return torch.stack(columns, 1).cpu().numpy()

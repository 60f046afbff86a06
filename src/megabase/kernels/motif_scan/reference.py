"""The motif scan in plain PyTorch: one-hot words times all matrices."""

import numpy as np
import torch

from megabase.core.arrays import Array, Integers
from megabase.kernels.spaces import spans
from megabase.runtime.backend import Backend

_CELLS_ON_CPU, _CELLS_ON_GPU = 1 << 21, 1 << 26


def scan(
    bases: Array, scores: Integers, widths: Integers, thresholds: Integers, backend: Backend
) -> Integers:
    device = backend.torch_device()
    count, width, _ = scores.shape
    # Sums of whole numbers below 2²⁴ are exact in float32.
    weights = torch.tensor(scores.reshape(count, -1).T, dtype=torch.float32, device=device)
    bars, needed = (torch.tensor(array, device=device) for array in (thresholds, widths))
    padded = torch.tensor(np.pad(bases, (0, width), constant_values=4), device=device)
    letters = torch.arange(4, device=device)
    cells = _CELLS_ON_CPU if backend.on_cpu else _CELLS_ON_GPU
    hits = [np.empty((0, 3), np.int64)]
    for span in spans(len(bases), cells // (count + 8 * width)):
        backend.check_stop()
        words = padded[span.start : span.stop + width - 1].unfold(0, width, 1)
        totals = (words[:, :, None] == letters).flatten(1).float() @ weights
        known = (words < 4).cumprod(1).sum(1, keepdim=True)
        starts, matrices = ((totals >= bars) & (known >= needed)).nonzero(as_tuple=True)
        found = (matrices, starts + span.start, totals[starts, matrices].long())
        hits.append(torch.stack(found, dim=1).cpu().numpy())
    return np.concatenate(hits)

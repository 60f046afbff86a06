"""The association kernel as tiled dense products in plain PyTorch, for any device."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from megabase.core.arrays import Array, Floats, Integers
from megabase.core.lazy import lazy
from megabase.kernels.association.interface import LEAST_LENGTH_SQUARED, TILE, Permutations, Scan
from megabase.kernels.association.repeats import distinct, repeat_labels, share_pairs
from megabase.runtime.backend import Backend

# Variants and phenotypes in one product: on a CPU it should stay in cache for the reduction.
_CPU_TILE, _GPU_TILE = (1024, 2048), (16384, 10240)
_CPU_OPERAND_VALUES, _GPU_OPERAND_VALUES = 1 << 23, 1 << 27


class Chosen(NamedTuple):
    """The variants to multiply: one of each set of tested repeats."""

    rows: Tensor
    scale: Tensor


class DenseBlock:
    """See `interface.Block`."""

    def __init__(self, dosages: Floats, backend: Backend) -> None:
        self.backend = backend
        self.device, self.dtype = backend.torch_device(), backend.torch_dtype()
        self.dosages = torch.from_numpy(dosages).to(self.device)
        rows, columns = _CPU_TILE if backend.on_cpu else _GPU_TILE
        values = _CPU_OPERAND_VALUES if backend.on_cpu else _GPU_OPERAND_VALUES
        longest = max(values // dosages.shape[1] // TILE, 1) * TILE
        self.rows, self.columns = min(rows, longest), min(columns, longest)

    def products(self, columns: Floats, start: int, stop: int) -> Floats:
        right = self._tensor(columns, torch.float64)
        pieces = [rows.double() @ right for rows in self.dosages[start:stop].split(self.rows)]
        return torch.cat(pieces).cpu().numpy()

    def permutation_maxima(self, scans: Sequence[Scan], permutations: Permutations) -> Floats:
        self.backend.record("association", "reference")
        orders = self._orders(permutations)
        maxima = torch.stack([self._scan(scan, orders) for scan in scans])
        return maxima[:, : permutations.count].cpu().double().numpy()

    def maxima(self, phenotypes: Floats, scale: Floats) -> Floats:
        self.backend.record("association", "reference")
        chosen = self._choose(0, scale)
        largest = [self._largest(chosen, tile) for _, tile in self._tiles(phenotypes)]
        return torch.cat(largest).square().cpu().double().numpy()

    def pairs_above(
        self, phenotypes: Floats, scale: Floats, r2: Floats
    ) -> tuple[Integers, Integers]:
        self.backend.record("association", "reference")
        chosen, bar = self._choose(0, scale), self._tensor(np.sqrt(r2), self.dtype)
        found = [torch.empty((0, 2), dtype=torch.int64, device=self.device)]
        for first, tile in self._tiles(phenotypes):
            for rows, r in self._correlations(chosen, tile):
                row, column = (r > bar[first : first + tile.shape[1]]).nonzero(as_tuple=True)
                found.append(torch.stack([rows[row], first + column], dim=1))
        variants, columns = torch.cat(found).cpu().numpy().T
        return share_pairs(self._labels, scale, self._labels[variants], columns)

    @lazy
    def _labels(self) -> Integers:
        variants, samples = self.dosages.shape
        return repeat_labels(lambda probes: self.products(probes, 0, variants), samples)

    def _tensor(self, array: Array, dtype: torch.dtype) -> Tensor:
        return torch.from_numpy(np.array(array, order="C")).to(self.device, dtype)

    def _choose(self, start: int, scale: Floats) -> Chosen:
        tested = np.flatnonzero(scale)
        kept = tested[distinct(self._labels[start + tested])[0]]
        return Chosen(
            self._tensor(start + kept, torch.int64), self._tensor(scale[kept], self.dtype)
        )

    def _orders(self, permutations: Permutations) -> Tensor:
        key = str(self.device)
        if key not in permutations.on_device:
            # Few operations take unsigned types. The sign bit is masked off after widening.
            tiles = permutations.tiles
            signed = tiles.view(np.int16 if tiles.itemsize == 2 else np.int32)
            permutations.on_device[key] = torch.from_numpy(signed).to(self.device)
        orders: Tensor = permutations.on_device[key]
        return orders

    def _scan(self, scan: Scan, orders: Tensor) -> Tensor:
        values, basis = (
            self._tensor(array, self.dtype) for array in (scan.values, scan.full_basis())
        )
        chosen, maxima = self._choose(scan.start, scan.scale), []
        for tiles in orders.split(self.columns // TILE):
            self.backend.check_stop()
            index = tiles.transpose(0, 1).to(torch.int32, memory_format=torch.contiguous_format)
            if orders.dtype == torch.int16:
                index &= 0xFFFF
            permuted = values.index_select(0, index.reshape(-1)).view(len(values), -1)
            permuted.addmm_(basis, basis.T @ permuted, alpha=-1)
            length_squared = permuted.square().sum(dim=0).clamp_(min=LEAST_LENGTH_SQUARED)
            maxima.append(self._largest(chosen, permuted).square() / length_squared)
        return torch.cat(maxima)

    def _tiles(self, phenotypes: Floats) -> Iterator[tuple[int, Tensor]]:
        for first in range(0, phenotypes.shape[1], self.columns):
            self.backend.check_stop()
            yield first, self._tensor(phenotypes[:, first : first + self.columns], self.dtype)

    def _largest(self, chosen: Chosen, tile: Tensor) -> Tensor:
        largest = tile.new_zeros(tile.shape[1])
        for _, r in self._correlations(chosen, tile):
            torch.maximum(largest, r.amax(dim=0), out=largest)
        return largest

    def _correlations(self, chosen: Chosen, tile: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows and their |r|, a run of variants at a time, in one buffer that is used again."""
        buffer = tile.new_empty((min(self.rows, len(chosen.rows)), tile.shape[1]))
        for first in range(0, len(chosen.rows), self.rows):
            rows, scale = (part[first : first + self.rows] for part in chosen)
            genotypes = self.dosages.index_select(0, rows).to(self.dtype)
            # The mean adds nothing to a product with a centred phenotype, except rounding error.
            genotypes.sub_(genotypes.mean(dim=1, keepdim=True)).mul_(scale[:, None])
            yield rows, torch.mm(genotypes, tile, out=buffer[: len(rows)]).abs_()

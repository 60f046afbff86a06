"""The association kernel as tiled dense products in plain PyTorch, for any device."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from megabase.core.arrays import Floats, Integers
from megabase.core.lazy import lazy
from megabase.kernels.association.interface import LEAST_LENGTH_SQUARED, TILE, Permutations, Scan
from megabase.runtime.backend import Backend

# Variants and phenotypes in one product: on a CPU it should stay in cache for the reduction.
_CPU_TILE, _GPU_TILE = (1024, 1024), (16384, 10240)
_CPU_OPERAND_VALUES, _GPU_OPERAND_VALUES = 1 << 23, 1 << 27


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
        weights = self._tensor(scale, self.dtype)
        largest = [self._largest(0, weights, tile) for _, tile in self._tiles(phenotypes)]
        return torch.cat(largest).square().cpu().double().numpy()

    def pairs_above(
        self, phenotypes: Floats, scale: Floats, r2: Floats
    ) -> tuple[Integers, Integers]:
        self.backend.record("association", "reference")
        weights, bar = self._tensor(scale, self.dtype), self._tensor(np.sqrt(r2), self.dtype)
        found = []
        for column, tile in self._tiles(phenotypes):
            for row, r in self._correlations(0, weights, tile):
                pairs = (r > bar[column : column + tile.shape[1]]).nonzero()
                found.append(pairs.cpu().numpy() + np.array([row, column]))
        variants, columns = np.concatenate(found).T
        return variants, columns

    @lazy
    def _centred(self) -> Tensor:
        # The mean adds nothing to a product with a centred phenotype, except rounding error.
        centred = self.dosages.to(self.dtype, copy=True)
        return centred.sub_(centred.mean(dim=1, keepdim=True))

    def _tensor(self, array: Floats, dtype: torch.dtype) -> Tensor:
        return torch.from_numpy(np.array(array, order="C")).to(self.device, dtype)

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
        values, basis, scale = (
            self._tensor(array, self.dtype)
            for array in (scan.values, scan.full_basis(), scan.scale)
        )
        maxima = []
        for tiles in orders.split(self.columns // TILE):
            self.backend.check_stop()
            index = tiles.transpose(0, 1).to(torch.int32, memory_format=torch.contiguous_format)
            if orders.dtype == torch.int16:
                index &= 0xFFFF
            permuted = values.index_select(0, index.view(-1)).view(len(values), -1)
            permuted.addmm_(basis, basis.T @ permuted, alpha=-1)
            length_squared = permuted.square().sum(dim=0).clamp_(min=LEAST_LENGTH_SQUARED)
            maxima.append(self._largest(scan.start, scale, permuted).square() / length_squared)
        return torch.cat(maxima)

    def _tiles(self, phenotypes: Floats) -> Iterator[tuple[int, Tensor]]:
        for column in range(0, phenotypes.shape[1], self.columns):
            self.backend.check_stop()
            yield column, self._tensor(phenotypes[:, column : column + self.columns], self.dtype)

    def _largest(self, start: int, scale: Tensor, tile: Tensor) -> Tensor:
        largest = [r.amax(dim=0) for _, r in self._correlations(start, scale, tile)]
        return torch.stack(largest).amax(dim=0)

    def _correlations(
        self, start: int, scale: Tensor, tile: Tensor
    ) -> Iterator[tuple[int, Tensor]]:
        """|r| for a run of variants at a time, in one buffer that is used again."""
        buffer = tile.new_empty((min(self.rows, len(scale)), tile.shape[1]))
        for row in range(0, len(scale), self.rows):
            weights = scale[row : row + self.rows, None]
            genotypes = self._centred[start + row : start + row + len(weights)]
            yield row, torch.mm(genotypes, tile, out=buffer[: len(weights)]).abs_().mul_(weights)

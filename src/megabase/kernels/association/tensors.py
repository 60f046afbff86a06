"""What the PyTorch and Triton versions of the association kernel share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from megabase.core.arrays import Array, Floats, Integers
from megabase.core.lazy import lazy
from megabase.kernels.association.interface import TILE, Permutations, Phenotypes, Scan
from megabase.kernels.association.repeats import distinct, repeat_labels, share_pairs
from megabase.kernels.transfers import Lane, free_bytes, upload
from megabase.runtime.backend import Backend

Result = TypeVar("Result")
_CPU_TILE_VALUES, _MOST_TILE_VALUES = 1 << 23, 1 << 27
# Several units share a card, and each holds a few tiles at a time.
_FREE_BYTES_PER_TILE_VALUE = 256


class Chosen(NamedTuple):
    """The variants to multiply: one of each set of tested repeats."""

    rows: Tensor
    scale: Tensor


class TensorBlock(ABC):
    """See `interface.Block`. A subclass has the methods that end in `_on_device`.

    Those never wait for the device, unless they must know how many pairs there are.
    """

    version: str

    def __init__(self, shape: tuple[int, ...], backend: Backend) -> None:
        self.variants, self.samples = shape
        self.backend, self.device, self.dtype = (
            backend,
            backend.torch_device(),
            backend.torch_dtype(),
        )
        self.lane = Lane(self.device)
        free = free_bytes(self.device)
        self.tile_values = (
            _CPU_TILE_VALUES
            if free is None
            else min(free // _FREE_BYTES_PER_TILE_VALUE, _MOST_TILE_VALUES)
        )

    def products(self, columns: Floats, start: int, stop: int) -> Floats:
        return self.attempt(lambda: self.products_on_device(columns, start, stop).cpu().numpy())

    def permutation_maxima(self, scans: Sequence[Scan], permutations: Permutations) -> Floats:
        maxima = self._scan(
            lambda: self.permutation_maxima_on_device(scans, self.orders(permutations))
        )
        return maxima[:, : permutations.count].astype(np.float64)

    def maxima(self, phenotypes: Phenotypes, scale: Floats) -> Floats:
        maxima = self._scan(lambda: self.maxima_on_device(phenotypes, self.choose(0, scale)))
        return maxima.astype(np.float64)

    def pairs_above(
        self, phenotypes: Phenotypes, scale: Floats, r2: Floats
    ) -> tuple[Integers, Integers]:
        rows, columns = self._scan(
            lambda: self.pairs_on_device(
                phenotypes, self.choose(0, scale), self.tensor(np.sqrt(r2))
            )
        ).T.astype(np.int64)
        return share_pairs(self.labels, scale, self.labels[rows], columns)

    def products_on_device(self, columns: Floats, start: int, stop: int) -> Tensor:
        right, step = self.tensor(columns, torch.float64), self.longest_side()
        firsts = range(start, stop, step)
        return torch.cat(
            [self.dosages_on_device(i, min(i + step, stop)).double() @ right for i in firsts]
        )

    @abstractmethod
    def dosages_on_device(self, start: int, stop: int) -> Tensor:
        """Variants × samples."""

    @abstractmethod
    def permutation_maxima_on_device(self, scans: Sequence[Scan], orders: Tensor) -> Tensor:
        """Scans × permutations, padded to whole tiles: the largest r²."""

    @abstractmethod
    def maxima_on_device(self, phenotypes: Phenotypes, chosen: Chosen) -> Tensor:
        """Each phenotype's largest r²."""

    @abstractmethod
    def pairs_on_device(self, phenotypes: Phenotypes, chosen: Chosen, bar: Tensor) -> Tensor:
        """Pairs × (variant row, phenotype), wherever |r| is above the phenotype's bar."""

    @lazy
    def labels(self) -> Integers:
        return repeat_labels(lambda probes: self.products(probes, 0, self.variants), self.samples)

    def attempt(self, work: Callable[[], Result]) -> Result:
        return self.lane.attempt(work, self._shrink)

    def longest_side(self) -> int:
        """How many variants or phenotypes fit one tile with all the samples."""
        return max(self.tile_values // self.samples // TILE, 1) * TILE

    def tensor(self, array: Array, dtype: torch.dtype | None = None) -> Tensor:
        return upload(array, self.device, dtype or self.dtype)

    def choose(self, start: int, scale: Floats) -> Chosen:
        tested = np.flatnonzero(scale)
        kept = tested[distinct(self.labels[start + tested])[0]]
        return Chosen(self.tensor(start + kept, torch.int64), self.tensor(scale[kept]))

    def orders(self, permutations: Permutations) -> Tensor:
        """The permutations' tiles, which stay on the device. Read them with `sample_index`."""
        key = str(self.device)
        if key not in permutations.on_device:
            # Few operations take unsigned types. The sign bit is masked off after widening.
            tiles = permutations.tiles
            signed = torch.from_numpy(tiles.view(np.int16 if tiles.itemsize == 2 else np.int32))
            permutations.on_device.setdefault(key, signed.to(self.device))
        orders: Tensor = permutations.on_device[key]
        return orders

    def _scan(self, work: Callable[[], Tensor]) -> Array:
        self.backend.record("association", self.version)
        return self.attempt(lambda: work().cpu().numpy())

    def _shrink(self) -> bool:
        self.tile_values //= 4
        return self.tile_values >= TILE * TILE


def sample_index(tiles: Tensor) -> Tensor:
    """Tiles of permutations as one int32 index, sample by sample."""
    index = tiles.transpose(0, 1).reshape(-1).to(torch.int32)
    return index & 0xFFFF if tiles.dtype == torch.int16 else index

"""The association kernel on an NVIDIA GPU: packed genotypes, batched genes, one fused product."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from megabase.core.arrays import Floats
from megabase.kernels.association import cuda_kernel
from megabase.kernels.association.cuda_kernel import COLUMNS, DEPTH, LAUNCH, ROWS, SIZES
from megabase.kernels.association.interface import (
    LEAST_LENGTH_SQUARED,
    R2_ERROR,
    TILE,
    Permutations,
    Phenotypes,
    Scan,
)
from megabase.kernels.association.packing import FILLED, pack
from megabase.kernels.association.reference import DenseBlock
from megabase.kernels.association.tensors import Chosen, TensorBlock, sample_index
from megabase.kernels.transfers import free_bytes
from megabase.runtime.backend import Backend

TOLERANCE = R2_ERROR
# Phenotypes have at most unit length. Times this they fill half precision's range.
_GAIN = 2.0**14
_FIRST_CAPACITY = 1 << 20
_RESIDENT_SHARE = 0.3


class Halves(NamedTuple):
    """Phenotypes times _GAIN as high + low: scans × samples × columns, padded with zeros."""

    high: Tensor
    low: Tensor


class TritonBlock(TensorBlock):
    version = "triton"

    def __init__(self, dosages: Floats, backend: Backend) -> None:
        super().__init__(dosages.shape, backend)
        self.padded = -(-self.samples // DEPTH) * DEPTH
        packed = pack(dosages, self.padded)
        self.is_packed = packed is not None
        self.is_exact = packed is not None and not packed.fills.any()

        def send() -> tuple[Tensor, Tensor]:
            if packed is not None:
                return self.tensor(packed.words, torch.int32), self.tensor(packed.fills)
            genotypes = pad(self.tensor(dosages), (0, self.padded - self.samples))
            return genotypes, genotypes.new_zeros(self.variants)

        self.genotypes, self.fills = self.attempt(send)
        # Any constant may be taken off a variant. A whole number near its mean keeps calls exact.
        centres = np.rint(dosages[:, :: -(-self.samples // DEPTH)].mean(axis=1))
        self.centres = self.attempt(lambda: self.tensor(centres))

    def dosages_on_device(self, start: int, stop: int) -> Tensor:
        rows = self.genotypes[start:stop]
        if not self.is_packed:
            return rows[:, : self.samples]
        shifts = torch.arange(0, 32, 2, dtype=torch.int32, device=self.device)
        codes = ((rows[:, :, None] >> shifts) & 3).flatten(1)[:, : self.samples]
        return torch.where(codes == FILLED, self.fills[start:stop, None], codes.float())

    def permutation_maxima_on_device(self, scans: Sequence[Scan], orders: Tensor) -> Tensor:
        together = max(self.longest_side() // (len(orders) * TILE), 1)
        batches = range(0, len(scans), together)
        return torch.cat([self._permute(scans[i : i + together], orders) for i in batches])

    def maxima_on_device(self, phenotypes: Phenotypes, chosen: Chosen) -> Tensor:
        variants = self._joined([chosen])
        largest = [self._largest(variants, halves)[0] for _, halves in self._tiles(phenotypes)]
        return torch.cat(largest)[: phenotypes.count].square()

    def pairs_on_device(self, phenotypes: Phenotypes, chosen: Chosen, bar: Tensor) -> Tensor:
        capacity = _FIRST_CAPACITY
        while True:
            found, count = self.list_pairs(phenotypes, chosen, bar, capacity)
            if (total := int(count.item())) <= capacity:
                return torch.stack([found[:total] >> 32, found[:total] & 0xFFFFFFFF], dim=1)
            capacity = total

    def list_pairs(
        self, phenotypes: Phenotypes, chosen: Chosen, bar: Tensor, capacity: int
    ) -> tuple[Tensor, Tensor]:
        """Up to `capacity` pairs, each as row × 2³² + phenotype, and the count of all of them."""
        variants, bar = self._joined([chosen]), pad(bar, (0, COLUMNS), value=torch.inf)
        found, count = chosen.rows.new_empty(capacity), chosen.rows.new_zeros(1)
        for first, halves in self._tiles(phenotypes):
            self._launch(variants, halves, bar[first:], (found, count, first))
        return found, count

    def _permute(self, scans: Sequence[Scan], orders: Tensor) -> Tensor:
        variants = self._joined([self.choose(scan.start, scan.scale) for scan in scans])
        values = self.tensor(np.stack([scan.values for scan in scans]))
        full = [scan.full_basis() for scan in scans]
        stacked = np.zeros(
            (len(scans), self.samples, max(basis.shape[1] for basis in full)), np.float32
        )
        for own, basis in zip(stacked, full, strict=True):
            own[:, : basis.shape[1]] = basis
        bases, maxima = self.tensor(stacked), []
        for tiles in orders.split(self.longest_side() // TILE):
            self.backend.check_stop()
            permuted = values.index_select(1, sample_index(tiles)).view(
                len(scans), self.samples, -1
            )
            permuted.baddbmm_(bases, bases.mT @ permuted, alpha=-1)
            length_squared = permuted.square().sum(dim=1).clamp_(min=LEAST_LENGTH_SQUARED)
            maxima.append(self._largest(variants, self._split(permuted)).square() / length_squared)
        return torch.cat(maxima, dim=1)

    def _joined(self, scans: Sequence[Chosen]) -> tuple[Chosen, Tensor, int]:
        """All scans' variants, each scan's bounds among them, and the most that a scan has."""
        counts = [len(chosen.rows) for chosen in scans]
        rows, scale = (torch.cat(parts) for parts in zip(*scans, strict=True))
        return (
            Chosen(rows, scale / _GAIN),
            self.tensor(np.cumsum([0, *counts]), torch.int64),
            max(counts),
        )

    def _split(self, columns: Tensor) -> Halves:
        scaled = (
            pad(columns, (0, -columns.shape[2] % COLUMNS, 0, self.padded - self.samples)) * _GAIN
        )
        high = scaled.half()
        return Halves(high, scaled.sub_(high).half())

    def _tiles(self, phenotypes: Phenotypes) -> Iterator[tuple[int, Halves]]:
        """The phenotypes in tiles. If they fit, they stay on the device for later blocks."""
        key = f"halves on {self.device}"
        with phenotypes.lock:
            free = free_bytes(self.device)
            if (
                key not in phenotypes.on_device
                and free
                and phenotypes.columns.nbytes < _RESIDENT_SHARE * free
            ):
                tiles = list(self._upload(phenotypes))
                self.lane.wait()
                phenotypes.on_device[key] = tiles
        return iter(phenotypes.on_device.get(key) or self._upload(phenotypes))

    def _upload(self, phenotypes: Phenotypes) -> Iterator[tuple[int, Halves]]:
        width = self.longest_side()
        for first in range(0, phenotypes.count, width):
            self.backend.check_stop()
            yield (
                first,
                self._split(self.tensor(phenotypes.columns[:, first : first + width])[None]),
            )

    def _largest(self, variants: tuple[Chosen, Tensor, int], halves: Halves) -> Tensor:
        scans, _, width = halves.high.shape
        largest = torch.zeros((scans, width), dtype=torch.float32, device=self.device)
        self._launch(variants, halves, largest, None)
        return largest

    def _launch(
        self,
        variants: tuple[Chosen, Tensor, int],
        halves: Halves,
        levels: Tensor,
        listing: tuple[Tensor, Tensor, int] | None,
    ) -> None:
        (chosen, bounds, most), (scans, _, width) = variants, halves.high.shape
        if most == 0:
            return
        found, count, first = listing or (bounds, bounds, 0)
        cuda_kernel.correlate[-(-most // ROWS), width // COLUMNS, scans](
            self.genotypes,
            self.fills,
            self.centres,
            chosen.rows,
            chosen.scale,
            bounds,
            *halves,
            levels,
            found,
            count,
            self.padded,
            width,
            first,
            len(found) if listing else 0,
            PACKED=self.is_packed,
            EXACT=self.is_exact,
            THRESHOLD=listing is not None,
            **SIZES,
            **LAUNCH,
        )


def self_check(backend: Backend) -> float:
    """The largest relative error of r² against the float64 reference, over every configuration."""
    rng, (variants, samples) = np.random.default_rng(0), (ROWS + 13, 17 * DEPTH + 5)
    calls = rng.binomial(2, rng.uniform(0.1, 0.9, (variants, 1)), (variants, samples)).astype(
        np.float32
    )
    filled = np.where(rng.uniform(size=calls.shape) < 0.05, np.float32(0.7), calls)
    columns = rng.normal(size=(samples, 19))
    columns -= columns.mean(axis=0)
    columns /= np.linalg.norm(columns, axis=0)
    intercept, drawn, errors = (
        np.full((samples, 1), samples**-0.5),
        Permutations.draw(samples, TILE, 0),
        [],
    )
    for dosages in (calls, filled, rng.uniform(0, 2, calls.shape).astype(np.float32)):
        block, scale = TritonBlock(dosages, backend), samples**-0.5 / dosages.std(axis=1)
        scans = [Scan(5, scale[5:], columns[:, 0], intercept, columns[:, 1:2])]
        expected = DenseBlock(
            dosages, Backend(precision="double", threads=backend.threads)
        ).permutation_maxima(scans, drawn)
        errors.append(np.abs(block.permutation_maxima(scans, drawn) / expected - 1).max())
        r2 = (dosages @ columns * scale[:, None]) ** 2
        bar = np.sort(r2, axis=0)[-4:-2].mean(axis=0)
        found = sorted(
            zip(*block.pairs_above(Phenotypes(columns.astype(np.float32)), scale, bar), strict=True)
        )
        errors.append(0.0 if found == list(zip(*np.nonzero(r2 > bar), strict=True)) else 1.0)
    return float(np.max(errors))

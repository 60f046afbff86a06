"""The state of PANDA's message passing (Glass et al. 2013) and its step, on any device.

The arithmetic here uses only operators that NumPy and PyTorch share.
"""

import math
from dataclasses import dataclass

import numpy as np

from megabase.core.arrays import Booleans, Floats
from megabase.kernels.panda import TINY, Kernel, Side, Sweep, Tensor, Tiles
from megabase.networks.coexpression import Coexpression
from megabase.networks.normalising import clear_diagonal, fill_normalised


@dataclass(frozen=True)
class Start:
    """What a fit starts from."""

    network: Floats
    """The normalised prior, genes × regulators."""
    cooperation: Floats
    """The normalised protein interactions, regulators × regulators. Need not be symmetric."""
    coexpression: Coexpression
    mirnas: Booleans
    """The regulators whose cooperation stays as it started (PUMA; Kuijjer et al. 2020)."""


class Passing:
    """The three matrices, updated with the Tanimoto similarity.

    Fill `state` with `begin` or from a checkpoint, call `prepare`, and then call `move_network`
    and `move_partners` in turn.
    """

    def __init__(self, start: Start, kernel: Kernel, alpha: float, tile_size: int) -> None:
        self.start, self.kernel, self.alpha = start, kernel, alpha
        genes, regulators = start.network.shape
        self.network = kernel.place(start.network)
        self.cooperation = kernel.place(start.cooperation, wide=True)
        self.cooperation_diagonal = kernel.place(start.cooperation.diagonal(), wide=True)
        clear_diagonal(self.cooperation)
        self.tiles = Tiles(genes, tile_size, kernel.zeros)
        self.coexpression_diagonal = kernel.zeros(genes, wide=True)
        moves = ~(start.mirnas[:, None] | start.mirnas)
        self._rates = kernel.place(alpha * moves, wide=True)
        self._off_diagonal = kernel.place(1 - np.eye(regulators), wide=True)

    def state(self) -> list[Tensor]:
        """Every array that changes from step to step."""
        small = [self.cooperation, self.cooperation_diagonal, self.coexpression_diagonal]
        return [self.network, *small, *(tile.values for tile in self.tiles)]

    def begin(self) -> None:
        self.coexpression_diagonal[:] = fill_normalised(
            self.tiles, self.start.coexpression, self.kernel
        )

    def prepare(self) -> None:
        genes, regulators = self.network.shape
        self._sweep = Sweep(
            self.kernel.zeros(genes, regulators), self.kernel.zeros(3, genes, wide=True)
        )
        self._narrow_cooperation = self.kernel.zeros(regulators, regulators)
        self._squares, self._gram = self.kernel.lengths(self.network)
        self.kernel.sweep(self.tiles, self.network, self._squares, 0.0, self._sweep)

    def move_network(self) -> Tensor:
        """Update the network, and return the sum of its distances from its messages."""
        own, other = self.cooperation_diagonal, self.coexpression_diagonal
        self._narrow_cooperation[...] = self.cooperation
        return self.kernel.update(
            self.network,
            self._narrow_cooperation,
            self._sweep.product,
            Side(own, (self.cooperation**2).sum(1) + own**2, self._gram.diagonal()),
            Side(other, self._sweep.sums[2] + other**2, self._squares),
            self.alpha,
        )

    def move_partners(self, step: int) -> None:
        """Update cooperation and co-expression from the new network. Steps count from 0."""
        self._squares, self._gram = self.kernel.lengths(self.network)
        lengths = self._gram.diagonal() + TINY
        self.blend_cooperation(
            self._gram / (lengths[:, None] + lengths - abs(self._gram)) ** 0.5, step
        )
        self.kernel.sweep(self.tiles, self.network, self._squares, self.alpha, self._sweep)
        means, mean_squares = self._sweep.sums[:2] / (self.tiles.count - 1)
        self.blend_diagonal(self.coexpression_diagonal, mean_squares - means**2, step)

    def blend_cooperation(self, similarity: Tensor, step: int) -> None:
        """Blend in the regulators' similarity, which is overwritten."""
        clear_diagonal(similarity)
        others = len(similarity) - 1
        deviations = similarity - similarity.sum(0) / others
        deviations *= self._off_diagonal
        deviations *= deviations
        self.blend_diagonal(self.cooperation_diagonal, deviations.sum(0) / others, step)
        similarity -= self.cooperation
        similarity *= self._rates
        self.cooperation += similarity

    def blend_diagonal(self, diagonal: Tensor, variances: Tensor, step: int) -> None:
        """The growing self-similarity that makes the fit converge."""
        growth = len(diagonal) * math.exp(2 * self.alpha * step)
        diagonal += self.alpha * (growth * variances.clip(0, None) ** 0.5 - diagonal)

"""What every version of the NMF kernel takes and does.

The matrix is samples × features ≈ h wᵀ. One iteration updates h, then w, then the relevances λ
(Tan and Févotte, IEEE TPAMI 35:1592, 2013).
"""

from dataclasses import dataclass
from typing import Any, Protocol

from megabase.core.arrays import Booleans, Floats

Matrix = Any
"""A NumPy array or a SciPy CSR matrix."""

EPSILON = 1e-30
"""Added to every divisor. In single precision, smaller entries of a factor become zero, because
arithmetic on subnormal numbers is very slow."""
LARGEST_STEP = 2.0
"""With momentum, no entry grows or shrinks by more than this factor in one iteration."""


@dataclass(frozen=True)
class Model:
    """The constants of the updates."""

    gaussian: bool
    l2_w: bool
    l2_h: bool
    phi: float
    b: float
    c: float
    """λ = (penalty of w + penalty of h + b) / c."""
    dispersion: float = 0.0
    """α in variance = mean + α mean², for dense counts. Entries are weighted by 1 / (1 + α mean),
    which has the fixed points of the negative-binomial likelihood."""
    momentum: float = 0.0
    """The share of an entry's last relative step that is added to its next."""


@dataclass(frozen=True)
class Factors:
    """The state of a fit."""

    w: Floats
    """Features × components."""
    h: Floats
    """Samples × components."""
    relevance: Floats
    """λ of each component, float64."""
    w_step: Floats | None = None
    """The last relative step of each entry, in a fit with momentum."""
    h_step: Floats | None = None

    def select(self, kept: Booleans) -> "Factors":
        """Only these components."""
        steps = [None if step is None else step[:, kept] for step in (self.w_step, self.h_step)]
        return Factors(self.w[:, kept], self.h[:, kept], self.relevance[kept], *steps)


class Solver(Protocol):
    """A matrix in the layout and on the device of one version of the kernel."""

    def load(self, factors: Factors, model: Model) -> None:
        """Copy in the state to go on from."""

    def advance(self, iterations: int, tolerance: float) -> tuple[int, float]:
        """Iterate, but stop once no λ changes by the share `tolerance`.

        Returns the iterations done and the largest relative change of a λ in the last of them.
        """

    def advance_h(self, iterations: int) -> None:
        """Iterate with w and λ held fixed."""

    def relevance(self) -> Floats:
        """λ, without the cost of `factors`."""

    def factors(self) -> Factors:
        """The state on the host. It may be a view that the next iteration changes."""

"""Observed associations in cis windows, in float64, and their leads."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from megabase.core.arrays import Array, Floats, Integers
from megabase.kernels.dosage_summary import DosageSummary
from megabase.qtl.scan.design import Trait
from megabase.qtl.scan.loci import Locus, Member
from megabase.stats.tails import LARGEST_R2, LOG_10, log_p_of_r2

# Variants in perfect linkage differ in r² by rounding alone.
TIE = 1e-9
Columns: TypeAlias = dict[str, Array]
Details: TypeAlias = Callable[[], dict[str, float]]
"""Gives a lead's columns that are its model's own. They replace those of the same name."""


@dataclass(frozen=True)
class Window:
    """One phenotype against its locus's variants from row `start` on: all of them, or a piece."""

    locus: Locus
    member: Member
    trait: Trait
    start: int
    r: Floats
    scale: Floats
    """One over each projected genotype's length; 0, as is r, for a variant that is not tested."""
    summary: DosageSummary
    n: int

    def effects(self, offsets: Integers) -> Columns:
        """The nominal statistics of some of the window's variants."""
        return effects(
            self.r[offsets], self.scale[offsets] * self.trait.residual_length, self.trait.df
        )

    def log_p(self) -> Floats:
        """Of the variants that are tested."""
        return log_p_of_r2(self.r[self.scale > 0] ** 2, self.trait.df)

    def beyond(self, r2: float) -> Integers:
        """The variants whose p-value is below that of this r²."""
        return np.flatnonzero(self.r**2 > r2)

    def residuals(self) -> Floats:
        """What the covariates leave of the phenotype, on the scale of the slopes."""
        return self.trait.residual * self.trait.residual_length

    def response(self) -> Floats:
        """The projected phenotype, of unit length and with independent errors."""
        return self.trait.residual

    def whitened(self, dosages: Floats) -> tuple[Floats, Floats]:
        """Variants × samples, and the phenotype's own covariates, as they go with `response`."""
        return dosages, self.trait.own_basis

    def constants(self) -> dict[str, float]:
        """What the model has fitted for the phenotype."""
        return {}

    def details(self, offset: int) -> Details | None:
        """For a variant that may turn out to be the lead. It must not hold on to the window."""
        return None


def effects(r: Floats, length_ratio: Floats, df: int | Integers) -> Columns:
    """Slope, standard error and p-value from r and the ratio of projected lengths, |y| / |g|."""
    r2 = np.minimum(r * r, LARGEST_R2)
    log_p = log_p_of_r2(r2, df)
    return {
        "pval_nominal": np.exp(log_p),
        "slope": r * length_ratio,
        "slope_se": length_ratio * np.sqrt((1 - r2) / df),
        "neg_log10_pval_nominal": np.abs(log_p) / LOG_10,
    }


class Lead(NamedTuple):
    """A locus's strongest pair. The locus, phenotype and variant are given by their numbers."""

    locus: int
    phenotype: int
    variant: int
    num_var: int
    ma_samples: int
    ma_count: int
    af: float
    n: int
    df: int
    r: float
    length_ratio: float
    details: Details | None


class Leads:
    """Keeps each locus's lead: among equals the first phenotype, and then the first variant."""

    def __init__(self, windows: Iterable[Window] = ()) -> None:
        self._best: dict[int, Lead] = {}
        self._tested: Counter[int] = Counter()
        for window in windows:
            self.add(window)

    def add(self, window: Window) -> None:
        """A phenotype's pieces must come in order."""
        size, row = np.abs(window.r), window.member.row
        self._tested[row] += int(np.count_nonzero(window.scale > 0))
        largest, best = float(size[size.argmax()]), self._best.get(window.locus.number)
        if best is not None:
            margin = -TIE if row < best.phenotype else TIE
            if largest <= abs(best.r) * (1 + margin / 2):
                return
        offset = int((size >= largest * (1 - TIE / 2) if largest else window.scale > 0).argmax())
        summary = window.summary
        self._best[window.locus.number] = Lead(
            window.locus.number,
            row,
            window.start + offset,
            0,
            summary.ma_samples[offset],
            summary.ma_count[offset],
            summary.af[offset],
            window.n,
            window.trait.df,
            window.r[offset],
            window.scale[offset] * window.trait.residual_length,
            window.details(offset),
        )

    def found(self) -> list[Lead]:
        """In the order in which their loci were first seen."""
        return [lead._replace(num_var=self._tested[lead.phenotype]) for lead in self._best.values()]


def strongest(windows: Sequence[Window]) -> Lead:
    """The lead of one locus."""
    return Leads(windows).found()[0]


def describe_leads(leads: Sequence[Lead]) -> Columns:
    """The leads' columns of a result table, with numbers in place of names, and their r²."""
    columns = {
        name: np.array([lead[index] for lead in leads], dtype=kind)
        for index, (name, kind) in enumerate(Lead.__annotations__.items())
        if name != "details"
    }
    r = columns.pop("r")
    columns |= effects(r, columns.pop("length_ratio"), columns["df"]) | {"r2": r * r}
    rows = [lead.details() for lead in leads if lead.details is not None]
    return columns | {name: np.array([row[name] for row in rows]) for name in (rows or [{}])[0]}

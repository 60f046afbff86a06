"""The genes below a locus plot, packed into rows so that no names collide."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from megabase.core.errors import plural
from megabase.io.genome.gtf import Annotation
from megabase.io.ids import match_chromosomes
from megabase.report.style import GREY, RED, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 7
# With more genes than this in view, the non-coding ones are left out.
_CROWDED = 25
_POINTS, _LETTER_INCHES, _GAP_INCHES = 6, 0.058, 0.05
_COLOUR = "#1F3552"


class Gene(NamedTuple):
    """Positions are in megabases."""

    label: str
    start: float
    end: float
    exons: list[tuple[float, float]]
    """Starts and widths."""
    label_at: float
    row: int
    is_own: bool


@dataclass(frozen=True)
class GeneTrack:
    genes: list[Gene]
    hidden: int

    @classmethod
    def of(
        cls,
        annotation: Annotation,
        chrom: str,
        span: tuple[int, int],
        own: str | None,
        inches: float,
    ) -> "GeneTrack":
        """The genes in a `span` of bases that is drawn `inches` wide. `own` is always shown."""
        (first, last), genes = span, annotation.genes
        name = match_chromosomes([chrom], genes["chrom"].unique()).get(chrom)
        genes = genes[(genes["chrom"] == name) & (genes["start"] < last) & (genes["end"] >= first)]
        is_own, is_coding = genes["gene_name"] == own, genes["gene_type"] == "protein_coding"
        ranked = genes.assign(rank=np.where(is_own, 0, np.where(is_coding, 1, 2)))
        if len(genes) > _CROWDED and is_coding.any():
            ranked = ranked[ranked["rank"] < 2]
        exons = annotation.exons[annotation.exons["gene_id"].isin(ranked["gene_id"])]
        inch, placed = (last - first) / inches, []
        rows: list[list[tuple[float, float]]] = [[] for _ in range(_MOST_ROWS)]
        for _, gene in ranked.sort_values(["rank", "start"]).iterrows():
            text = shorten(gene["gene_name"], 18)
            label = {"+": f"{text}→", "-": f"←{text}"}.get(gene["strand"], text)
            start, end = max(gene["start"], first), min(gene["end"], last)
            half, gap = len(label) * _LETTER_INCHES * inch / 2, _GAP_INCHES * inch
            middle = min(max((start + end) / 2, first + half), last - half)
            left, right = min(start, middle - half) - gap, max(end, middle + half) + gap
            free = [all(right <= a or b <= left for a, b in row) for row in rows]
            if any(free):
                rows[row := free.index(True)].append((left, right))
                boxes = _boxes(exons[exons["gene_id"] == gene["gene_id"]], start, end)
                at = (start / 1e6, end / 1e6, boxes, middle / 1e6)
                placed.append(Gene(label, *at, row, gene["rank"] == 0))
        return cls(placed, len(genes) - len(placed))

    @property
    def rows(self) -> float:
        """Its height, with room for the count of hidden genes."""
        return 1 + max((gene.row for gene in self.genes), default=0) + 0.6 * (self.hidden > 0)

    def draw(self, axes: "Axes") -> None:
        for gene in self.genes:
            colour, y = RED if gene.is_own else _COLOUR, gene.row + 0.72
            axes.plot([gene.start, gene.end], [y, y], color=colour, linewidth=0.6)
            axes.broken_barh(gene.exons, (y - 0.13, 0.26), color=colour, linewidth=0.3)
            axes.text(
                gene.label_at,
                y - 0.18,
                gene.label,
                ha="center",
                va="bottom",
                size=_POINTS,
                style="italic",
                weight="bold" if gene.is_own else "normal",
                color=colour,
                in_layout=False,
            )
        if self.hidden or not self.genes:
            note = f"{plural(self.hidden, 'more gene')} not shown" if self.hidden else "No genes"
            axes.text(
                1,
                0.02,
                note,
                ha="right",
                va="bottom",
                size=_POINTS,
                color=GREY,
                transform=axes.transAxes,
            )
        axes.set(ylim=(self.rows + 0.1, 0), yticks=[])
        axes.spines["left"].set_visible(False)


def _boxes(exons: pd.DataFrame, start: int, end: int) -> list[tuple[float, float]]:
    """The exons of all transcripts. A gene that has none is one box."""
    spans = set(zip(exons["start"], exons["end"], strict=True)) or {(start, end)}
    return [(first / 1e6, (last - first) / 1e6) for first, last in sorted(spans)]

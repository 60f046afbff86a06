"""The figures of QTL reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from megabase.core.arrays import Floats, Integers
from megabase.report import Plot
from megabase.report.style import BLUE, GREY, ORANGE, RED, shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Bins of −log10 p, fine enough to redraw a histogram and a QQ plot from their counts.
_BINS_PER_UNIT, _BINNED_UNITS = 200, 40


def count_p_values(neg_log10_p: Floats) -> Integers:
    """Counts that stand in for more p-values than a report could hold. They can be added up."""
    values = neg_log10_p[~np.isnan(neg_log10_p)]
    bins = (np.minimum(values, _BINNED_UNITS) * _BINS_PER_UNIT).astype(np.intp)
    return np.bincount(bins, minlength=_BINNED_UNITS * _BINS_PER_UNIT + 1)


def p_value_histogram(p: Floats, label: str, pi0: float) -> Plot:
    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        axes.hist(p, bins=20, range=(0, 1), color=BLUE)
        axes.axhline(pi0 * len(p) / 20, color=RED, linestyle="--", label=f"no QTL (π₀ = {pi0:.2f})")
        axes.set(xlabel=label, ylabel="Count")
        axes.legend()

    return Plot("P-values", "Flat but for a peak at zero, if the model fits.", draw)


def binned_histogram(counts: Integers, label: str) -> Plot:
    def draw(figure: "Figure") -> None:
        edges = np.linspace(0, 1, 21)
        p_at_bin = 10.0 ** (-np.arange(len(counts)) / _BINS_PER_UNIT)
        at_most = np.interp(edges, p_at_bin[::-1], np.cumsum(counts[::-1]), left=0)
        axes = figure.subplots()
        axes.stairs(np.diff(at_most), edges, fill=True, color=BLUE)
        axes.set(xlabel=label, ylabel="Pairs")

    return Plot("P-values", "Flat but for a peak at zero, if the model fits.", draw)


def qq_plot(neg_log10_p: Floats, label: str) -> Plot:
    observed = np.sort(neg_log10_p[np.isfinite(neg_log10_p)])[::-1]
    ranks = np.arange(1, len(observed) + 1)
    return _qq(observed, ranks, len(observed), label, "The band holds 95% of uniform p-values.")


def binned_qq_plot(counts: Integers, label: str, tests: int | None = None) -> Plot:
    """`tests` is the number of all pairs, where `counts` holds only the strongest."""
    filled = np.flatnonzero(counts)[::-1]
    caption = f"Linked variants are not independent tests. Values are capped at {_BINNED_UNITS}."
    ranks = np.cumsum(counts[filled])
    return _qq(
        filled / _BINS_PER_UNIT, ranks, tests or int(counts.sum()), label, caption, band=False
    )


def _qq(
    observed: Floats, ranks: Integers, total: int, label: str, caption: str, *, band: bool = True
) -> Plot:
    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        expected = -np.log10(ranks / (total + 1))
        if band:
            low, high = (special.betaincinv(ranks, total - ranks + 1, q) for q in (0.975, 0.025))
            axes.fill_between(expected, -np.log10(low), -np.log10(high), color=GREY, alpha=0.3)
        axes.plot(expected, expected, color=GREY, linewidth=1)
        axes.scatter(expected, observed, s=7, color=BLUE, linewidths=0)
        axes.set(xlabel="Expected −log10 p", ylabel=f"Observed −log10 {label}")

    return Plot("QQ plot", caption, draw)


def beta_against_permutations(leads: pd.DataFrame, permutations: int) -> Plot:
    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        counted = leads[leads["pval_perm"] > 1.5 / (permutations + 1)]
        axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
        axes.scatter(
            -np.log10(counted["pval_perm"]),
            counted["neg_log10_pval_beta"],
            s=8,
            color=BLUE,
            linewidths=0,
        )
        axes.set(xlabel="−log10 pval_perm", ylabel="−log10 pval_beta")

    caption = "The fit should follow the count. Leads that no permutation reached are not shown."
    return Plot("Beta against permutation p-values", caption, draw)


def distance_histogram(distances: dict[str, Floats], caption: str, noun: str) -> Plot:
    """`distances` has, for each class, bases from the start site."""

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        reach = max((np.abs(own).max() for own in distances.values() if len(own)), default=1) / 1000
        for (label, own), colour in zip(distances.items(), (BLUE, ORANGE), strict=False):
            counts, edges = np.histogram(own / 1000, bins=41, range=(-reach - 0.001, reach + 0.001))
            axes.stairs(
                counts, edges, color=colour, fill=colour == BLUE, label=label, linewidth=1.5
            )
        axes.set(xlabel="Distance from the start site (kb)", ylabel=noun)
        axes.legend()

    return Plot("Distance to the TSS", caption, draw)


@dataclass(frozen=True)
class LocusView:
    """What a locus plot and a genotype plot show of one lead."""

    lead: "pd.Series[Any]"
    start_site: int
    positions: Integers
    neg_log10_p: Floats
    linkage: Floats
    """Each variant's r² with the lead."""
    dosages: Floats
    adjusted: Floats
    """The phenotype less the covariates' fitted effects, for each sample."""


def locus_plots(views: Sequence[LocusView]) -> Plot:
    def draw(figure: "Figure") -> None:
        grid = figure.subplots(len(views), 2, width_ratios=[3, 1], squeeze=False)
        for (left, right), view in zip(grid, views, strict=True):
            order, lead = np.argsort(view.linkage), view.lead
            points = left.scatter(
                view.positions[order] / 1e6,
                view.neg_log10_p[order],
                c=view.linkage[order],
                s=9,
                vmin=0,
                vmax=1,
                linewidths=0,
            )
            left.plot(
                lead["pos"] / 1e6, lead["neg_log10_pval_nominal"], "D", color=RED, markersize=5
            )
            left.axvline(view.start_site / 1e6, color=GREY, linestyle=":")
            left.set(xlabel=f"Position on {shorten(lead['chrom'])} (Mb)", ylabel="−log10 p")
            left.ticklabel_format(useOffset=False)
            left.set_title(shorten(lead["phenotype_id"], 60))
            figure.colorbar(points, ax=left, label="r² with the lead", pad=0.01)
            _genotype_plot(right, view)

    caption = "The diamond is the lead and the dotted line the start site. On the right, the covariates' effects are removed."
    return Plot("The strongest loci", caption, draw, (10, 2.3 * len(views)))


def _genotype_plot(axes: Any, view: LocusView) -> None:
    calls = np.rint(view.dosages)
    jitter = np.random.default_rng(0).uniform(-0.18, 0.18, len(calls))
    axes.scatter(calls + jitter, view.adjusted, s=5, color=BLUE, alpha=0.5, linewidths=0)
    for call in np.unique(calls):
        axes.boxplot(
            view.adjusted[calls == call],
            positions=[call],
            widths=0.55,
            showfliers=False,
            medianprops={"color": RED},
        )
    ref, alt = (shorten(view.lead[allele], 5) for allele in ("ref", "alt"))
    pairs = enumerate((f"{ref}/{ref}", f"{ref}/{alt}", f"{alt}/{alt}"))
    axes.set_xticks(range(3), [f"{pair}\n{(calls == call).sum():,}" for call, pair in pairs])
    axes.set(xlim=(-0.5, 2.5), ylabel="Adjusted phenotype", title=shorten(view.lead["variant_id"]))

"""The figures and the page of mutations summary."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from megabase.core.errors import in_words, plural
from megabase.mutations._summary.oncoplot import Oncoplot
from megabase.mutations.results import SummaryResult
from megabase.report import Page, Plot, Table, style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IN_MAP, _IN_BARS = 30, 20


def _plots(result: SummaryResult, oncoplot: Oncoplot) -> list[Plot]:
    genes, fdr = list(oncoplot.matrix.index), result.record["parameters"]["fdr"]
    groups = oncoplot.cohort.panel_names if oncoplot.cohort.panels else None
    if oncoplot.is_grouped:
        groups = oncoplot.tracks[0].values
    plots = [
        Plot(
            "Oncoplot",
            "A column is a sample. Black marks several mutations of one gene in one sample.",
            oncoplot.draw,
            oncoplot.size,
        ),
        Plot(
            "Frequencies",
            "Mutated over profiled samples, with exact 95% intervals.",
            partial(_frequencies, genes=result.genes.set_index("gene").loc[genes]),
            (4.8, 4),
        ),
        Plot(
            "Burden",
            "A dot for each sample, in order; the line is the median.",
            partial(_burden, burden=result.burden, groups=groups),
            (4.8, 4),
        ),
    ]
    if result.pairs["pval"].notna().any():
        first = f" The first {_IN_MAP} genes are shown." if len(genes) > _IN_MAP else ""
        plots.append(
            Plot(
                "Pairs",
                f"A star marks FDR ≤ {fdr:g}, and a dot p < 0.05. Tumours with many "
                f"mutations make any two genes co-occur on the left, but not on the right.{first}",
                partial(_pairs, pairs=result.pairs, genes=genes[:_IN_MAP], fdr=fdr),
                (10, 4.8),
            )
        )
    return plots


def summary_page(result: SummaryResult, oncoplot: Oncoplot) -> Page:
    counts, tested = result.record["summary"], len(oncoplot.matrix)
    genes = result.genes.iloc[:, :7]
    sections: list[Plot | Table] = [
        *_plots(result, oncoplot),
        Table("Genes", "From genes.tsv.", genes),
    ]
    if len(result.pairs):
        pairs = result.pairs.drop(columns=["only1", "only2", "neither"])
        sections.append(Table("Leading pairs", "From pairs.tsv.", pairs, 10))
    headlines = {
        "samples": counts["samples"],
        "mutations": counts["mutations"],
        "mutated genes": counts["mutated_genes"],
        "median mutations a sample": counts["median_burden"],
        f"pairs at FDR {result.record['parameters']['fdr']:g}": counts["related_pairs"],
    }
    return Page("Mutations of the cohort", headlines, sections, methods=_methods(result, tested))


def _methods(result: SummaryResult, tested: int) -> str:
    counts, chosen = result.record["summary"], result.record["parameters"]
    kind = "of any consequence" if chosen["all_calls"] else "that alter a protein or a splice site"
    has_panels = "panel" in result.burden
    among = "the samples whose panel covered it" if has_panels else "all samples"
    text = (
        f"We counted {plural(counts['mutations'], 'mutation')} {kind} in "
        f"{plural(counts['samples'], 'sample')}. A gene's frequency was taken among {among}, with "
        "an exact interval (Clopper and Pearson 1934)."
    )
    if not len(result.pairs):
        return text
    strata = ["number of mutated genes", *["panel"] * has_panels, *(chosen["strata"] or [])]
    return (
        f"{text} The {plural(len(result.pairs), 'pair')} of {tested} genes were tested by Fisher's "
        "two-sided exact test, and by an exact conditional test (Birch 1964) stratified by "
        f"{in_words(strata)}, in which the pair's own mutations counted toward the burden for "
        "co-occurrence but not for exclusivity. Pairs were called by the latter at a false "
        f"discovery rate of {chosen['fdr']:g} (Benjamini and Hochberg 1995)."
    )


def _frequencies(figure: "Figure", genes: pd.DataFrame) -> None:
    genes = genes.head(_IN_BARS)
    axes, at = figure.subplots(), np.arange(len(genes))
    axes.hlines(at, 100 * genes["low"], 100 * genes["high"], color=style.BLUE, linewidth=1)
    axes.scatter(100 * genes["frequency"], at, s=16, color=style.BLUE)
    axes.set_yticks(at, list(map(style.shorten, genes.index)), fontstyle="italic", fontsize=8)
    axes.set(xlabel="Mutated samples (%)", xlim=(0, None), ylim=(len(at) - 0.4, -0.6))
    counts = axes.secondary_yaxis("right")
    shares = [f"{own.mutated:,}/{own.profiled:,}" for own in genes.itertuples()]
    counts.set_yticks(at, shares, fontsize=8, color=style.GREY)
    counts.tick_params(length=0)
    counts.spines[:].set_visible(False)


def _burden(figure: "Figure", burden: pd.DataFrame, groups: pd.Series | None) -> None:
    axes, has_rates = figure.subplots(), "per_megabase" in burden
    values = burden["per_megabase" if has_rates else "mutations"]
    labels = np.full(len(values), "All") if groups is None else groups.fillna("missing").to_numpy()
    each = sorted(values.groupby(labels), key=lambda group: group[1].median())
    for at, (_, own) in enumerate(each):
        across = at + 0.8 * ((np.arange(len(own)) + 0.5) / len(own) - 0.5)
        axes.scatter(across, np.sort(own), s=7, linewidths=0, color=style.BLUE, clip_on=False)
        axes.hlines(own.median(), at - 0.4, at + 0.4, color=style.RED, linewidth=1.2)
    names = [f"{style.shorten(name, 18)} ({len(own):,})" for name, own in each]
    is_crowded = len(names) * max(map(len, names)) > 50
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(range(len(names)), names, fontsize=8, **slant)  # type: ignore[arg-type]
    least = values[values > 0].min()
    if values.max() > 50 * least:
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.3)
        powers = 10.0 ** np.arange(np.floor(np.log10(least)), np.log10(values.max()))
        ticks = np.outer(powers, (1, 3) if len(powers) < 4 else 1).ravel()
        axes.set_yticks([0, *ticks[ticks <= values.max()]])
    axes.set(ylabel="Mutations per megabase" if has_rates else "Mutations", ylim=(0, None))


def _pairs(figure: "Figure", pairs: pd.DataFrame, genes: list[str], fdr: float) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    pairs = pairs[pairs["gene1"].isin(genes) & pairs["gene2"].isin(genes)]
    columns, rows = (pd.Index(genes).get_indexer(pairs[name]) for name in ("gene1", "gene2"))
    colours = LinearSegmentedColormap.from_list("pairs", [style.BLUE, "#F4F4F4", style.RED])
    tests = {
        "": ("Fisher's exact test", np.sign(pairs["odds_ratio"] - 1)),
        "_burden": (
            "Among samples of like burden",
            np.sign(pairs["both"] - pairs["expected_burden"]),
        ),
    }
    names, reach = list(map(style.shorten, genes)), 4
    both = figure.subplots(1, 2)
    for axes, (suffix, (title, signs)) in zip(both, tests.items(), strict=True):
        pval, grid = pairs[f"pval{suffix}"].to_numpy(), np.full((len(genes) - 1,) * 2, np.nan)
        grid[rows - 1, columns] = -signs * np.log10(pval.clip(1e-300))
        mesh = axes.pcolormesh(grid, cmap=colours, vmin=-reach, vmax=reach, ec="white", lw=0.5)
        passes = pairs[f"fdr{suffix}"].to_numpy() <= fdr
        for marked, marker, size in ((passes, "*", 34), (~passes & (pval < 0.05), "o", 5)):
            at = columns[marked] + 0.5, rows[marked] - 0.5
            axes.scatter(*at, s=size, marker=marker, color="black", linewidths=0)
        middles, text = np.arange(len(grid)) + 0.5, {"fontstyle": "italic", "fontsize": 7.5}
        axes.set_xticks(middles, names[:-1], rotation=90, **text)
        axes.set_yticks(middles, names[1:], **text)
        axes.set(title=title, aspect="equal", xlim=(0, len(grid)), ylim=(len(grid), 0))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    bar = figure.colorbar(mesh, ax=both, shrink=0.55, extend="both")
    bar.set_ticks([-4, -2, 0, 2, 4], labels=["4", "2", "0", "2", "4"])
    bar.set_label("← exclusive    −log10 p    co-occurring →", fontsize=8)

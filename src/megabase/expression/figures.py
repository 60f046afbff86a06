"""The figures of the expression reports. Each draws on an empty Matplotlib figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats, Integers
from megabase.report import style
from megabase.stats.gene_sets import running_sum, step_weights
from megabase.stats.survival import kaplan_meier

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LABELS = 60
_DOTS: dict[str, Any] = {"s": 4, "linewidths": 0, "alpha": 0.6}


def library_sizes(figure: "Figure", sizes: pd.Series) -> None:
    axes = figure.subplots()
    unit, label = (1e6, " (millions)") if sizes.max() >= 1e6 else (1, "")
    if len(sizes) > 30:
        axes.hist(sizes / unit, bins=min(len(sizes) // 3, 40))
        axes.set(xlabel=f"Library size{label}", ylabel="Samples")
        axes.locator_params(axis="y", integer=True)
        return
    axes.barh(range(len(sizes)), sizes / unit, tick_label=list(map(style.shorten, sizes.index)))
    axes.tick_params(axis="y", labelsize=7)
    axes.invert_yaxis()
    axes.set(xlabel=f"Library size{label}")


def mean_and_spread(
    figure: "Figure",
    means: Floats,
    spreads: Floats,
    labels: tuple[str, str] = ("Mean", "Variance"),
    trend: tuple[Floats, Floats] | None = None,
) -> None:
    axes = figure.subplots()
    axes.scatter(means, spreads, color=style.GREY if trend else style.BLUE, **_DOTS)
    if trend:
        axes.plot(*trend, color=style.RED)
    axes.set(xlabel=labels[0], ylabel=labels[1])


def _by_significance(axes: Any, table: pd.DataFrame, x: str, y: str, fdr: float) -> None:
    passes = table["fdr"] <= fdr
    signs = np.sign(table["log_fc"]) * passes
    for sign, colour, name in ((0, style.GREY, ""), (1, style.RED, "up"), (-1, style.BLUE, "down")):
        own = table[signs == sign]
        axes.scatter(own[x], own[y], color=colour, label=name and f"{len(own):,} {name}", **_DOTS)
    axes.legend(markerscale=3, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def volcano(figure: "Figure", table: pd.DataFrame, fdr: float) -> None:
    axes = figure.subplots()
    _by_significance(axes, table, "log_fc", "neg_log10_pval", fdr)
    spans = np.array([np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())])
    placed: list[Floats] = []
    for _, row in table[table["fdr"] <= fdr].head(8).iterrows():
        at = np.array([row["log_fc"], row["neg_log10_pval"]])
        if all((np.abs(at - other) / spans > (0.2, 0.04)).any() for other in placed):
            name = style.shorten(row.get("symbol") or row["feature"], 18)
            axes.annotate(
                name, tuple(at), fontsize=7, ha="right" if at[0] > 0 else "left", va="bottom"
            )
            placed.append(at)
    axes.set(xlabel="log2 fold change", ylabel="−log10 p")


def ma(figure: "Figure", table: pd.DataFrame, fdr: float) -> None:
    axes = figure.subplots()
    _by_significance(axes, table, "mean", "log_fc", fdr)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(xlabel="Mean", ylabel="log2 fold change")


def p_values(figure: "Figure", pval: pd.Series) -> None:
    axes = figure.subplots()
    axes.hist(pval.dropna(), bins=40, range=(0, 1))
    axes.set(xlabel="p-value", ylabel="Features")


def enrichment_curves(figure: "Figure", scores: Floats, sets: Mapping[str, Integers]) -> None:
    weights = step_weights(scores)
    panels = figure.subplots(-(-len(sets) // 3), 3, squeeze=False).ravel()
    for axes in panels[len(sets) :]:
        axes.remove()
    for axes, (name, ranks) in zip(panels, sets.items(), strict=False):
        heights = np.column_stack(running_sum(weights, ranks)).ravel()
        colour = style.RED if heights.max() > -heights.min() else style.BLUE
        axes.plot([0, *ranks.repeat(2), len(scores)], [0, *heights, 0], color=colour)
        axes.vlines(ranks, 0, 0.07, "black", linewidth=0.3, transform=axes.get_xaxis_transform())
        axes.axhline(0, color=style.GREY, linewidth=0.6)
        axes.margins(y=0.14)
        axes.set(title=style.shorten(name, 42), xlabel="Rank", ylabel="Running score")


def top_sets(figure: "Figure", table: pd.DataFrame, column: str, label: str, fdr: float) -> None:
    axes, rows = figure.subplots(), table.sort_values(column)
    names = [style.shorten(name, 70) for name in rows["gene_set"]]
    colours = np.where(rows[column] > 0, style.RED, style.BLUE)
    colours[rows["fdr"] > fdr] = style.GREY
    axes.barh(range(len(rows)), rows[column], color=colours, tick_label=names)
    axes.set(xlabel=label)


def choice_of_k(figure: "Figure", selection: pd.DataFrame, k: int) -> None:
    axes = figure.subplots()
    for column in selection.columns.intersection(["silhouette", "instability"]):
        axes.plot(selection["k"], selection[column], marker="o", label=column)
    axes.axvline(k, color=style.GREY, linestyle=":")
    axes.legend()
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="Clusters")


def scree(figure: "Figure", shares: pd.Series) -> None:
    axes = figure.subplots()
    axes.bar(np.arange(len(shares)) + 1, 100 * shares)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="Component", ylabel="Variance (%)")


def survival_curves(figure: "Figure", outcomes: pd.DataFrame, labels: pd.Series) -> None:
    axes, colours = figure.subplots(), style.distinct_colours(labels.max())
    for label, own in outcomes.groupby(labels[outcomes.index].to_numpy()):
        at, alive = kaplan_meier(own["time"].to_numpy(), own["event"].to_numpy())
        at, alive, colour = np.append(0, at), np.append(1, alive), colours[label - 1]
        ends = np.append(at, own["time"].max()), np.append(alive, alive[-1])
        axes.step(*ends, where="post", color=colour, label=f"{label} (n = {len(own):,})")
        censored = own["time"][~own["event"]]
        axes.plot(censored, alive[np.searchsorted(at, censored, "right") - 1], "|", color=colour)
    axes.legend(title="Cluster")
    axes.set(xlabel="Time", ylabel="Without an event", ylim=(0, 1.03))


def heat_map(
    figure: "Figure", scores: pd.DataFrame, groups: pd.Series, tree: Floats | None
) -> None:
    """z-scores (variables × points) under the points' groups and, if given, their tree."""
    from matplotlib.colors import ListedColormap
    from scipy.cluster import hierarchy

    heights = [1e-3 if tree is None else 4, 0.6, 24]
    top, band, axes = figure.subplots(3, 1, height_ratios=heights)
    top.set_axis_off()
    if tree is not None:
        lines = hierarchy.dendrogram(tree, no_plot=True)
        top.plot(np.transpose(lines["icoord"]), np.transpose(lines["dcoord"]), "k", linewidth=0.5)
        top.set_xlim(0, 10 * scores.shape[1])
    if len(scores) > 2:
        scores = scores.iloc[hierarchy.leaves_list(hierarchy.linkage(scores, "average"))]
    codes, levels = pd.factorize(groups, sort=True)
    cells: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
    band.imshow([codes], cmap=ListedColormap(style.distinct_colours(len(levels))), **cells)
    centres = [np.median(np.flatnonzero(codes == code)) for code in range(min(len(levels), 20))]
    band.set_xticks(centres, [style.shorten(level, 14) for level in levels[:20]])
    band.set_yticks([0], [style.shorten(groups.name)])
    band.tick_params(length=0)
    band.spines[:].set_visible(False)
    image = axes.imshow(scores, cmap="RdBu_r", vmin=-2.5, vmax=2.5, **cells)
    for axis, names, turn in ((axes.xaxis, scores.columns, 90), (axes.yaxis, scores.index, 0)):
        shown = [style.shorten(name, 20) for name in names] if len(names) <= _MOST_LABELS else []
        axis.set_ticks(range(len(shown)), shown, fontsize=6, rotation=turn)
    figure.colorbar(image, ax=axes, label="z-score", shrink=0.4)

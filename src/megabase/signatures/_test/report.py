"""The report of `test`."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from megabase.core.arrays import Booleans
from megabase.core.errors import in_words, plural
from megabase.io.tables.samples import as_labels
from megabase.report import Page, Plot, Table, plots, style
from megabase.runtime.run import Run
from megabase.study.design import Contrast, Design
from megabase.study.matrix import Matrix
from megabase.study.options import choices_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_GROUPS, _MOST_ROWS, _PANELS, _ACROSS, _MOST_COLOURS = 12, 30, 9, 5, 12


@dataclass(frozen=True)
class Comparison:
    contrast: Contrast
    table: pd.DataFrame
    reference: Booleans
    burden_pval: float
    """Of the samples' totals; NaN if the exposures are shares."""


def exposure_test_page(run: Run, data: Matrix, design: Design, found: list[Comparison]) -> Page:
    choices, summary, exposures = choices_of(run), run.record["summary"], data.frame()
    headlines = {"samples": summary["samples"], "signatures tested": summary["tested"]}
    headlines[f"differ at FDR {choices.fdr:g}"] = summary["significant"]
    sections: list[Plot | Table] = []
    for own in found:
        name, table, groups = own.contrast.name, own.table, _groups(design, own.contrast)
        if "log_fc" in table:
            rows = table.dropna(subset="pval").head(_MOST_ROWS)
            caption = (
                "Mean changes against the reference, with 95% limits. Colour marks those that "
                f"pass the test of ranks at FDR {choices.fdr:g}."
            )
            draw = partial(_changes, rows, choices.fdr)
            sections.append(Plot(f"{name}: changes", caption, draw, (4.8, 1.2 + 0.22 * len(rows))))
        if groups is not None:
            draw = partial(_composition, exposures, groups)
            sections.append(Plot(f"{name}: shares", "The mean share of each signature.", draw))
            panels = {}
            for feature, fdr in table[["feature", "fdr"]].head(_PANELS).itertuples(index=False):
                verdict = "reference" if np.isnan(fdr) else f"FDR {fdr:.2g}"
                panels[f"{style.shorten(feature, 20)}\n{verdict}"] = exposures.loc[feature]
            if not np.isnan(own.burden_pval):
                panels = {f"All mutations\np = {own.burden_pval:.2g}": exposures.sum(), **panels}
            caption = "The burden and the leading signatures in each sample, with the quartiles."
            size = (10, 2.7 * -(-len(panels) // _ACROSS))
            sections.append(
                Plot(f"{name}: exposures", caption, partial(_dots, panels, groups), size)
            )
        shown = table.drop(columns=["neg_log10_pval", "df", "log_fc_se"], errors="ignore")
        sections.append(Table(name, "From results.tsv.", shown, _MOST_ROWS))
    return Page("Exposures between groups", headlines, sections, methods=_methods(run))


def _methods(run: Run) -> str:
    choices, summary = choices_of(run), run.record["summary"]
    references = summary["reference"]
    named = "; ".join(", ".join(own) for own in dict.fromkeys(map(tuple, references.values())))
    how = "chosen beforehand" if choices.reference else "found by removing those that differed"
    return (
        f"Exposures to {plural(summary['tested'], 'signature')} were compared in "
        f"{plural(summary['samples'], 'sample')}. In each sample, a signature's exposure was "
        "divided by the sum of the other signatures of a reference set (Brill et al. 2022), which "
        f"was {how} ({named}). The ranks of these ratios were fitted with the design "
        f"{choices.design} (Conover and Iman 1981). P-values for {in_words(references)} came "
        f"from {choices.permutations:,} permutations of the residuals (Freedman and Lane 1983). "
        f"Signatures were called at a false discovery rate of {choices.fdr:g} (Benjamini and "
        "Hochberg 1995), with Bonferroni's bound within the reference set."
    )


def _groups(design: Design, contrast: Contrast) -> pd.Series | None:
    """The samples' levels of what the contrast tests. A number is cut into quarters."""
    used = np.asarray(contrast.weights.any(axis=0))
    columns = sorted(
        {v for t in design.terms.values() if used[t.columns].any() for v in t.variables}
    )
    parts = []
    for column in columns:
        values = design.sheet[column]
        is_number = values.dtype.kind == "f" and values.nunique() > _MOST_GROUPS // 2
        parts.append(
            pd.qcut(values, 4, precision=2, duplicates="drop") if is_number else as_labels(values)
        )
    groups = parts[0].astype("category")
    for part in parts[1:]:
        groups = (groups.astype(str) + ", " + part.astype(str)).astype("category")
    return groups.rename(", ".join(columns)) if groups.nunique() <= _MOST_GROUPS else None


def _changes(rows: pd.DataFrame, fdr: float, figure: "Figure") -> None:
    axes, rows = figure.subplots(), rows.sort_values("log_fc")
    at, reach = np.arange(len(rows)), 1.96 * rows["log_fc_se"]
    colours = np.select([rows["fdr"] > fdr, rows["t"] > 0], [style.GREY, style.RED], style.BLUE)
    axes.axvline(0, color=style.GREY, linestyle="--", linewidth=0.8)
    axes.hlines(at, rows["log_fc"] - reach, rows["log_fc"] + reach, colors=list(colours))
    axes.scatter(rows["log_fc"], at, c=colours, s=16, zorder=3)
    axes.set_yticks(at, [style.shorten(name, 20) for name in rows["feature"]])
    axes.set(xlabel="log2 change", ylim=(-0.6, len(rows) - 0.4))


def _composition(exposures: pd.DataFrame, groups: pd.Series, figure: "Figure") -> None:
    axes, by_group = (
        figure.subplots(),
        (exposures / exposures.sum()).T.groupby(groups, observed=True),
    )
    means = by_group.mean().T
    means = means.loc[means.sum(axis=1).sort_values(ascending=False).index]
    colours = style.distinct_colours(min(len(means), _MOST_COLOURS))
    if len(rest := means.iloc[_MOST_COLOURS - 1 :]) > 1:
        means = pd.concat([means.drop(rest.index), rest.sum().to_frame(f"{len(rest)} others").T])
        colours[-1] = style.GREY
    at, starts = np.arange(means.shape[1]), means.cumsum() - means
    for (name, own), colour in zip(means.iterrows(), colours, strict=True):
        axes.barh(at, own, left=starts.loc[name], color=colour, label=f" {style.shorten(name, 16)}")
    axes.set_yticks(
        at, [f"{style.shorten(g, 16)}\n(n = {n:,})" for g, n in by_group.size().items()]
    )
    axes.set(xlabel="Share", ylabel=style.shorten(groups.name), xlim=(0, 1))
    axes.invert_yaxis()
    figure.legend(loc="outside right upper", fontsize=7)


def _dots(panels: dict[str, pd.Series], groups: pd.Series, figure: "Figure") -> None:
    codes, levels = groups.cat.codes.to_numpy(), groups.cat.categories
    places = codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
    colours, names = np.array(style.distinct_colours(len(levels))), list(map(str, levels))
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if len("".join(names)) > 16 else {}
    for axes, title in zip(plots.panels(figure, len(panels), _ACROSS), panels, strict=True):
        values = panels[title].to_numpy()
        axes.scatter(places, values, c=colours[codes], s=7, linewidths=0, alpha=0.6)
        own = [values[codes == code] for code in range(len(levels))]
        boxes: dict[str, Any] = {"widths": 0.6, "showfliers": False, "showcaps": False, "whis": 0}
        axes.boxplot(own, positions=range(len(levels)), medianprops={"color": "black"}, **boxes)
        if values.max() > 20 and values.min() > 0:
            axes.set_yscale("log")
        elif values.max() > 20:
            axes.set_yscale("symlog", linthresh=10, linscale=0.4)
            axes.set_ylim(-3, 1.5 * values.max())
        axes.set_xticks(range(len(levels)), [style.shorten(name, 14) for name in names], **slant)
        axes.set(title=title, ylabel="Exposure" * (list(panels).index(title) % _ACROSS == 0))

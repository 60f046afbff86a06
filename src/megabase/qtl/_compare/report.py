"""The report of a comparison."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from megabase.core.arrays import Booleans, Floats, Integers
from megabase.core.errors import plural
from megabase.qtl._compare.evidence import Evidence
from megabase.qtl._compare.shrinkage import Fit
from megabase.qtl.report import top_rows
from megabase.qtl.results import GENE_NAME, CompareResult
from megabase.report import Page, Plot, Table, plots, style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADLINES = {
    "conditions": "conditions",
    "tests": "tests compared",
    "significant_tests": "with a significant effect",
    "significant_in_meta": "phenotypes significant in the meta-analysis",
    "random_tests": "random tests",
}
_MOST_NUMBERED, _MOST_NARROW, _MOST_PATTERNS, _MOST_POINTS = 8, 12, 12, 20_000
_META_COLUMNS = (
    "beta_fixed",
    "se_fixed",
    "neg_log10_pval_fixed",
    "neg_log10_pval_random",
    "i2",
    "qval",
)


def compare_page(
    result: CompareResult, evidence: Evidence, fit: Fit, is_significant: Booleans
) -> Page:
    order = _clustered(result.sharing.to_numpy())
    names = [evidence.conditions[at] for at in order]
    size = (4.8, 4.2) if len(names) <= _MOST_NARROW else (10, 9)
    tall = max(3.4, 0.15 * len(names) + 1)

    def square(title: str, caption: str, values: Floats, label: str, *axes: str) -> Plot:
        return Plot(title, caption, partial(_heatmap, values, names, label, axes), size)

    def replicated(column: str) -> Floats:
        wide = result.replication.pivot(index="discovery", columns="replication", values=column)
        return np.asarray(wide.loc[names, names], float)

    ways = ("Looked up in", "Discovered in")
    sections: list[Plot | Table] = [
        square(
            "Sharing by magnitude",
            "Of the effects significant in either, those within a factor of 2 of each other.",
            result.sharing.loc[names, names].to_numpy(),
            "Share of effects",
        ),
        square(
            "Replication",
            "The estimated share of one condition's discoveries that are effects in another.",
            replicated("pi1"),
            "π₁",
            *ways,
        ),
        square(
            "Sign agreement",
            "The share of the discoveries with the same sign. Chance gives one half.",
            replicated("sign_agreement"),
            "Same sign",
            *ways,
        ),
        Plot(
            "Specific or shared",
            "The tests with a significant effect, by the number of conditions that have one.",
            partial(
                plots.count_histogram,
                counts=is_significant.sum(axis=1)[is_significant.any(axis=1)],
                labels=("Conditions", "Tests"),
            ),
        ),
        Plot(
            "What borrowing adds",
            "Each condition's own discoveries, and its effects that are significant in mash.",
            partial(_gains, evidence, is_significant, order),
            (4.8, tall),
        ),
        Plot(
            "Patterns",
            "The prior's heaviest, over all scales. Those with PCA in their name were learnt from "
            "the data; one named after a condition is an effect there alone.",
            partial(_weights, fit),
        ),
        Plot(
            "Shrinkage",
            "Each effect before and after borrowing from the other conditions.",
            partial(_shrunk, evidence, fit, is_significant),
        ),
        Plot(
            "Heterogeneity",
            "I² of the tests with a significant effect.",
            partial(_heterogeneity, result.meta["i2"].to_numpy()[is_significant.any(axis=1)]),
        ),
        Plot(
            "Single tests",
            "The strongest, and the two most heterogeneous. Bars are ± 1.96 standard errors, or "
            "posterior standard deviations.",
            partial(_forests, result, evidence, fit, is_significant, order),
            (10, tall),
        ),
    ]
    leads = result.meta if result.genes is None else result.genes
    columns = ("id", "phenotype_id", "variant_id", *_META_COLUMNS)
    sections.append(top_rows("Meta-analysis", leads, "neg_log10_pval_fixed", columns))
    if result.alignment is not None:
        caption = "Pairs, those also in another run, and what had to be aligned or left out."
        sections.append(Table("Alignment", caption, result.alignment, limit=100))
    summary = result.record["summary"]
    headlines = {label: summary[key] for key, label in _HEADLINES.items() if key in summary}
    return Page("QTLs across conditions", headlines, sections, methods=_methods(result, fit))


def _methods(result: CompareResult, fit: Fit) -> str:
    options, summary = result.record["parameters"], result.record["summary"]
    tests = (
        plural(summary["tests"], "test")
        if result.genes is None
        else f"the strongest variant of each of {plural(summary['tests'], 'phenotype')}"
    )
    aligned = "" if result.genes is None else ", after aligning the alleles"
    learnt = (
        f" and {fit.learnt} from the principal components of "
        f"{plural(summary['strong_tests'], 'strong test')}"
        + (", refined by extreme deconvolution" if options["patterns"] == "deconvolved" else "")
        if fit.learnt
        else ""
    )
    is_identity = np.array_equal(fit.correlation, np.eye(len(fit.correlation)))
    errors = (
        "independent errors"
        if is_identity
        else "the correlation of the errors estimated from those with all |z| < 2"
    )
    overlap = ", allowing for shared donors (Lin and Sullivan 2009)" if options["overlap"] else ""
    genes = (
        ""
        if result.genes is None
        else "; each phenotype's fixed-effects p-values were combined by ACAT (Liu et al. 2019), "
        f"at a Benjamini-Hochberg FDR of {options['fdr']:g}"
    )
    found = (
        f"tests with p ≤ {options['discovery_pval']:g}"
        if result.genes is None
        else "leads of significant phenotypes"
    )
    return (
        f"We compared {tests} across {summary['conditions']} conditions with mash (Urbut et al. "
        f"2019){aligned}. Its prior had the canonical covariance patterns{learnt}. Their weights "
        f"were fitted to {plural(summary['random_tests'], 'random test')}, with {errors}. Effects "
        f"with a local false sign rate below {options['lfsr']:g} were called significant, and "
        "shared by two conditions if their posterior means had one sign and were within a factor "
        f"of 2. Each condition's {found} were looked up in the others, and their replication was "
        "estimated as π₁ at λ = 0.5 (Storey and Tibshirani 2003). Effects were meta-analysed with "
        f"fixed and random effects (DerSimonian and Laird 1986){overlap}{genes}."
    )


def _clustered(sharing: Floats) -> Integers:
    from scipy.cluster import hierarchy

    distances = 1 - np.nan_to_num(sharing[np.triu_indices(len(sharing), 1)])
    return np.asarray(hierarchy.leaves_list(hierarchy.linkage(distances, "average")))


def _short(names: Sequence[str]) -> list[str]:
    return [style.shorten(name) for name in names]


def _heatmap(
    values: Floats, names: Sequence[str], label: str, ways: Sequence[str], figure: "Figure"
) -> None:
    axes, places = figure.subplots(), range(len(names))
    figure.colorbar(axes.imshow(values, vmin=0, vmax=1), label=label, shrink=0.7)
    axes.set_xticks(places, _short(names), rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, _short(names))
    axes.tick_params(labelsize=7)
    axes.set(**dict(zip(("xlabel", "ylabel"), ways, strict=False)))
    for (row, column), value in np.ndenumerate(values):
        if len(names) <= _MOST_NUMBERED and not np.isnan(value):
            colour = "white" if value < 0.6 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", size=7, color=colour)


def _gains(evidence: Evidence, is_significant: Booleans, order: Integers, figure: "Figure") -> None:
    axes, places = figure.subplots(), np.arange(len(order))
    alone = [len(evidence.discoveries[at][1]) for at in order]
    axes.barh(places - 0.2, alone, 0.4, color=style.GREY, label="alone")
    axes.barh(places + 0.2, is_significant.sum(axis=0)[order], 0.4, color=style.BLUE, label="mash")
    axes.set_yticks(places, _short([evidence.conditions[at] for at in order]), fontsize=7)
    axes.set(xlabel="Significant effects", ylim=(len(order) - 0.4, -0.6))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _weights(fit: Fit, figure: "Figure") -> None:
    axes, totals = figure.subplots(), fit.weights[1:].reshape(len(fit.patterns), -1).sum(axis=1)
    shown = [at for at in np.argsort(-totals)[:_MOST_PATTERNS] if totals[at] > 0][::-1]
    axes.barh(range(len(shown)), totals[shown])
    axes.set_yticks(range(len(shown)), _short([fit.patterns[at][0] for at in shown]), fontsize=7)
    axes.set(xlabel=f"Weight (no effect: {fit.weights[0]:.2f})")


def _shrunk(evidence: Evidence, fit: Fit, is_significant: Booleans, figure: "Figure") -> None:
    axes, rows = figure.subplots(), slice(None, None, is_significant.size // _MOST_POINTS + 1)
    beta, mean = evidence.shown.beta[rows], fit.posterior.mean[rows]
    for own, colour, label in (
        (~is_significant[rows], style.GREY, "not significant"),
        (is_significant[rows], style.BLUE, "significant"),
    ):
        axes.scatter(beta[own], mean[own], color=colour, label=label, **plots.DOTS)
    axes.legend(loc="upper left", markerscale=2)
    axes.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
    axes.set(xlabel="Observed effect", ylabel="Posterior mean")


def _heterogeneity(i2: Floats, figure: "Figure") -> None:
    axes = figure.subplots()
    axes.hist(i2[~np.isnan(i2)], bins=20, range=(0, 1), rwidth=0.9)
    axes.set(xlabel="I²", ylabel="Tests")


def _forests(
    result: CompareResult,
    evidence: Evidence,
    fit: Fit,
    is_significant: Booleans,
    order: Integers,
    figure: "Figure",
) -> None:
    meta, shown, places = result.meta, evidence.shown, np.arange(len(order))
    strongest = meta["neg_log10_pval_fixed"].idxmax()
    q = meta["q"][is_significant.any(axis=1)].drop(strongest, errors="ignore")
    rows = [strongest, *q.nlargest(2).index]
    panels = figure.subplots(1, len(rows), sharey=True, squeeze=False)[0]
    for axes, row in zip(panels, rows, strict=True):
        for shift, middle, spread, colour, label in (
            (-0.15, shown.beta, shown.se, style.GREY, "observed"),
            (0.15, fit.posterior.mean, fit.posterior.sd, style.BLUE, "mash"),
        ):
            at, reach = middle[row, order], 1.96 * spread[row, order]
            axes.errorbar(
                at, places + shift, xerr=reach, fmt="o", ms=3, lw=1, color=colour, label=label
            )
        axes.axvline(0, color="black", linewidth=0.6)
        fixed = meta["beta_fixed"][row]
        axes.axvline(fixed, color=style.RED, linestyle="--", linewidth=0.8, label="fixed effect")
        names = shown.labels.iloc[row].reindex([GENE_NAME, *shown.labels.columns[:2]]).dropna()
        title = "\n".join(style.shorten(own, 36) for own in names)
        axes.set_title(title, fontsize=7)
        axes.locator_params(axis="x", nbins=4)
        axes.set(xlabel="Effect", ylim=(len(order) - 0.4, -0.6))
    panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    panels[0].set_yticks(places, _short([evidence.conditions[at] for at in order]), fontsize=7)

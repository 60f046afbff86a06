"""The report of each QTL command."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats, Integers
from megabase.qtl import figures
from megabase.qtl.loci import Locus
from megabase.qtl.significance import locus_p
from megabase.qtl.study import Study
from megabase.qtl.windows import Neighbourhood
from megabase.report import Page, Plot, Table
from megabase.runtime.run import Run

_LOCI_SHOWN = 4
_FILTERS = {
    "samples": "Samples analysed",
    "covariates": "Covariates",
    "phenotypes": "Phenotypes read",
    "phenotypes_skipped": "… skipped (see skipped.tsv)",
    "variants": "Variants read",
    "variants_outside_windows": "… in no window that was scanned",
    "variants_too_rare": "… too rare",
    "variants_without_variance": "… without variance",
    "variants_tested": "… tested",
}


def filter_counts(run: Run) -> Table:
    summary = run.record["summary"]
    rows = [(label, summary[key]) for key, label in _FILTERS.items() if key in summary]
    return Table("Counts at each filter", "", pd.DataFrame(rows, columns=["Step", "Count"]))


def top_rows(title: str, rows: pd.DataFrame, by: str, columns: Sequence[str]) -> Table:
    """The rows with the largest `by`."""
    shown = rows.sort_values(by, ascending=False, kind="stable")
    return Table(title, "", shown[[name for name in columns if name in rows]], limit=10)


def start_site_distance(study: Study, leads: pd.DataFrame) -> tuple[Floats, str]:
    """Each lead's distance from its phenotype's start site, and a caption that says how it is signed."""
    distance = leads["start_distance"].to_numpy()
    if "strand" not in study.phenotypes:
        return distance, "Along the genome, from the first base of each phenotype."
    minus = study.phenotypes["strand"].to_numpy()[leads["phenotype"]] == "-"
    return np.where(minus, -leads["end_distance"].to_numpy(), distance), "Positive is downstream."


def cis_page(
    run: Run, study: Study, loci: Sequence[Locus], leads: pd.DataFrame, fdr: float
) -> Page:
    summary, significant = run.record["summary"], leads["qval"].to_numpy() <= fdr
    noun = "groups" if "group_id" in leads else "phenotypes"
    distance, caption = start_site_distance(study, leads)
    strongest = leads.nlargest(_LOCI_SHOWN, "neg_log10_pval_nominal")
    views = [_locus_view(run, study, loci[lead["locus"]], lead) for _, lead in strongest.iterrows()]
    shown = (
        "group_id",
        "phenotype_id",
        "variant_id",
        "start_distance",
        "af",
        "slope",
        "pval_nominal",
        "qval",
    )
    return Page(
        "cis-QTL mapping",
        {
            f"{noun} with a QTL at FDR {fdr:g}": summary["significant"],
            f"{noun} tested": summary["tested"],
            "samples": summary["samples"],
            "variants tested": summary["variants_tested"],
        },
        [
            filter_counts(run),
            figures.p_value_histogram(locus_p(leads), "pval_beta", summary["pi0"]),
            figures.qq_plot(leads["neg_log10_pval_beta"].to_numpy(), "pval_beta"),
            figures.beta_against_permutations(leads, run.record["parameters"]["permutations"]),
            figures.distance_histogram(
                {"significant": distance[significant], "not significant": distance[~significant]},
                caption,
                "Lead variants",
            ),
            top_rows("The strongest leads", leads, "neg_log10_pval_beta", shown),
            figures.locus_plots(views),
        ],
    )


def _locus_view(run: Run, study: Study, locus: Locus, lead: "pd.Series[Any]") -> figures.LocusView:
    neighbourhood = Neighbourhood(study.staged, [locus], run.backend)
    region, own = next(neighbourhood.regions())
    windows = neighbourhood.observe(region, own)[0]
    window = next(w for w in windows if w.member.row == lead["phenotype"])
    dosages = region.dosages(np.array([lead["variant"]]))[0].astype(np.float64)
    centred, tested = dosages - dosages.mean(), np.flatnonzero(window.scale)
    covariance = region.products(centred[:, None], locus.start, locus.stop)[tested, 0]
    basis = np.hstack([region.design.basis[:, 1:], window.trait.own_basis])
    # The part of the lead's effect that the projection took belongs to the genotype.
    adjusted = window.trait.residual * window.trait.residual_length + lead["slope"] * basis @ (
        basis.T @ centred
    )
    return figures.LocusView(
        lead,
        window.member.first,
        study.genotypes.positions[locus.start + tested],
        window.effects(tested)["neg_log10_pval_nominal"],
        covariance**2 / region.summary.sum_of_squares[tested] / (centred @ centred),
        dosages,
        adjusted,
    )


def nominal_page(run: Run, counts: Sequence[Integers], significant: pd.DataFrame | None) -> Page:
    summary, total = run.record["summary"], np.sum(counts, axis=0)
    headlines = {"pairs tested": summary["pairs"], "samples": summary["samples"]}
    sections: list[Plot | Table] = [
        filter_counts(run),
        figures.binned_histogram(total, "pval_nominal"),
        figures.binned_qq_plot(total, "pval_nominal"),
    ]
    if significant is not None:
        headlines["significant pairs"] = len(significant)
        distances = {"significant pairs": significant["start_distance"].to_numpy()}
        sections.append(figures.distance_histogram(distances, "Along the genome.", "Pairs"))
    return Page("Nominal cis associations", headlines, sections)

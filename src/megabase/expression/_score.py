"""A score for each gene set in each sample."""

from functools import partial
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Integers
from megabase.core.errors import plural, require
from megabase.core.notices import notify, say
from megabase.core.options import Duplicates, IdPrefix, Input, Layer, Select
from megabase.expression.report import HEAT_ROWS, Section, heat_map, thinned
from megabase.expression.results import MATRIX
from megabase.io.tables.gene_sets import GeneSets
from megabase.io.tables.samples import as_labels
from megabase.report import Page, Plot, Table, plots, write_report
from megabase.report.scatter import sample_pca
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.stats.set_scores import ssgsea
from megabase.study.gene_sets import (
    IdMap,
    Matched,
    MaxSize,
    MinSize,
    gene_names,
    match_sets,
    read_sets,
    varying,
)
from megabase.study.matrix import Matrix, checked_counts, without_blank_samples
from megabase.study.options import MatrixInput, SamplesInput, Share, Strand, TranscriptMap, Values
from megabase.study.scale import load_with_scale
from megabase.study.sheet import join_sheet

SETS = "sets.tsv"
_MOST_GROUPS, _FEW_GENES = 12, 1000


@analysis("expression score", without=("device", "precision", "kernels"))
def score(
    matrix: MatrixInput,
    *,
    gene_sets: Annotated[GeneSets, Input()],
    id_map: IdMap = None,
    min_size: MinSize = 10,
    max_size: MaxSize = 500,
    normalize: bool = True,
    values: Values = "auto",
    max_missing: Share = 0.2,
    samples: SamplesInput | None = None,
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    strand: Strand = "unstranded",
    transcript_map: TranscriptMap = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Score gene sets in each sample, by ssGSEA.

    A score says how high a set's genes rank among all genes of the sample, as in GSVA's `ssgsea`.

    Args:
        gene_sets: A GMT file. In Python, also lists of genes by name.
        normalize: Divide all scores by their range, as GSVA does.
        max_missing: Leave out features that lack more than this share of values.
        samples: A sample sheet: only its samples are scored, and it labels the figures.

    Returns:
        Gene sets × samples, as matrix.tsv. `test`, `cluster`, `survival` and `predict` take it.

    Warning:
        Compare one set's scores between samples, not one set with another. Scores depend on which
        genes were measured, so two cohorts need the same genes and `normalize=False`.

    References:
        Barbie et al. (2009), Nature 462:108. Hänzelmann, Castelo and Guinney (2013), BMC
        Bioinformatics 14:7.

    Example:
        >>> scores = megabase.expression.score("tpm.tsv", gene_sets="hallmarks.gmt")
    """
    with start_run([MATRIX, SETS]) as run:
        sets = read_sets(run)
        data, scale = load_with_scale(run, matrix, values)
        own, sheet = join_sheet(run, data.samples, samples, data.name)
        data = data.columns(own)
        data = checked_counts(data) if scale == "counts" else without_blank_samples(data)
        names = gene_names(sets, data.features, data.name)
        usable = varying(data.values, data.features.index, max_missing)
        matched = match_sets(sets, names, usable)
        size = 8 * len(data.samples) * (len(matched.genes) + 3 * len(matched.names))
        run.require_memory(size, "Scoring")
        if len(matched.genes) < _FEW_GENES:
            notify(f"The sets are ranked among only {len(matched.genes):,} genes. Give all genes.")
        rows = _highest_features(data, matched)
        order = np.argsort(rows, kind="stable")
        found = ssgsea(data.values[rows[order]], matched.members[:, order], run.backend)
        span = float(np.nanmax(found) - np.nanmin(found))
        if normalize:
            require(span > 0, "All scores are equal, so they have no range. Give --no-normalize.")
            found /= span
        else:
            notify("Give other commands --values log with these scores, to use them as they are.")
        scores = pd.DataFrame(found, pd.Index(matched.names, name="gene_set"), data.samples)
        sizes = pd.DataFrame(
            {"listed": [len(sets.listed[name]) for name in matched.names]}, scores.index
        ).assign(size=np.diff(matched.members.indptr), mean=scores.mean(axis=1))
        sizes["sd"] = scores.std(axis=1)
        run.write_table(MATRIX, scores, index=True)
        run.write_table(SETS, sizes, index=True)
        run.summarise(sets=len(scores), samples=len(data.samples), genes=len(rows), range=span)
        say(f"Scored {plural(len(scores), 'gene set')} in {plural(len(data.samples), 'sample')}.")
        write_report(run, lambda: _page(run, scores, sizes, sheet.reindex(data.samples)))
        return scores


def _highest_features(data: Matrix, matched: Matched) -> Integers:
    """For each gene, the row of its feature with the highest mean."""
    features = matched.features
    rows = matched.rows[features.indices]
    if features.nnz == len(matched.genes):
        return np.asarray(rows)
    notify(
        f"Scored each gene by its feature with the highest mean, and left out "
        f"{plural(features.nnz - len(matched.genes), 'other')}."
    )
    genes = np.repeat(np.arange(len(matched.genes)), np.diff(features.indptr))
    order = np.lexsort((-np.nanmean(data.values[rows], axis=1), genes))
    return np.asarray(rows[order[features.indptr[:-1]]])


def _page(run: Run, scores: pd.DataFrame, sizes: pd.DataFrame, sheet: pd.DataFrame) -> Page:
    summary, options = run.record["summary"], run.record["parameters"]
    sizes = sizes.sort_values("sd", ascending=False, kind="stable")
    filled = scores.T.fillna(scores.mean(axis=1)).T.dropna()
    sections: list[Section] = []
    if min(filled.shape) > 2:
        top = filled.loc[sizes.index.intersection(filled.index, sort=False)[:HEAT_ROWS]]
        sections.append(_heat_map(top, sheet))
        sections += sample_pca(run, "Samples", filled.to_numpy().T, sheet, "gene set")
    shares = (sizes["size"] / sizes["listed"] * 100).round().to_numpy(int)
    labels = ("Genes of the set that were measured (%)", "Gene sets")
    draw = partial(plots.count_histogram, counts=shares, labels=labels)
    sections.append(Plot("Coverage", "A set that has lost most genes may not mean its name.", draw))
    sections.append(Table("Most variable sets", "By standard deviation.", sizes.reset_index()))
    methods = (
        f"{summary['sets']:,} gene sets with {options['min_size']:,} to {options['max_size']:,} "
        f"measured genes were scored in {summary['samples']:,} samples by single-sample GSEA "
        "(Barbie et al. 2009), with ranks weighted by the power 0.25 as in GSVA (Hänzelmann et al. "
        f"2013). Ranks were taken among the {summary['genes']:,} named genes that varied and "
        f"lacked at most {options['max_missing']:.0%} of their values."
        + (
            " All scores were divided by their range."
            if options["normalize"]
            else " Scores were not rescaled."
        )
    )
    headlines = {"gene sets": summary["sets"], "samples": summary["samples"]}
    return Page("Gene set scores", headlines | {"genes": summary["genes"]}, sections, {}, methods)


def _heat_map(top: pd.DataFrame, sheet: pd.DataFrame) -> Plot:
    """The samples by the sheet's first grouping, and within it along the sets' main axis."""
    grouping = (c for c in sheet if 1 < sheet[c].nunique() <= min(_MOST_GROUPS, len(sheet) / 2))
    column = next(grouping, None)
    groups = pd.Series("", top.columns, name="") if column is None else as_labels(sheet[column])
    groups = groups.astype(object).fillna("missing")
    centred = top.to_numpy() - top.to_numpy().mean(axis=1, keepdims=True)
    along = np.linalg.eigh(centred @ centred.T)[1][:, -1] @ centred
    order = thinned(np.lexsort((along, groups.to_numpy(str))))
    caption = "The most variable sets, clustered."
    return heat_map(caption, top.iloc[:, order], groups.iloc[order], None)

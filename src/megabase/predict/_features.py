"""Mutations and copy number as matrices of genes by samples."""

import os
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import InputError, examples, plural, require
from megabase.core.notices import note_dropped, notify
from megabase.core.options import GeneIds, Input, Option, as_list, listed
from megabase.io.genome.gtf import read_gtf
from megabase.io.genome.segments import read_segments
from megabase.io.ids import match_chromosomes
from megabase.io.tables.table import Source, as_path, describe
from megabase.io.variants.maf import names_genes, read_gene_calls, sequenced_samples
from megabase.io.variants.options import AliasesInput, PanelsInput, Status
from megabase.io.variants.panels import panel_files, read_panels
from megabase.predict.report import features_page
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.study.gene_calls import (
    Panels,
    check_panels,
    is_profiled,
    mutation_matrix,
    which_count,
    with_current_symbols,
)

MATRIX = "matrix.tsv"


@analysis("predict features", without=("device", "precision", "kernels", "seed"))
def features(
    variants: Annotated[Source, Input(named=True)],
    *,
    gtf: Annotated[str | os.PathLike[str] | None, Input()] = None,
    gene_ids: GeneIds = False,
    all_calls: bool = False,
    min_samples: Annotated[int, Option(least=1, most=1_000_000_000)] = 1,
    status: Status = None,
    panels: PanelsInput = None,
    aliases: AliasesInput = None,
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Turn mutations or copy number into a matrix of genes by samples.

    Args:
        variants: A MAF, or copy-number segments (SEG).
        gtf: For segments: the genes, as GTF or GFF3, on the same genome build.
        gene_ids: For segments: name genes by ID, not by symbol.
        all_calls: For a MAF: count silent, non-coding and filtered calls too.
        min_samples: Keep the genes that are mutated in, or covered by, this many samples.

    Returns:
        Genes × samples. From a MAF, 1 where the gene is mutated, else 0. From segments, their mean
        over the gene's covered bases, or NaN where none covers it.

    Warning:
        Without the panels, a 0 may also mean that the gene was not sequenced. A sample without any
        call has a column only if the MAF or the panels list it. Long genes gather mutations by
        chance.

    References:
        Lawrence et al. (2013), Nature 499:214, on mutations that genes gather by chance.

    Example:
        >>> mutated = megabase.predict.features("cohort.maf", min_samples=5)
    """
    files = panel_files([as_path(path, "panels") for path in as_list(panels)])
    with start_run([MATRIX], panels=files or None) as run:
        are_mutations = names_genes(variants)
        require(are_mutations or not panels, "--panels is for a MAF. Leave it out for segments.")
        require(are_mutations or aliases is None, "--aliases is for a MAF. Leave it out.")
        if are_mutations:
            covered: Panels = read_panels(files) if panels else {}
            sequenced = [*sequenced_samples(variants), *(s for s in covered if covered[s])]
            calls = read_gene_calls(variants, listed(status))
            calls, covered = with_current_symbols(calls, covered, aliases)
            matrix = _mutations(run, calls, sequenced, covered, all_calls)
            counts = matrix.sum(axis=1)
        elif gtf is None:
            raise InputError(
                f"{describe(variants, 'variants')} has no Hugo_Symbol column, so it is not a MAF. "
                "If it holds copy-number segments, give the genes with --gtf."
            )
        else:
            matrix = _copy_number(run, read_segments(variants), _genes(gtf, gene_ids))
            counts = matrix.notna().sum(axis=1)
        rare = counts < min_samples
        note_dropped("gene", f"found in fewer than {min_samples} samples", matrix.index[rare])
        matrix = matrix[~rare].rename_axis(index="gene", columns=None)
        require(len(matrix) > 0, "No gene is left. Lower --min-samples, or check the input.")
        run.write_table(MATRIX, matrix, index=True)
        run.summarise(genes=len(matrix), samples=matrix.shape[1])
        write_report(run, lambda: features_page(matrix, run.record, are_mutations=are_mutations))
        return matrix


def _mutations(
    run: Run, calls: pd.DataFrame, sequenced: list[str], panels: Panels, all_calls: bool
) -> pd.DataFrame:
    # A sample whose calls are all silent was sequenced too, so it keeps its column.
    samples = pd.Index(sorted({*calls["sample"].unique(), *sequenced}))
    counted = calls[which_count(calls, all_calls=all_calls)[1]]
    genes = pd.Index(sorted(counted["gene"].unique()))
    matrix = mutation_matrix(run, counted, genes, samples, panels)
    if panels:
        check_panels(panels, calls["sample"], samples)
        if len(off := genes[(~is_profiled(genes, samples, panels) & (matrix == 1)).any(axis=1)]):
            notify(
                f"Kept calls that are off their sample's panel, in {plural(len(off), 'gene')}: "
                f"{examples(off)}. Such a gene is missing where it has no call. If the panels "
                "know it by another symbol, give --aliases."
            )
    return matrix


def _genes(gtf: str | os.PathLike[str], by_id: bool) -> pd.DataFrame:
    genes = read_gtf(gtf).genes
    names = genes["gene_id" if by_id else "gene_name"]
    if (shared := names.duplicated(keep=False)).any():
        notify(f"Genes that share a name go by their IDs: {examples(names[shared].unique())}.")
    return genes.set_index(names.where(~shared, genes["gene_id"]))


def _copy_number(run: Run, segments: pd.DataFrame, genes: pd.DataFrame) -> pd.DataFrame:
    found, annotated = segments["chrom"].unique(), genes["chrom"].unique()
    spelling = match_chromosomes(found, annotated)
    require(
        bool(spelling),
        f"No chromosome is in both the segments ({examples(found)}) and the genes "
        f"({examples(annotated)}). Check that they are of one species.",
    )
    note_dropped("chromosome", "no genes in the GTF", [own for own in found if own not in spelling])
    columns, samples = pd.factorize(segments["sample"], sort=True)
    run.require_memory(3 * 8 * len(genes) * len(samples), "The matrix")
    means = np.full((len(genes), len(samples)), np.nan)
    rows, bounds = genes.groupby("chrom").indices, genes[["start", "end"]].to_numpy().T
    spans, values = segments[["start", "end"]].to_numpy(), segments["value"].to_numpy()
    for (chrom, column), own in segments.groupby(["chrom", columns]).indices.items():
        if chrom in spelling:
            at = rows[spelling[chrom]]
            means[at, column] = _covered_means(spans[own], values[own], bounds[:, at])
    empty = np.isnan(means).all(axis=0)
    note_dropped("sample", "its segments cover no gene", samples[empty])
    return pd.DataFrame(means[:, ~empty], genes.index, samples[~empty])


def _covered_means(spans: Integers, values: Floats, bounds: Integers) -> Floats:
    """The mean over each gene's covered bases, from running totals along sorted segments."""
    lengths = spans[:, 1] - spans[:, 0]

    def within(amounts: Floats) -> Floats:
        totals = np.repeat(np.concatenate([[0], np.cumsum(amounts)]), 2)[1:-1]
        return np.asarray(np.diff(np.interp(bounds, spans.ravel(), totals), axis=0)[0])

    covered = within(lengths.astype(np.float64))
    means = within(lengths * values) / np.where(covered > 0.5, covered, np.nan)
    return np.round(means, 6)

"""Filtering, scaling and transforming a matrix of counts."""

import os
from dataclasses import replace
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Duplicates, IdPrefix, Input, Layer, Option, Select
from megabase.expression._normalize.report import FEWEST_CELLS, normalize_page
from megabase.expression.results import MATRIX, NormalizeResult
from megabase.io.cells import Cells, write_h5ad
from megabase.io.ids import match_ids
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.stats import normalisation as scaling
from megabase.stats import ranks
from megabase.study import matrix as matrices
from megabase.study.design import build_design, usable_samples
from megabase.study.matrix import Matrix
from megabase.study.options import (
    Choices,
    Count,
    Formula,
    MatrixInput,
    MinCount,
    SamplesInput,
    Strand,
    TranscriptMap,
    Values,
    choices_of,
)
from megabase.study.scale import (
    AS_THEY_ARE,
    CELL_TOTAL,
    PRIOR_COUNT,
    finding_of,
    per_total,
    with_scale,
)
from megabase.study.sheet import Sheets, join_sheet

Gtf = str | os.PathLike[str]
SPARSE_MATRIX, LIBRARIES = "matrix.h5ad", "libraries.tsv"
GENE_TABLES = ("gene_counts.tsv", "gene_tpm.tsv", "gene_lengths.tsv")
METHODS = ("tmm", "median-ratio", "cpm", "tpm", "fpkm", "rpkm", "quantile", "none")
_ANY_VALUES, _BY_LENGTH = ("quantile", "none"), ("tpm", "fpkm", "rpkm")
_MOST_VALUES_AS_TEXT = 25_000_000


@analysis("expression normalize")
def normalize(
    matrix: MatrixInput,
    *,
    method: Annotated[str | None, Option(choices=METHODS)] = None,
    log: bool = False,
    inverse_normal: bool = False,
    filter: bool = False,
    min_count: MinCount = 10,
    min_samples: Annotated[int | None, Option(most=1_000_000_000)] = None,
    top: Count | None = None,
    prior_count: Annotated[float | None, Option(above=0)] = None,
    gtf: Annotated[Gtf | None, Input()] = None,
    samples: SamplesInput | None = None,
    design: Formula | None = None,
    values: Values = "auto",
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    strand: Strand = "unstranded",
    transcript_map: TranscriptMap = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> NormalizeResult:
    """Filter, scale and transform counts: TMM, CPM, TPM, quantiles, logs.

    In this order: filter features, scale samples, take logs, keep variable features, and rank.

    Args:
        method: tmm (CPM of TMM-scaled libraries), median-ratio (DESeq's normalised counts), cpm,
            tpm, fpkm, rpkm, quantile or none. Default: tmm, or counts per 10,000 for sparse cells.
        log: log2 after adding the prior count; for sparse cells, the natural log(1 + value).
        inverse_normal: Give each feature the normal quantiles of rank / (n + 1).
        filter: Leave out features with low counts, as edgeR's filterByExpr.
        min_samples: Samples that must pass the filter. Default: the smallest group, or 3 cells.
        top: Keep this many features of highest variance.
        prior_count: Added before the log. Default: 2 for tmm and cpm, as in edgeR, otherwise 1.
        gtf: Gene lengths for tpm and fpkm, as the union of the exons, where no column has them.
        samples: A sample sheet, for the design, the selection and the report.
        design: The groups, for the filter, as a formula such as '~ group'.

    Returns:
        Features × samples in `matrix`, and each sample's library size and factor in `libraries`.

    Warning:
        TMM and the median ratio assume that most features do not differ between samples, and
        quantiles that all samples have one distribution. A global shift is scaled away.

    References:
        Robinson and Oshlack (2010), Genome Biology 11:R25. Anders and Huber (2010), Genome Biology
        11:R106. Bolstad et al. (2003), Bioinformatics 19:185. Chen, Lun and Smyth (2016),
        F1000Research 5:1438.

    Example:
        >>> log_cpm = megabase.expression.normalize("counts.tsv", filter=True, log=True).matrix
    """
    require(design is None or samples is not None, "--design needs a sample sheet: give --samples.")
    of_genes = () if transcript_map is None else GENE_TABLES
    with start_run([MATRIX, SPARSE_MATRIX, LIBRARIES, *of_genes]) as run:
        name, steps = matrices.source_name(matrix), choices_of(run)
        data = matrices.load_data(run, matrix)
        if method not in _ANY_VALUES or filter or log:
            data, scale = with_scale(data, values, name)
            _check_scale(scale, steps, name)
        if select:
            data = _selected(run, data, samples, name)
        if isinstance(data, Cells) and method in (None, "cpm", "none") and not inverse_normal:
            data, libraries = _normalise_cells(data, steps, name)
            _write_cells(run, data)
            features = len(data.genes)
        else:
            data = matrices.densified(data, name, run)
            run.require_memory(3 * data.values.nbytes, "Normalising")
            data, libraries = _normalise(run, data, steps, gtf, samples)
            run.write_table(MATRIX, data.frame(), index=True)
            if genes := data.of_genes:
                tables = genes.counts, genes.tpm, genes.lengths
                for file, table in zip(GENE_TABLES, tables, strict=True):
                    run.write_table(file, table.rename_axis("feature"), index=True)
            features = len(data.features)
        run.write_table(LIBRARIES, libraries.rename_axis("sample"), index=True)
        run.summarise(features=features, samples=len(libraries))
        say(f"Normalised {features:,} features in {len(libraries):,} samples.")
        is_log = log or inverse_normal or finding_of(data).scale in AS_THEY_ARE
        write_report(run, lambda: normalize_page(run, data, libraries, samples, is_log=is_log))
        result = data if isinstance(data, Cells) else data.frame()
        return NormalizeResult(result, libraries, run.record)


def _selected(run: Run, data: Matrix | Cells, samples: Sheets | None, name: str) -> Matrix | Cells:
    if isinstance(data, Matrix):
        return data.columns(join_sheet(run, data.samples, samples, name)[0])
    own, _ = join_sheet(run, data.cells, samples, name)
    return replace(data, matrix=data.matrix[own], cells=data.cells[own])


def _check_scale(scale: str, steps: Choices, name: str) -> None:
    stated = steps.values != "auto"
    require(
        scale != "log",
        f"{name} {'is said' if stated else 'seems'} to hold logged values, which take only "
        "--method quantile or none, without --log or --filter. If it has counts: --values counts.",
    )
    if scale == "linear" and steps.method not in _ANY_VALUES:
        notify(f"{name} seems to be scaled already, as TPM is. --method none leaves it so.")


def _normalise_cells(cells: Cells, steps: Choices, name: str) -> tuple[Cells, pd.DataFrame]:
    if steps.method != "none" or steps.log:
        cells = matrices.checked_cells(cells, name)
    if steps.filter:
        least = steps.min_samples or FEWEST_CELLS
        kept = (cells.matrix > 0).sum(axis=0) >= least
        require(bool(kept.any()), f"No gene is in {least} cells. Lower --min-samples.")
        note_dropped("feature", f"in fewer than {least} cells", cells.genes[~kept])
        cells = matrices.cell_genes(cells, kept)
    libraries = pd.DataFrame({"library_size": cells.matrix.sum(axis=1)}, index=cells.cells)
    if steps.method is None:
        notify(f"{name} is sparse: scaled each cell to 10,000 counts. --method has other ways.")
    total = scaling.MILLION if steps.method == "cpm" else CELL_TOTAL
    matrix = cells.matrix.copy() if steps.method == "none" else per_total(cells.matrix, total)
    if steps.log:
        require(
            steps.prior_count in (None, 1), "Sparse cells stay sparse only with --prior-count 1."
        )
        np.log1p(matrix.data, out=matrix.data)
    return matrices.most_variable(replace(cells, matrix=matrix), steps.top), libraries


def _write_cells(run: Run, cells: Cells) -> None:
    if run.settings.output is None:
        return
    write_h5ad(cells, run.path(SPARSE_MATRIX))
    if len(cells.cells) * len(cells.genes) <= _MOST_VALUES_AS_TEXT:
        dense = cells.matrix.T.toarray(order="C")
        frame = pd.DataFrame(dense, cells.genes.rename("feature"), cells.cells, copy=False)
        run.write_table(MATRIX, frame, index=True)
    else:
        notify(f"The matrix is too large for {MATRIX}, and is only in {SPARSE_MATRIX}.")


def _normalise(
    run: Run, matrix: Matrix, steps: Choices, gtf: Gtf | None, samples: Sheets | None
) -> tuple[Matrix, pd.DataFrame]:
    method, design = steps.method or METHODS[0], steps.design
    takes_any = method in _ANY_VALUES and not steps.filter
    matrix = (matrices.without_blank_samples if takes_any else matrices.checked_counts)(matrix)
    _, sheet = join_sheet(run, matrix.samples, samples, matrix.name)
    if steps.filter:
        group: float = len(matrix.samples)
        if design is not None:
            group = build_design(sheet[usable_samples(sheet, design)], design).smallest_group
        elif steps.min_samples is None:
            notify("The filter takes all samples as one group. Give --design or --min-samples.")
        least = steps.min_samples or scaling.samples_needed(group)
        matrix = matrices.checked_counts(matrices.expressed(matrix, steps.min_count, least))
    if method in _BY_LENGTH:
        matrix = matrices.checked_counts(_with_lengths(matrix, gtf))
    libraries = pd.DataFrame({"library_size": np.nansum(matrix.values, axis=0)}, matrix.samples)
    if method in ("tmm", "median-ratio"):
        factors = scaling.tmm_factors if method == "tmm" else scaling.median_ratio_factors
        libraries["factor"] = factors(matrix.values)
    matrix = replace(matrix, values=_scaled(matrix, method, libraries, steps))
    matrix = matrices.most_variable(matrix, steps.top)
    if steps.inverse_normal:
        matrix = replace(matrix, values=ranks.inverse_normal(matrix.values))
    return matrix, libraries


def _scaled(matrix: Matrix, method: str, libraries: pd.DataFrame, steps: Choices) -> Floats:
    values, sizes = matrix.values, libraries["library_size"].to_numpy()
    if method in ("tmm", "cpm"):
        sizes = libraries.prod(axis=1).to_numpy()
        if steps.log:
            return scaling.log_cpm(values, sizes, steps.prior_count or PRIOR_COUNT)
        values *= scaling.MILLION / sizes
    elif method == "median-ratio":
        values /= libraries["factor"].to_numpy()
    elif method in _BY_LENGTH:
        values /= matrix.features["length"].to_numpy()[:, None] / 1000
        values *= scaling.MILLION / (values.sum(axis=0) if method == "tpm" else sizes)
    if steps.log:
        require(not (values < 0).any(), f"{matrix.name} has negative values. Leave out --log.")
        values += steps.prior_count or 1
        np.log2(values, out=values)
    return scaling.quantile_normalise(values) if method == "quantile" else values


def _with_lengths(matrix: Matrix, gtf: Gtf | None) -> Matrix:
    """The features whose length is known and above 0."""
    features = matrix.features
    if gtf is not None:
        features = features.assign(length=_exon_lengths(features.index, gtf, matrix.name))
    require(
        "length" in features,
        f"TPM and FPKM need gene lengths. Give --gtf, or add a column 'Length' to {matrix.name}.",
    )
    known = (features["length"] > 0).to_numpy()
    require(bool(known.any()), f"No feature of {matrix.name} has a length above 0. Give --gtf.")
    note_dropped("feature", "no length", features.index[~known])
    return replace(matrix, features=features).rows(known)


def _exon_lengths(ids: pd.Index, gtf: Gtf, name: str) -> Floats:
    from megabase.io.genome.gtf import read_gtf

    annotation = read_gtf(gtf)
    known = annotation.exon_lengths
    require(len(known) > 0, f"{gtf} has no exons, which gene lengths need. Give the full GTF.")
    symbols = annotation.genes.set_index("gene_id")["gene_name"].reindex(known.index)
    if ids.isin(symbols).sum() > ids.isin(known.index).sum():
        notify(f"Matched the features to {gtf} by gene name, where that is unique.")
        known = known.set_axis(symbols)[~symbols.duplicated(keep=False).to_numpy()]
    own, theirs = match_ids(
        ids, known.index, noun="gene", left_name=name, right_name=str(gtf), report=False
    )
    lengths = np.full(len(ids), np.nan)
    lengths[own] = known.to_numpy()[theirs]
    return lengths

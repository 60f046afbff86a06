"""From elements and their activity to enhancer-gene links."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Duplicates, Fdr, IdPrefix, Input, Layer, Option, Select
from megabase.epigenome._links.abc_scores import GAMMA, Model, read_measured
from megabase.epigenome._links.correlation import Correlations, correlate
from megabase.epigenome._links.loci import Loci, read_loci
from megabase.epigenome._links.report import links_page
from megabase.io.genome.browser_files import write_bed
from megabase.io.tables.table import Source
from megabase.report import Result, write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.study.matrix import Matrix, MatrixSource, load_matrix
from megabase.study.options import Categorical, MatrixInput, Share, Strand, Values
from megabase.study.scale import activity_with_scale, logarithms, logged, with_scale

LINKS, BEDPE, REGIONS = "links.tsv", "links.bedpe", "regions.bed"
_BYTES_A_LINK, _MATRIX_COPIES = 400, 4
Window = Annotated[int, Option(least=1, most=1 << 32)]


@dataclass(frozen=True)
class LinksResult(Result):
    links: pd.DataFrame
    """As links.tsv."""
    record: Mapping[str, Any]

    @property
    def regions(self) -> pd.DataFrame:
        """chrom, start, end and gene: the `regions` of `networks.spider` and of `motifs`."""
        return self.links[["chrom", "start", "end", "gene"]]


@analysis("epigenome links", without=("precision",))
def links(
    elements: Annotated[Source, Input()],
    *,
    activity: Annotated[MatrixInput, Option(repeats=False)],
    gtf: Annotated[str | os.PathLike[str], Input()],
    expression: Annotated[MatrixInput | None, Option(repeats=False)] = None,
    covariates: Annotated[Source | None, Input()] = None,
    categorical: Categorical = None,
    contacts: Annotated[Source | None, Input()] = None,
    method: Annotated[str, Option(choices=("auto", "abc", "correlation", "both"))] = "auto",
    threshold: Share = 0.02,
    window: Window = 5_000_000,
    gamma: Annotated[float, Option(least=0, most=5)] = GAMMA,
    mean: Annotated[str, Option(choices=("auto", "arithmetic", "geometric"))] = "auto",
    fdr: Fdr = 0.05,
    correlation_window: Window = 500_000,
    values: Values = "auto",
    activity_values: Values = "auto",
    gene_ids: bool = False,
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    strand: Strand = "unstranded",
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> LinksResult:
    """Link enhancers to genes, by Activity-by-Contact and by correlation.

    Args:
        elements: BED with the ID in column 4. Give all candidates, promoters included.
        activity: Elements by samples or assays, as signal writes it.
        gtf: The genes, as GTF or GFF3.
        expression: Genes by samples, by symbol or by ID. Only its genes are linked.
        covariates: Removed from both matrices before they are correlated.
        contacts: BEDPE with a contact for each pair, as from cooler dump --join, in place of the
            power law.
        method: abc, correlation or both. auto is both if there is expression.
        threshold: The least ABC score of a link. 0 keeps every pair in the window.
        window: Elements closer than this to a gene's start share its ABC score.
        gamma: Contact falls as distance to the power of minus this.
        mean: Of the activity's columns, for ABC: arithmetic, or geometric for different assays.
            auto is geometric for two columns.
        fdr: The false discovery rate of correlation links. 1 keeps every tested pair.
        correlation_window: Elements closer than this to a gene's start are tested.
        values: What the expression holds.
        activity_values: What the activity holds. auto takes whole numbers as counts, a matrix of
            both signs as log2, and any other as linear.
        gene_ids: Without expression, name genes by ID and not by symbol.
        select: Correlate only these samples of the covariates, as COLUMN=A,B. May be repeated.

    Returns:
        A row for each linked element and gene in `links`, with the figures of both methods.

    Warning:
        An ABC score is a share of all elements near a gene, so a chosen few score too high. A
        correlation does not show that the element acts on the gene.

    References:
        Fulco et al. (2019), Nature Genetics 51:1664. Corces et al. (2018), Science 362:eaav1898.
        Benjamini and Hochberg (1995), Journal of the Royal Statistical Society B 57:289.

    Example:
        >>> result = megabase.epigenome.links("elements.bed", activity="atac.tsv", gtf="genes.gtf")
    """
    if method == "auto":
        method = "abc" if expression is None else "both"
    require(method == "abc" or expression is not None, f"--method {method} needs --expression.")
    require(method != "abc" or covariates is None, "--covariates apply only to correlation links.")
    require(method != "correlation" or contacts is None, "--contacts apply only to ABC links.")
    require(expression is None or not gene_ids, "--expression names the genes. Drop --gene-ids.")
    require(covariates is not None or not select, "--select needs --covariates, with that column.")
    with start_run([LINKS, BEDPE, REGIONS], method=method) as run:
        with run.timed("Reading"):
            signal = _matrix(run, activity, "activity")
            signal, scale = checked_activity(signal, activity_values)
            rna = None if expression is None else _matrix(run, expression, "expression")
            loci = read_loci(
                elements,
                gtf,
                (signal.features.index, signal.name),
                None if rna is None else (rna.features.index, rna.name),
                gene_ids=gene_ids,
            )
        model = correlations = None
        if method != "correlation":
            measured = (
                None if contacts is None else read_measured(run, contacts, loci, window, gamma)
            )
            mean = _chosen_mean(mean, len(signal.samples))
            run.summarise(activity_mean=mean, activity_columns=len(signal.samples))
            each = mean_activity(signal, scale, mean)[loci.elements["row"]]
            model = Model(loci, each, window, gamma, measured)
        if rna is not None and method != "abc":
            signal, rna = logarithms(signal, scale), logged(*with_scale(rna, values, rna.name))
            correlations = correlate(run, loci, signal, rna, covariates, correlation_window)
        with run.timed("Linking"):
            result = LinksResult(_table(run, loci, model, threshold, correlations, fdr), run.record)
        run.write_table(LINKS, result.links)
        if run.settings.output is not None:
            write_bed(_bedpe_lines(result.links), run.path(BEDPE))
            write_bed(result.regions, run.path(REGIONS))
        counts = _counts(result.links, loci, correlations)
        run.summarise(**counts)
        say(f"Found {plural(counts['links'], 'link')} to {plural(counts['linked_genes'], 'gene')}.")
        write_report(run, lambda: links_page(run.record, counts, result.links, correlations))
        return result


def _matrix(run: Run, source: MatrixSource, what: str) -> Matrix:
    matrix = load_matrix(run, source, what, as_given=what == "activity")
    size = _MATRIX_COPIES * matrix.values.nbytes
    run.require_memory(size, f"Working on {matrix.name}", "give fewer rows")
    return matrix


def _abc_links(run: Run, model: Model, threshold: float) -> tuple[Integers, Floats]:
    """The links, each as gene × the number of elements + element, and the genes' totals."""
    parts = model.links(run, threshold)
    size = _BYTES_A_LINK * sum(part.values("links") for part in parts)
    run.require_memory(size, "The links", "raise --threshold")
    pairs, totals = ([part.array(name) for part in parts] for name in ("pairs", "totals"))
    return np.concatenate(pairs), np.concatenate(totals)


def _table(
    run: Run,
    loci: Loci,
    model: Model | None,
    threshold: float,
    correlations: Correlations | None,
    fdr: float,
) -> pd.DataFrame:
    """The pairs that either method links, with the figures of both."""
    by_abc: Integers = np.empty(0, np.int64)
    by_correlation: Integers = by_abc
    if model is not None:
        by_abc, totals = _abc_links(run, model, threshold)
    if correlations is not None:
        tested = correlations.genes * len(loci.elements) + correlations.elements
        by_correlation = tested[correlations.tests["fdr"] <= fdr]
    pairs = np.union1d(by_abc, by_correlation)
    run.require_memory(_BYTES_A_LINK * len(pairs), "The links", "lower --fdr")
    genes, elements = np.divmod(pairs, len(loci.elements))
    kinds = np.where(loci.is_own_promoter(genes, elements), 2, loci.is_promoter[elements])
    evidence = np.isin(pairs, by_abc) + 2 * np.isin(pairs, by_correlation) - 1
    parts = [
        loci.elements[["chrom", "start", "end", "element"]].iloc[elements],
        loci.genes[["gene", "gene_id", "gene_name", "strand", "tss"]].iloc[genes],
        pd.DataFrame(
            {
                "distance": loci.distances(genes, elements),
                "promoter": np.array(["no", "other", "own"], dtype=object)[kinds],
                "evidence": np.array(["abc", "correlation", "both"], dtype=object)[evidence],
            }
        ),
    ]
    if model is not None:
        parts.append(model.columns(genes, elements, totals))
    if correlations is not None:
        parts.append(correlations.tests.set_axis(tested).reindex(pairs))
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)


def _bedpe_lines(table: pd.DataFrame) -> pd.DataFrame:
    score = table["abc_score" if "abc_score" in table else "r"]
    return table[["chrom", "start", "end"]].assign(
        gene_chrom=table["chrom"],
        gene_start=table["tss"],
        gene_end=table["tss"] + 1,
        name=table["element"] + "|" + table["gene"],
        score=score.fillna(0).round(6),
        element_strand=".",
        gene_strand=table["strand"],
    )


def _counts(table: pd.DataFrame, loci: Loci, correlations: Correlations | None) -> dict[str, int]:
    counts = {
        "elements": len(loci.elements),
        "genes": len(loci.genes),
        "links": len(table),
        "own_promoters": int((table["promoter"] == "own").sum()),
        "linked_genes": table["gene_id"].nunique(),
    }
    if correlations is not None:
        counts["samples"], counts["tested_pairs"] = correlations.samples, len(correlations.genes)
        counts["correlated_pairs"] = int((table["evidence"] != "abc").sum())
    return counts


def checked_activity(matrix: Matrix, values: str) -> tuple[Matrix, str]:
    """The rows and columns that have values, and their scale: 'counts', 'linear' or 'log'."""
    blank = np.asarray(np.isnan(matrix.values).all(axis=1))
    require(not blank.all(), f"{matrix.name} has no values. Check the step that made it.")
    note_dropped("element", f"no value in {matrix.name}", matrix.features.index[blank])
    matrix = matrix.rows(~blank)
    matrix, scale = activity_with_scale(matrix, values)
    filled = np.any(matrix.values > (-np.inf if scale == "log" else 0), axis=0)
    require(bool(filled.any()), f"{matrix.name} has only zeros. Check the step that made it.")
    note_dropped("sample", f"no signal in {matrix.name}", matrix.samples[~filled])
    return matrix.columns(filled), scale


def _chosen_mean(mean: str, columns: int) -> str:
    if mean == "auto":
        mean = "geometric" if columns == 2 else "arithmetic"
        if columns > 1:
            notify(f"An element's activity is the {mean} mean of {columns} columns; see --mean.")
    return mean


def mean_activity(matrix: Matrix, scale: str, mean: str) -> Floats:
    """The mean of each row's values on a linear scale, without the missing ones."""
    values = np.exp2(matrix.values) if scale == "log" else matrix.values
    present = np.maximum(np.count_nonzero(~np.isnan(values), axis=1), 1)
    if mean == "arithmetic":
        return np.asarray(np.nansum(values, axis=1) / present)
    with np.errstate(divide="ignore"):
        means = np.exp(np.nansum(np.log(values), axis=1) / present)
    return np.where(np.isnan(values).all(axis=1), 0, means)

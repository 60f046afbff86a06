"""qtl prepare, from the inputs to the tables."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import InputError, plural, require
from megabase.core.notices import say
from megabase.core.options import Duplicates, IdPrefix, Input, Layer, Option, Select, as_list
from megabase.io.genome.gtf import read_gtf
from megabase.io.genotypes import open_genotypes
from megabase.io.tables.leafcutter import is_leafcutter, read_leafcutter
from megabase.io.tables.table import Source, describe, read_table
from megabase.io.text.numbers import MISSING_TEXT
from megabase.qtl._prepare import factors
from megabase.qtl._prepare.donors import by_donor, find_donors, join_covariates
from megabase.qtl._prepare.factors import genotype_components
from megabase.qtl._prepare.features import (
    Features,
    Sieve,
    prepare_abundances,
    prepare_introns,
    row_blocks,
)
from megabase.qtl._prepare.report import prepare_page
from megabase.qtl.options import GenotypeField, GenotypesInput
from megabase.qtl.results import GROUPS
from megabase.qtl.scan.units import SKIPPED
from megabase.report import Result, write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.stats.ranks import inverse_normal
from megabase.stats.streamed_pca import component_bytes
from megabase.study.each import EACH, OVERVIEW, run_each, stacked, write_overview
from megabase.study.matrix import MatrixSource, is_one_table, load_matrix, source_name
from megabase.study.options import (
    Categorical,
    Each,
    MatrixInput,
    Share,
    Strand,
    TranscriptMap,
    choices_of,
)
from megabase.study.scale import are_read_counts
from megabase.study.sheet import bare, cells_of, column_of, selected_rows, without_paths

PHENOTYPES, COVARIATES, SAMPLES = "phenotypes.bed.gz", "covariates.tsv", "samples.tsv"
_VALUES = ("auto", "counts", "normalised", "linear", "log", "standardised")
_LEAST_DONORS = 4
_BLOCK_BYTES = 64 << 20


@dataclass(frozen=True)
class PrepareResult(Result):
    phenotypes: pd.DataFrame = field(repr=False)
    """In BED layout, as in phenotypes.bed.gz."""
    covariates: pd.DataFrame | None = field(repr=False)
    """Covariates × donors, if there are any."""
    groups: pd.Series | None = field(repr=False)
    """Each phenotype's group, for introns and for a BED file that has groups."""
    samples: pd.DataFrame = field(repr=False)
    """Each donor's samples and library, as in samples.tsv."""
    skipped: pd.DataFrame = field(repr=False)
    record: Mapping[str, Any] = field(repr=False)
    each: Mapping[str, "PrepareResult"] = field(default_factory=dict, repr=False)
    """With `each`, the result for each value. The tables above are then empty, but `samples`."""


@analysis("qtl prepare")
def prepare(
    matrix: MatrixInput,
    *,
    genotypes: GenotypesInput,
    gtf: Annotated[str | os.PathLike[str] | None, Input()] = None,
    sample_map: Annotated[Source | None, Input()] = None,
    select: Select = None,
    each: Each = None,
    replicates: Duplicates = "error",
    covariates: Annotated[Source | None, Input()] = None,
    categorical: Categorical = None,
    values: Annotated[str, Option(choices=_VALUES)] = "auto",
    min_count: Annotated[float, Option(least=0)] = 6,
    min_tpm: Annotated[float, Option(least=0)] = 0.1,
    min_share: Share = 0.2,
    transform: Annotated[str, Option(choices=("inverse-normal", "none"))] = "inverse-normal",
    hidden_factors: Annotated[int | None, Option(least=0, most=1_000_000)] = None,
    genotype_pcs: Annotated[int, Option(least=0, most=1_000_000)] = 5,
    genotype_field: GenotypeField = "auto",
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    strand: Strand = "unstranded",
    transcript_map: TranscriptMap = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> PrepareResult:
    """Make normalised phenotypes and covariates from counts and genotypes.

    The defaults are those of GTEx v8, with principal components as the hidden factors.

    Args:
        matrix: Genes by samples, a count file for each sample, h5ad, 10x, LeafCutter's intron
            counts, or any features as BED.
        gtf: GTF or GFF3: the genes' start sites and exons. A matrix without positions needs it.
        sample_map: A table with the matrix's sample IDs and the genotypes' donor IDs.
        select: Use only these rows of the sample map, as COLUMN=A,B. May be repeated.
        each: Prepare each value of this column of the sample map on its own, in each/VALUE.
        replicates: For several samples of one donor: error, first, mean or sum.
        covariates: Known covariates, by sample or by donor. Text is encoded.
        values: What the matrix holds: counts (to filter and scale by TMM), normalised (the same
            here as linear, log or standardised) or auto.
        min_count: Reads that a feature needs in enough of the samples.
        min_tpm: TPM that a gene needs in enough of the samples.
        min_share: The share of the samples that is enough.
        transform: inverse-normal for each phenotype's ranks as normal quantiles, or none.
        hidden_factors: PCs of the phenotypes. Default: 15, 30, 45 or 60, by sample size, and at
            most one for every ten phenotypes.
        genotype_pcs: PCs of the common, pruned variants of the autosomes.
        id_prefix: Without a sample map: match samples to donors on their first N characters.

    Returns:
        `phenotypes`, `covariates` and `groups` as the scans take them, each donor's library in
        `samples`, and the rows that were left out in `skipped`.

    Warning:
        Hidden factors can absorb a trans-QTL that moves many genes. Genotype PCs need variants
        from the whole genome, and do not correct for close relatives.

    References:
        GTEx Consortium (2020), Science 369:1318. Zhou et al. (2022), Genome Biology 23:210. Li et
        al. (2018), Nature Genetics 50:151. Robinson and Oshlack (2010), Genome Biology 11:R25.

    Example:
        >>> ready = megabase.qtl.prepare("counts.tsv", genotypes="cohort.pgen", gtf="genes.gtf")
        >>> result = megabase.qtl.cis("cohort.pgen", ready.phenotypes, covariates=ready.covariates)
    """
    require(sample_map is not None or not select, "--select needs --sample-map, with that column.")
    require(
        sample_map is None or id_prefix is None,
        "--sample-map already gives each sample's donor. Leave out --id-prefix.",
    )
    if each is not None:
        return _prepare_each(each, sample_map)
    outputs = [PHENOTYPES, COVARIATES, GROUPS, SAMPLES, SKIPPED]
    with start_run(outputs, select=as_list(select)) as run:
        opened = open_genotypes(genotypes, scratch=run.scratch / "genotypes", field=genotype_field)
        with run.timed("Phenotypes"):
            features, skipped, donors, given = _read_features(
                run, matrix, gtf, opened.samples, sample_map, covariates
            )
            features = _finished(features, transform)
        factors.check_names(given, genotype_pcs, hidden_factors)
        count = factors.factor_count(
            hidden_factors, len(features.values), len(given), genotype_pcs + given.shape[1]
        )
        needed = component_bytes(len(given), max(count, genotype_pcs)) + _BLOCK_BYTES
        run.require_memory(needed, "Principal components")
        columns = pd.Index(opened.samples).get_indexer(given.index)
        ancestry, ancestry_shares = genotype_components(run, opened, columns, genotype_pcs)
        with run.timed("Hidden factors"):
            hidden, hidden_shares = factors.phenotype_components(features.values, count, run.seed)
        table = factors.covariate_table(given, ancestry, hidden)
        result = _write(run, features, table, donors, skipped)
        shares = {factors.FACTOR: hidden_shares, factors.GENOTYPE_PC: ancestry_shares}
        write_report(run, lambda: prepare_page(run, table, result.samples, skipped, shares))
        return result


def _prepare_each(column: str, sample_map: Source | None) -> PrepareResult:
    require(sample_map is not None, "--each needs --sample-map, with that column.")
    with start_run([EACH, OVERVIEW, SAMPLES]) as run:
        table = read_table(sample_map, what="sample map", header=True)
        name = describe(sample_map, "sample map")
        table.attrs["name"] = name
        for condition in as_list(choices_of(run).select):
            table = table[selected_rows(table, condition, name)]
        labels = table[column_of(table, column)]
        results = run_each(run, prepare, labels.mask(labels.isin(MISSING_TEXT)))
        samples = stacked({level: own.samples for level, own in results.items()}, column)
        run.write_table(SAMPLES, samples)
        write_overview(run, "Phenotypes and covariates", column, results)
        return PrepareResult(
            pd.DataFrame(), None, None, samples, pd.DataFrame(), run.record, results
        )


def _read_features(
    run: Run,
    source: MatrixSource,
    gtf: str | os.PathLike[str] | None,
    genotyped: list[str],
    sample_map: Source | None,
    covariates: Source | None,
) -> tuple[Features, pd.DataFrame, pd.Series, pd.DataFrame]:
    """The filtered features, the rows left out, each sample's donor, and donors × covariates."""
    choices, junctions = choices_of(run), None
    if is_one_table(source) and is_leafcutter(table := as_list(source)[0]):
        junctions = read_leafcutter(table)
    if junctions is None:
        loaded = load_matrix(run, source, positions=True)
        positions, matrix = loaded.positions, loaded.frame(None)
    else:
        positions, matrix = junctions.introns, junctions.reads
    if bare(samples := matrix.columns) is not samples:
        known = pd.Index(genotyped) if sample_map is None else cells_of([sample_map], "sample map")
        samples = without_paths(samples, known, choices.id_prefix)
    donors = find_donors(samples, genotyped, sample_map, choices)
    donors, given = join_covariates(covariates, donors, choices)
    require(
        len(given) >= _LEAST_DONORS,
        f"The inputs share only {plural(len(given), 'donor')}. Check their IDs.",
    )
    run.require_memory(24 * len(matrix) * len(donors) + _BLOCK_BYTES, "Normalising the matrix")
    run.summarise(rows=len(matrix))
    annotation = None if gtf is None else read_gtf(gtf)
    values = by_donor(matrix, samples, donors, choices.replicates)
    sieve = Sieve(matrix.index, "feature" if junctions is None else "intron")
    if junctions is not None:
        totals = by_donor(junctions.totals, samples, donors, choices.replicates)
        features = prepare_introns(junctions.introns, values, totals, sieve, annotation)
    elif (places := annotation or positions) is not None:
        counts = are_read_counts(loaded, choices.values)
        del matrix, loaded
        features = prepare_abundances(
            values, sieve, list(given.index), places, choices, counts=counts
        )
    else:
        raise InputError(
            f"{source_name(source)} has no positions. Give --gtf for genes, or a BED file "
            "whose columns are #chr, start, end, the ID, then the samples."
        )
    return features, sieve.skipped().reset_index(drop=True), donors, given


def _finished(features: Features, transform: str) -> Features:
    """Transformed, and sorted by position with each group's members together."""
    places = features.positions.rename_axis("phenotype_id").reset_index()
    places["number"] = places["chrom"].str.extract(r"^(?:chr)?(\d+)$")[0].astype(float)
    keys = ["number", "chrom", "start", "end", "group", "phenotype_id"]
    order = places.sort_values([key for key in keys if key in places]).index.to_numpy()
    is_ranked = transform == "inverse-normal"
    values: Floats = np.empty_like(features.values, np.float32 if is_ranked else np.float64)
    for rows in row_blocks(len(values), values.shape[1]):
        block = features.values[order[rows]]
        values[rows] = inverse_normal(block) if is_ranked else block
    positions = features.positions.iloc[order].rename_axis("phenotype_id")
    return Features(positions, values, features.libraries)


def _write(
    run: Run, features: Features, covariates: pd.DataFrame, donors: pd.Series, skipped: pd.DataFrame
) -> PrepareResult:
    positions, names = features.positions, list(covariates.columns)
    labels = positions.reset_index()[["chrom", "start", "end", "phenotype_id"]]
    phenotypes = pd.concat(
        [labels.rename(columns={"chrom": "#chr"}), pd.DataFrame(features.values, columns=names)],
        axis=1,
    )
    members = donors.index.to_series().groupby(donors.to_numpy(), sort=False).agg(",".join)
    samples = pd.DataFrame({"donor": names, "sample": members.to_numpy(), **features.libraries})
    groups = positions["group"].rename("group_id") if "group" in positions else None
    run.write_table(PHENOTYPES, phenotypes)
    run.write_table(SAMPLES, samples)
    run.write_table(SKIPPED, skipped)
    if len(covariates):
        run.write_table(COVARIATES, covariates, index=True)
    if groups is not None:
        run.write_table(GROUPS, groups.reset_index())
        run.summarise(groups=groups.nunique())
    run.summarise(samples=len(names), phenotypes=len(phenotypes), covariates=len(covariates))
    say(
        f"Prepared {plural(len(phenotypes), 'phenotype')} and "
        f"{plural(len(covariates), 'covariate')} for {plural(len(names), 'donor')}."
        + ("" if groups is None else f" Give {GROUPS} to qtl cis as --groups.")
    )
    return PrepareResult(
        phenotypes, covariates if len(covariates) else None, groups, samples, skipped, run.record
    )

"""trans-QTL mapping: every variant against every phenotype."""

import shutil
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Integers
from megabase.core.errors import ResourceError, examples, plural, require
from megabase.core.memory import format_size
from megabase.core.notices import notify, say
from megabase.core.options import Duplicates, Fdr, Layer, Option
from megabase.qtl._trans.null import EMPIRICAL_PAIRS_FILE, TransNull
from megabase.qtl._trans.panel import forget_panels, stage_panels
from megabase.qtl._trans.scan import BYTES_PER_PAIR, TransUnit, trans_columns, trans_form
from megabase.qtl.options import (
    DEFAULT_FDR,
    DEFAULT_INTERACTION_MAF,
    MOST_PERMUTATIONS,
    CovariatesInput,
    Filters,
    GenotypeField,
    GenotypesInput,
    GtfInput,
    InteractionMaf,
    Keep,
    Mac,
    Maf,
    MinCallRate,
    MinInfo,
    Only,
    PhenotypesInput,
    PositionsInput,
    QvalueLambda,
    Regions,
    StarAlleles,
    TermsInput,
    Transform,
    Window,
)
from megabase.qtl.report import trans_page
from megabase.qtl.results import PAIRS, TransResult
from megabase.qtl.scan.blocks import Form
from megabase.qtl.scan.loci import Skipped, rows_between
from megabase.qtl.scan.pair_files import PAIRS_FILE, publish_pairs
from megabase.qtl.scan.permutations import forget_permutations, permutation_memory
from megabase.qtl.scan.selection import Reach
from megabase.qtl.scan.significance import q_values
from megabase.qtl.scan.spread import mention_unequal_spread
from megabase.qtl.scan.study import Study, load_study
from megabase.qtl.scan.units import FEW_PRODUCTS, SKIPPED, count_variants, write_skipped
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.runtime.units import Needs, Part
from megabase.study.matrix import matrix_input
from megabase.study.options import Categorical

GENES, NULL = "genes.tsv", "null.tsv"
# Short blocks balance the cores of a small scan; long ones keep a large scan's files few.
_LEAST_UNIT_VARIANTS, _MOST_UNITS = 4096, 512
_DISK_BYTES_PER_COLUMN = 3
_BYTES_PER_NULL_VALUE = 24
_ANNOUNCED_BYTES = 100 << 20


@analysis("qtl trans", scales=True)
def trans(
    genotypes: GenotypesInput,
    phenotypes: Annotated[PhenotypesInput, Option(record=matrix_input)],
    *,
    covariates: CovariatesInput = None,
    categorical: Categorical = None,
    positions: PositionsInput = None,
    gtf: GtfInput = None,
    region: Annotated[
        Regions, Option("Only the variants here: CHR or CHR:FIRST-LAST. May be repeated.")
    ] = None,
    only: Only = None,
    keep: Keep = None,
    interaction: TermsInput | None = None,
    permutations: Annotated[int, Option(least=0, most=MOST_PERMUTATIONS)] = 0,
    pval_threshold: Annotated[float, Option(above=0, most=1)] = 1e-5,
    dense: bool = False,
    cis_window: Window = 5_000_000,
    keep_cis: bool = False,
    maf: Maf = 0.05,
    mac: Mac = 0,
    transform: Transform = "none",
    interaction_maf: InteractionMaf = DEFAULT_INTERACTION_MAF,
    fdr: Fdr = DEFAULT_FDR,
    qvalue_lambda: QvalueLambda = None,
    filters: Filters = None,
    min_info: MinInfo = None,
    min_call_rate: MinCallRate = None,
    star_alleles: StarAlleles = None,
    genotype_field: GenotypeField = "auto",
    layer: Layer = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> TransResult:
    """Test every variant against every phenotype.

    Args:
        phenotypes: BED, a plain matrix either way up, plink2's layout, h5ad or 10x.
        interaction: Samples and their values of one or more interaction terms. The threshold then
            applies to the interactions' p-values.
        permutations: Add empirical p-values and gene-level FDR for pairs on different chromosomes;
            10000 is usual.
        pval_threshold: Keep pairs up to this p-value.
        dense: Keep every pair, whatever its p-value and distance.
        cis_window: Leave out pairs within this many bases.
        keep_cis: Leave out no pair for its distance.

    Returns:
        The pairs that were kept in `pairs`. With permutations, each phenotype's best in `genes`.

    Warning:
        The permutation null holds only for inverse-normal phenotypes. Reads that map to two genes
        give false trans pairs, and are not filtered here.

    References:
        Taylor-Weiner et al. (2019), Genome Biology 20:228.

    Example:
        >>> result = megabase.qtl.trans("cohort.pgen", "genes.bed.gz", permutations=10_000)
        >>> genes = result.genes.query("qval <= 0.05")
    """
    require(
        interaction is None or permutations == 0,
        "The permutation null does not hold for interactions. Leave out --permutations.",
    )
    with start_run([PAIRS, SKIPPED, *([GENES, NULL] if permutations else [])]) as run:
        study = load_study(
            run,
            genotypes,
            phenotypes,
            positions=positions,
            covariates=covariates,
            interaction=interaction,
            reach=Reach(region_of_variants=True),
            positions_required=False,
        )
        tests = len(study.genotypes) * (len(study.phenotypes) + permutations)
        run.keep_small_on_cpu(tests * len(study.samples), below=FEW_PRODUCTS)
        threshold, terms = 1.0 if dense else pval_threshold, tuple(study.term_names)
        _check_output_size(run, study, threshold)
        if terms:
            mention_unequal_spread(study, "Scale them to one spread at all values of the term.")
        members, untestable, not_normal = stage_panels(run, study)
        if permutations:
            _check_permutations(study, len(members), not_normal)
        run.stage("phenotype_ids", study.phenotypes.index.to_numpy(dtype=str))
        run.stage("cis_rows", _cis_rows(study, None if dense or keep_cis else cis_window))
        blocks = _blocks(study)
        if permutations:
            _check_null_size(run, study, members, len(blocks), permutations)
        form = trans_form(study, permutations)
        units = [
            TransUnit(
                study.staged,
                start,
                stop,
                threshold,
                terms,
                interaction_maf,
                permutations,
                run.seed,
                form,
            )
            for _, start, stop in blocks
        ]
        try:
            parts = run.map(
                "Testing pairs", units, _needs(study, form, threshold, permutations, len(members))
            )
        finally:
            forget_permutations()
            forget_panels()
        _tally(run, study, parts)
        genes = null = None
        if permutations:
            fitted = TransNull(study, parts, [chromosome for chromosome, _, _ in blocks])
            fitted.annotate_pairs()
            genes, null = _gene_table(run, fitted, fdr, qvalue_lambda), fitted.table
            forget_panels()
            run.write_table(NULL, null)
            without = study.phenotypes.index[np.concatenate(members)].difference(
                genes["phenotype_id"]
            )
            untestable += [
                Skipped(name, "no variant on another chromosome, so not in genes.tsv")
                for name in without
            ]
        skipped = write_skipped(run, untestable)
        pairs = publish_pairs(run, parts, EMPIRICAL_PAIRS_FILE if permutations else PAIRS_FILE)
        say(f"Kept {len(pairs):,} of {plural(run.record['summary']['tests'], 'pair')}.")
        write_report(
            run, lambda: trans_page(run, study, pairs, [p.array("counts") for p in parts], genes)
        )
        return TransResult(pairs, genes, null, skipped, run.record)


def _blocks(study: Study) -> list[tuple[int, int, int]]:
    """Each unit's chromosome number and variant rows."""
    longest, blocks = max(_LEAST_UNIT_VARIANTS, len(study.genotypes) // _MOST_UNITS), []
    for number, rows in enumerate(study.genotypes.chromosomes.values()):
        bounds = (
            np.linspace(rows.start, rows.stop, -(-len(rows) // longest) + 1).astype(int).tolist()
        )
        blocks += [(number, start, stop) for start, stop in pairwise(bounds)]
    return blocks


def _cis_rows(study: Study, window: int | None) -> Integers:
    """The first and the end variant row that each phenotype leaves out: 2 × phenotypes."""
    rows, table = np.zeros((2, len(study.phenotypes)), dtype=np.int64), study.phenotypes
    if window is None:
        return rows
    if not study.has_positions:
        notify("The phenotypes have no positions, so no pair is left out as cis.")
        return rows
    if not table["chrom"].isin(list(study.genotypes.chromosomes)).any():
        notify(
            f"No chromosome of the phenotypes ({examples(table['chrom'].unique())}) has genotypes "
            f"({examples(study.genotypes.chromosomes)}), so no pair is left out as cis."
        )
    for chrom, own in table.groupby("chrom").indices.items():
        first, last = (table[name].to_numpy()[own] for name in ("first", "last"))
        rows[:, own] = rows_between(study.genotypes, chrom, first - window, last + window)
    return rows


def _check_output_size(run: Run, study: Study, threshold: float) -> None:
    pairs = len(study.genotypes) * len(study.phenotypes) * threshold
    size = pairs * _DISK_BYTES_PER_COLUMN * len(trans_columns(tuple(study.term_names)))
    if threshold == 1 or size > _ANNOUNCED_BYTES:
        say(f"The output will hold about {pairs:,.0f} pairs, {format_size(size)}.")
    written = sum(file.stat().st_size for file in run.scratch.rglob(PAIRS_FILE))
    free, shards = shutil.disk_usage(run.folder).free, (run.settings.shard or (1, 1))[1]
    if size / shards > free + written:
        raise ResourceError(
            f"The pairs would take about {format_size(size)}, and {run.folder} has "
            f"{format_size(free)} free. Set a lower --pval-threshold."
        )


def _check_permutations(study: Study, panel_count: int, not_normal: Sequence[str]) -> None:
    chromosomes = list(study.genotypes.chromosomes)
    require(
        len(chromosomes) > 1
        or not study.has_positions
        or (study.phenotypes["chrom"] != chromosomes[0]).any(),
        f"All variants and phenotypes are on {chromosomes[0]}, and the null needs variants on "
        "other chromosomes. Give genome-wide genotypes, or leave out --permutations.",
    )
    if not_normal:
        notify(
            f"{plural(len(not_normal), 'phenotype')} far from inverse-normal "
            f"({examples(not_normal)}): the permutation null does not hold for them. "
            "Transform them with qtl prepare."
        )
    if panel_count > 1:
        notify(f"Missing values make {panel_count:,} sets of samples, each with its own null.")


def _check_null_size(
    run: Run, study: Study, members: Sequence[Integers], units: int, permutations: int
) -> None:
    chromosomes = len(study.genotypes.chromosomes) + 1
    nulls = chromosomes + sum(min(len(rows), chromosomes) for rows in members)
    advice = "fill in the missing values"
    run.require_memory(_BYTES_PER_NULL_VALUE * nulls * permutations, "Fitting the nulls", advice)
    size = 4 * units * len(members) * permutations
    if size > _ANNOUNCED_BYTES:
        notify(f"The nulls take {format_size(size)} of disk until the run ends.")


def _needs(
    study: Study, form: Form, threshold: float, permutations: int, panel_count: int
) -> Needs:
    samples, phenotypes = len(study.samples), len(study.phenotypes)
    each = form.least_memory(samples, 1 + study.covariate_count) * 4 // 3 + (64 << 20)
    each += (
        int(4 * phenotypes * min(4 * threshold, 1) * BYTES_PER_PAIR)
        + 8 * panel_count * permutations
    )
    shared = 12 * samples * phenotypes
    if permutations:
        drawn = permutation_memory(samples, permutations, complete=panel_count == 1)
        shared, each = shared + drawn[0], each + drawn[1]
    return Needs(each, shared)


def _tally(run: Run, study: Study, parts: Sequence[Part]) -> None:
    tallies = [part.values("tally") for part in parts]
    count_variants(run, study, np.sum([tally["status"] for tally in tallies], axis=0))
    del run.record["summary"]["variants_outside_windows"]
    run.summarise(tests=sum(tally["tests"] for tally in tallies))


def _gene_table(run: Run, null: TransNull, fdr: float, qvalue_lambda: float | None) -> pd.DataFrame:
    genes = null.genes()
    genes["qval"], pi0 = q_values(genes, qvalue_lambda)
    run.write_table(GENES, genes := null.study.with_gene_names(genes))
    significant = int((genes["qval"] <= fdr).sum())
    run.summarise(tested=len(genes), significant=significant, pi0=pi0)
    say(f"{significant:,} of {plural(len(genes), 'phenotype')} have a trans-QTL at FDR {fdr:g}.")
    return genes

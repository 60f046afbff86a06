"""Nominal statistics of every cis pair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Integers
from megabase.core.errors import plural
from megabase.core.notices import say
from megabase.core.options import Duplicates
from megabase.io.tables.parquet_folder import parquet_stream
from megabase.qtl.figures import count_p_values
from megabase.qtl.options import (
    CisFdr,
    CisField,
    CisInput,
    CisMac,
    CisMaf,
    CisModel,
    CisTransform,
    CisWindow,
    CovariatesInput,
    Filters,
    GenotypesInput,
    GroupsInput,
    GtfInput,
    Keep,
    KinshipInput,
    LibrarySizesInput,
    MinCallRate,
    MinInfo,
    Only,
    PairedInput,
    PhenotypesInput,
    PositionsInput,
    Regions,
    SampleMapInput,
    StarAlleles,
)
from megabase.qtl.report import nominal_page
from megabase.qtl.results import PAIRS, VARIANT_COLUMNS, NominalResult, gene_p_column
from megabase.qtl.scan.blocks import Form, form_for_products
from megabase.qtl.scan.earlier_cis import EarlierCis
from megabase.qtl.scan.loci import Locus, find_loci, neighbourhoods, span
from megabase.qtl.scan.model_choice import ModelChoice
from megabase.qtl.scan.neighbourhood import Neighbourhood
from megabase.qtl.scan.pair_files import (
    PAIR_COLUMNS,
    PAIRS_FILE,
    PairLabels,
    Pairs,
    pair_table,
    publish_pairs,
    variant_pairs,
)
from megabase.qtl.scan.significance import nominal_thresholds
from megabase.qtl.scan.study import load_study
from megabase.qtl.scan.units import SKIPPED, LocusUnit, run_units
from megabase.qtl.scan.windows import Window
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run
from megabase.runtime.units import Part, join_tables
from megabase.stats.tails import r2_of_p
from megabase.study.options import Categorical

SIGNIFICANT = "significant.tsv"
_COLUMNS = (
    *PAIR_COLUMNS,
    "pval_nominal",
    "slope",
    "slope_se",
    *VARIANT_COLUMNS,
    "n",
    "neg_log10_pval_nominal",
)
# The last significant lead can sit exactly on its threshold, and a stored table has been rounded.
_THRESHOLD_SLACK = 1e-7
_SMALLEST_P = 1e-300


@dataclass(frozen=True)
class NominalUnit(LocusUnit):
    least_r2: Mapping[int, float]
    """By locus number, for the significant loci."""

    @property
    def form(self) -> Form:
        return form_for_products(self.study)

    @property
    def result_bytes(self) -> int:
        return super().result_bytes + 256 * self.size

    def analyse(self, neighbourhood: Neighbourhood, part: Part) -> None:
        labels = PairLabels.of(
            self.study,
            *span(self.loci),
            (*_COLUMNS, *self.model.columns),
            neighbourhood.backend.precision,
        )
        every: list[Pairs] = []
        passing: list[Pairs] = []
        for design, loci in neighbourhood.designs(with_gaps=True):
            for window in (w for _, own in neighbourhood.sweep(design, loci) for w in own):
                every.append(_pairs(window, np.flatnonzero(window.scale), labels))
                if window.locus.number in self.least_r2:
                    offsets = window.beyond(self.least_r2[window.locus.number])
                    passing.append(_pairs(window, offsets, labels))
        table = pair_table(labels, every)
        with parquet_stream(part.folder / PAIRS_FILE, labels.schema) as writer:
            writer.write_table(table)
        part.save_array("counts", count_p_values(table["neg_log10_pval_nominal"].to_numpy()))
        with parquet_stream(part.folder / "significant.parquet", labels.schema) as writer:
            writer.write_table(pair_table(labels, passing))


def _pairs(window: Window, offsets: Integers, labels: PairLabels) -> Pairs:
    described = variant_pairs(
        window.summary, window.start, window.n, window.member, offsets, labels
    )
    described |= {name: np.full(len(offsets), own) for name, own in window.constants().items()}
    return window.locus, window.member, described | window.effects(offsets)


@analysis("qtl nominal", scales=True)
def nominal(
    genotypes: GenotypesInput,
    phenotypes: PhenotypesInput,
    *,
    covariates: CovariatesInput = None,
    categorical: Categorical = None,
    positions: PositionsInput = None,
    gtf: GtfInput = None,
    region: Regions = None,
    only: Only = None,
    keep: Keep = None,
    cis: CisInput | None = None,
    groups: GroupsInput = None,
    paired_covariate: PairedInput = None,
    model: CisModel = None,
    kinship: KinshipInput = None,
    sample_map: SampleMapInput = None,
    library_sizes: LibrarySizesInput = None,
    window: CisWindow = None,
    maf: CisMaf = None,
    mac: CisMac = None,
    transform: CisTransform = None,
    fdr: CisFdr = None,
    filters: Filters = None,
    min_info: MinInfo = None,
    min_call_rate: MinCallRate = None,
    star_alleles: StarAlleles = None,
    genotype_field: CisField = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> NominalResult:
    """Test every cis pair, and write them all to Parquet.

    With a cis mapping, the pairs that pass their phenotype's threshold are listed too, and the
    groups and the options that are not given are that run's.

    Returns:
        Every pair in `pairs`, read on demand. With `cis`, those that pass in `significant`.

    Warning:
        A pair's p-value is not corrected for its window. The linear model assumes independent
        samples, and its p-value is too small for a variant with a handful of carriers.

    References:
        Taylor-Weiner et al. (2019), Genome Biology 20:228. The thresholds are those of the GTEx
        Consortium (2017), Nature 550:204.
        Mixed model: Kang et al. (2010), Nature Genetics 42:348. Counts: Cox and Reid (1987),
        Journal of the Royal Statistical Society B 49:1; Dey et al. (2017), American Journal of
        Human Genetics 101:37.

    Example:
        >>> result = megabase.qtl.nominal("cohort.pgen", "genes.bed.gz", cis="cis", output="pairs")
        >>> pairs = result.pairs.read()
    """
    earlier = EarlierCis.open(cis)
    chosen = earlier.parameters(window=window, maf=maf, fdr=fdr, genotype_field=genotype_field)
    choice = ModelChoice(chosen["model"], kinship, sample_map, library_sizes)
    outputs = [PAIRS, SKIPPED, *([] if cis is None else [SIGNIFICANT])]
    with start_run(outputs, cis=earlier.as_input, **chosen) as run:
        earlier.warn_of_changes(run)
        study = load_study(
            run,
            genotypes,
            phenotypes,
            positions=positions,
            covariates=covariates,
            paired_covariate=paired_covariate,
            matcher=choice.matcher,
            reach=earlier.reach(chosen["window"], groups),
        )
        study, fitted = choice.prepare(run, study)
        earlier = earlier.under(fitted)
        loci, without_locus = find_loci(study, chosen["window"], earlier.group_ids(groups, study))
        leads = (
            None if cis is None else _significant_loci(earlier.leads(study, loci), chosen["fdr"])
        )
        least_r2 = {} if leads is None else leads["least_r2"].to_dict()
        units = [
            NominalUnit(
                study.staged,
                own,
                {n: least_r2[n] for locus in own if (n := locus.number) in least_r2},
                model=fitted,
            )
            for own in neighbourhoods(loci)
        ]
        parts, skipped = run_units(run, "Testing pairs", study, units, without_locus)
        pairs = publish_pairs(run, parts)
        say(f"Tested {plural(len(pairs), 'pair')}.")
        significant = None
        if leads is not None:
            significant = _with_thresholds(join_tables(parts, "significant"), leads, loci)
            run.write_table(SIGNIFICANT, significant := study.with_gene_names(significant))
            run.summarise(significant_pairs=len(significant))
            say(f"{plural(len(significant), 'pair')} pass at FDR {chosen['fdr']:g}.")
        write_report(
            run, lambda: nominal_page(run, [part.array("counts") for part in parts], significant)
        )
        return NominalResult(pairs, significant, skipped, run.record)


def _significant_loci(leads: pd.DataFrame, fdr: float) -> pd.DataFrame:
    """On the true_df scale, where thresholds live, a lead passes exactly when its gene does."""
    leads = leads.assign(pval_nominal_threshold=nominal_thresholds(leads, fdr))
    leads = leads[(leads["qval"] <= fdr) & (leads["locus"] >= 0)].set_index("locus")
    if "pval_acat" in leads:
        leads = leads.assign(true_df=leads["df"], pval_true_df=leads["pval_nominal"])
    # The lead's own p-value matters only where rounding or underflow has put it past the threshold.
    bar = np.maximum(leads[["pval_nominal_threshold", "pval_true_df"]].max(axis=1), _SMALLEST_P)
    return leads.assign(least_r2=r2_of_p(bar, leads["true_df"]) * (1 - _THRESHOLD_SLACK))


def _with_thresholds(
    pairs: pd.DataFrame, leads: pd.DataFrame, loci: Sequence[Locus]
) -> pd.DataFrame:
    locus_of = {member.name: locus.number for locus in loci for member in locus.members}
    own = leads.loc[[locus_of[name] for name in pairs["phenotype_id"]]]
    names = ("pval_nominal_threshold", gene_p_column(leads), "qval")
    return pairs.assign(**{name: own[name].to_numpy() for name in names})

"""Conditionally independent cis signals, by forward and backward steps (GTEx Consortium 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.errors import examples, plural
from megabase.core.notices import notify, say
from megabase.core.options import Duplicates, Option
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
    Null,
    Only,
    PairedInput,
    Permutations,
    PhenotypesInput,
    PositionsInput,
    Regions,
    SampleMapInput,
    StarAlleles,
)
from megabase.qtl.report import independent_page
from megabase.qtl.results import (
    MODEL_COLUMNS,
    NULL_COLUMNS,
    NULL_KIND,
    IndependentResult,
    gene_p_column,
    lead_columns,
)
from megabase.qtl.scan.blocks import Form
from megabase.qtl.scan.defaults import chosen_null
from megabase.qtl.scan.earlier_cis import EarlierCis
from megabase.qtl.scan.gene_tests import GeneTest, Judge, assign_tests, with_null_kind
from megabase.qtl.scan.loci import Locus, find_loci
from megabase.qtl.scan.model_choice import ModelChoice
from megabase.qtl.scan.neighbourhood import Neighbourhood
from megabase.qtl.scan.region import Region
from megabase.qtl.scan.study import load_study
from megabase.qtl.scan.units import SKIPPED, LocusUnit, name_groups, name_pairs, run_units
from megabase.qtl.scan.windows import Columns, describe_leads, strongest
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run
from megabase.runtime.units import Part, join_tables
from megabase.study.options import Categorical

INDEPENDENT = "independent.tsv"
Row = dict[str, Any]
Question = tuple[Locus, tuple[int, ...]]
"""A locus, and the variant rows to condition on."""


@dataclass(frozen=True)
class IndependentUnit(LocusUnit):
    test: GeneTest
    gene_p: str
    least_neg_log10_p: float
    max_signals: int

    @property
    def form(self) -> Form:
        return self.test.form(self.study)

    def analyse(self, neighbourhood: Neighbourhood, part: Part) -> None:
        leads: list[Row] = []
        signals: list[Row] = []
        for region, loci in neighbourhood.regions():
            if testable := [own for own in neighbourhood.observe(region, loci) if own]:
                rows = _rows(describe_leads([strongest(windows) for windows in testable]))
                first = {own[0].locus: row for own, row in zip(testable, rows, strict=True)}
                leads += rows
                signals += self._select(neighbourhood, region, first)
        part.save_table("leads", pd.DataFrame(leads))
        part.save_table("signals", pd.DataFrame(signals))

    def _select(
        self, neighbourhood: Neighbourhood, region: Region, first: dict[Locus, Row]
    ) -> list[Row]:
        # A scan's lead if it passes, else None. No scan is run twice: the unconditioned one is
        # the cis mapping's, and the last backward scan is the last forward one that passed.
        answers: dict[Question, Row | None] = {(locus, ()): row for locus, row in first.items()}
        found: dict[Locus, tuple[int, ...]] = {
            locus: (row["variant"],) for locus, row in first.items()
        }
        growing, judge = list(first), self.test.judge(region, list(first))
        ask = partial(self._ask, neighbourhood, region, judge)
        while growing := [locus for locus in growing if len(found[locus]) < self.max_signals]:
            answers |= ask([(locus, found[locus]) for locus in growing])
            passed = {locus: row for locus in growing if (row := answers[locus, found[locus]])}
            found |= {locus: (*found[locus], row["variant"]) for locus, row in passed.items()}
            growing = list(passed)
        backward = {
            (locus, variants[:k] + variants[k + 1 :]): k + 1
            for locus, variants in found.items()
            for k in range(len(variants))
        }
        answers |= ask([q for q in backward if q not in answers])
        signals: dict[tuple[int, int], Row] = {}
        for question, rank in backward.items():
            if row := answers[question]:
                locus, others = question
                extra = {"rank": rank, "forward_signals": len(others) + 1}
                signals.setdefault((locus.number, row["variant"]), row | extra)
        return list(signals.values())

    def _ask(
        self,
        neighbourhood: Neighbourhood,
        region: Region,
        judge: Judge,
        questions: Sequence[Question],
    ) -> dict[Question, Row | None]:
        answers: dict[Question, Row | None] = dict.fromkeys(questions)
        for start in range(0, len(questions), len(self.loci)):
            batch = questions[start : start + len(self.loci)]
            observed = neighbourhood.observe(region, [q[0] for q in batch], [q[1] for q in batch])
            testable = {q: windows for q, windows in zip(batch, observed, strict=True) if windows}
            rows = _rows(judge(list(testable.values()))) if testable else []
            for question, row in zip(testable, rows, strict=True):
                if row[f"neg_log10_{self.gene_p}"] >= self.least_neg_log10_p:
                    answers[question] = row
        return answers


def _rows(columns: Columns) -> list[Row]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@analysis("qtl independent", scales=True)
def independent(
    genotypes: GenotypesInput,
    phenotypes: PhenotypesInput,
    *,
    cis: CisInput,
    covariates: CovariatesInput = None,
    categorical: Categorical = None,
    positions: PositionsInput = None,
    gtf: GtfInput = None,
    region: Regions = None,
    only: Only = None,
    keep: Keep = None,
    groups: GroupsInput = None,
    paired_covariate: PairedInput = None,
    model: CisModel = None,
    kinship: KinshipInput = None,
    sample_map: SampleMapInput = None,
    library_sizes: LibrarySizesInput = None,
    permutations: Permutations = 10_000,
    null: Null = "auto",
    max_signals: Annotated[int, Option(least=1, most=1_000_000)] = 20,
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
) -> IndependentResult:
    """Find the conditionally independent signals of significant phenotypes.

    Leads are added as covariates until none is significant, and each is then tested again beside
    the others. The model, the gene test, the groups and the options that are not given are those of
    the cis mapping.

    Args:
        null: shared, own, or auto: as in --cis, and own if --seed is given.
        max_signals: Most signals at one locus.

    Returns:
        A row for each signal in `table`, with its `rank` within the phenotype or group.

    Warning:
        The threshold is the cis mapping's, so the data and the covariates must be the same. A
        lead tags a signal and need not be its cause; `finemap` gives the candidates.

    References:
        GTEx Consortium (2017), Nature 550:204.

    Example:
        >>> signals = megabase.qtl.independent("cohort.pgen", "genes.bed.gz", cis="cis").table
    """
    earlier = EarlierCis.open(cis)
    chosen = earlier.parameters(window=window, maf=maf, fdr=fdr, genotype_field=genotype_field)
    choice = ModelChoice(chosen["model"], kinship, sample_map, library_sizes)
    null = chosen_null(
        "shared" if earlier.record.get("parameters", {}).get("null") == "shared" else "own",
        model=chosen["model"],
    )
    with start_run([INDEPENDENT, SKIPPED], cis=earlier.as_input, null=null, **chosen) as run:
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
        study, fitted = choice.prepare(run, study, whitens="pval_acat" not in earlier.columns)
        earlier = earlier.under(fitted)
        group_ids = earlier.group_ids(groups, study)
        loci, without_locus = find_loci(study, chosen["window"], group_ids)
        significant, lost = earlier.significant(study, loci, without_locus, chosen["fdr"])
        gene_p = gene_p_column(significant)
        cut_off, permutes = float(significant[f"neg_log10_{gene_p}"].min()), gene_p == "pval_beta"
        if len(significant):
            notify(
                f"A signal needs {gene_p} ≤ {10**-cut_off:.3g}, the largest that is significant."
            )
        wanted = [loci[number] for number in sorted(significant["locus"]) if number >= 0]
        gene_test = "permutation" if permutes else "acat"
        assigned = assign_tests(
            study, wanted, gene_test, null, permutations, run.seed, sweeping=False, model=fitted
        )
        units = [
            IndependentUnit(study.staged, own, test, gene_p, cut_off, max_signals, model=fitted)
            for test, own in assigned
        ]
        parts, skipped = run_units(
            run, "Conditioning", study, units, lost, permutations=permutations if permutes else 0
        )
        rows = _with_cis_columns(join_tables(parts, "signals"), significant)
        signals = name_pairs(study, rows.sort_values(["locus", "rank"]))
        if group_ids is not None:
            signals = name_groups(study, signals, loci, skipped)
        _warn(signals, join_tables(parts, "leads"), significant, max_signals)
        table = signals[lead_columns(signals, "rank")]
        run.write_table(INDEPENDENT, table)
        run.summarise(loci=signals["locus"].nunique(), signals=len(table))
        say(f"{plural(len(table), 'independent signal')} at {signals['locus'].nunique():,} loci.")
        write_report(run, lambda: independent_page(run, study, signals, cut_off))
        return IndependentResult(table, skipped, run.record)


def _with_cis_columns(rows: pd.DataFrame, significant: pd.DataFrame) -> pd.DataFrame:
    """A lone signal was not permuted again, and has the cis mapping's null."""
    gene_p = gene_p_column(significant)
    names = [*(NULL_COLUMNS if gene_p == "pval_beta" else [gene_p]), f"neg_log10_{gene_p}"]
    counts = [
        "locus",
        "phenotype",
        "variant",
        "num_var",
        "ma_samples",
        "ma_count",
        "n",
        "df",
        "rank",
        "forward_signals",
    ]
    numbers = [*names, "af", "pval_nominal", "slope", "slope_se", "neg_log10_pval_nominal"]
    numbers += [name for name in MODEL_COLUMNS if name in rows]
    rows = with_null_kind(rows).reindex(columns=[*counts, *numbers, NULL_KIND])
    rows = rows.astype(dict.fromkeys(counts, np.int64))
    alone = rows["forward_signals"] == 1
    earlier = significant.set_index("locus").loc[rows.loc[alone, "locus"]]
    for name in (*names, NULL_KIND):
        rows.loc[alone, name] = earlier[name].to_numpy()
    return rows


def _warn(
    signals: pd.DataFrame, leads: pd.DataFrame, significant: pd.DataFrame, max_signals: int
) -> None:
    capped = signals.loc[signals["forward_signals"] == max_signals, "phenotype_id"].unique()
    if len(capped) and max_signals > 1:
        notify(
            f"{plural(len(capped), 'phenotype')} reached --max-signals {max_signals}: "
            f"{examples(capped)}."
        )
    if len(leads):
        both = leads.merge(significant, on="locus", suffixes=("", "_cis"))
        differs = ~np.isclose(
            both["pval_nominal"], both["pval_nominal_cis"], rtol=0.05, atol=1e-250
        )
        if differs.any():
            notify(
                f"Found another p-value than the cis result's for {plural(differs.sum(), 'lead')}. "
                "Check that genotypes, covariates and options are those of that run."
            )

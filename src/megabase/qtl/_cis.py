"""cis-QTL mapping: a lead variant and one p-value for each phenotype."""

from dataclasses import dataclass
from typing import Annotated, Unpack

import pandas as pd

from megabase.core.errors import InputError, require
from megabase.core.lazy import lazy
from megabase.core.notices import say
from megabase.core.options import Duplicates, Fdr, Option
from megabase.qtl.options import (
    DEFAULT_FDR,
    DEFAULT_MAC,
    DEFAULT_WINDOW,
    CovariatesInput,
    Filters,
    GenotypeField,
    GenotypesInput,
    GroupsInput,
    GtfInput,
    Keep,
    KinshipInput,
    LibrarySizesInput,
    Mac,
    Maf,
    MinCallRate,
    MinInfo,
    ModelName,
    Null,
    Only,
    PairedInput,
    Permutations,
    PhenotypesInput,
    PositionsInput,
    QvalueLambda,
    Regions,
    SampleMapInput,
    StarAlleles,
    Transform,
    Window,
)
from megabase.qtl.report import cis_page
from megabase.qtl.results import CIS, GROUPS, NULL_KIND, CisResult, lead_columns
from megabase.qtl.scan.blocks import Form
from megabase.qtl.scan.defaults import chosen_gene_test, chosen_null, least_count
from megabase.qtl.scan.gene_tests import GeneTest, assign_tests, with_null_kind
from megabase.qtl.scan.loci import find_loci, read_groups, span
from megabase.qtl.scan.model_choice import ModelChoice
from megabase.qtl.scan.neighbourhood import Neighbourhood
from megabase.qtl.scan.selection import Reach
from megabase.qtl.scan.significance import nominal_thresholds, q_values
from megabase.qtl.scan.study import load_study
from megabase.qtl.scan.units import SKIPPED, LocusUnit, name_groups, name_pairs, run_units
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run
from megabase.runtime.units import Part, join_tables
from megabase.study.options import Categorical

_PAIRS_FOR_A_WALKED_VARIANT = 200


@dataclass(frozen=True)
class CisUnit(LocusUnit):
    test: GeneTest

    @property
    def form(self) -> Form:
        return self.test.form(self.study)

    @lazy
    def size(self) -> int:
        start, stop = span(self.loci)
        if self.test.swept_bytes(self.loci) is None:
            return super().size
        return stop - start + super().size // _PAIRS_FOR_A_WALKED_VARIANT

    @property
    def result_bytes(self) -> int:
        own = self.test.swept_bytes(self.loci)
        return super().result_bytes if own is None else own + self.phenotype_bytes

    def analyse(self, neighbourhood: Neighbourhood, part: Part) -> None:
        tables = [pd.DataFrame(rows) for rows in self.test.scan(neighbourhood) if len(rows["n"])]
        part.save_table("leads", pd.concat(tables) if tables else pd.DataFrame())


@analysis("qtl cis", scales=True)
def cis(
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
    groups: GroupsInput = None,
    paired_covariate: PairedInput = None,
    model: ModelName = "linear",
    kinship: KinshipInput = None,
    sample_map: SampleMapInput = None,
    library_sizes: LibrarySizesInput = None,
    transform: Transform = "none",
    gene_test: Annotated[
        str, Option(choices=("auto", "permutation", "acat"), earlier="permutation")
    ] = "auto",
    permutations: Permutations = 10_000,
    null: Null = "auto",
    window: Window = DEFAULT_WINDOW,
    maf: Maf = 0.0,
    mac: Mac | None = None,
    fdr: Fdr = DEFAULT_FDR,
    qvalue_lambda: QvalueLambda = None,
    filters: Filters = None,
    min_info: MinInfo = None,
    min_call_rate: MinCallRate = None,
    star_alleles: StarAlleles = None,
    genotype_field: GenotypeField = "auto",
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> CisResult:
    """Find each phenotype's lead variant, with a p-value for its window and FDR.

    A Beta distribution, fitted to the permutations' best p-values, corrects the lead's for the
    whole window. Storey's q-values then control the FDR over phenotypes.

    Args:
        gene_test: permutation, or acat to combine the window's p-values without permuting. That
            serves any number of samples, with Benjamini and Hochberg's FDR. auto is acat for
            counts, and otherwise permutation.
        mac: Fewest copies of the minor allele to test. Default: 10, or 0 if --maf is given.

    Returns:
        A row for each tested phenotype or group in `table`, and the others in `skipped`.

    Warning:
        Relatives and repeated donors give false QTLs, unless `model` is mixed. So do variants with
        a handful of carriers, unless `transform` is residual-normal, and overdispersed counts under
        Poisson's model.

    References:
        Ongen et al. (2016), Bioinformatics 32:1479. Taylor-Weiner et al. (2019), Genome Biology
        20:228. Storey and Tibshirani (2003), PNAS 100:9440. Liu et al. (2019), American Journal
        of Human Genetics 104:410.
        Mixed model: Kang et al. (2010), Nature Genetics 42:348. Counts: Cox and Reid (1987),
        Journal of the Royal Statistical Society B 49:1; Dey et al. (2017), American Journal of
        Human Genetics 101:37.

    Example:
        >>> result = megabase.qtl.cis("cohort.pgen", "genes.bed.gz", covariates="covariates.tsv")
        >>> egenes = result.table.query("qval <= 0.05")
    """
    choice = ModelChoice(model, kinship, sample_map, library_sizes)
    permutes = (gene_test := chosen_gene_test()) == "permutation"
    require(permutes or null == "auto", "--gene-test acat has no permutations. Leave out --null.")
    mac, null = least_count(DEFAULT_MAC), chosen_null(model=model) if permutes else null
    outputs = [CIS, SKIPPED, *([] if groups is None else [GROUPS])]
    with start_run(outputs, mac=mac, null=null, gene_test=gene_test) as run:
        study = load_study(
            run,
            genotypes,
            phenotypes,
            positions=positions,
            covariates=covariates,
            paired_covariate=paired_covariate,
            reach=Reach(window, groups),
            matcher=choice.matcher,
        )
        study, fitted = choice.prepare(run, study, whitens=permutes)
        group_ids = None if groups is None else read_groups(groups, study)
        loci, without_locus = find_loci(study, window, group_ids)
        assigned = assign_tests(study, loci, gene_test, null, permutations, run.seed, model=fitted)
        parts, skipped = run_units(
            run,
            "Permuting" if permutes else "Testing windows",
            study,
            [CisUnit(study.staged, own, test, model=fitted) for test, own in assigned],
            without_locus,
            permutations=permutations if permutes else 0,
        )
        if (rows := join_tables(parts, "leads")).empty:
            rare = run.record["summary"]["variants_too_rare"]
            raise InputError(
                f"No phenotype could be tested: {'; '.join(skipped['reason'].unique())}."
                + (f" Lower --mac or --maf, which leave out {rare:,} variants." if rare else "")
            )
        leads = name_pairs(study, with_null_kind(rows).sort_values("locus"))
        if group_ids is not None:
            leads = name_groups(study, leads, loci, skipped)
            run.write_table(GROUPS, group_ids.reset_index())
        leads["qval"], pi0 = q_values(leads, qvalue_lambda)
        leads["pval_nominal_threshold"] = nominal_thresholds(leads, fdr)
        table = leads[lead_columns(leads, "qval", "pval_nominal_threshold")]
        run.write_table(CIS, table)
        significant = int((table["qval"] <= fdr).sum())
        shared = int((leads[NULL_KIND] == "shared").sum())
        run.summarise(tested=len(table), significant=significant, pi0=pi0, shared_null=shared)
        noun = "phenotypes" if group_ids is None else "groups"
        say(f"{significant:,} of {len(table):,} {noun} have a cis-QTL at FDR {fdr:g}.")
        write_report(run, lambda: cis_page(run, study, loci, leads, fdr, fitted))
        return CisResult(table, skipped, group_ids, pi0, run.record)

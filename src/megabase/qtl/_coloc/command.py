"""Colocalisation of a study's QTLs with a GWAS."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Annotated, Unpack

import numpy as np
import pandas as pd
from scipy import special

from megabase.core.errors import plural, require
from megabase.core.files import remove
from megabase.core.notices import notify, say
from megabase.core.options import Duplicates, Input, Names, Option, listed
from megabase.io.gwas.spool import spool_gwas
from megabase.io.tables.table import Source
from megabase.io.writing import write_pieces
from megabase.qtl._coloc import tables
from megabase.qtl._coloc.gwas_unit import GwasUnit
from megabase.qtl._coloc.harmonising import Fate
from megabase.qtl._coloc.loci import find_gwas_loci
from megabase.qtl._coloc.matching import MatchedLocus, match_loci
from megabase.qtl._coloc.pair_unit import SHARED_FROM, USUAL_P12, PairUnit
from megabase.qtl._coloc.report import Findings, coloc_page
from megabase.qtl._coloc.trait import GwasTrait
from megabase.qtl.options import (
    CisFdr,
    CisField,
    CisInput,
    CisMac,
    CisMaf,
    CisTransform,
    CisWindow,
    CovariatesInput,
    Coverage,
    Filters,
    GenotypesInput,
    GtfInput,
    Keep,
    KinshipInput,
    MaxEffects,
    MinCallRate,
    MinInfo,
    MinPurity,
    Only,
    PairedInput,
    PhenotypesInput,
    PositionsInput,
    Regions,
    SampleMapInput,
    StarAlleles,
    SusieDf,
    SusieModel,
)
from megabase.qtl.results import ColocResult
from megabase.qtl.scan.earlier_cis import EarlierCis
from megabase.qtl.scan.loci import find_loci, neighbourhoods
from megabase.qtl.scan.model_choice import ModelChoice
from megabase.qtl.scan.study import Study, load_study
from megabase.qtl.scan.units import SKIPPED, run_units
from megabase.qtl.window_model import SusieOptions
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.runtime.units import Needs, Part, join_tables
from megabase.stats.colocalisation import Priors
from megabase.study.options import Categorical

COLOC, HARMONISED, LOCI = "coloc.tsv", "harmonised.tsv", "loci.tsv"
Prior = Annotated[float, Option(above=0, below=1)]


@analysis("qtl coloc", scales=True)
def coloc(
    genotypes: GenotypesInput,
    phenotypes: PhenotypesInput,
    *,
    gwas: Annotated[Source, Input()],
    gwas_columns: Annotated[Names, Option(metavar="ROLE=NAME,...")] = None,
    gwas_type: Annotated[str, Option(choices=("auto", "quantitative", "case-control"))] = "auto",
    gwas_n: Annotated[int | None, Option(least=3, most=10_000_000_000)] = None,
    gwas_cases: Annotated[int | None, Option(least=1, most=10_000_000_000)] = None,
    gwas_sd: Annotated[float | None, Option(above=0)] = None,
    gwas_pval: Annotated[float, Option(above=0, most=1)] = 5e-8,
    locus_window: Annotated[int, Option(least=0, most=100_000_000)] = 500_000,
    palindromes: Annotated[
        str, Option(choices=("auto", "forward", "frequency", "drop"), metavar="RULE")
    ] = "auto",
    suspect_signs: Annotated[str, Option(choices=("drop", "keep"), metavar="RULE")] = "drop",
    all_fates: bool = False,
    p1: Prior = 1e-4,
    p2: Prior = 1e-4,
    p12: Prior | None = None,
    phenotype_sd: Annotated[float | None, Option(above=0)] = None,
    cis: CisInput | None = None,
    covariates: CovariatesInput = None,
    categorical: Categorical = None,
    positions: PositionsInput = None,
    gtf: GtfInput = None,
    region: Regions = None,
    only: Only = None,
    keep: Keep = None,
    paired_covariate: PairedInput = None,
    model: SusieModel = None,
    kinship: KinshipInput = None,
    sample_map: SampleMapInput = None,
    max_effects: MaxEffects = 10,
    coverage: Coverage = 0.95,
    min_purity: MinPurity = 0.5,
    df: SusieDf = "residual",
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
) -> ColocResult:
    """Test whether QTLs and the hits of a GWAS share their causal variants.

    Each locus of the GWAS is tested against every phenotype whose window holds one of its
    significant variants, or with --cis against the significant ones among them. One test assumes a
    single signal for each trait. The other compares SuSiE's credible sets, on the study's own LD.

    Args:
        gwas: Summary statistics on the genome build of the genotypes: GWAS Catalog, plink2,
            REGENIE, SAIGE, METAL or the like.
        gwas_columns: Columns with unusual names, as in pos=BP,effect_allele=A2,other_allele=A1.
            The roles are chrom, pos, id, effect_allele, other_allele, beta, odds_ratio, se,
            ci_lower, ci_upper, z, p, log10_p, eaf, maf, n, cases, controls and test. An empty
            name, as in eaf=, turns a column off.
        gwas_type: quantitative or case-control. auto is case-control if there are odds ratios or a
            number of cases, which REGENIE's and METAL's files do not show.
        gwas_n: The GWAS's sample size, cases and controls together. Default: its column.
        gwas_cases: The GWAS's number of cases. Needed if a case-control study has no standard
            errors.
        gwas_sd: Standard deviation of the GWAS's quantitative trait. Default: from its standard
            errors.
        gwas_pval: Variants with at most this p-value make a locus.
        locus_window: Bases that a locus takes on each side of a significant variant.
        palindromes: For A/T and C/G variants: forward trusts the strand, frequency finds it, and
            drop leaves them out. auto is forward where the other variants are on that strand.
        suspect_signs: drop or keep, in SuSiE, variants whose sign their neighbours contradict.
        all_fates: List the variants outside the loci in harmonised.tsv too.
        p1: Prior probability that a variant is causal for the phenotype alone.
        p2: Prior probability that a variant is causal for the GWAS's trait alone.
        p12: Prior probability that a variant is causal for both traits. Default: 1e-5 for single
            signals and 5e-6 for SuSiE, as in coloc.
        phenotype_sd: Standard deviation of the phenotypes. Default: each one's own.

    Returns:
        The posteriors in `table`, a row for each locus in `loci`, and each variant's fate in
        `harmonised`.

    Warning:
        Both tests need the causal variant, or a close proxy, in both studies. SuSiE also needs a
        GWAS of the study's ancestry. A shared variant does not prove that the phenotype is the
        trait's cause.

    References:
        Giambartolomei et al. (2014), PLoS Genetics 10:e1004383.
        Wakefield (2009), Genetic Epidemiology 33:79.
        Wallace (2021), PLoS Genetics 17:e1009440.
        Wang et al. (2020), Journal of the Royal Statistical Society B 82:1273.
        Zou et al. (2022), PLoS Genetics 18:e1010299.

    Example:
        >>> tests = megabase.qtl.coloc("cohort.pgen", "genes.bed.gz", gwas="gwas.tsv.gz").table
    """
    require(
        gwas_cases is None or gwas_type != "quantitative",
        "--gwas-cases is for a case-control study. Leave it out, or change --gwas-type.",
    )
    earlier, named = EarlierCis.open(cis), listed(gwas_columns)
    chosen = earlier.parameters(window=window, maf=maf, fdr=fdr, genotype_field=genotype_field)
    choice = ModelChoice.for_susie(chosen["model"], kinship, sample_map)
    with start_run([COLOC, HARMONISED, LOCI, SKIPPED], cis=earlier.as_input, **chosen) as run:
        earlier.warn_of_changes(run)
        # A locus may reach past the chosen windows, so all the genotypes are opened.
        study = load_study(
            run,
            genotypes,
            phenotypes,
            positions=positions,
            covariates=covariates,
            paired_covariate=paired_covariate,
            matcher=choice.matcher,
        )
        study, fitted = choice.prepare(run, study, whitens=True)
        earlier = earlier.under(fitted)
        windows, lost = (
            find_loci(study, chosen["window"])
            if cis is None
            else earlier.significant_phenotypes(study, chosen["window"], chosen["fdr"])
        )
        store, least_z = study.genotypes.store, float(-special.ndtri(gwas_pval / 2))
        spooled, staged = run.scratch / "gwas", Part(run.scratch / "matched")
        with run.timed("Reading the GWAS"):
            spool = spool_gwas(gwas, named, spooled, least_z, store)
        say("GWAS columns: " + ", ".join(map("=".join, spool.column_names.items())) + ".")
        trait = GwasTrait.of(spool, gwas_type, gwas_n, gwas_cases)
        with run.timed("Matching"):
            found = find_gwas_loci(spool, least_z, locus_window)
            loci = match_loci(spool, found, study.genotypes, trait, staged)
        if not all_fates:
            remove(spooled)

        near = _near(study, loci, chosen["window"])
        windows = [own for own in windows if own.name in near]
        wanted = {number for own in windows for number in near[own.name]}
        susie = SusieOptions(max_effects, coverage, min_purity, df == "residual")
        keeps = suspect_signs == "keep"
        gwas_units = [
            GwasUnit(
                study.staged,
                staged,
                number,
                max(own.used, 1),
                trait,
                palindromes,
                keeps,
                susie=susie if number in wanted else None,
            )
            for number, own in enumerate(loci)
        ]
        needs = max((unit.needs(loci[unit.number].rows) for unit in gwas_units), default=1)
        sides = run.map("Fine-mapping the GWAS", gwas_units, Needs(needs), every_shard=True)
        prior_sd = trait.prior_sd(gwas_sd, np.array([own.values("fit")["sd"] for own in sides]))
        priors = {method: Priors(p1, p2, p12 or usual) for method, usual in USUAL_P12.items()}
        units = [
            PairUnit(
                study.staged,
                own,
                {n: sides[n] for one in own for n in near[one.name]},
                {one.number: near[one.name] for one in own},
                priors,
                prior_sd,
                phenotype_sd,
                susie,
                model=fitted,
            )
            for own in neighbourhoods(windows)
        ]
        lost = [entry for entry in lost if entry.phenotype_id in near]
        parts, skipped = run_units(run, "Colocalising", study, units, lost)

        tests = tables.tests_table(study, parts, loci)
        summary, fates = tables.loci_table(loci, sides, tests)
        fates[Fate.OUTSIDE_LOCI] = spool.rows - fates.total()
        tables.mention_findings(summary, fates, keeps)
        run.write_table(COLOC, table := study.with_gene_names(tests[list(tables.TEST_COLUMNS)]))
        run.write_table(LOCI, summary)
        pieces = tables.harmonised_pieces(store, trait, loci, sides)
        rest = tables.outside_pieces(spool, loci) if all_fates else ()
        harmonised = _write_harmonised(run, chain(pieces, rest))
        run.summarise(gwas_columns=spool.column_names, gwas_rows=spool.rows, fates=dict(+fates))
        run.summarise(gwas_case_control=trait.is_binary, gwas_prior_sd=prior_sd)
        _conclude(run, tests, len(loci))
        by_row = {own.members[0].row: own for own in windows}
        findings = Findings(
            study, tests, summary, +fates, sides, by_row, join_tables(parts, "sets"), fitted
        )
        write_report(run, lambda: coloc_page(run, findings))
        return ColocResult(table, summary, skipped, run.record, harmonised)


def _near(study: Study, loci: Sequence[MatchedLocus], window: int) -> dict[str, tuple[int, ...]]:
    """For each phenotype, the numbers of the loci with a significant variant in its window."""
    near: dict[str, tuple[int, ...]] = {}
    by_chrom = dict(iter(study.phenotypes.groupby("chrom")))
    for matched in loci:
        own, hits = by_chrom.get(matched.chrom, study.phenotypes[:0]), matched.locus.hits
        first = np.searchsorted(hits, own["first"] - window)
        for name in own.index[first < np.searchsorted(hits, own["last"] + window, "right")]:
            near[name] = (*near.get(name, ()), matched.locus.number)
    return near


def _write_harmonised(run: Run, pieces: Iterator[pd.DataFrame]) -> Callable[[], pd.DataFrame]:
    """It can have millions of rows, so it stays on disk if there is an output folder."""
    path = run.path(HARMONISED).absolute()
    if run.settings.output is None:
        table = pd.concat(list(pieces), ignore_index=True)
        return lambda: table
    write_pieces(pieces, path)
    return partial(tables.read_harmonised, path)


def _conclude(run: Run, tests: pd.DataFrame, loci: int) -> None:
    every = tests.groupby(["gwas_locus", "phenotype"])["pp_h4"].max()
    best = every.dropna()
    count = int((best >= SHARED_FROM).sum())
    run.summarise(loci=loci, pairs=len(best), colocalised=count)
    if empty := len(every) - len(best):
        notify(
            f"No posteriors for {plural(empty, 'pair')} of phenotype and locus: the window holds "
            "under half of the GWAS's signal (gwas_overlap). A wider --window may take it in."
        )
    elif loci and not len(best):
        notify("No phenotype near a locus of the GWAS could be tested.")
    say(
        f"H4 is at least {SHARED_FROM} for {count:,} of {plural(len(best), 'pair')} of phenotype "
        f"and locus. GWAS loci: {loci:,}."
    )

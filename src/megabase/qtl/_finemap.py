"""Credible sets and inclusion probabilities, by SuSiE on the projected window."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.errors import examples, plural, require
from megabase.core.notices import notify, say
from megabase.core.options import Duplicates, Input
from megabase.io.tables.parquet_folder import parquet_stream
from megabase.io.tables.table import Source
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
from megabase.qtl.report import finemap_page
from megabase.qtl.results import PAIRS, VARIANT_COLUMNS, FinemapResult
from megabase.qtl.scan.earlier_cis import EarlierCis
from megabase.qtl.scan.loci import neighbourhoods, read_loci, span
from megabase.qtl.scan.model_choice import ModelChoice
from megabase.qtl.scan.neighbourhood import Neighbourhood
from megabase.qtl.scan.pair_files import (
    PAIRS_FILE,
    PairLabels,
    Pairs,
    cis_pairs,
    pair_table,
    publish_pairs,
)
from megabase.qtl.scan.study import Study, load_study
from megabase.qtl.scan.units import SKIPPED, LocusUnit, name_pairs, run_units
from megabase.qtl.window_model import CredibleSet, SusieOptions, WindowModel, model_bytes
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import began_without, start_run
from megabase.runtime.units import Part, join_tables
from megabase.stats.susie import SusieFit
from megabase.study.options import Categorical

CREDIBLE_SETS, LOCI = "credible_sets.tsv", "loci.tsv"
_SET_COLUMNS = ("pip", "af", "cs_id", "cs_size", "cs_purity", "cs_log_bf", "alpha", "n")
_MANY_COVARIATES = 0.1


@dataclass(frozen=True)
class FinemapUnit(LocusUnit):
    options: SusieOptions

    @property
    def result_bytes(self) -> int:
        widest = max(locus.stop - locus.start for locus in self.loci)
        held = model_bytes(widest, len(self.study.array("samples")))
        return super().result_bytes + held + (256 + 32 * self.options.max_effects) * self.size

    def analyse(self, neighbourhood: Neighbourhood, part: Part) -> None:
        factors = [f"lbf_{k + 1}" for k in range(self.options.max_effects)]
        columns = (
            "phenotype_id",
            "variant_id",
            "pip",
            "af",
            *VARIANT_COLUMNS,
            "n",
            "locus_id",
            *factors,
        )
        labels = PairLabels.of(
            self.study, *span(self.loci), columns, neighbourhood.backend.precision
        )
        every: list[Pairs] = []
        sets, summaries = [], []
        for region, loci in neighbourhood.regions():
            repeats = region.repeat_labels()
            for window in (w for windows in neighbourhood.observe(region, loci) for w in windows):
                neighbourhood.backend.check_stop()
                locus, offsets = window.locus, np.flatnonzero(window.scale)
                pairs = cis_pairs(region, locus, window.member, offsets, labels)
                model = WindowModel.of(region, window, repeats)
                fit = model.fit(window.response(), self.options)
                log_factors = np.zeros((self.options.max_effects, len(offsets)))
                log_factors[fit.supported] = fit.log_bayes_factors[fit.supported]
                pairs |= {
                    "pip": fit.inclusion_probabilities(),
                    **dict(zip(factors, log_factors, strict=True)),
                }
                every.append((locus, window.member, pairs))
                own = {"locus": locus.number, "phenotype": window.member.row}
                found = model.credible_sets(fit, self.options)
                sets += [
                    pd.DataFrame(
                        own
                        | {name: pairs[name][one.members] for name in ("variant", "pip", "af", "n")}
                        | _described(one, fit)
                    )
                    for one in found
                ]
                summaries.append(
                    own
                    | {
                        "num_var": len(offsets),
                        "n": len(region.design.samples),
                        "credible_sets": len(found),
                    }
                    | {"iterations": fit.iterations, "converged": fit.converged}
                )
        with parquet_stream(part.folder / PAIRS_FILE, labels.schema) as writer:
            writer.write_table(pair_table(labels, every))
        part.save_table("sets", pd.concat(sets) if sets else pd.DataFrame())
        part.save_table("loci", pd.DataFrame(summaries))


def _described(own: CredibleSet, fit: SusieFit) -> dict[str, Any]:
    factors = fit.log_bayes_factors[own.effect]
    return {
        "cs_id": own.effect + 1,
        "cs_size": len(own.members),
        "cs_purity": own.purity,
        "cs_log_bf": factors.max() + np.log(np.mean(np.exp(factors - factors.max()))),
        "alpha": fit.alpha[own.effect, own.members],
    }


@analysis("qtl finemap", scales=True)
def finemap(
    genotypes: GenotypesInput,
    phenotypes: PhenotypesInput,
    *,
    cis: CisInput | None = None,
    loci: Annotated[Source | None, Input()] = None,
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
) -> FinemapResult:
    """Find credible sets and inclusion probabilities with SuSiE.

    The loci are the significant phenotypes of a cis mapping (of a group, the lead phenotype), or
    those of a table. Under the mixed model, phenotype and genotypes are whitened first.

    Args:
        loci: In place of --cis: phenotype_id, and chrom and pos for a window around that position.
            Without those two columns, the phenotype's own window is taken.

    Returns:
        The variants of each set in `credible_sets`, a row for each locus in `loci`, and every
        variant's inclusion probability in `pairs`.

    Warning:
        A set can hold the causal variant only if that is genotyped and passes `maf`.

    References:
        Wang et al. (2020), Journal of the Royal Statistical Society B 82:1273.

    Example:
        >>> sets = megabase.qtl.finemap("cohort.pgen", "genes.bed.gz", cis="cis").credible_sets
    """
    require(
        (cis is None) != (loci is None),
        "Give either --cis, for the significant phenotypes, or --loci.",
    )
    earlier = EarlierCis.open(cis)
    chosen = earlier.parameters(window=window, maf=maf, fdr=fdr, genotype_field=genotype_field)
    choice = ModelChoice.for_susie(chosen["model"], kinship, sample_map)
    outputs, df = [CREDIBLE_SETS, LOCI, PAIRS, SKIPPED], "samples" if began_without("df") else df
    with start_run(outputs, cis=earlier.as_input, df=df, **chosen) as run:
        earlier.warn_of_changes(run)
        study = load_study(
            run,
            genotypes,
            phenotypes,
            positions=positions,
            covariates=covariates,
            paired_covariate=paired_covariate,
            matcher=choice.matcher,
            reach=earlier.reach(chosen["window"]) if loci is None else None,
            positions_required=loci is None,
        )
        study, fitted = choice.prepare(run, study, whitens=True)
        earlier = earlier.under(fitted)
        if df == "samples" and study.covariate_count > _MANY_COVARIATES * len(study.samples):
            notify(
                f"The {study.covariate_count:,} covariates are not taken off the degrees of "
                "freedom, as in tensorQTL, so the credible sets are too small and too many. "
                "megabase qtl finemap takes them off by default."
            )
        wanted, lost = (
            earlier.significant_phenotypes(study, chosen["window"], chosen["fdr"])
            if loci is None
            else read_loci(loci, study, chosen["window"])
        )
        susie = SusieOptions(max_effects, coverage, min_purity, df == "residual")
        units = [
            FinemapUnit(study.staged, own, susie, model=fitted) for own in neighbourhoods(wanted)
        ]
        parts, skipped = run_units(run, "Fine-mapping", study, units, lost)
        names = {locus.number: locus.name for locus in wanted}
        sets, summary = _sets_table(study, parts, names), _loci_table(study, parts, names)
        run.write_table(CREDIBLE_SETS, sets)
        run.write_table(LOCI, summary)
        pairs = publish_pairs(run, parts)
        count = int(summary["credible_sets"].sum())
        run.summarise(loci=len(summary), credible_sets=count)
        say(
            f"{plural(count, 'credible set')} at {sets['locus_id'].nunique():,} "
            f"of {len(summary):,} loci."
        )
        write_report(run, lambda: finemap_page(run, sets, summary, pairs))
        return FinemapResult(sets, summary, pairs, skipped, run.record)


def _sets_table(study: Study, parts: Sequence[Part], names: dict[int, str]) -> pd.DataFrame:
    rows = join_tables(parts, "sets").reindex(
        columns=["locus", "phenotype", "variant", *_SET_COLUMNS]
    )
    sets = name_pairs(study, rows.sort_values(["locus", "cs_id", "variant"]))
    sets["locus_id"] = sets["locus"].map(names)
    columns = ["phenotype_id", "variant_id", *_SET_COLUMNS[:-1], *VARIANT_COLUMNS, "n", "locus_id"]
    return study.with_gene_names(sets[columns])


def _loci_table(study: Study, parts: Sequence[Part], names: dict[int, str]) -> pd.DataFrame:
    columns = ["num_var", "n", "credible_sets", "iterations", "converged"]
    rows = join_tables(parts, "loci").reindex(columns=["locus", "phenotype", *columns])
    rows = rows.sort_values("locus", ignore_index=True)
    rows["locus_id"] = rows["locus"].map(names)
    rows["phenotype_id"] = study.phenotypes.index[rows["phenotype"].to_numpy(np.int64)]
    unsettled = rows.loc[~rows["converged"].astype(bool), "locus_id"]
    if len(unsettled):
        notify(f"SuSiE did not converge at {len(unsettled):,} loci: {examples(unsettled)}.")
    return study.with_gene_names(rows[["locus_id", "phenotype_id", *columns]])

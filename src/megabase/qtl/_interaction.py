"""Genotype-by-context interactions in cis, with eigenMT's correction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import require
from megabase.core.notices import say
from megabase.core.options import Duplicates, Fdr
from megabase.io.tables.parquet_folder import parquet_stream
from megabase.qtl.figures import count_p_values
from megabase.qtl.options import (
    DEFAULT_FDR,
    DEFAULT_INTERACTION_MAF,
    DEFAULT_WINDOW,
    CovariatesInput,
    Filters,
    GenotypeField,
    GenotypesInput,
    GroupsInput,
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
    Regions,
    StarAlleles,
    TermsInput,
    Transform,
    Window,
)
from megabase.qtl.report import interaction_page
from megabase.qtl.results import PAIRS, VARIANT_COLUMNS, InteractionResult
from megabase.qtl.scan.design import (
    EXPLAINED_WITH_TERMS,
    TOO_FEW_SAMPLES,
    Trait,
    length_beside_terms,
)
from megabase.qtl.scan.interaction_model import (
    InteractionModel,
    effect_columns,
    log_columns,
    model_bytes,
)
from megabase.qtl.scan.loci import (
    Locus,
    Member,
    find_loci,
    neighbourhoods,
    read_groups,
    span,
)
from megabase.qtl.scan.neighbourhood import NO_VARIANT, Neighbourhood
from megabase.qtl.scan.pair_files import (
    PAIR_COLUMNS,
    PAIRS_FILE,
    PairLabels,
    Pairs,
    cis_pairs,
    pair_table,
    publish_pairs,
)
from megabase.qtl.scan.region import Region
from megabase.qtl.scan.selection import Reach
from megabase.qtl.scan.spread import mention_unequal_spread
from megabase.qtl.scan.study import load_study
from megabase.qtl.scan.units import SKIPPED, LocusUnit, name_groups, name_pairs, run_units
from megabase.qtl.scan.windows import TIE
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run
from megabase.runtime.units import Part, join_tables
from megabase.stats.effective_tests import BLOCK, effective_tests
from megabase.stats.fdr import benjamini_hochberg
from megabase.stats.projection import LEAST_RESIDUAL
from megabase.study.options import Categorical

TOP = "top.tsv"
Traits = list[tuple[Member, Trait]]


@dataclass(frozen=True)
class InteractionUnit(LocusUnit):
    terms: tuple[str, ...]
    half_maf: float
    top_only: bool
    robust: bool

    @property
    def result_bytes(self) -> int:
        start, stop = span(self.loci)
        model = model_bytes(stop - start, len(self.terms), len(self.study.array("covariates")))
        if self.robust:  # One variant's weighted columns, twice.
            model += 16 * (2 + 2 * len(self.terms)) ** 2 * len(self.study.array("samples"))
        return (1 + len(self.terms)) * (super().result_bytes + 256 * self.size) + model

    def analyse(self, neighbourhood: Neighbourhood, part: Part) -> None:
        columns = (
            *PAIR_COLUMNS,
            *effect_columns(self.terms),
            *VARIANT_COLUMNS,
            "n",
            *log_columns(self.terms),
        )
        labels = PairLabels.of(
            self.study, *span(self.loci), columns, neighbourhood.backend.precision
        )
        every: list[Pairs] = []
        top = []
        for region, loci in neighbourhood.regions():
            if region.design.df <= 2 * len(self.terms):
                neighbourhood.skip([m for locus in loci for m in locus.members], TOO_FEW_SAMPLES)
                continue
            model, repeats = InteractionModel(region, self.half_maf), region.repeat_labels()
            traits = [self._traits(neighbourhood, region, locus) for locus in loci]
            sandwiches = _sandwiches(model, traits) if self.robust else [None] * len(loci)
            for locus, own_traits, sandwich in zip(loci, traits, sandwiches, strict=True):
                if pairs := self._test(model, locus, own_traits, sandwich, labels):
                    every += pairs
                    tests = effective_tests(_blocks(region, pairs[0][2]["variant"], repeats))
                    top.append(self._top(locus, pairs) | {"tests_emt": tests})
                else:
                    neighbourhood.skip([member for member, _ in own_traits], NO_VARIANT)
        if not self.top_only:
            with parquet_stream(part.folder / PAIRS_FILE, labels.schema) as writer:
                writer.write_table(pair_table(labels, every))
        logged = [own[name] for *_, own in every for name in log_columns(self.terms)]
        part.save_array("counts", count_p_values(np.concatenate([np.empty(0), *logged])))
        part.save_table("top", pd.DataFrame(top))

    def _traits(self, neighbourhood: Neighbourhood, region: Region, locus: Locus) -> Traits:
        traits = []
        for member, trait in neighbourhood.traits(region, locus):
            if length_beside_terms(self.study, region.design, trait.residual) > LEAST_RESIDUAL:
                traits.append((member, trait))
            else:
                neighbourhood.skip([member], EXPLAINED_WITH_TERMS)
        return traits

    def _test(
        self,
        model: InteractionModel,
        locus: Locus,
        traits: Traits,
        sandwich: tuple[Floats, Floats] | None,
        labels: PairLabels,
    ) -> list[Pairs]:
        region = model.region
        if not traits:
            return []
        offsets = np.flatnonzero(model.tested[region.local(locus.start, locus.stop)])
        phenotypes = np.column_stack([trait.residual for _, trait in traits])
        products = model.cross_products(phenotypes, locus.start, locus.stop)[offsets]
        rows = offsets + locus.start - region.start
        (effects, errors), df = model.fit(rows, products), None
        if sandwich is not None:
            errors, df = (values[rows] for values in sandwich)
        if np.isnan(errors[:, -model.count :]).all():
            return []
        pairs = []
        for index, (member, trait) in enumerate(traits):
            own = (values[:, :, index] * trait.residual_length for values in (effects, errors))
            statistics = model.columns(next(own), next(own), self.terms, df)
            pairs.append(
                (locus, member, cis_pairs(region, locus, member, offsets, labels) | statistics)
            )
        return pairs

    def _top(self, locus: Locus, pairs: Sequence[Pairs]) -> dict[str, Any]:
        logged = np.array([[own[name] for name in log_columns(self.terms)] for *_, own in pairs])
        best = np.argmax(logged >= np.nanmax(logged) * (1 - TIE))
        index, term, offset = np.unravel_index(best, logged.shape)
        _, member, columns = pairs[int(index)]
        return {name: column[offset] for name, column in columns.items()} | {
            "locus": locus.number,
            "phenotype": member.row,
            "term": self.terms[term],
            "neg_log10_pval": logged.flat[best],
            "tests_of_each_variant": len(pairs) * len(self.terms),
        }


def _sandwiches(
    model: InteractionModel, traits: Sequence[Traits]
) -> Sequence[tuple[Floats, Floats] | None]:
    """Each locus's robust errors. Most of the work is a variant's, so all loci share one pass."""
    columns = [trait.residual for own in traits for _, trait in own]
    if not columns:
        return [None] * len(traits)
    errors, df = model.robust_errors(np.column_stack(columns))
    ends = np.cumsum([len(own) for own in traits])
    return [(own, df) for own in np.split(errors, ends[:-1], axis=2)]


def _blocks(
    region: Region, variants: Integers, repeats: Integers
) -> Iterator[tuple[Floats, Integers]]:
    """eigenMT's blocks: the distinct variants' dosages, and their numbers of copies."""
    for start in range(0, len(variants), BLOCK):
        block = variants[start : start + BLOCK]
        _, first, copies = np.unique(
            repeats[block - region.start], return_index=True, return_counts=True
        )
        yield region.dosages(block[first]), copies


@analysis("qtl interaction", scales=True)
def interaction(
    genotypes: GenotypesInput,
    phenotypes: PhenotypesInput,
    *,
    interaction: TermsInput,
    covariates: CovariatesInput = None,
    categorical: Categorical = None,
    positions: PositionsInput = None,
    gtf: GtfInput = None,
    region: Regions = None,
    only: Only = None,
    keep: Keep = None,
    groups: GroupsInput = None,
    window: Window = DEFAULT_WINDOW,
    maf: Maf = 0.0,
    mac: Mac = 0,
    transform: Transform = "none",
    interaction_maf: InteractionMaf = DEFAULT_INTERACTION_MAF,
    fdr: Fdr = DEFAULT_FDR,
    top_only: bool = False,
    robust: bool = False,
    filters: Filters = None,
    min_info: MinInfo = None,
    min_call_rate: MinCallRate = None,
    star_alleles: StarAlleles = None,
    genotype_field: GenotypeField = "auto",
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> InteractionResult:
    """Test cis pairs for genotype-by-context interactions, with eigenMT.

    The model is y ~ covariates + g + i + g·i. A term of text is encoded, with one term for each
    level but the first.

    Args:
        top_only: Keep each phenotype's best pair only, and do not write pairs/.
        robust: Sandwich (HC3) errors, which hold where the residual spread depends on the term.

    Returns:
        The strongest interaction of each phenotype or group in `top`, and every pair in `pairs`.

    Warning:
        Without `robust`, the residual spread must not depend on the term. Where it does, as between
        cases and controls, the p-values can be far too small.

    References:
        Davis et al. (2016), American Journal of Human Genetics 98:216. Taylor-Weiner et al.
        (2019), Genome Biology 20:228. MacKinnon and White (1985), Journal of Econometrics
        29:305.

    Example:
        >>> top = megabase.qtl.interaction("cohort.pgen", "genes.bed.gz", interaction="age.tsv").top
    """
    with start_run([TOP, SKIPPED, *([] if top_only else [PAIRS])]) as run:
        study = load_study(
            run,
            genotypes,
            phenotypes,
            positions=positions,
            covariates=covariates,
            interaction=interaction,
            reach=Reach(window, groups),
        )
        loci, without_locus = find_loci(
            study, window, None if groups is None else read_groups(groups, study)
        )
        terms = tuple(study.term_names)
        if not robust:
            mention_unequal_spread(study, "Give --robust for errors that allow for it.")
        units = [
            InteractionUnit(study.staged, own, terms, interaction_maf, top_only, robust)
            for own in neighbourhoods(loci)
        ]
        parts, skipped = run_units(run, "Testing interactions", study, units, without_locus)
        rows = join_tables(parts, "top")
        require(
            len(rows) > 0, f"No phenotype could be tested: {'; '.join(skipped['reason'].unique())}."
        )
        top = name_pairs(study, rows.sort_values("locus"))
        if groups is not None:
            top = name_groups(study, top, loci, skipped)
        tests = top["tests_emt"] * top["tests_of_each_variant"]
        top["pval_emt"] = np.minimum(tests * 10 ** -top["neg_log10_pval"], 1)
        top["pval_adj_bh"] = benjamini_hochberg(top["pval_emt"].to_numpy())
        table = study.with_gene_names(top[_top_columns(terms, grouped=groups is not None)])
        run.write_table(TOP, table)
        pairs = None if top_only else publish_pairs(run, parts)
        significant = int((table["pval_adj_bh"] <= fdr).sum())
        run.summarise(tested=len(table), significant=significant)
        say(f"{significant:,} of the {len(table):,} tested have an interaction at FDR {fdr:g}.")
        write_report(
            run, lambda: interaction_page(run, study, top, [p.array("counts") for p in parts])
        )
        return InteractionResult(table, pairs, skipped, run.record)


def _top_columns(terms: Sequence[str], *, grouped: bool) -> list[str]:
    return [
        *PAIR_COLUMNS,
        *effect_columns(terms),
        *("tests_emt", "pval_emt", "pval_adj_bh"),
        *(("group_id", "group_size") if grouped else ()),
        *(("term",) if len(terms) > 1 else ()),
        *(*VARIANT_COLUMNS, "n", *log_columns(terms)),
    ]

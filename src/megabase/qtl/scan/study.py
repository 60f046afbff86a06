"""The inputs of a QTL scan, joined by sample ID and staged for work units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from megabase.core.arrays import Array, Floats, Integers
from megabase.core.errors import examples, plural, require
from megabase.core.notices import journal, note_dropped, notify, say
from megabase.io.genome.gtf import Annotation, read_gtf
from megabase.io.genotypes import (
    Genotypes,
    GenotypeSource,
    GenotypeStore,
    open_genotypes,
)
from megabase.io.ids import as_spelt_in, match_chromosomes, match_ids
from megabase.io.stretches import Stretches
from megabase.io.tables.matrix import read_matrix
from megabase.io.tables.samples import OtherSamplesError, read_sample_table
from megabase.io.tables.table import Source
from megabase.qtl.results import GENE_NAME
from megabase.qtl.scan.gene_names import gene_names, mention_unnamed
from megabase.qtl.scan.phenotypes import picked, placed, upright
from megabase.qtl.scan.quality import screen_variants
from megabase.qtl.scan.relatives import mention_relatives
from megabase.qtl.scan.selection import Reach, Selection
from megabase.qtl.scan.transforms import transformed
from megabase.runtime.run import Run
from megabase.runtime.units import StagedArray
from megabase.stats.projection import covariate_basis
from megabase.study.covariates import drop_redundant, encode, with_categories
from megabase.study.matrix import Matrix

_MOST_SAMPLES, _MOST_PHENOTYPES = 2_000_000, 100_000_000
Matcher: TypeAlias = Callable[[list[str], list[str]], tuple[Integers, Integers]]
"""From the samples of the phenotypes and of the genotypes, to the places of those in both."""


@dataclass(frozen=True)
class StagedStudy:
    """What a work unit needs to know of a study: where its arrays lie."""

    store: GenotypeStore
    folder: Path
    maf: float
    mac: int
    has_paired: bool
    has_gaps: bool
    """Whether some phenotype may be tested on fewer than all the samples."""
    has_gene_names: bool = False
    may_pack: bool = True
    """Whether hard calls may stay packed for their products."""

    def array(self, name: str) -> Array:
        """A staged array, mapped and not read. Samples are on the last axis or the only one.

        `samples` indexes the genotype file; `values` and `paired` are phenotypes × samples, with
        a row of NaN for no paired covariate; `covariates` and `terms` are variables × samples.
        `gene_names` has each phenotype's symbol or ''.
        `excluded` marks the variants that a filter on quality leaves out. `basis` is samples ×
        (1 + rank): orthonormal columns for an intercept and the covariates.
        """
        return StagedArray(self.folder / f"{name}.npy").load()


@dataclass(frozen=True)
class Study:
    genotypes: Genotypes
    phenotypes: pd.DataFrame
    """Indexed by ID in staged order. With positions: chrom (as the genotypes spell it, where they
    have it), first and last (1-based, inclusive) and perhaps strand; sorted by position."""
    samples: list[str]
    covariate_count: int
    term_names: list[str]
    staged: StagedStudy
    redundant_covariates: int = 0
    annotation: Annotation | None = None
    """The genes of --gtf. With it, `phenotypes` has gene_name."""
    has_all_phenotypes: bool = True
    has_all_variants: bool = True

    @property
    def has_positions(self) -> bool:
        return "chrom" in self.phenotypes

    def with_gene_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of `phenotype_id`, with a last column of symbols if the study has them."""
        if self.annotation is None:
            return table
        names = self.phenotypes[GENE_NAME].reindex(table["phenotype_id"])
        return table.assign(**{GENE_NAME: names.to_numpy()})


def load_study(
    run: Run,
    genotypes: GenotypeSource,
    phenotypes: Source,
    *,
    covariates: Source | None,
    paired_covariate: Source | None = None,
    interaction: Source | pd.Series | None = None,
    positions: Source | None = None,
    positions_required: bool = True,
    reach: Reach | None = None,
    matcher: Matcher | None = None,
) -> Study:
    """Read and join the inputs. Samples keep the phenotype file's order.

    The run's parameters give `maf`, `mac`, `transform`, `genotype_field`, `duplicates`,
    `categorical`, the filters on quality, `region`, `only` and `keep`; its inputs give `gtf`.
    With a `reach`, only the genotypes that the chosen phenotypes need are read.
    """
    parameters = run.record["parameters"]
    genotype_field, duplicates = parameters["genotype_field"], parameters["duplicates"]
    selection = Selection.of(run, reach or Reach())
    genotypes_in = partial(
        open_genotypes, genotypes, scratch=run.scratch / "genotypes", field=genotype_field
    )
    with run.timed("Reading"):
        matrix = selection.read_phenotypes(run, phenotypes, has_positions=positions is None)
        require(
            matrix.positions is not None or positions is not None or not positions_required,
            f"{matrix.name} has no positions. Give a BED file whose columns are #chr, start, end, "
            "the ID, then the samples, or give --positions.",
        )
        # Converting genotypes can take long, so they come last unless they must show the layout.
        if matrix.positions is None:
            is_narrowed = selection.chooses_phenotypes or selection.regions is not None
            with journal(quiet=True):
                genotyped_ids = genotypes_in(
                    stretches=Stretches({}) if is_narrowed else None
                ).samples
            matrix = upright(matrix, genotyped_ids)
        matrix = matrix if positions is None else placed(matrix, positions)
        matrix, annotation, symbols = _chosen(run, matrix, selection)
        places, values = matrix.positions, matrix.frame(None)
        del matrix
        samples = values.columns.tolist()
        _check_size(run, values)
        tables, by_donor = {}, {}
        for what, source in (("covariates", covariates), ("interaction", interaction)):
            if source is not None:
                read = partial(read_sample_table, source, what=what, duplicates=duplicates)
                try:
                    tables[what] = read(samples=samples)
                except OtherSamplesError:
                    if "sample_map" not in run.record["inputs"]:
                        raise
                    by_donor[what] = read
        opened = genotypes_in(stretches=(stretches := selection.stretches(places)))
        if stretches is not None:
            require(
                len(opened) > 0,
                "The genotypes have no variant in the chosen part of "
                f"{examples(stretches.by_chromosome)}. Check that they cover it, on the same "
                "genome build and with chromosomes named alike.",
            )
        tables |= {what: read(samples=opened.samples) for what, read in by_donor.items()}
        pa.default_memory_pool().release_unused()  # The text of a million samples' covariates.
    samples, columns, genotyped, tables = _joined(
        samples, opened.samples, tables, set(by_donor), matcher
    )
    if selection.keep is not None:
        kept = selection.samples(samples)
        samples, columns, genotyped = [samples[at] for at in kept], columns[kept], genotyped[kept]
        tables = {what: own.iloc[kept].reset_index(drop=True) for what, own in tables.items()}
    empty = pd.DataFrame(index=range(len(samples)))
    terms = encode(tables.get("interaction", empty), "interaction term")
    categorical = parameters.get("categorical")
    given = encode(with_categories(tables.get("covariates", empty), categorical), "covariate")
    design = drop_redundant(given, terms.to_numpy())
    require(
        len(samples) > 2 + design.shape[1] + 2 * terms.shape[1],
        f"{plural(len(samples), 'sample')} and {plural(given.shape[1], 'covariate')} leave no "
        "degree of freedom for a test. Use fewer covariates.",
    )
    described = _sorted_phenotypes(values.index, places, opened)
    if symbols is not None:
        described[GENE_NAME] = symbols
        mention_unnamed(described[GENE_NAME])
        run.stage("gene_names", described[GENE_NAME].fillna("").to_numpy(dtype=str))
    rows = values.index.get_indexer(described.index)
    values = picked(values.to_numpy(), rows, columns)
    basis, paired = covariate_basis(design), None
    if paired_covariate is not None:
        run.stage(
            "paired", paired := _paired(paired_covariate, described.index, samples, duplicates)
        )
    values = transformed(values, parameters["transform"], design, basis, paired)
    run.stage("values", values)
    has_gaps = paired is not None or bool(np.isnan(values.sum()))
    del values
    run.stage("basis", basis)
    run.stage("samples", genotyped)
    run.stage("excluded", screen_variants(run, opened, genotyped))
    mention_relatives(run, opened, genotyped, samples)
    run.stage("covariates", design.T)
    run.stage("terms", terms.to_numpy().T)
    say(
        f"{plural(len(samples), 'sample')}, {plural(len(described), 'phenotype')}, "
        f"{plural(len(opened), 'variant')}, {plural(design.shape[1], 'covariate')}."
    )
    whole = opened.chromosomes if stretches is None else {}
    run.summarise(
        samples=len(samples),
        phenotypes=len(described),
        variants=len(opened),
        variants_by_chromosome={name: len(own) for name, own in whole.items()},
        covariates=design.shape[1],
    )
    staged = StagedStudy(
        opened.store,
        run.scratch,
        parameters["maf"],
        parameters["mac"],
        paired is not None,
        has_gaps,
        has_gene_names=symbols is not None,
    )
    rank, redundant = design.shape[1], given.shape[1] - design.shape[1]
    return Study(
        opened,
        described,
        samples,
        rank,
        list(terms.columns),
        staged,
        redundant,
        annotation,
        has_all_phenotypes=not selection.chooses_phenotypes,
        has_all_variants=stretches is None,
    )


def _chosen(
    run: Run, matrix: Matrix, selection: Selection
) -> tuple[Matrix, Annotation | None, pd.Series | None]:
    """The chosen phenotypes; and with --gtf, its genes and each phenotype's symbol."""
    gtf = run.record["inputs"].get("gtf")
    if gtf is None and not selection.chooses_phenotypes:
        return matrix, None, None
    groups, annotation, symbols = selection.groups(matrix), None, None
    if gtf is not None:
        annotation = read_gtf(gtf["path"])
        symbols = gene_names(annotation, list(matrix.features.index), groups)
    if selection.chooses_phenotypes:
        matrix = selection.phenotypes(matrix, symbols, groups)
    return matrix, annotation, symbols


def _check_size(run: Run, values: pd.DataFrame) -> None:
    for count, noun, limit in zip(
        values.shape, ("phenotypes", "samples"), (_MOST_PHENOTYPES, _MOST_SAMPLES), strict=True
    ):
        require(count <= limit, f"The phenotypes have {count:,} {noun}; the limit is {limit:,}.")
    run.require_memory(8 * values.size, "Sorting the phenotypes", "split the phenotypes")


def _joined(
    samples: list[str],
    genotyped: list[str],
    tables: dict[str, pd.DataFrame],
    by_donor: set[str],
    matcher: Matcher | None,
) -> tuple[list[str], Integers, Integers, dict[str, pd.DataFrame]]:
    """The samples that all inputs have, their places in the phenotypes and in the genotypes, and
    their rows of each table. The tables named in `by_donor` have the genotypes' IDs."""
    ids = np.array(samples, dtype=object)
    match = partial(match_ids, noun="sample", left_name="the phenotypes")
    columns, places = (
        match(samples, as_spelt_in(genotyped, samples), right_name="the genotypes")
        if matcher is None
        else matcher(samples, genotyped)
    )
    rows: dict[str, Integers] = {}
    for what, table in tables.items():
        if what in by_donor:
            own = pd.Index(as_spelt_in(table.index.tolist(), genotyped)).get_indexer(
                pd.Index(genotyped)[places]
            )
            require(
                bool((own >= 0).any()), f"The {what} have none of the samples' donors. Add them."
            )
            note_dropped("sample", f"its donor is not in the {what}", ids[columns[own < 0]])
            notify(f"The {what} are by donor, so each sample takes its donor's.")
            kept: Integers = np.flatnonzero(own >= 0)
            own = own[kept]
        else:
            theirs = as_spelt_in(table.index.tolist(), samples)
            kept, own = match(ids[columns].tolist(), theirs, right_name=f"the {what}")
        missing = table.isna().to_numpy()[own]
        gaps, where = missing.any(axis=1), examples(table.columns[missing.any(axis=0)])
        require(
            not gaps.all(), f"Every sample lacks a value in the {what} {where}. Fill or remove it."
        )
        note_dropped("sample", f"no value in the {what} {where}", ids[columns[kept[gaps]]])
        kept = kept[~gaps]
        columns, places = columns[kept], places[kept]
        rows = {name: earlier[kept] for name, earlier in rows.items()} | {what: own[~gaps]}
    joined = {what: tables[what].iloc[own].reset_index(drop=True) for what, own in rows.items()}
    return ids[columns].tolist(), columns, places, joined


def _sorted_phenotypes(
    ids: pd.Index, positions: pd.DataFrame | None, genotypes: Genotypes
) -> pd.DataFrame:
    if positions is None:
        return pd.DataFrame(index=ids)
    names = match_chromosomes(positions["chrom"], genotypes.chromosomes)
    order = {chrom: rank for rank, chrom in enumerate(genotypes.chromosomes)}
    chroms = [names.get(chrom, chrom) for chrom in positions["chrom"]]
    table = pd.DataFrame(
        {
            "rank": [order.get(chrom, len(order)) for chrom in chroms],
            "chrom": chroms,
            "first": positions["start"].to_numpy() + 1,
            "last": positions["end"].to_numpy(),
        },
        index=positions.index.rename("phenotype_id"),
    )
    if "strand" in positions:
        table["strand"] = positions["strand"].to_numpy()
    return table.sort_values(["rank", "chrom", "first", "last", "phenotype_id"]).drop(
        columns="rank"
    )


def _paired(source: Source, phenotypes: pd.Index, samples: list[str], duplicates: str) -> Floats:
    table = read_matrix(source, what="paired covariate", duplicates=duplicates)
    if table.index.isin(samples).sum() > table.columns.isin(samples).sum():
        table = table.T
    table.columns = as_spelt_in(table.columns, samples)
    absent = [sample for sample in samples if sample not in table.columns]
    require(
        not absent,
        f"The paired covariate lacks {plural(len(absent), 'sample')}: {examples(absent)}. "
        "Add them, with NA where there is no value.",
    )
    ours, theirs = match_ids(
        list(phenotypes),
        list(table.index),
        noun="phenotype",
        left_name="the phenotypes",
        right_name="the paired covariate",
        report=False,
    )
    say(f"{len(ours):,} of {plural(len(phenotypes), 'phenotype')} have a paired covariate.")
    paired = np.full((len(phenotypes), len(samples)), np.nan)
    paired[ours] = table[samples].to_numpy()[theirs]
    return paired

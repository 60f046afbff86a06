"""Removing batch effects."""

from dataclasses import replace
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import InputError, examples, in_words, plural, require
from megabase.core.notices import notify, say
from megabase.core.options import Column, Duplicates, IdPrefix, Layer, Option, Select
from megabase.expression.report import how_logged, pca_sections
from megabase.expression.results import MATRIX
from megabase.io.tables.samples import as_labels
from megabase.report import Page, Plot, Scatter, Table, write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.stats.batches import combat_effects, linear_effects
from megabase.stats.projection import added_directions, covariate_basis
from megabase.study.design import Design, build_design, usable_samples
from megabase.study.matrix import Matrix
from megabase.study.options import (
    Formula,
    MatrixInput,
    SamplesInput,
    Strand,
    TranscriptMap,
    Values,
    choices_of,
)
from megabase.study.scale import load_with_scale, logged
from megabase.study.sheet import column_of, complete_rows, join_sheet

_METHODS = {
    "combat": "from the means and variances by parametric ComBat (Johnson et al. 2007)",
    "linear": "from the means by a linear model, as in removeBatchEffect (Ritchie et al. 2015)",
}


@analysis("expression correct")
def correct(
    matrix: MatrixInput,
    *,
    samples: SamplesInput,
    batch: Column,
    design: Formula = "~ 1",
    method: Annotated[str, Option(choices=("combat", "linear"))] = "combat",
    values: Values = "auto",
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    strand: Strand = "unstranded",
    transcript_map: TranscriptMap = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Remove batch effects, with ComBat or a linear model.

    Args:
        batch: The sample sheet's column of batches.
        design: The effects to protect, as a formula such as '~ group + age'.
        method: combat for means and variances, or linear for only the means, as limma's
            removeBatchEffect.

    Returns:
        Features × samples, on a log scale and without the batch effects.

    Warning:
        Tests of the corrected matrix are too confident where groups are spread unevenly over the
        batches. Put the batch in the design of `test` instead.

    References:
        Johnson, Li and Rabinovic (2007), Biostatistics 8:118. Ritchie et al. (2015), Nucleic Acids
        Research 43:e47.

    Example:
        >>> corrected = megabase.expression.correct(
        ...     "matrix.tsv", samples="samples.tsv", batch="plate", design="~ group"
        ... )
    """
    with start_run([MATRIX]) as run:
        data, scale = load_with_scale(run, matrix, values)
        run.keep_small_on_cpu(data.values.size)
        run.require_memory(4 * data.values.nbytes, "Correcting")
        own, sheet = join_sheet(run, data.samples, samples, data.name)
        batch = column_of(sheet, batch)
        kept = complete_rows(sheet, [batch]) & usable_samples(sheet, design)
        data = logged(data.columns(own[kept]), scale)
        sheet = sheet.loc[data.samples]
        batches = _batches(sheet[batch], method)
        covariates = _protected(build_design(sheet, design), batches, batch)
        estimate = combat_effects if method == "combat" else linear_effects
        effects = estimate(data.values, batches, covariates, run.backend)
        if len(left := data.features.index[~effects.adjusted]):
            notify(
                f"Left {plural(len(left), 'feature')} unchanged, as constant or missing within a "
                f"batch: {examples(left)}."
            )
        corrected = replace(data, values=effects.remove(data.values, batches, covariates))
        run.write_table(MATRIX, corrected.frame(), index=True)
        counts = {"samples": len(sheet), "batches": batches.max() + 1}
        run.summarise(features=effects.adjusted.sum(), **counts)
        say(f"Corrected {effects.adjusted.sum():,} features for {counts['batches']} batches.")
        colours = pd.concat([as_labels(sheet[batch]), sheet.drop(columns=batch)], axis=1)
        write_report(run, lambda: _page(run, data, corrected, scale, colours))
        return corrected.frame()


def _batches(column: pd.Series, method: str) -> Integers:
    labels = as_labels(column)
    sizes = labels.value_counts()
    require(
        len(sizes) > 1, f"All samples have the same {column.name}, so there is nothing to remove."
    )
    alone = labels[labels.isin(sizes.index[sizes == 1])]
    if len(alone):
        found = f"Only one sample has {column.name} {examples(alone)} ({examples(alone.index)})"
        require(
            method != "combat",
            f"{found}, and ComBat needs a batch's variance. Leave it out, merge it with another "
            "batch, or give --method linear.",
        )
        notify(f"{found}. It keeps nothing but the mean and the protected effects.")
    return np.asarray(pd.factorize(labels, sort=True)[0])


def _protected(design: Design, batches: Integers, batch: str) -> Floats:
    """Orthonormal covariates that span the design without its intercept."""
    within = covariate_basis(np.eye(batches.max() + 1)[batches])

    def is_confounded(columns: Floats) -> bool:
        return bool(
            added_directions(within, columns).shape[1] < covariate_basis(columns).shape[1] - 1
        )

    if is_confounded(design.matrix):
        terms = [n for n, t in design.terms.items() if is_confounded(design.matrix[:, t.columns])]
        raise InputError(
            f"{batch} is confounded with {in_words(terms) or 'the design'}, so removing one "
            "would remove the other. Take it out of --design, or add samples that mix them."
        )
    covariates = covariate_basis(design.matrix)[:, 1:]
    require(
        len(batches) > within.shape[1] + covariates.shape[1],
        f"{plural(len(batches), 'sample')} are too few for these batches and this design.",
    )
    return covariates


def _page(run: Run, before: Matrix, after: Matrix, scale: str, sheet: pd.DataFrame) -> Page:
    """The batch is the sheet's first column."""
    summary, chosen = run.record["summary"], choices_of(run)
    batches = sheet.iloc[:, 0].value_counts().sort_index().rename("samples").reset_index()
    sections: list[Plot | Table | Scatter] = [
        *pca_sections(run, "Before", before, sheet),
        *pca_sections(run, "After", after, sheet),
        Table("Batches", "Their sizes.", batches),
    ]
    is_plain = chosen.design.strip("~ ") == "1"
    methods = (
        f"The values of {plural(len(before.values), 'feature')} in {len(sheet):,} samples were "
        f"taken {how_logged(scale)}. The effects of the {len(batches):,} batches ({chosen.batch}) "
        f"were removed {_METHODS[chosen.method]}. "
        + (
            "No other effect was protected."
            if is_plain
            else f"The design {chosen.design} was protected."
        )
    )
    if left := len(before.values) - summary["features"]:
        methods += (
            f" We left {plural(left, 'feature')} unchanged, as constant or missing in a batch."
        )
    headlines = {name: summary[name] for name in ("features", "samples", "batches")}
    return Page("Batch correction", headlines, sections, methods=methods)

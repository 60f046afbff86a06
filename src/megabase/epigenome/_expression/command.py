"""Predicting each gene's expression from its profile of marks."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import InputError, examples, require
from megabase.core.options import (
    Column,
    Duplicates,
    Input,
    Layer,
    Option,
)
from megabase.epigenome._expression import splitting
from megabase.epigenome._expression.evaluation import Evaluation
from megabase.epigenome._expression.networks import NETWORKS
from megabase.epigenome._expression.report import expression_page
from megabase.epigenome._expression.results import ExpressionResult, headline
from megabase.epigenome._expression.saving import MODEL_FORMAT, TrainedModels
from megabase.epigenome._expression.targets import Genes, outcome_of, read_genes
from megabase.epigenome.results import SignalResult
from megabase.io.genome.profiles import Profiles, profiles_file, read_profiles
from megabase.io.tables.table import Source, as_path
from megabase.learning import tables
from megabase.learning.metrics import HeldOut
from megabase.learning.options import Epochs, Holdout, NameList, Patience, model_names
from megabase.learning.outcomes import CLASSIFICATION, REGRESSION, Outcome
from megabase.learning.training import Schedule
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.study.matrix import matrix_input

TABLES = [tables.METRICS, tables.BY_TARGET, tables.PREDICTIONS, tables.BIOMARKERS]
TABLES += ["positions.tsv", tables.CURVES]
_SCHEDULE = Schedule(rate=3e-3, averaging=2)
_RUNS_OF_ONE_FOLD = 3


@analysis("epigenome expression", scales=True, without=("precision", "kernels"))
def expression(
    profiles: Annotated[str | os.PathLike[str] | SignalResult | Profiles, Input()],
    *,
    expression: Annotated[Source | None, Input(record=matrix_input)] = None,
    target: Column | None = None,
    task: Annotated[str, Option(choices=(CLASSIFICATION, REGRESSION))] = CLASSIFICATION,
    values: Annotated[str, Option(choices=("auto", "linear", "log"))] = "auto",
    model: NameList = "cnn,rnn",
    folds: Annotated[int, Option(least=2, most=100_000)] = 5,
    holdout: Holdout = None,
    split: Column | None = None,
    runs: Annotated[int | None, Option(least=1, most=10_000)] = None,
    epochs: Epochs = 20,
    patience: Patience = 4,
    minutes: Annotated[float | None, Option(above=0, most=math.inf)] = None,
    trained: Annotated[
        str | os.PathLike[str] | ExpressionResult | None, Input(metavar="DIR")
    ] = None,
    layer: Layer = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> ExpressionResult:
    """Predict each gene's expression from the marks around it.

    Held-out genes show which marks matter, and where. A linear model of the same bins is always
    fitted beside the networks.

    Args:
        profiles: The profiles.h5 of epigenome signal, or its folder. In Python, also its result.
        expression: A table with a row for each gene, by ID or by name.
        target: Its column of expression or of labels. Default: the only one.
        task: classification of the labels, or of values above the median; or regression.
        values: For regression: linear takes log2(x + 1), and log the values as they are. auto logs
            counts, and values that exceed 30 and have at most small negatives.
        model: cnn, rnn or both. With both, their mean score is the model 'ensemble'.
        folds: Groups of chromosomes, each of which is held out in turn.
        holdout: Test on whole chromosomes with about this share of the genes, in place of folds.
        split: A column of train, valid and test, in place of folds. Without valid, about 15% of
            train stops the training.
        runs: Fits of each network and fold, whose scores are averaged. Default: 1 with folds, or 3.
        minutes: The longest time for one fit.
        trained: An earlier run's folder, or in Python its result: apply its models, and train
            nothing. Given the genes' expression, the predictions are also measured.

    Returns:
        The held-out `metrics`, `metrics_by_target` and `predictions`, the importance of each mark
        (`biomarkers`) and stretch (`positions`), the `learning_curves` and the `model`.

    Warning:
        A mark that predicts expression need not cause it, and marks that go together share their
        importance. A `split` that divides a chromosome lets neighbouring genes leak into the test.

    References:
        Singh et al. (2016), Bioinformatics 32:i639. Singh et al. (2017), Advances in Neural
        Information Processing Systems 30.

    Example:
        >>> result = megabase.epigenome.expression("signal", expression="tpm.tsv", target="liver")
        >>> marks = result.biomarkers.query("model == 'ensemble'")
    """
    networks = model_names(model, NETWORKS)
    require(holdout is None or split is None, "Give --holdout or --split, not both.")
    require(
        expression is not None or (trained is not None and target is None and split is None),
        "Give the genes' expression with --expression, or only a model to apply with --trained.",
    )
    given, source = _profiles_input(profiles)
    saved = trained.model if isinstance(trained, ExpressionResult) else trained
    earlier = None if saved is None else MODEL_FORMAT.as_input(saved)
    if isinstance(saved, str | os.PathLike):
        saved = TrainedModels.load(saved)
    outputs = [*TABLES, *([tables.MODEL] if saved is None else [])]
    with start_run(outputs, profiles=source, trained=earlier, model=networks) as run:
        loaded = given or read_profiles(source)
        require(bool(np.isfinite(loaded.values).all()), "The profiles hold NaN or infinity.")
        if expression is not None:
            genes = read_genes(run, expression, loaded.sites, target, split, duplicates)
            loaded = _rows(loaded, genes.rows)
        if saved is not None:
            return _apply(run, saved, loaded, None if expression is None else genes, values)
        outcome, aim = outcome_of(genes.values, task, values)
        if genes.parts is None:
            parts = splitting.by_chromosome(loaded.sites["chrom"], folds, holdout, run.seed)
        else:
            parts = splitting.as_given(genes.parts, loaded.sites["chrom"], run.seed)
        splitting.check_split(parts, outcome)
        schedule = replace(
            _SCHEDULE, epochs=epochs, patience=patience, seconds=minutes and 60 * minutes
        )
        starts = runs or (_RUNS_OF_ONE_FOLD if len(parts.names) == 1 else 1)
        fits = Evaluation(run, loaded, outcome, parts, networks, starts, schedule)
        bins = loaded.values.shape[2]
        models = TrainedModels(aim, loaded.tracks, bins, loaded.bin_size, fits.fitted())
        return _conclude_training(run, fits, models)


def _profiles_input(source: object) -> tuple[Profiles | None, Any]:
    """The profiles if they are in memory, and what the run records of them."""
    if isinstance(source, SignalResult):
        if source.profiles is None:
            raise InputError("This signal has no profiles. Measure it with gtf or window.")
        source = source.profiles
    if isinstance(source, Profiles):
        return source, [np.asarray(source.values), source.sites, pd.Series(source.tracks)]
    return None, profiles_file(as_path(source, "profiles"))


def _rows(profiles: Profiles, rows: Integers) -> Profiles:
    values = np.asarray(profiles.values[rows], np.float32)
    return replace(profiles, values=values, sites=profiles.sites.iloc[rows])


def _labels(profiles: Profiles) -> pd.DataFrame:
    return profiles.sites[["name", "chrom"]].rename_axis("gene").reset_index()


def _conclude_training(run: Run, fits: Evaluation, models: TrainedModels) -> ExpressionResult:
    folds = fits.split.folds
    tested, used = folds >= 0, np.asarray((fits.split.roles >= 0).any(axis=0))
    naive = tables.naive_scores(fits.outcome.take(used), folds[used])
    genes = _labels(fits.profiles)[tested].assign(fold=np.array(fits.split.names)[folds[tested]])
    run.summarise(split=fits.split.description, ridge_penalties=fits.penalties())
    if run.settings.output is not None:
        models.save(run.path(tables.MODEL))
    scores, outcome = fits.scores() | {tables.NAIVE: naive}, fits.outcome.take(tested)
    return _conclude(run, models, genes, scores, outcome, (*fits.importance(), fits.curves()))


def _apply(
    run: Run, models: TrainedModels, profiles: Profiles, genes: Genes | None, scale: str
) -> ExpressionResult:
    run.require_memory(2 * profiles.values.nbytes, "Predicting")
    outcome = None
    if genes is not None:
        outcome, aim = outcome_of(genes.values, models.target.task, scale)
        classes = models.target.outputs
        require(
            not outcome.is_classes
            or aim.outputs == classes
            or {tuple(aim.outputs), tuple(classes)} == {("0", "1"), ("low", "high")},
            f"The model predicts {examples(classes, 8)}, and the table has "
            f"{examples(aim.outputs, 8)}. Use the same labels in both.",
        )
        rows = np.arange(len(outcome))
        if genes.parts is not None:
            rows = np.flatnonzero(splitting.roles_in(genes.parts) == splitting.TEST)
            require(len(rows) > 0, f"{genes.parts.name!r} has no test gene. Leave out --split.")
        profiles, outcome = _rows(profiles, rows), outcome.take(rows)
    scores = models.scores(profiles, run.backend)
    return _conclude(run, models, _labels(profiles), scores, outcome, (pd.DataFrame(),) * 3)


def _conclude(
    run: Run,
    models: TrainedModels,
    genes: pd.DataFrame,
    scores: Mapping[str, Floats],
    outcome: Outcome | None,
    of_training: tuple[pd.DataFrame, ...],
) -> ExpressionResult:
    aim, metrics, by_target = models.target, pd.DataFrame(), pd.DataFrame()
    run.summarise(task=aim.task, genes=len(genes), tracks=len(models.tracks))
    if outcome is not None:
        with run.timed("Resampling"):
            held_out = HeldOut.independent(outcome, run.seed)
            metrics, by_target = tables.metric_tables(held_out, scores, aim.outputs)
        tables.announce(run, metrics, headline(aim))
    biomarkers, positions, curves = of_training
    scores = {name: own for name, own in scores.items() if name != tables.NAIVE}
    predictions = tables.prediction_table(genes, scores, aim.task, aim.outputs, outcome)
    found = (metrics, by_target, predictions, biomarkers, positions, curves)
    for name, table in zip(TABLES, found, strict=True):
        if len(table):
            run.write_table(name, table)
    result = ExpressionResult(*found, models, run.record)
    write_report(run, lambda: expression_page(result, outcome, scores))
    return result

"""Predictions for new samples from a saved model."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Array, Floats
from megabase.core.errors import InputError, examples, plural, require, require_choice
from megabase.core.notices import notify
from megabase.core.options import (
    Column,
    Duplicates,
    IdPrefix,
    Input,
    Layer,
    Names,
    Option,
    Select,
    listed,
)
from megabase.io.ids import match_ids
from megabase.kernels.spaces import product_type, spans
from megabase.learning.metrics import headline
from megabase.learning.model_files import Arrays, section
from megabase.learning.options import NameList
from megabase.learning.tables import (
    BY_TARGET,
    METRICS,
    PREDICTIONS,
    announce,
    metric_tables,
    prediction_table,
)
from megabase.predict._apply.judging import Known, check_mix, known_outcomes
from megabase.predict._apply.scaling import check_scales, within_cohort
from megabase.predict.blocks import Matrices, align, matrix_inputs, named_sources, read_block
from megabase.predict.models import MODELS, scorer_of
from megabase.predict.preparation import Inputs, prepare
from megabase.predict.report import apply_page
from megabase.predict.results import (
    COHORT,
    MISSING,
    MODEL_FORMAT,
    TRAINING,
    ApplyResult,
    Model,
    TrainResult,
)
from megabase.predict.sheet import Schema, column, read_sheet
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.backend import Backend
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.study.covariates import levels_of
from megabase.study.options import SamplesInput
from megabase.study.scale import block_on_scale
from megabase.study.sheet import Sheets

_CASES_AT_ONCE = 512


@analysis("predict apply", without=("seed",))
def apply(
    model: Annotated[str | os.PathLike[str] | Model | TrainResult, Input()],
    matrices: Annotated[Matrices, Input(repeats=True, record=matrix_inputs)],
    *,
    samples: SamplesInput | None = None,
    target: Annotated[Names, Option(metavar="COLUMN,...", record=listed)] = None,
    event: Column | None = None,
    standardize: Annotated[str | None, Option(choices=(TRAINING, COHORT))] = None,
    use: str | None = None,
    names: NameList = None,
    max_missing: Annotated[float, Option(least=0, most=1)] = 0.5,
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> ApplyResult:
    """Predict new samples with a saved model, and measure it where their outcomes are known.

    A sample's prediction does not depend on the others, unless they are standardised together.

    Args:
        model: The folder that predict train wrote, or its model/. In Python, also its result.
        matrices: Features by samples, on the scale that training was given: one for each block.
        samples: The sample sheet: with the outcome, for metrics, and with any clinical, treatment,
            batch or time columns of the model.
        target: The sheet's outcome, if it is not named as in training.
        event: For survival, the sheet's event, if it is not named as in training.
        standardize: Scale features by the training samples' means and spreads, or by this
            cohort's own, as for another platform. Default: as chosen in training.
        use: Which of several trained models to take. Default: the first.
        names: The model's block that each matrix is, where file names do not show it.
        max_missing: The largest share of the model's features that may be absent.

    Returns:
        The `predictions`, and in `missing` the model's features that the matrices lack. With known
        outcomes, `metrics` and `metrics_by_target`, with calibration and 95% intervals.

    Warning:
        The samples must be measured and normalised as in training, or else be standardised within
        their cohort. That is not valid for few samples, or for another mix of classes than in
        training. An absent feature takes its training mean, and a batch that the model has not
        seen stays uncorrected. Metrics are too high if any sample was trained on.

    References:
        Parker, Corrada Bravo and Leek (2014), PeerJ 2:e561, on batch effects in new samples.
        Van Calster et al. (2019), BMC Medicine 17:230, and Royston and Altman (2013), BMC Medical
        Research Methodology 13:33, on calibration.

    Example:
        >>> result = megabase.predict.apply("subtypes", "new_genes.tsv")
        >>> calls = result.predictions[["sample", "predicted"]]
    """
    sources = named_sources(matrices, names)
    given = model.model if isinstance(model, TrainResult) else model
    saved = given if isinstance(given, Model) else Model.load(given)
    use = use or next(iter(saved.fitted))
    require_choice("--use", use, [name for name in saved.fitted if name in MODELS])
    require(
        samples is not None or not (target or event),
        "--target and --event name columns of a sample sheet. Give it with --samples.",
    )
    with start_run(
        [PREDICTIONS, MISSING, METRICS, BY_TARGET],
        model=MODEL_FORMAT.as_input(given),
        use=use,
        names=list(sources),
    ) as run:
        schema, arrays, blocks, names_of = saved.schema, saved.fitted[use], {}, {}
        for name, own in sources.items():
            matrix = read_block(run, own, name)
            block = _block_of(schema, name, matrix)
            require(block not in blocks, f"Two matrices look like {block}. Name them with --names.")
            names_of[block] = name
            matrix = block_on_scale(matrix, block, log=block in saved.logged, advise=False)
            blocks[block] = _by_name(matrix, block, schema.features[block])
        missing = _missing(schema, arrays, blocks, max_missing)
        sheet = _sheet(run, schema, samples, blocks)
        dtype: Any = product_type(run.backend)
        size = len(sheet) * sum(map(len, schema.features.values()))
        run.require_memory(4 * size * np.dtype(dtype).itemsize, "Predicting")
        values = [
            _aligned(blocks.get(name), names_of.get(name, name), features, sheet.index, dtype)
            for name, features in schema.features.items()
        ]
        cases, inputs = schema.inputs(values, sheet)
        state, recipe = section(arrays, "preparation."), MODELS[use].recipe(None)
        labelled = [(names_of.get(block, block), own) for block, own in schema.features.items()]
        if is_own := (standardize or saved.standardize) == COHORT:
            state = within_cohort(inputs, state, recipe, labelled)
        else:
            check_scales(inputs, state, recipe, labelled)
        known = None
        if samples is not None:
            known = known_outcomes(saved, sheet, inputs, listed(target), event)
        if known is not None and is_own:
            check_mix(saved, known)
        scores = _score(use, arrays, state, inputs, run.backend)
        run.summarise(samples=len(cases), missing_features=len(missing))
        result = _conclude(run, saved, use, cases, scores, missing, known)
        judged = None
        if known is not None:
            judged = known.cohort.outcome, known.names, {use: known.scores(scores)}
        write_report(run, lambda: apply_page(result, saved.task, judged, is_standardised=is_own))
        return result


def _conclude(
    run: Run,
    saved: Model,
    use: str,
    cases: list[str],
    scores: Floats,
    missing: pd.DataFrame,
    known: Known | None,
) -> ApplyResult:
    rows, measured = pd.DataFrame({"sample": cases}), (pd.DataFrame(), pd.DataFrame())
    predictions = prediction_table(rows, {use: scores}, saved.task, saved.outputs)
    if known is not None:
        own, outcome = {use: known.scores(scores)}, known.cohort.outcome
        seen = prediction_table(rows.iloc[known.cases], own, saved.task, known.names, outcome)
        keys = [name for name in ("sample", "target") if name in predictions]
        added = [name for name in seen if name not in predictions]
        predictions = predictions.merge(seen[[*keys, *added]], how="left", on=keys)
        measured = metric_tables(known.cohort, own, known.names)
        announce(run, measured[0], headline(outcome))
    run.write_table(PREDICTIONS, predictions)
    run.write_table(MISSING, missing)
    for name, table in zip((METRICS, BY_TARGET), measured, strict=True):
        if len(table):
            run.write_table(name, table)
    return ApplyResult(predictions, missing, run.record, *measured)


def _block_of(schema: Schema, name: str, matrix: pd.DataFrame) -> str:
    if name in schema.features:
        return name
    sharing = [block for block, own in schema.features.items() if matrix.index.isin(own).any()]
    candidates = list(schema.features) if len(schema.features) == 1 else sharing
    if len(candidates) != 1:
        raise InputError(
            f"It is not clear which of the model's blocks ({examples(schema.features, 8)}) "
            f"{name} is. Say so with --names."
        )
    return candidates[0]


def _by_name(matrix: pd.DataFrame, block: str, features: list[str]) -> pd.DataFrame:
    """The rows that the model knows, under the model's names."""
    sides = {"left_name": f"the model's {block}", "right_name": "the matrix"}
    ours, theirs = match_ids(features, matrix.index, noun="feature", report=False, **sides)
    return matrix.iloc[theirs].set_axis([features[row] for row in ours]).dropna(how="all")


def _missing(
    schema: Schema, arrays: Arrays, blocks: Mapping[str, pd.DataFrame], limit: float
) -> pd.DataFrame:
    used = schema.columns().iloc[arrays["used"]]
    used = used.loc[used["role"] != "clinical", ["block", "feature"]].drop_duplicates()
    pairs = used.itertuples(index=False)
    missing = used.loc[
        [block not in blocks or own not in blocks[block].index for block, own in pairs]
    ]
    if len(missing):
        found = (
            f"{len(missing):,} of the {plural(len(used), 'feature')} that the model uses are "
            f"missing ({examples(missing['feature'])})"
        )
        require(
            len(missing) <= limit * len(used),
            f"{found}. Check the IDs and blocks, or raise --max-missing.",
        )
        notify(f"{found}. They take their training means; see {MISSING}.")
    return missing.reset_index(drop=True)


def _sheet(
    run: Run, schema: Schema, samples: Sheets | None, blocks: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    course = [schema.subject, schema.time] if schema.time else []
    needed = [name for name in (*schema.encoding, schema.batch, *course) if name]
    if samples is None:
        require(not needed, f"The model needs {examples(needed, 8)}. Give them with --samples.")
    sheet = read_sheet(run, samples, blocks)
    if schema.batch is not None:
        found = levels_of(column(sheet, schema.batch))
        if new := [batch for batch in found if batch not in schema.batches]:
            notify(f"The model has not seen batch {examples(new)}, which stays uncorrected.")
    return sheet


def _aligned(
    matrix: pd.DataFrame | None, name: str, features: list[str], samples: pd.Index, dtype: type
) -> Array:
    values: Array = np.full((len(features), len(samples)), np.nan, dtype)
    if matrix is not None:
        values[pd.Index(features).get_indexer(matrix.index)] = align(matrix, name, samples, dtype)
    return values


def _score(name: str, arrays: Arrays, state: Arrays, inputs: Inputs, backend: Backend) -> Floats:
    kind = MODELS[name]
    score, cases = scorer_of(kind.make(backend), arrays), np.arange(len(inputs.visits))
    recipe = kind.recipe(None)
    pieces = spans(len(cases), _CASES_AT_ONCE)
    return np.hstack([score(prepare(inputs, cases[span], state, recipe)) for span in pieces])

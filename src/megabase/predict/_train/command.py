"""Training and honest evaluation by nested cross-validation."""

from typing import Annotated, Unpack

import numpy as np

from megabase.core.errors import examples, import_library, require, require_choice
from megabase.core.options import (
    Column,
    Duplicates,
    IdPrefix,
    Input,
    Layer,
    Names,
    Option,
    Select,
    as_list,
    listed,
)
from megabase.kernels.spaces import product_type
from megabase.learning import tables
from megabase.learning.metrics import headline
from megabase.learning.options import Holdout, NameList, model_names
from megabase.learning.outcomes import CLASSIFICATION, REGRESSION, SURVIVAL
from megabase.predict._train.evaluation import Evaluation
from megabase.predict._train.study import Columns, load_study, outer_folds
from megabase.predict._train.tuning import Method
from megabase.predict.blocks import (
    CLINICAL,
    Matrices,
    matrix_inputs,
    named_sources,
    read_block,
    shared_features,
)
from megabase.predict.models import DEFAULT_MODEL, MODELS
from megabase.predict.report import train_page
from megabase.predict.results import BLOCKS, COHORT, TRAINING, Model, Target, TrainResult
from megabase.predict.sheet import read_sheet
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.study.options import SamplesInput
from megabase.study.scale import block_on_scale

TABLES = [tables.METRICS, tables.BY_TARGET, tables.PREDICTIONS, tables.BIOMARKERS, BLOCKS]
ColumnList = Annotated[Names, Option(metavar="COLUMN,...")]


@analysis("predict train", scales=True)
def train(
    matrices: Annotated[Matrices, Input(repeats=True, record=matrix_inputs)],
    *,
    samples: SamplesInput,
    target: Annotated[ColumnList, Option(record=listed)],
    event: Column | None = None,
    task: Annotated[str, Option(choices=("auto", CLASSIFICATION, REGRESSION, SURVIVAL))] = "auto",
    model: NameList = DEFAULT_MODEL,
    folds: Annotated[int | str, Option(metavar="N|COLUMN", record=str)] = 5,
    holdout: Holdout = None,
    inner_folds: Annotated[int, Option(least=2, most=100_000)] = 5,
    subject: Column | None = None,
    time: Column | None = None,
    clinical: ColumnList = None,
    treatment: Column | None = None,
    baseline: ColumnList = None,
    batch: Column | None = None,
    top: Annotated[int | None, Option(least=0, most=1_000_000_000)] = None,
    l1_ratio: Annotated[float, Option(least=0, most=1)] = 0.2,
    class_weight: Annotated[str, Option(choices=("balanced", "none"))] = "balanced",
    permutations: Annotated[int, Option(least=0, most=100_000)] = 0,
    standardize: Annotated[str, Option(choices=(TRAINING, COHORT))] = TRAINING,
    features: Annotated[Matrices | None, Input(repeats=True, record=matrix_inputs)] = None,
    names: NameList = None,
    log: NameList = None,
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> TrainResult:
    """Evaluate by nested cross-validation, rank biomarkers, and save the model.

    Batch correction, imputation, scaling, selection and tuning see training samples only. Several
    names are text with commas, or in Python also a list.

    Args:
        matrices: Features by samples: one matrix for each block, or the folder of the run that
            wrote it.
        samples: The sample sheet, whose columns the other options name. Several are joined.
        target: A class, one or more quantities, or a survival time. Two survival times are that
            of the event and that of the last follow-up.
        event: For survival, the column of events: 1 or 0, true or false, dead or alive, R's 2 or
            1, or cBioPortal's 1:DECEASED. Times that are not above 0 are left out.
        task: classification, regression or survival; auto takes text or two numbers as classes.
        model: One or more of elastic-net, linear-svm, rbf-svm, tree, forest, boosting, mlp, cnn
            and rnn. The SVMs do not predict survival, and boosting needs xgboost.
        folds: The number of stratified outer folds, or the column that holds them, which may also
            say train and test.
        holdout: Test on this share of the subjects, in place of outer folds.
        inner_folds: Folds for tuning.
        subject: Samples of one subject stay in one fold, and are resampled together for intervals.
        time: Predict each subject from its samples, in the order of this column. rnn reads the
            visits with their gaps, and the other models get each feature's mean.
        clinical: Columns of numbers or text that always enter the model, unpenalised.
        treatment: A column of two arms. It enters as a clinical column, and every feature enters a
            second time multiplied by it, to find markers of benefit.
        baseline: Compare with a model of these columns alone.
        batch: Batches to correct with ComBat, estimated on training samples. A batch that they
            lack stays uncorrected.
        top: Features to keep of each block; 0 keeps all. Default: all for elastic-net, cnn and
            rnn, else 500.
        l1_ratio: The lasso's share of the elastic-net penalty. Raise it for fewer features.
        class_weight: balanced gives each class the same weight, so that probabilities are those of
            equally common classes. none gives them at the cohort's own shares.
        permutations: Repeat everything on this many shuffled outcomes, for p-values.
        standardize: How predict apply scales new samples. training uses the training samples'
            means and spreads. cohort uses the new cohort's own, which carries the model to another
            platform, but needs many samples and a like mix of patients.
        features: Use only the features that this file has too: another platform's matrix, or a
            list. Give one for all matrices, or one for each.
        names: The blocks' names. Default: the files' names.
        log: The blocks to take as log2(x + 1), or all, here and in predict apply.

    Returns:
        The held-out `metrics`, `metrics_by_target` and `predictions`, the ranked `biomarkers`, what
        each of the `blocks` adds, and the `model` fitted to every sample.

    Warning:
        The metrics are too high if features were chosen by the outcome beforehand, or if one
        subject's samples are not tied together with `subject`. They hold for new samples of the
        same population and platform only.

    References:
        Varma and Simon (2006), BMC Bioinformatics 7:91. Zou and Hastie (2005), Journal of the
        Royal Statistical Society B 67:301. Meinshausen and Bühlmann (2010), the same, 72:417.
        Johnson, Li and Rabinovic (2007), Biostatistics 8:118.

    Example:
        >>> result = megabase.predict.train("genes.tsv", samples="samples.tsv", target="subtype")
        >>> best = result.biomarkers.query("rank <= 10")
    """
    sources, models = named_sources(matrices, names), model_names(model, MODELS)
    names, select = list(sources), as_list(select)
    log = names if listed(log) == ["all"] else listed(log)
    clinical, baseline = listed(clinical), listed(baseline)
    columns = Columns(listed(target), event, clinical, baseline, treatment, batch, subject, time)
    _check_names(models, names, log, columns)
    others = as_list(features) * (len(names) if len(as_list(features)) == 1 else 1)
    require(
        len(others) in (0, len(names)),
        f"--features has {len(others)} files for {len(names)} matrices. Give one, or one for each.",
    )
    with start_run(
        [*TABLES, tables.MODEL],
        model=models,
        names=names,
        log=log,
        select=select,
        clinical=clinical,
        baseline=baseline,
    ) as run:
        if run.settings.output is not None:
            import_library("safetensors", "Saving a model")
        blocks = {}
        for name, source in sources.items():
            blocks[name] = read_block(run, source, name)
            blocks[name] = block_on_scale(blocks[name], name, log=name in log)
        for name, other in zip(names, others, strict=False):
            blocks[name] = shared_features(run, blocks[name], name, other)
        sheet = read_sheet(run, samples, blocks)
        balanced, dtype = class_weight == "balanced", product_type(run.backend)
        study = load_study(blocks, sheet, columns, task=task, balanced=balanced, dtype=dtype)
        blocks.clear()
        run.keep_small_on_cpu(sum(block.size for block in study.inputs.blocks.values()))
        codes, fold_names = outer_folds(study, folds, holdout, run.seed)
        methods = [Method(name, top, l1_ratio, inner_folds, run.seed) for name in models]
        fits = Evaluation(run, study, codes, methods, baseline=baseline, permutations=permutations)
        sizes = np.bincount(study.outcome.labels).tolist() if study.outcome.is_classes else []
        aim = Target(columns.targets, event, study.outcome.balanced, sizes)
        saved = Model(study.task, study.outputs, study.schema, log, fits.fitted(), aim, standardize)
        return _conclude(run, fits, fold_names, saved)


def _check_names(models: list[str], blocks: list[str], log: list[str], columns: Columns) -> None:
    for name in models:
        require(
            columns.event is None or MODELS[name].survival,
            f"{name} does not predict survival. Choose from "
            f"{', '.join(name for name, kind in MODELS.items() if kind.survival)}.",
        )
    require(
        "rnn" not in models or columns.time is not None,
        "rnn is for time courses. Give --subject and --time.",
    )
    if "boosting" in models:
        import_library("xgboost", "The boosting model")
    for name in log:
        require_choice("--log", name, [*blocks, "all"])
    require(
        CLINICAL not in blocks or not columns.unpenalised,
        f"The name {examples([CLINICAL])} is taken by --clinical. Rename the block with --names.",
    )


def _conclude(run: Run, fits: Evaluation, fold_names: list[str], model: Model) -> TrainResult:
    study, scores = fits.study, fits.scores()
    metrics, by_target = tables.metric_tables(fits.held_out, scores, study.outputs)
    if fits.permutations:
        pvalues = fits.pvalues()
        keys = zip(metrics["model"], metrics["metric"], strict=True)
        metrics["pval"] = [pvalues.get(key, float("nan")) for key in keys]
    found = (metrics, by_target, fits.predictions(fold_names), fits.biomarkers(), fits.blocks())
    for name, table in zip(TABLES, found, strict=True):
        if len(table) or name == tables.BIOMARKERS:
            run.write_table(name, table)
    if run.settings.output is not None:
        model.save(run.path(tables.MODEL))
    run.summarise(task=study.task, samples=len(study.cases))
    tables.announce(run, metrics, headline(study.outcome))
    result = TrainResult(*found, model, run.record)
    write_report(run, lambda: train_page(result, fits.held_out.outcome, scores))
    return result

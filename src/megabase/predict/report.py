"""The reports of megabase predict."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import in_words, plural
from megabase.learning import figures
from megabase.learning.metrics import RESAMPLES, headline
from megabase.learning.outcomes import CLASSIFICATION, SURVIVAL, Outcome
from megabase.predict.models import DEFAULT_MODEL, MODELS
from megabase.predict.results import COHORT, ApplyResult, Model, TrainResult
from megabase.report import Page, Plot, Table, style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = 15


def train_page(result: TrainResult, outcome: Outcome, scores: Mapping[str, Floats]) -> Page:
    saved, metric = result.model, headline(outcome)
    models = {name: scores[name] for name in saved.fitted}
    label, first = metric.replace("_", " "), next(iter(models))
    main = result.metrics[result.metrics["metric"] == metric]
    sections: list[Plot | Table] = [
        Plot(
            "Models and baselines",
            "Held-out samples, with 95% intervals from resampling subjects.",
            lambda figure: figures.comparison(figure, main, "model", "value", label),
        )
    ]
    if len(result.blocks):
        sections.append(
            Plot(
                "What each block adds",
                f"{first} with every block, less the same without this one.",
                lambda f: figures.comparison(f, result.blocks, "block", "gain", f"Gain in {label}"),
            )
        )
    sections += figures.task_plots(saved.task, saved.outputs, outcome, models)
    markers = result.biomarkers[result.biomarkers["model"] == first].drop(columns="model")
    if len(markers):
        caption = (
            f"{first}. Stability is the share of resamples in which a feature is among the "
            "strongest. A feature that is up raises the target's probability, value or hazard."
        )
        sections.append(Plot("Biomarkers", caption, lambda f: _biomarkers(f, markers), (10, 4)))
    metrics = figures.wide_metrics(result.metrics)
    sections.append(Table("Metrics", "Means over classes or targets.", metrics, 30))
    if len(result.blocks):
        sections.append(Table("Blocks", "From blocks.tsv.", result.blocks))
    best = markers.sort_values("rank", kind="stable")
    sections.append(Table("Leading biomarkers", f"Of {first}, from biomarkers.tsv.", best))
    headlines = {
        f"{_case(saved)}s": result.record["summary"]["samples"],
        "features": sum(map(len, saved.schema.features.values())),
        f"{label}, {first}": main["value"].iloc[0],
        f"{label}, baseline": main["value"].iloc[-1],
    }
    return Page(f"Prediction: {saved.task}", headlines, sections, methods=_train_methods(result))


def apply_page(
    result: ApplyResult,
    task: str,
    judged: tuple[Outcome, list[str], Mapping[str, Floats]] | None,
    *,
    is_standardised: bool,
) -> Page:
    """`judged` has the known outcomes, their names, and the model's scores of those cases."""
    predictions, missing = result.predictions, result.missing
    count = predictions["sample"].nunique()
    headlines = {"samples": count, "missing features": len(missing)}
    source = "the new cohort's own" if is_standardised else "the training samples'"
    methods = (
        f"The saved {predictions['model'].iloc[0]} model was applied without refitting to "
        f"{plural(count, 'sample')}. Measured features were centred and scaled by {source} means "
        "and standard deviations. "
        + (
            f"The mean stood in for {plural(len(missing), 'absent feature')} of the model."
            if len(missing)
            else "Every feature that the model uses was present."
        )
    )
    sections: list[Plot | Table] = []
    if judged is not None:
        outcome, names, scores = judged
        sections += figures.task_plots(task, names, outcome, scores, folds=False)
        caption = "With 95% intervals. A calibration slope below 1 means too bold. " + (
            "The hazard ratio is of high against low risk."
            if task == SURVIVAL
            else "An intercept above 0 means too low."
        )
        sections.append(Table("Metrics", caption, figures.wide_metrics(result.metrics)))
        values = result.metrics.set_index("metric")["value"]
        shown = [own for own in (headline(outcome), "auroc", "calibration_slope") if own in values]
        headlines |= {name.replace("_", " "): values[name] for name in shown}
        paper = "Royston and Altman 2013" if task == SURVIVAL else "Van Calster et al. 2019"
        weighted = ", the latter with classes weighted equally" * outcome.balanced
        methods += (
            f" Discrimination and calibration ({paper}) were measured on the "
            f"{plural(len(outcome), 'sample')} with a known outcome{weighted}. The 95% intervals "
            f"are from {RESAMPLES:,} bootstrap resamples."
        )
    sections += [
        Plot(
            "Predictions",
            "Of all new samples.",
            lambda figure: figures.predicted(figure, predictions, task, "Samples"),
        ),
        Table("Samples", "From predictions.tsv.", predictions),
    ]
    if len(missing):
        sections.append(Table("Missing features", "They took their training means.", missing))
    return Page(f"New samples: {task}", headlines, sections, methods=methods)


def _case(model: Model) -> str:
    return "sample" if model.schema.time is None else "time course"


def _train_methods(result: TrainResult) -> str:
    saved, schema, chosen = result.model, result.model.schema, result.record["parameters"]
    mixing = f" (Zou and Hastie 2005; lasso share {chosen['l1_ratio']:g})"
    models = in_words(name + mixing * (name == DEFAULT_MODEL) for name in saved.fitted)
    features = plural(sum(map(len, schema.features.values())), "feature")
    if len(schema.features) > 1:
        features += f" of {len(schema.features)} data types"
    if result.record["inputs"].get("features"):
        features += " that a second platform or list also had"
    if schema.encoding:
        features += f", together with {', '.join(schema.encoding)}"
    if schema.treatment:
        features += f" and each feature's interaction with {schema.treatment}"
    if saved.logged:
        features += f"; {', '.join(saved.logged)} entered as log2(x + 1)"
    cases = plural(result.record["summary"]["samples"], _case(saved))
    is_weighted = saved.task == CLASSIFICATION and chosen["class_weight"] == "balanced"
    folds = result.predictions["fold"].nunique()
    outer = f"{folds}-fold cross-validation"
    if folds == 1:
        outer = f"a held-out set of {plural(result.predictions['sample'].nunique(), _case(saved))}"
    steps = ["batch correction (Johnson et al. 2007)"] * bool(schema.batch)
    steps += ["scaling", "imputation by the mean"]
    tops = {MODELS[name].recipe(chosen["top"]).top for name in saved.fitted} - {0}
    steps += [f"selection of at most {top:,} features of each data type" for top in tops]
    shuffles = plural(chosen["permutations"], "permutation")
    sentences = [
        f"Models for {saved.task} were fitted by {models} to {cases}"
        f"{', with the classes weighted equally' * is_weighted}.",
        f"The predictors were {features}.",
        f"Performance was measured by nested validation (Varma and Simon 2006), with {outer} "
        f"outside and {chosen['inner_folds']}-fold cross-validation inside"
        f"{', keeping the samples of each subject together' * bool(schema.subject)}.",
        f"Only training samples were used for {', '.join(steps)} and tuning.",
        f"The 95% intervals are from {RESAMPLES:,} bootstrap resamples"
        f"{f', and the p-values from {shuffles}' * bool(chosen['permutations'])}.",
    ]
    if saved.standardize == COHORT:
        sentences.append("The saved model standardises each new cohort within itself.")
    return " ".join(sentences)


def features_page(matrix: pd.DataFrame, record: Mapping[str, Any], *, are_mutations: bool) -> Page:
    headlines = {"genes": len(matrix), "samples": matrix.shape[1]}
    if are_mutations:
        shown = matrix.sum(axis=1).rename("samples")
        title, caption = "Most often mutated", "Long genes gather mutations by chance."
    else:
        shown = matrix.std(axis=1).rename("sd")
        title, caption = "Most variable", "Standard deviation over the samples."
    rows = shown.sort_values(ascending=False, kind="stable").reset_index()
    kind = "Mutations" if are_mutations else "Copy number"
    chosen = record["parameters"]
    if not are_mutations:
        rule = "A gene's copy number was the mean of the segments over its covered bases."
        gaps = "It was missing where no segment covered the gene."
    else:
        call = "any call" if chosen["all_calls"] else "a passing call"
        effect = " that altered its protein or a splice site" * (not chosen["all_calls"])
        rule = f"A gene counted as mutated in a sample if it had {call}{effect}."
        gaps = "Without such a call it counted as not mutated" + (
            ", or as missing if it was not on the sample's panel."
            if record["inputs"].get("panels")
            else "."
        )
    methods = (
        f"{rule} {gaps} The matrix has {plural(matrix.shape[1], 'sample')}, and the "
        f"{plural(len(matrix), 'gene')} that were {'mutated' if are_mutations else 'covered'} in "
        f"at least {chosen['min_samples']:,} of them."
    )
    return Page(f"{kind} by gene", headlines, [Table(title, caption, rows)], methods=methods)


def _biomarkers(figure: "Figure", table: pd.DataFrame) -> None:
    """The best ranks of every target, stability beside importance."""
    top = table.sort_values("rank", kind="stable").head(_MARKERS).sort_index()
    labels = top["feature"].map(style.shorten)
    for column in ("block", "role", "target"):
        if table[column].nunique() > 1:
            labels += " · " + top[column].map(style.shorten)
    left, right = figure.subplots(1, 2, sharey=True)
    at, colours = np.arange(len(top)), np.where(top["direction"] == "up", style.RED, style.BLUE)
    left.barh(at, top["stability"], color=colours)
    for direction, own in top.assign(at=at, colour=colours).groupby("direction"):
        right.barh(own["at"], own["importance"].fillna(0), color=own["colour"], label=direction)
    right.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    left.set_yticks(at, list(labels))
    left.set(xlabel="Stability", xlim=(0, 1), ylim=(len(top) - 0.5, -0.5))
    right.set(xlabel="Rise in held-out loss when shuffled")
    right.locator_params(axis="x", nbins=5)

"""The report of `survival`."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from megabase.core.arrays import Booleans, Floats
from megabase.core.errors import in_words, plural
from megabase.expression._survival.cohort import Cohort
from megabase.expression._survival.tables import INFINITE, PROPORTIONAL, Model
from megabase.expression.results import SurvivalResult
from megabase.report import Page, Plot, Table, plots, style
from megabase.runtime.run import Run
from megabase.stats.cox_screen import CHECKED_BELOW
from megabase.stats.smoothing import natural_splines
from megabase.stats.survival import Z_95
from megabase.study.matrix import Matrix
from megabase.study.options import Choices, choices_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BANDS, _MOST_TICKS, _MOST_ROWS, _MOST_PANELS, _BEST = 4, 13, 40, 6, 2
_SCALES = {"counts": " as log2 counts per million after TMM", "linear": " as log2(value + 1)"}


def survival_page(
    run: Run, cohort: Cohort, model: Model | None, result: SurvivalResult, ticks: Floats
) -> Page:
    choices, summary, groups = choices_of(run), run.record["summary"], cohort.groups
    headlines = {"patients": summary["samples"], "events": summary["events"]}
    ticks = ticks[:: -(-len(ticks) // _MOST_TICKS)]
    label = choices.time if "," not in choices.time else "Time"
    draw = partial(
        plots.survival, times=cohort.times, events=cohort.events, label=label, ticks=ticks
    )
    colours = style.distinct_colours(len(groups.levels))
    members = [
        (style.shorten(level), groups.codes == code, colours[code])
        for code, level in enumerate(groups.levels)
    ]
    title, limits = groups.name, choices.limits if len(members) <= _MOST_BANDS else None
    if (pval := summary.get("log_rank_pval")) is not None:
        headlines["log-rank p"] = pval
        title = f"{style.shorten(title)}: log-rank p = {pval:.2g}"
    caption = "Ticks are censored times" + (", and bands are 95% limits." if limits else ".")
    curves = partial(draw, groups=members, title=title, limits=limits)
    sections: list[Plot | Table] = [
        Plot("Kaplan-Meier curves", caption, curves, (8, 4.2 + 0.16 * len(members))),
        Table("Groups", "A median without a value was not reached.", result.groups, 50),
    ]
    if model is not None:
        headlines["concordance"] = summary["concordance"]
        sections += _model_sections(model, label)
    if len(result.tests):
        caption = "A term's likelihood ratio is that of leaving it out. Pairs are not corrected."
        sections.append(Table("Tests", caption, result.tests, 60))
    if result.features is not None and cohort.matrix is not None:
        headlines[f"features at FDR {choices.fdr:g}"] = summary["significant"]
        sections += _screen_sections(result.features, cohort.matrix, draw, choices)
    methods = _methods(cohort, model, summary.get("tested"), choices)
    return Page("Survival", headlines, sections, methods=methods)


def _model_sections(model: Model, label: str) -> list[Plot | Table]:
    rows = model.table.assign(label=model.covariates.labels).head(_MOST_ROWS)
    caption = "With 95% limits and Wald's p-values. A number's ratio is for one unit of it."
    size: tuple[float, float] = (8, 0.9 + 0.26 * len(rows))
    sections: list[Plot | Table] = [
        Plot("Hazard ratios", caption, partial(_forest, rows=rows), size)
    ]
    if count := min(int(model.fit.is_finite.sum()), _MOST_PANELS):
        caption = (
            "Each event's estimate of the coefficient (scaled Schoenfeld residuals), and a smooth "
            "curve with 95% limits. Under proportional hazards it stays near the dashed line. The "
            "events are spaced evenly, and p is that of the whole term."
        )
        size = (10 if count > 1 else 4.8, 2.8 * -(-count // 3))
        sections.append(Plot("Effects over time", caption, partial(_drift, model, label), size))
    return sections


def _forest(figure: "Figure", rows: pd.DataFrame, column: str = "pval") -> None:
    axes, at = figure.subplots(), np.arange(len(rows))
    is_drawn = ((rows["hr_lower"] > 1e-30) & (rows["hr_upper"] < 1e30)).to_numpy()
    drawn = rows[is_drawn]
    axes.axvline(1, color=style.GREY, linestyle="--", linewidth=0.8)
    axes.hlines(at[is_drawn], drawn["hr_lower"], drawn["hr_upper"], color=style.BLUE)
    axes.plot(drawn["hr"], at[is_drawn], "s", color=style.BLUE, markersize=4)
    low, high = np.r_[drawn["hr_lower"], 0.7].min(), np.r_[drawn["hr_upper"], 1.4].max()
    axes.set(xscale="log", xlabel="Hazard ratio", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(max(low / 1.2, 1e-3), min(high * 1.2, 1e3))
    axes.set_yticks(at, [style.shorten(name, 40) for name in rows["label"]])
    texts = [
        _ratio_text(own) + ("" if np.isnan(own[column]) else f",  p = {own[column]:.2g}")
        for own in rows.to_dict("records")
    ]
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(at, texts, size=8)
    for own in (axes, beside):
        own.tick_params(axis="y", length=0)
        own.spines[["left", "right"]].set_visible(False)


def _ratio_text(row: Mapping[Any, Any]) -> str:
    if row["note"] == INFINITE:
        return f"tends to {'∞' if row['coef'] > 0 else 0}"
    if np.isnan(row["se"]):
        return str(row["note"])
    return "{hr:.3g} ({hr_lower:.3g} to {hr_upper:.3g})".format_map(row)


def _drift(model: Model, label: str, figure: "Figure") -> None:
    """The events are spaced evenly, so that a few late ones do not take most of the axis."""
    tests = {term: pval for test, term, *_, pval in model.tests if test == PROPORTIONAL}
    terms = {at: term for term, own in model.covariates.terms.items() for at in own}
    columns = sorted(np.flatnonzero(model.fit.is_finite).tolist(), key=lambda at: tests[terms[at]])
    columns, order = sorted(columns[:_MOST_PANELS]), np.argsort(model.event_times, kind="stable")
    places = np.arange(len(order), dtype=float)
    basis = np.ones((len(order), 1))
    if len(order) >= 8:
        basis = np.c_[basis, natural_splines(places, 3 if len(order) >= 30 else 1)]
    basis = np.linalg.qr(basis)[0]
    marks = np.unique(np.linspace(0, len(order) - 1, 5).astype(int))
    for axes, at in zip(plots.panels(figure, len(columns)), columns, strict=True):
        effects = model.effects[at, order]
        smooth = basis @ (basis.T @ effects)
        error = model.table["se"].iloc[at] * np.sqrt(len(order) * (basis**2).sum(axis=1))
        axes.scatter(places, effects, color=style.GREY, **plots.DOTS)
        axes.fill_between(places, smooth - Z_95 * error, smooth + Z_95 * error, alpha=0.2, lw=0)
        axes.plot(places, smooth)
        axes.axhline(model.table["coef"].iloc[at], color=style.RED, linestyle="--", linewidth=0.8)
        axes.set_xticks(marks, [f"{time:.4g}" for time in model.event_times[order][marks].round(1)])
        title = f"{style.shorten(model.covariates.labels[at], 32)}\np = {tests[terms[at]]:.2g}"
        axes.set(title=title, xlabel=label, ylabel="Log hazard ratio")


def _screen_sections(
    table: pd.DataFrame, matrix: Matrix, draw: "partial[None]", choices: Choices
) -> list[Plot | Table]:
    tested = table[table["fdr"].notna()]
    if tested.empty:
        return []
    names = tested.get("symbol", tested["feature"]).replace("", np.nan).fillna(tested["feature"])
    # A rare feature's coefficient can be in the hundreds, and would flatten all the others.
    finite = tested[np.isfinite(tested["coef"])]
    rows = matrix.features.index.get_indexer(finite["feature"])
    effects = finite.assign(effect=finite["coef"] * np.nanstd(matrix.values[rows], axis=1))
    label = "Log hazard ratio per standard deviation"
    volcano = partial(plots.volcano, table=effects, effect="effect", label=label, fdr=choices.fdr)
    best = tested.assign(label=names).head(15)
    shown = [
        "feature",
        "symbol",
        "hr",
        "pval",
        "pval_calibrated",
        "fdr",
        "samples",
        "events",
        "note",
    ]
    sections: list[Plot | Table] = [
        Plot("Features", "Calibrated p-values. Up is a higher risk.", volcano),
        Plot("P-values", "Without any effect they follow the diagonal.", partial(_qq, tested)),
        Plot(
            "Leading features",
            "Hazard ratios for one unit, with Wald's 95% limits and the calibrated p-value.",
            partial(_forest, rows=best, column="pval_calibrated"),
            (8, 0.9 + 0.26 * len(best)),
        ),
    ]
    for feature, name in zip(best["feature"][:_BEST], best["label"], strict=False):
        values = matrix.values[matrix.features.index.get_loc(feature)]
        cut = min(np.nanmedian(values), values[values < np.nanmax(values)].max())
        is_call = np.isin(values[~np.isnan(values)], (0, 1)).all()
        low, high = ("0", "1") if is_call else (f"≤ {cut:.3g}", f"> {cut:.3g}")
        groups = [(low, values <= cut, style.BLUE), (high, values > cut, style.RED)]
        caption = "Not adjusted. A feature that was chosen for its p-value looks better than it is."
        own = partial(draw, groups=groups, title=style.shorten(name), limits=choices.limits)
        sections.append(Plot(f"Survival by {name}", caption, own, (4.8, 4)))
    return [*sections, Table("Features", "From features.tsv.", table.filter(shown))]


def _qq(table: pd.DataFrame, figure: "Figure") -> None:
    axes = figure.subplots()
    kinds = (("pval", "Wald", style.GREY), ("pval_calibrated", "calibrated", style.BLUE))
    for column, name, colour in kinds:
        observed = -np.log10(np.sort(table[column].dropna()).clip(1e-300))
        expected = -np.log10((np.arange(len(observed)) + 0.5) / len(observed))
        axes.scatter(expected, observed, color=colour, label=name, s=8, linewidths=0)
    axes.axline((0, 0), slope=1, color=style.GREY, linestyle="--", linewidth=0.8)
    axes.legend(markerscale=2)
    axes.set(xlabel="Expected −log10 p", ylabel="Observed −log10 p")


def _methods(cohort: Cohort, model: Model | None, tested: int | None, choices: Choices) -> str:
    groups, strata = cohort.groups, in_words(cohort.strata_names)

    def patients(own: Booleans) -> str:
        events = int(cohort.events[own].sum())
        return f"{plural(int(own.sum()), 'patient')} with {plural(events, 'event')}"

    grouped, everyone = patients(groups.codes >= 0), patients(np.ones(len(cohort.times), bool))
    sentences = [
        f"The survival of {grouped} was estimated by the product-limit method (Kaplan and Meier "
        "1958).",
        f"Its 95% limits were computed from Greenwood's variance on the {choices.limits} scale.",
    ]
    if groups.name is not None:
        cuts = ", ".join(f"{cut:.4g}" for cut in groups.cuts)
        sentences.append(
            f"The {len(groups.levels)} groups of {groups.name}{cuts and f' (split at {cuts})'} "
            f"were compared by the log-rank test (Mantel 1966){strata and f' within {strata}'}."
        )
    cox = f"(Cox 1972; {choices.ties.capitalize()}'s ties{strata and f'; stratified by {strata}'})"
    if model is not None:
        sentences.append(
            f"A proportional hazards model {cox} of {', '.join(model.covariates.terms)} was fitted "
            f"to {everyone if cohort.covariates else grouped}, and its assumption was checked by "
            "score tests (Grambsch and Therneau 1994)."
        )
    if tested is not None:
        where = "added to that model" if cohort.covariates else f"fitted alone in a Cox model {cox}"
        sentences += [
            f"Each of {plural(tested, 'feature')} was {where}{_SCALES.get(cohort.scale, '')}, on "
            "the patients that had a value for it.",
            f"Likelihood ratio p-values below {CHECKED_BELOW:g} were raised to the saddlepoint "
            "p-value of the score (Bi et al. 2020) where that was larger, and false discovery "
            "rates were computed from them (Benjamini and Hochberg 1995).",
        ]
    return " ".join(sentences)

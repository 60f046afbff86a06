"""Kaplan-Meier curves, log-rank tests, a Cox model, and a Cox screen of every feature."""

from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.errors import examples, plural, require
from megabase.core.notices import notify, say
from megabase.core.options import (
    Column,
    Duplicates,
    Fdr,
    IdPrefix,
    Layer,
    Names,
    Option,
    Select,
    as_list,
)
from megabase.core.progress import progress
from megabase.expression._survival.cohort import Cohort, load_cohort, of_groups
from megabase.expression._survival.report import survival_page
from megabase.expression._survival.tables import (
    ALL,
    LOG_RANK,
    PROPORTIONAL,
    TEST_COLUMNS,
    Model,
    cox_model,
    curve_tables,
    feature_table,
)
from megabase.expression.results import SurvivalResult
from megabase.kernels.cox import RiskSets
from megabase.report import write_report
from megabase.report.plots import time_ticks
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.stats.cox import fit_cox
from megabase.stats.cox_screen import screen
from megabase.study.matrix import Matrix, matrix_input
from megabase.study.options import (
    Count,
    Formula,
    MatrixInput,
    SamplesInput,
    Strand,
    TranscriptMap,
    Values,
    choices_of,
)
from megabase.study.own_results import in_folder

_TABLES = ("curves", "at_risk", "groups", "tests", "cox", "features")
_MOST_TICKS = 1000


@analysis("expression survival")
def survival(
    matrix: MatrixInput | None = None,
    *,
    samples: SamplesInput,
    time: Column,
    event: Column,
    design: Formula | None = None,
    by: Column | None = None,
    quantiles: Annotated[int | None, Option(least=2, most=10)] = None,
    strata: Annotated[Names, Option(metavar="COLUMN,...")] = None,
    ties: Annotated[str, Option(choices=("efron", "breslow"))] = "efron",
    limits: Annotated[str, Option(choices=("log", "log-log"))] = "log",
    time_step: Annotated[float | None, Option(above=0)] = None,
    time_transform: Annotated[str, Option(choices=("km", "rank", "identity"))] = "km",
    values: Values = "auto",
    min_carriers: Count = 3,
    fdr: Fdr = 0.05,
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    strand: Strand = "unstranded",
    transcript_map: TranscriptMap = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> SurvivalResult:
    """Relate survival to groups, covariates and every feature: curves, log-rank and Cox models.

    The numbers are those of R's survfit, survdiff, coxph and cox.zph, and times of zero are kept.
    With a matrix, each feature is added to the design in turn, on the patients that have it.

    Args:
        matrix: Features to screen: expression, mutations, exposures or scores, either way up, or
            the folder of the run that wrote them.
        time: The sheet's survival times. Two columns, with a comma, are the time of the event and
            of the last follow-up.
        event: Its column of events: 1 or 0, true or false, dead or alive, R's 2 or 1, or
            cBioPortal's 1:DECEASED.
        design: The Cox model, such as '~ age + stage + TP53', of the sheet's columns and the
            matrix's features, with backticks round a name such as HLA-A. The screen is adjusted
            for it. Default: a model of the groups alone, and an unadjusted screen.
        by: A column or feature whose groups get curves and a log-rank test. A measurement is split
            at its median.
        quantiles: Split the numbers of --by into this many groups of equal size.
        strata: Columns whose groups each have their own baseline hazard, in all tests and models.
            strata(COLUMN) in the design does the same.
        ties: How the Cox models treat events at the same time: efron or breslow.
        limits: The scale of the curves' 95% limits: log or log-log.
        time_step: The distance between the times with numbers at risk. Default: a round one.
        time_transform: The scale of time in the test of proportional hazards: km, rank or identity.
        min_carriers: A feature with the same value in all but fewer patients than this gets its
            estimate, but no part in the false discovery rate.
        fdr: The false discovery rate at which features are counted and drawn as significant.

    Returns:
        The `curves`, the numbers `at_risk`, the `groups` with their medians, the `tests`, the
        `cox` model's coefficients, and the screen's `features`. There, `pval` is Wald's as in R,
        and `fdr` comes from `pval_calibrated`, which also holds for skewed and rare features.

    Warning:
        Each patient must have one sample, measured at time zero, and censoring must say nothing of
        the risk. Competing events count as censored. The curves of a feature that the screen chose
        overstate its effect.

    References:
        Kaplan and Meier (1958), Journal of the American Statistical Association 53:457. Mantel
        (1966), Cancer Chemotherapy Reports 50:163. Cox (1972), Journal of the Royal Statistical
        Society B 34:187. Grambsch and Therneau (1994), Biometrika 81:515. Bi et al. (2020),
        American Journal of Human Genetics 107:222. Benjamini and Hochberg (1995), Journal of the
        Royal Statistical Society B 57:289.

    Example:
        >>> result = megabase.expression.survival(
        ...     "rna.tsv", samples="clinical.tsv", time="months", event="death", design="~ age"
        ... )
        >>> hits = result.features.query("fdr <= 0.05")
    """
    require(quantiles is None or by is not None, "--quantiles splits the numbers of --by. Give it.")
    matrix = in_folder(matrix) if as_list(matrix) else None
    recorded = None if matrix is None else matrix_input(matrix)
    with start_run([f"{name}.tsv" for name in _TABLES], matrix=recorded) as run:
        with run.timed("Reading"):
            cohort = load_cohort(run, matrix, samples, choices_of(run))
        run.keep_small_on_cpu(0 if cohort.matrix is None else cohort.matrix.values.size)
        ticks = time_ticks(cohort.times.max(), time)
        if time_step is not None:
            count = cohort.times.max() // time_step + 1
            require(count <= _MOST_TICKS, f"--time-step {time_step:g} gives {count:,.0f} times.")
            ticks = time_step * np.arange(count)
        tables, tests = curve_tables(cohort, limits, ticks)
        model, covariates, own = None, cohort.covariates, np.ones(len(cohort.times), bool)
        if covariates is None and by is not None:
            covariates, own = of_groups(cohort.groups), cohort.groups.codes >= 0
        if covariates is not None:
            model = cox_model(cohort, covariates, own, ties, time_transform, run.backend)
            tables["cox"], tests = model.table, tests + model.tests
        tables["tests"] = pd.DataFrame(tests, columns=TEST_COLUMNS)
        if cohort.matrix is not None:
            tables["features"] = _screen(run, cohort, cohort.matrix, ties, min_carriers)
        for name, table in tables.items():
            run.write_table(f"{name}.tsv", table)
        result = SurvivalResult(**dict.fromkeys(_TABLES) | tables, record=run.record)
        _summarise(run, cohort, model, result, fdr)
        write_report(run, lambda: survival_page(run, cohort, model, result, ticks))
        return result


def _screen(run: Run, cohort: Cohort, matrix: Matrix, ties: str, min_carriers: int) -> pd.DataFrame:
    sets = RiskSets.of(cohort.times, cohort.events, cohort.strata, efron=ties == "efron")
    design = (
        np.empty((len(sets.order), 0)) if cohort.covariates is None else cohort.covariates.values
    )
    with run.timed("Screen"), progress("Cox models", len(matrix.values)) as advance:
        found = screen(fit_cox(sets, design, run.backend), matrix.values, run.backend, advance)
    return feature_table(matrix, found, min_carriers)


def _summarise(
    run: Run, cohort: Cohort, model: Model | None, result: SurvivalResult, fdr: float
) -> None:
    tests, events = result.tests, int(cohort.events.sum())
    run.summarise(samples=len(cohort.times), events=events)
    say(f"{plural(len(cohort.times), 'patient')}, {plural(events, 'event')}.")
    for pval in tests["pval"][tests["test"] == LOG_RANK]:
        run.summarise(log_rank_pval=pval)
        say(f"Log-rank test of {cohort.groups.name}: p = {pval:.3g}.")
    if model is not None:
        run.summarise(log_likelihood=model.fit.fit.likelihood[0], concordance=model.concordance)
        say(
            f"Cox model: likelihood ratio p = {model.tests[0][4]:.3g}, C = {model.concordance:.3f}."
        )
        steady = tests[(tests["test"] == PROPORTIONAL) & (tests["term"] != ALL)]
        if len(changing := steady["term"][steady["pval"] < 0.05 / len(steady)]):
            notify(
                f"The effect of {examples(changing)} changes with time, so its hazard ratio is an "
                "average. If it is only adjusted for, move it to --strata."
            )
    if result.features is not None:
        tested, found = (int((result.features["fdr"] <= at).sum()) for at in (1, fdr))
        run.summarise(tested=tested, significant=found)
        say(f"{found:,} of {plural(tested, 'feature')} go with survival at FDR {fdr:g}.")

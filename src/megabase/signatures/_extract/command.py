"""De novo extraction of mutational signatures."""

from dataclasses import replace
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.errors import examples, plural, require
from megabase.core.notices import notify, say
from megabase.core.options import Input, Option
from megabase.io.tables.table import Source, describe
from megabase.kernels.spaces import product_type
from megabase.report import write_report
from megabase.runtime.analysis import analysis, current_call
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.runtime.units import Needs, Part
from megabase.signatures._extract.report import extraction_methods, extraction_page
from megabase.signatures._extract.restart import Restart, choose_run
from megabase.signatures.catalog import match_catalog, read_catalog, read_counts, shared_channels
from megabase.signatures.nmf.engine import NO_COMPONENT, fit_memory
from megabase.signatures.nmf.model import Settings
from megabase.signatures.nmf.restarts import mention_unstable, read_sweep, restart_seed, stability
from megabase.signatures.opportunities import genome_weights, read_opportunities, reweigh
from megabase.signatures.options import (
    DEFAULT,
    FEW_COUNTS,
    LIKELIHOODS,
    CatalogInput,
    CountsInput,
    Dispersion,
    GenomeInput,
    MaxComponents,
    MaxIter,
    OpportunitiesInput,
    Positive,
    RegionsInput,
    Runs,
    Tolerance,
)
from megabase.signatures.results import ExtractResult

OVERDISPERSED = "negative-binomial"
_TABLES = ("signatures.tsv", "exposures.tsv", "summary.tsv", "runs.tsv", "run_signatures.parquet")
_IN_GENOME = "signatures_genome.tsv"
_RUNS = 10
_MOMENTUM = 0.9
# In either letter case, so `Settings` checks it.
_Prior = Annotated[str, Option(record=str.lower)]


@analysis("signatures extract", scales=True)
def extract(
    matrix: CountsInput,
    *,
    catalog: CatalogInput | None = None,
    likelihood: Annotated[str, Option(choices=(OVERDISPERSED, *LIKELIHOODS))] = OVERDISPERSED,
    max_components: MaxComponents | None = None,
    runs: Runs | None = None,
    sweep: Annotated[Source | None, Input()] = None,
    prior_w: _Prior = DEFAULT.prior,
    prior_h: _Prior = DEFAULT.prior,
    a: Positive = DEFAULT.a,
    b: Positive | None = None,
    phi: Positive = DEFAULT.phi,
    dispersion: Dispersion | None = None,
    momentum: Annotated[float, Option(least=0, below=1)] | None = None,
    max_iter: MaxIter = DEFAULT.max_iter,
    tolerance: Tolerance | None = None,
    opportunities: OpportunitiesInput = None,
    genome: GenomeInput = None,
    regions: RegionsInput = None,
    **options: Unpack[RunOptions],
) -> ExtractResult:
    """Find the signatures in a matrix of counts, and how many there are.

    NMF with automatic relevance determination starts with too many, and removes those that the
    data do not need. The best of several restarts is kept.

    Args:
        catalog: Known signatures, as COSMIC gives them, to name the ones found.
        likelihood: negative-binomial allows for noise beyond Poisson's. poisson and gaussian are
            SignatureAnalyzer's models.
        max_components: Signatures to start with. Default: 60; 96 in SignatureAnalyzer's models.
        runs: Restarts. Default: 10, or one for each row of --sweep.
        sweep: A table with a row for each setting to try, in any of the columns a, b, phi, K0 (or
            max_components), prior_w, prior_h and label. An empty cell or None keeps the command's
            value.
        prior_w: Prior on the signatures: l1 (exponential) or l2 (half-normal).
        prior_h: Prior on the exposures: l1 or l2.
        a: Shape of the prior on a signature's relevance.
        b: Scale of the prior on a signature's relevance. Default: from the mean count.
        phi: The evidence asked of each signature: below 1 finds more, and above 1 fewer.
        momentum: Go on by this share of each step, and start from rest whenever the objective has
            risen. 0 gives the plain updates. Default: 0.9; 0 in SignatureAnalyzer's models.
        tolerance: Stop at this relative change. Default: 1e-4; 1e-6 in SignatureAnalyzer's models.

    Returns:
        The best run's signatures and exposures, each signature's stability, and a row for each run.

    Warning:
        Signatures that vary together across the samples cannot be told apart, and a small cohort
        gives blends. Check `stability`; for a few samples use `assign`.

    References:
        Tan and Févotte (2013), IEEE TPAMI 35:1592. Kim et al. (2016), Nature Genetics 48:600.
        Taylor-Weiner et al. (2019), Genome Biology 20:228.

    Example:
        >>> result = megabase.signatures.extract("counts.tsv", catalog="cosmic.txt")
        >>> stable = result.summary.query("stability >= 0.8")
    """
    overdispersed = likelihood == OVERDISPERSED
    require(
        overdispersed or dispersion is None, f"--dispersion needs --likelihood {OVERDISPERSED}."
    )
    base = Settings.among(
        current_call.get().arguments,
        likelihood="poisson" if overdispersed else likelihood,
        prior_w=prior_w.lower(),
        prior_h=prior_h.lower(),
        dispersion=dispersion or 0.0,
        momentum=(_MOMENTUM if overdispersed else 0.0) if momentum is None else momentum,
        tolerance=(1e-4 if overdispersed else DEFAULT.tolerance)
        if tolerance is None
        else tolerance,
    )
    corrected = any(source is not None for source in (opportunities, genome, regions))
    with start_run([*_TABLES, *([_IN_GENOME] if corrected else [])]) as run:
        counts = read_counts(matrix)
        fitted = _part_to_fit(counts, describe(matrix, "counts matrix"), overdispersed)
        run.keep_small_on_cpu(fitted.size, below=FEW_COUNTS)
        known = None if catalog is None else read_catalog(catalog)
        if known is not None:
            shared_channels(counts, known)
        content = read_opportunities(opportunities, genome=genome, regions=regions)
        weights = None if content is None else genome_weights(counts.index, content)
        settings = {"run": base} if sweep is None else read_sweep(sweep, base)[1]
        repeats = runs or (_RUNS if sweep is None else 1)
        parts = _restart(run, fitted, settings, repeats, overdispersed, dispersion)
        table = pd.DataFrame([part.values("row") for part in parts])
        require(bool(table["components"].any()), NO_COMPONENT)
        one_setting = len(set(settings.values())) == 1
        best = choose_run(table, overdispersed=overdispersed, one_setting=one_setting)
        table["chosen"] = table.index == best
        result = _assemble(run, counts, fitted, parts, table, known, weights)
        _write(run, result, parts, fitted.index)
        _comment(run, result, overdispersed)
        methods = extraction_methods(
            run, result, base.momentum, overdispersed=overdispersed, one_setting=one_setting
        )
        write_report(run, lambda: extraction_page(result, counts, parts, known, methods))
        return result


def _part_to_fit(counts: pd.DataFrame, name: str, overdispersed: bool) -> pd.DataFrame:
    """Without empty channels. SignatureAnalyzer's models keep empty samples, which count in C."""
    values = counts.to_numpy()
    filled = values.any(axis=0)
    require(
        filled.sum() >= 2,
        f"{name} has {plural(int(filled.sum()), 'sample')} with mutations, and signatures can be "
        "told apart only by how they differ between many. To explain a sample by known signatures, "
        "use: megabase signatures assign",
    )
    if not filled.all():
        empty = counts.columns[~filled]
        number = plural(len(empty), "sample")
        notify(f"No mutations, and so zero exposures, in {number}: {examples(empty)}")
    if overdispersed and (values % 1 != 0).any():
        notify(
            f"{name} has values that are not whole numbers. They are taken as counts, so their "
            "scale decides how many signatures are found. Give raw counts where you have them."
        )
    return counts.loc[values.any(axis=1), filled if overdispersed else counts.columns]


def _restart(
    run: Run,
    fitted: pd.DataFrame,
    sweep: dict[str, Settings],
    repeats: int,
    overdispersed: bool,
    dispersion: float | None,
) -> list[Part]:
    values = fitted.to_numpy(product_type(run.backend)).T
    staged = run.stage("matrix", np.ascontiguousarray(values))
    default = min(60, *values.shape) if overdispersed else min(96, len(fitted))
    units: list[Restart] = []
    for label, given in sweep.items():
        settings = replace(given, max_components=given.max_components or default)
        for repeat in range(1, repeats + 1):
            name, seed = f"restart-{len(units) + 1}", restart_seed(run.seed, len(units))
            own = label if repeats == 1 else f"{label}_{repeat}"
            units.append(Restart(name, own, staged, settings, overdispersed, dispersion, seed))
    each = max(fit_memory(values.shape, None, unit.settings, values.itemsize) for unit in units)
    if overdispersed:  # Its whole-matrix steps are in float64.
        each += 32 * values.size + 100 * sum(values.shape) * default
    return run.map("Fitting", units, Needs(unit=each, shared=values.nbytes))


def _assemble(
    run: Run,
    counts: pd.DataFrame,
    fitted: pd.DataFrame,
    parts: list[Part],
    runs: pd.DataFrame,
    known: pd.DataFrame | None,
    weights: pd.Series | None,
) -> ExtractResult:
    best = parts[int(runs["chosen"].argmax())]
    amounts = best.array("exposures").astype(np.float64)
    order = np.argsort(-amounts.sum(axis=0), kind="stable")
    spectra, names = best.array("signatures")[order], [f"S{k + 1}" for k in range(len(order))]
    signatures = pd.DataFrame(spectra.T, fitted.index, names).reindex(counts.index, fill_value=0.0)
    exposures = pd.DataFrame(amounts.T[order], names, fitted.columns)
    exposures = exposures.reindex(columns=counts.columns, fill_value=0.0)
    totals = exposures.sum(axis=1)
    summary = pd.DataFrame(
        {
            "mutations": totals,
            "share": totals / totals.sum(),
            "samples": ((exposures >= 0.05 * exposures.sum()) & (exposures > 0)).sum(axis=1),
            **stability(spectra, [part.array("signatures") for part in parts if part != best]),
        }
    )
    in_genome = None if weights is None else reweigh(signatures, weights)
    if known is not None:
        matches = match_catalog(signatures if in_genome is None else in_genome, known)
        summary = summary.join(matches[["closest", "cosine"]])
        names = [f"{own}-{match}" if match else str(own) for own, match in matches["match"].items()]
    summary.index = exposures.index = pd.Index(names, name="signature")
    for table in (signatures, in_genome):
        if table is not None:
            table.columns, table.index = pd.Index(names), table.index.rename("channel")
    return ExtractResult(signatures, exposures, summary, runs, in_genome, run.record)


def _write(run: Run, result: ExtractResult, parts: list[Part], channels: pd.Index) -> None:
    run.write_table("signatures.tsv", result.signatures, index=True)
    run.write_table("exposures.tsv", result.exposures, index=True)
    run.write_table("summary.tsv", result.summary, index=True)
    run.write_table("runs.tsv", result.runs)
    if result.signatures_genome is not None:
        run.write_table(_IN_GENOME, result.signatures_genome, index=True)
    everything = {
        f"{label}:{k}": spectrum
        for label, part in zip(result.runs["run"], parts, strict=True)
        for k, spectrum in enumerate(part.array("signatures"), 1)
    }
    table = pd.DataFrame(everything, channels).reindex(result.signatures.index, fill_value=0.0)
    run.write_table("run_signatures.parquet", table, index=True)


def _comment(run: Run, result: ExtractResult, overdispersed: bool) -> None:
    """Record the headline figures, and say what the user should check."""
    runs, count = result.runs, len(result.summary)
    chosen = runs[runs["chosen"]].iloc[0]
    if not runs["converged"].all():
        notify(
            f"{(~runs['converged']).sum()} of {plural(len(runs), 'run')} reached --max-iter before "
            f"the tolerance, {'but not' if chosen['converged'] else 'including'} the chosen one."
        )
    if count > (0.75 if overdispersed else 0.95) * chosen["max_components"]:
        notify(
            f"{count} of the {chosen['max_components']} components at the start were kept, so "
            "there may be more. Raise --max-components."
        )
    mention_unstable(result.summary["stability"])
    run.summarise(signatures=count, chosen_run=chosen["run"], dispersion=chosen["dispersion"])
    say(f"{plural(count, 'signature')} in the best of {plural(len(runs), 'run')}.")

"""Gene programs in single-cell counts."""

from dataclasses import replace
from typing import Annotated, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import examples, plural, require
from megabase.core.notices import notify, say
from megabase.core.options import Duplicates, Input, Layer, Option, flag
from megabase.io.cells import Cells, write_annotated
from megabase.io.tables.table import Source, describe
from megabase.report import write_report
from megabase.runtime.analysis import analysis, current_call
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import began_without, start_run
from megabase.runtime.units import Part
from megabase.signatures._programs.batches import (
    Weights,
    batch_codes,
    batch_factors,
    gene_weights,
    projected_factors,
)
from megabase.signatures._programs.fit import (
    fit_bytes,
    most_confirmed_run,
    refine,
    run_restarts,
    typical_run,
)
from megabase.signatures._programs.genes import listed_genes, variable_genes
from megabase.signatures._programs.growth import MOMENTUM, amounts_of, with_shared_states
from megabase.signatures._programs.report import programs_page
from megabase.signatures._programs.saved import (
    GENES,
    PROGRAMS,
    Saved,
    read_saved,
    saved_input,
    shared_genes,
    weighted_spectra,
)
from megabase.signatures._programs.tables import assemble
from megabase.signatures.nmf.model import Settings
from megabase.signatures.nmf.restarts import mention_unstable, stability
from megabase.signatures.options import DEFAULT, MaxComponents, MaxIter, Positive, Runs, Tolerance
from megabase.signatures.results import ProgramsResult
from megabase.study.cell_labels import cell_labels
from megabase.study.matrix import load_cells
from megabase.study.options import CellLabels, CellSelect, CellsInput, choices_of
from megabase.study.scale import require_counts

USAGE, ANNOTATED, MARKERS = "usage.parquet", "usage.h5ad", "markers.tsv"
SUMMARY, RUNS = "summary.tsv", "runs.tsv"
_OF_A_SEARCH = ("method", "top", "genes", "max_components", "runs", "search_cells", "phi")
_NO_PROGRAM = "The fit kept no program: the prior outweighs the data. Lower --phi, or raise --top."


@analysis("signatures programs", scales=True)
def programs(
    cells: CellsInput,
    *,
    layer: Layer = None,
    method: Annotated[str, Option(choices=("auto", "grow", "ard"), earlier="ard")] = "auto",
    samples: CellLabels = None,
    select: CellSelect = None,
    batch: Annotated[str | None, Option(metavar="COLUMN")] = None,
    project: Annotated[Saved | None, Input(metavar="DIR", record=saved_input)] = None,
    top: Annotated[int, Option(least=2, most=1_000_000_000)] = 2000,
    genes: Annotated[Source | None, Input()] = None,
    max_components: MaxComponents = 64,
    runs: Runs = 3,
    search_cells: Annotated[int, Option(least=100, most=1_000_000_000)] = 20_000,
    phi: Positive = DEFAULT.phi,
    max_iter: MaxIter = 1000,
    tolerance: Tolerance = 1e-3,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> ProgramsResult:
    """Find gene programs in single cells, and each cell's usage of them.

    The model is Poisson NMF. Automatic relevance determination finds the large programs, and rare
    types and states are added where the residuals show them.

    Args:
        method: grow adds rare types and states to the large programs. ard stops at the large
            ones, which is quicker and suits a first division into lineages. auto is grow, but ard
            in a run that release 0.1.0 began.
        batch: A label of the cells, such as their run, whose effects stay out of the programs.
        project: The folder of an earlier run: give these cells' usage of its programs.
        top: How many of the most variable genes to fit.
        genes: A list of IDs or symbols to fit, in place of the most variable genes.
        max_components: The most programs to find.
        search_cells: The restarts see at most this many cells. All cells then refine the result.
            Raise it to find rarer types.
        phi: Divides the log likelihood, so a larger value keeps fewer programs, and a smaller one
            gives finer ones.

    Returns:
        The programs, each cell's usage, each program's markers, and its stability across restarts.

    Warning:
        Batches, donors and ambient RNA give programs too, and `batch` also removes a treatment that
        goes with it. A program of very few cells can be missed when the restarts see a sample.

    References:
        Tan and Févotte (2013), IEEE TPAMI 35:1592. Lause, Berens and Kobak (2021), Genome Biology
        22:258, for the variable genes.

    Example:
        >>> result = megabase.signatures.programs("cells.h5ad", layer="counts")
        >>> main_program = result.usage.idxmax(axis=1)
    """
    call = current_call.get()
    if method == "auto":
        method = "ard" if began_without("method") else "grow"
    outputs = [PROGRAMS, GENES, USAGE, ANNOTATED, MARKERS, SUMMARY, RUNS]
    with start_run(outputs, method=method) as run:
        with run.timed("Reading"):
            data = load_cells(run, cells)
            require_counts(data.matrix, describe(cells, "cell matrix"))
            labels = cell_labels(run, cells, data.cells, samples).sort_index()
            if len(labels) < len(data.cells):
                kept = labels.index.to_numpy()
                data = replace(data, matrix=data.matrix[kept], cells=data.cells[kept])
            batches = batch_codes(labels, batch)
        histories: list[pd.DataFrame] = []
        if project is not None:
            require(run.settings.shard is None, "--project is one step. Leave out --shard.")
            if unused := [flag(name) for name in _OF_A_SEARCH if name in call.given]:
                notify(f"--project fits no programs, so has no use for {', '.join(unused)}.")
            result = _projected(run, data, project, batches)
        else:
            if genes is None:
                data = _with_genes(
                    run, data, variable_genes(data, top, batches, rare=method == "grow")
                )
            else:
                data = _with_genes(run, data, listed_genes(data, genes))
            settings = Settings.among(call.arguments, momentum=MOMENTUM)
            result, histories = _searched(run, data, batches, settings)
            run.write_table(PROGRAMS, result.programs, index=True)
            run.write_table(GENES, result.genes, index=True)
            run.write_table(RUNS, result.runs)
        _write_usage(run, result, labels := labels.set_axis(data.cells))
        write_report(run, lambda: programs_page(run, result, histories, labels))
        return result


def _searched(
    run: Run, data: Cells, batches: Integers, settings: Settings
) -> tuple[ProgramsResult, list[pd.DataFrame]]:
    choices = choices_of(run)
    grows = choices.method == "grow"
    # In the order of their IDs, so that the order in the file does not matter.
    rows, columns = _searched_cells(data, choices.search_cells, run.seed), data.genes.argsort()
    run.require_memory(4 * data.matrix.nnz, "Weighting the genes", "lower --top")
    factors = np.ones((batches.max() + 1, len(columns)))
    if len(factors) > 1:
        with run.timed("Batches"):
            sample = data.matrix[rows][:, columns]
            factors[:, columns] = batch_factors(
                sample, batches[rows], len(factors), run.backend, run.seed
            )
    weights = gene_weights(data.matrix, factors, batches)
    weighted = weights.apply(data.matrix)
    own = weights.of(rows, columns) if grows else None
    parts = run_restarts(run, weighted[rows][:, columns], settings, choices.runs, own)
    table = pd.DataFrame([part.values("summary") for part in parts])
    restarts = [part.array("spectra")[:, np.argsort(columns)] for part in parts]
    chosen = most_confirmed_run(table, restarts) if grows else typical_run(table)
    table["chosen"] = table.index == chosen
    _comment(table.iloc[chosen], choices.max_components)
    spectra, amounts = _all_cells(
        run, weighted, rows, restarts.pop(chosen), parts[chosen], settings
    )
    steadiness = stability(spectra, restarts)
    if grows:
        spectra = with_shared_states(spectra, amounts)
        del amounts
        amounts = _amounts(run, weighted, spectra)
    del weighted
    result = assemble(run, data, spectra, weights.genes, amounts, steadiness)
    mention_unstable(result.summary.set_index("program")["stability"])
    return replace(result, runs=table), [part.table("history") for part in parts]


def _projected(run: Run, data: Cells, source: Saved, batches: Integers) -> ProgramsResult:
    saved, genes = read_saved(source)
    columns, rows = shared_genes(data, saved, genes)
    data = _with_genes(run, data, columns)
    _searched_cells(data, len(data.cells), run.seed, least=1)
    run.require_memory(4 * data.matrix.nnz, "Weighting the genes")
    factors = np.ones((batches.max() + 1, len(rows)))
    if "weight" in genes:
        saved_weights = genes["weight"].to_numpy()
    else:
        notify("These programs have no gene weights, so the weights are those of the new cells.")
        saved_weights = np.ones(len(saved))
        saved_weights[rows] = gene_weights(data.matrix, factors, batches).genes
    spectra = weighted_spectra(saved, saved_weights)[:, rows]
    weights = Weights(saved_weights[rows], factors, batches)
    if choices_of(run).batch is not None:
        weights = projected_factors(data.matrix, spectra, weights, run.backend)
    is_seen = spectra.any(axis=1)
    amounts = _amounts(run, weights.apply(data.matrix), spectra) * is_seen
    return assemble(run, data, spectra, weights.genes, amounts, {}, saved.columns)


def _amounts(run: Run, weighted: sparse.csr_array, spectra: Floats) -> Floats:
    settings = Settings(max_components=len(spectra), momentum=MOMENTUM)
    run.require_memory(fit_bytes(weighted, settings, run.backend), "Each cell's usage")
    with run.timed("Usage"):
        return amounts_of(weighted, spectra, run.backend)


def _write_usage(run: Run, result: ProgramsResult, labels: pd.DataFrame) -> None:
    usage = result.usage
    run.write_table(USAGE, usage, index=True)
    run.write_table(MARKERS, result.markers)
    run.write_table(SUMMARY, result.summary)
    if run.settings.output is not None:
        values = usage.to_numpy()
        codes = np.where(values.any(axis=1), values.argmax(axis=1), -1)
        obs = labels.assign(main_program=pd.Categorical.from_codes(codes, usage.columns))
        write_annotated(values, obs, result.summary.set_index("program"), run.path(ANNOTATED))
    run.summarise(cells=len(usage), genes=len(result.programs), programs=usage.shape[1])
    done = "Found" if len(result.runs) else "Fitted the usage of"
    say(f"{done} {plural(usage.shape[1], 'program')} in {plural(len(usage), 'cell')}.")


def _with_genes(run: Run, data: Cells, kept: Integers) -> Cells:
    if len(kept) == len(data.genes):
        return data
    run.require_memory(8 * data.matrix.nnz * len(kept) // len(data.genes), "Selecting genes")
    return replace(
        data, matrix=data.matrix[:, kept], genes=data.genes[kept], symbols=data.symbols[kept]
    )


def _searched_cells(data: Cells, most: int, seed: int, least: int = 2) -> Integers:
    is_filled = data.matrix.sum(axis=1) > 0
    require(is_filled.sum() >= least, "Too few cells have counts in the chosen genes.")
    if len(empty := data.cells[~is_filled]):
        notify(
            f"No counts in the chosen genes, so zero usage, in {plural(len(empty), 'cell')}: "
            f"{examples(empty)}."
        )
    order = data.cells.argsort()
    rows: Integers = order[is_filled[order]]
    if len(rows) <= most:
        return rows
    notify(f"The restarts see {most:,} of the {len(rows):,} cells (--search-cells).")
    return rows.take(np.sort(np.random.default_rng(seed).choice(len(rows), most, replace=False)))


def _comment(chosen: pd.Series, max_components: int) -> None:
    require(chosen["programs"] > 0, _NO_PROGRAM)
    if chosen["programs"] == max_components:
        notify(f"All {max_components} programs were kept. Raise --max-components to allow more.")
    if not chosen["converged"]:
        notify(f"The fit had not converged after {chosen['iterations']} iterations (--max-iter).")


def _all_cells(
    run: Run,
    matrix: sparse.csr_array,
    rows: Integers,
    spectra: Floats,
    part: Part,
    settings: Settings,
) -> tuple[Floats, Floats]:
    searched = part.array("amounts")
    if len(rows) < np.count_nonzero(matrix.sum(axis=1)):
        shares = searched.sum(axis=0) if choices_of(run).method == "ard" else None
        spectra, amounts = refine(run, matrix, spectra, shares, settings)
        require(len(spectra) > 0, _NO_PROGRAM)
        return spectra, amounts
    amounts = np.zeros((matrix.shape[0], len(spectra)), searched.dtype)
    amounts[rows] = searched
    return spectra, amounts

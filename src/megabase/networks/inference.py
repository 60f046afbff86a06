"""One network from all samples: what PANDA, PUMA and SPIDER share."""

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import InputError
from megabase.core.notices import notify, say
from megabase.core.progress import progress
from megabase.io.writing import write_matrix
from megabase.kernels.spaces import product_type
from megabase.networks import results
from megabase.networks.checkpoints import Checkpoint
from megabase.networks.coexpression import STRIP_ROWS, Correlation, strips
from megabase.networks.fitting import Fit, Size, fit, is_close_call
from megabase.networks.method import Method
from megabase.networks.problem import (
    Measurements,
    Problem,
    load_problem,
    read_measurements,
    report_undefined,
)
from megabase.networks.report import network_page
from megabase.networks.request import split_arguments
from megabase.networks.results import CONVERGENCE, NETWORK_FILES, TOP_EDGES, NetworkResult
from megabase.report import write_report
from megabase.runtime.analysis import current_call
from megabase.runtime.run import Run
from megabase.runtime.start import start_run

# With the Tanimoto similarity a fit takes about this many steps, divided by alpha.
_USUAL_STEPS = 4.3
FEW_PRODUCTS = 10**9
FEWER_GENES = "use fewer genes, as with --mode intersection"
NO_LEAPS = "--fast could not keep to its error on these inputs, so every step was computed."


def infer(command: str) -> NetworkResult:
    """Run `panda`, `puma` or `spider`, with the arguments of the call that is under way."""
    arguments = current_call.get().arguments
    request, method = split_arguments(arguments, spider=command == "spider")
    layout = arguments["format"]
    with start_run([NETWORK_FILES[layout], TOP_EDGES, CONVERGENCE]) as run:
        with run.timed("Reading"):
            measured, problem = read_measurements(run, request), None
            if request.has_prior:
                problem = load_problem(request, measured, lambda s: require_room(run, s, method))
        if problem is None:
            network, prior, changes = _coexpression(run, measured), None, []
        else:
            found = fit_problem(run, problem, method, arguments["checkpoint_every"])
            network = results.labelled(found.network, problem.genes, problem.regulators)
            prior, changes = problem.prior, found.changes
        top = results.top_edge_table(network, prior, arguments["top_edges"])
        trace = results.convergence_table(changes)
        with run.timed("Writing"):
            if layout == "parquet":
                write_network(run, network)
            else:
                table = results.edge_table(network, prior) if layout == "edges" else network
                run.write_table(NETWORK_FILES[layout], table, index=layout != "edges")
            run.write_table(TOP_EDGES, top)
            if changes:
                run.write_table(CONVERGENCE, trace)
        converged = not changes or bool(changes[-1] <= method.tolerance)
        run.summarise(genes=len(network), steps=len(changes), converged=converged)
        write_report(
            run, lambda: network_page(run, command, problem, network, top, changes, method)
        )
        return NetworkResult(network, top, trace, converged, run.record)


def write_network(run: Run, network: pd.DataFrame) -> None:
    path = run.path(NETWORK_FILES["parquet"])
    if run.settings.output is not None:
        write_matrix(network, path)


def require_room(run: Run, size: Size, method: Method) -> None:
    """Refuse a fit that the memory budget or the GPU cannot hold."""
    run.keep_small_on_cpu(size.regulators * size.genes**2, below=FEW_PRODUCTS)
    priors = (8 + np.dtype(product_type(run.backend)).itemsize) * size.genes * size.regulators
    run.require_memory(
        priors + size.host_bytes(method, run.backend), f"A network of {size}", FEWER_GENES
    )
    size.require_device(method, run.backend)


def fit_problem(run: Run, problem: Problem, method: Method, checkpoint_every: float) -> Fit:
    """Fit in this process, with progress and checkpoints."""
    method.warn()
    run.begin()
    run.summarise(regulators=len(problem.regulators), samples=len(problem.samples))
    checkpoint = None
    if run.settings.output is not None:
        checkpoint = Checkpoint(run.scratch / "fit.checkpoint", checkpoint_every)
    usual = min(round(_USUAL_STEPS / method.alpha), method.step_limit)
    first = problem.start(product_type(run.backend))
    total = usual if method.metric == "tanimoto" else None
    with run.timed("Passing messages"), progress("Passing messages", total) as advance:
        shown = 0

        def watch(changes: list[float]) -> None:
            nonlocal shown
            reached = max(min(len(changes), total or len(changes)), shown)  # A fit may restart.
            advance(reached - shown)
            shown = reached

        found = fit(first, method, run.backend, checkpoint, watch)
    steps, change = len(found.changes), found.changes[-1]
    if change > method.tolerance:
        notify(f"Stopped at the limit of {steps} steps without converging: change {change:.3g}.")
    else:
        say(f"Converged in {steps} steps.")
    if found.schedule is not None:
        computed, error = len(found.schedule.computed), found.schedule.error
        say(f"Computed {computed} of the {steps} steps. Estimated largest error: {error:.0e}.")
        run.summarise(computed_steps=computed, estimated_error=error)
    elif method.leaps:
        notify(NO_LEAPS)
    if found.schedule is None and is_close_call(found.changes, method, run.backend):
        notify(
            "The change came within rounding of the tolerance, so --precision double may stop one "
            "step sooner or later."
        )
    return found


def _coexpression(run: Run, measured: Measurements | None) -> pd.DataFrame:
    if measured is None:
        raise InputError("Give the expression, --motif, or both.")
    genes, dtype = list(measured.table.index), product_type(run.backend)
    count = len(genes)
    run.summarise(samples=len(measured.samples))
    # The matrix, its copy for writing, and at worst the labels of an edge list.
    needed = count * (count * (2 * np.dtype(dtype).itemsize + 8) + 24 * STRIP_ROWS)
    run.require_memory(needed, f"The co-expression of {count:,} genes", "use fewer genes")
    notify("No --motif was given, so the network is the genes' Pearson correlation.")
    report_undefined(measured.table, measured.name)
    matrix: Floats = np.empty((count, count), dtype)
    for rows, strip in strips(Correlation.of(measured.table.to_numpy()), count, run.backend):
        matrix[rows] = strip
    return results.labelled(matrix, genes, genes)

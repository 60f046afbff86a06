"""netZooPy's two commands, run on megabase's engine."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from megabase.compat.netzoopy import files
from megabase.core.errors import require, require_choice
from megabase.kernels.spaces import product_type
from megabase.networks.inference import fit_problem, require_room
from megabase.networks.leave_one_out import Found, Job, choose_samples
from megabase.networks.method import Method
from megabase.networks.options import LEARNING_RATE, MODES
from megabase.networks.problem import Measurements, Problem, load_problem, read_measurements
from megabase.networks.request import Request
from megabase.networks.results import labelled, read_network
from megabase.networks.sample_fits import SAMPLE_FILE
from megabase.runtime.run import Run
from megabase.runtime.start import open_run

Flags: TypeAlias = Mapping[str, Any]
_TARGETING = {"gene_targeting": "genes", "tf_targeting": "regulators"}


def run_panda(flags: Flags) -> None:
    request, method = _request(flags), Method(flags["alpha"])
    with _run(flags, flags["out"].parent) as run:
        measured = _background(run, request, flags["start"], flags["end"], "--start and --end")
        problem = load_problem(request, measured, lambda size: require_room(run, size, method))
        found = fit_problem(run, problem, method, math.inf)
        _write_panda(flags, problem, labelled(found.network, problem.genes, problem.regulators))


def run_lioness(flags: Flags) -> None:
    require_choice("--fmt", flags["fmt"], files.FORMATS)
    require_choice("--output_type", flags["output_type"], ("network", *_TARGETING))
    singles = flags["save_single_lioness"]
    require(singles or not flags["ignore_final"], "--ignore_final needs --save_single_lioness.")
    request, method = _request(flags), Method(flags["alpha"])
    flags["out"].parent.mkdir(parents=True, exist_ok=True)
    with _run(flags, flags["out_lioness"]) as run:
        window = (flags["panda_start"], flags["panda_end"], "--panda_start and --panda_end")
        measured = _background(run, request, *window)
        chosen = _chosen(flags, measured)
        keep_edges = singles or flags["output_type"] == "network"
        problem, found = Job(run, method, chosen, keep_edges, None).regulation(request, measured)
        _write_panda(flags, problem, found.network)
        if singles:
            for position, part in zip(chosen, found.parts, strict=True):
                network = read_network(part.folder / SAMPLE_FILE)
                name = files.single_name(measured.samples[position], position, flags["fmt"])
                files.write_single(flags["out_lioness"] / name, network)
        if not flags["ignore_final"]:
            _write_combined(flags, run, problem, found, [measured.samples[i] for i in chosen])


def _request(flags: Flags) -> Request:
    require_choice("--computing", flags["computing"], ("cpu", "gpu"))
    require_choice("--mode_process", flags["mode_process"], MODES)
    LEARNING_RATE.check("alpha", flags["alpha"])
    return Request(
        expression=flags["expression"],
        motif=flags["motif"],
        ppi=flags["ppi"],
        mode=flags["mode_process"],
        remove_missing=flags["rm_missing"] and flags["mode_process"] == "legacy",
        header=flags["with_header"],
    )


@contextmanager
def _run(flags: Flags, folder: Path) -> Iterator[Run]:
    """A run whose own files go when it ends. They can be large, so they lie beside the output."""
    folder.mkdir(parents=True, exist_ok=True)
    inputs = {name: flags[name] for name in ("expression", "motif", "ppi")}
    for source in inputs.values():
        require(
            source.resolve() != flags["out"].resolve(),
            f"{source} is an input and would be replaced. Choose another output file.",
        )
    with tempfile.TemporaryDirectory(prefix=".megabase-", dir=folder) as scratch:
        options: Any = {name: flags[name] for name in ("precision", "threads", "memory", "quiet")}
        device = "cuda" if flags["computing"] == "gpu" else "cpu"
        options |= {"output": scratch, "device": device, "report": False}
        with open_run(
            "compat netzoopy", inputs=inputs, parameters={}, outputs=[], options=options
        ) as run:
            yield run


def _window(first: int, last: int | None, count: int, names: str, least: int = 1) -> range:
    last = count if last is None else last
    require(
        first >= 1 and first + least - 1 <= last <= count,
        f"{names} must take in at least {least} of the samples 1 to {count}.",
    )
    return range(first - 1, last)


def _background(
    run: Run, request: Request, first: int, last: int | None, names: str
) -> Measurements:
    measured = read_measurements(run, request)
    if measured is None:
        raise ValueError("the expression is a required flag")
    window = _window(first, last, len(measured.samples), names, least=3)
    return replace(measured, table=measured.table.iloc[:, window.start : window.stop])


def _chosen(flags: Flags, measured: Measurements) -> list[int]:
    count, numbers = len(measured.samples), flags["subset_numbers"]
    require(
        not (numbers and flags["subset_names"]),
        "Give --subset_numbers or --subset_names, not both.",
    )
    if flags["subset_names"]:
        return choose_samples(flags["subset_names"], measured, "--subset_names")
    if not numbers:
        return list(_window(flags["start"], flags["end"], count, "--start and --end"))
    words = [word.strip() for word in numbers.split(",")]
    require(
        all(word.isdecimal() and int(word) < count for word in words),
        f"--subset_numbers must be numbers from 0 to {count - 1}, separated by commas.",
    )
    return list(dict.fromkeys(map(int, words)))


def _write_panda(flags: Flags, problem: Problem, network: Any) -> None:
    files.write_panda(
        flags["out"],
        network,
        problem.prior,
        as_adjacency=flags["as_adjacency"],
        old_compatible=flags["old_compatible"],
        save_memory=flags.get("save_memory", False),
    )
    if flags["save_tmp"]:
        files.write_priors(Path("tmp"), problem)


def _write_combined(
    flags: Flags, run: Run, problem: Problem, found: Found, samples: list[str]
) -> None:
    kind = _TARGETING.get(flags["output_type"])
    rows = len(getattr(problem, kind)) if kind else problem.prior.size
    path, dtype = run.scratch / "combined.npy", product_type(run.backend)
    values = np.lib.format.open_memmap(path, "w+", dtype, (rows, len(samples)), fortran_order=True)
    for column, part in enumerate(found.parts):
        if kind:
            values[:, column] = part.array(kind)
        else:
            values[:, column] = read_network(part.folder / SAMPLE_FILE).to_numpy().ravel()
    if flags["el"].lower() == "none":
        files.write_combined(flags["out_lioness"] / f"lioness.{flags['fmt']}", values)
        return
    run.require_memory(2 * values.nbytes, "The table of --el", "leave out --el")
    genes, regulators = problem.genes, problem.regulators
    files.write_labelled(Path(flags["el"]), values, kind, genes, regulators, samples)

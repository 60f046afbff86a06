"""SignatureAnalyzer-GPU's inputs, runs and output files."""

import hashlib
import time
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from megabase.core.errors import InputError, require
from megabase.core.files import remove
from megabase.core.notices import note_dropped, notify
from megabase.io.tables.matrix import read_matrix
from megabase.io.tables.table import read_table, to_numbers
from megabase.io.text.frames import read_parquet
from megabase.io.writing import write_mask, write_table
from megabase.kernels.spaces import product_type
from megabase.runtime.backend import Backend
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import open_run
from megabase.runtime.units import Needs, Part, StagedArray
from megabase.signatures.nmf.engine import NO_COMPONENT, fit_ardnmf, fit_memory
from megabase.signatures.nmf.model import Settings
from megabase.signatures.nmf.restarts import read_sweep, restart_seed

_ACTIVE_MASS = 1e-5
_HELD_OUT_SHARE = 0.2
_RUN_OPTIONS = ("device", "threads", "memory", "precision", "seed", "workers", "quiet")
_LINE = (
    "nit={nit} K={components} obj={objective:.9g} beta_div={divergence:.9g} "
    "lambda={relevance_sum:.7g} del={change:.7g} sumW={w_sum:.7g} sumH={h_sum:.7g}"
)


@dataclass(frozen=True)
class PeerRun:
    name: str
    matrix: StagedArray
    held_out: StagedArray | None
    settings: Settings
    seed: int
    report_every: int | None
    prefix: str
    size: int = 1

    def run(self, backend: Backend, part: Part) -> None:
        started = time.perf_counter()
        fit = fit_ardnmf(
            self.matrix.load(),
            self.settings,
            backend,
            seed=self.seed,
            held_out=None if self.held_out is None else self.held_out.load(),
            checkpoint=self.matrix.path.with_name(f"{self.name}.npz"),
            observe_every=self.report_every,
            observer=self._show if self.report_every else None,
        )
        w, h = fit.scaled(_ACTIVE_MASS)
        part.save_array("W", w.T)
        part.save_array("H", h.T)
        last = fit.history.iloc[-1]
        seen, hidden = last["divergence"], last["held_out_divergence"] if self.held_out else np.nan
        results = {
            "nsigs": len(w),
            "objective_trainset": fit.objective,
            "bdiv_trainset": seen,
            "objective_valset": fit.objective + (hidden - seen) / fit.model.phi,
            "bdiv_valset": hidden,
            "times": time.perf_counter() - started,
        }
        part.save_values("results", results)
        part.save_values("converged", bool(fit.converged))

    def _show(self, row: dict[str, float]) -> None:
        print(self.prefix + _LINE.format(nit=row["iteration"] - 1, **row), flush=True)


def run_flags(flags: Namespace) -> None:
    """Do what SignatureAnalyzer-GPU does for these flags."""
    require(
        not (flags.force_use_val_set and flags.force_no_val_set),
        "Give --force_use_val_set or --force_no_val_set, not both.",
    )
    require(flags.report_frequency >= 1, "--report_frequency must be at least 1.")
    options = {name: value for name in _RUN_OPTIONS if (value := getattr(flags, name)) is not None}
    given = {name: str(value) for name, value in vars(flags).items() if name not in _RUN_OPTIONS}
    files = [file for file in (flags.data, flags.parameters_file) if file and file.is_file()]
    key = given, flags.seed, flags.precision, [file.stat().st_mtime_ns for file in files]
    # A folder of its own, which the same command resumes and no other shares.
    work = flags.output_dir / f".megabase-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
    with open_run(
        "compat signatureanalyzer",
        inputs={"data": flags.data, "parameters_file": flags.parameters_file},
        parameters=given,
        outputs=[],
        options=cast(RunOptions, {**options, "output": work, "report": False}),
    ) as run:
        _run(run, flags)
    remove(work)


def _run(run: Run, flags: Namespace) -> None:
    matrix = _prepared(_read_data(flags), flags.data)
    table, sweep = _sweep(flags)
    values = matrix.to_numpy(product_type(run.backend)).T
    masked = flags.force_use_val_set or (table is not None and not flags.force_no_val_set)
    hidden = np.zeros(matrix.shape, bool)
    if masked:
        hidden = np.random.RandomState(0).random_sample(matrix.shape) < _HELD_OUT_SHARE
    staged = run.stage("matrix", values), run.stage("held_out", hidden.T) if masked else None
    every = None if flags.quiet else flags.report_frequency
    units = [
        PeerRun(
            f"row-{i}",
            *staged,
            settings,
            restart_seed(run.seed, i),
            every,
            prefix="" if table is None else f"{label}: ",
        )
        for i, (label, settings) in enumerate(sweep.items())
    ]
    each = max(fit_memory(values.shape, None, own, values.itemsize) for own in sweep.values())
    parts = run.map("Fitting", units, Needs(unit=each, shared=2 * values.nbytes))
    mask = pd.DataFrame(~hidden, matrix.index, matrix.columns)
    for label, part in zip(sweep, parts, strict=True):
        w, h = part.array("W"), part.array("H")
        names = [f"W{k + 1}" for k in range(len(h))]
        files = {
            "W": pd.DataFrame(w, matrix.index, names),
            "H": pd.DataFrame(h, names, matrix.columns),
        }
        require(bool(names) or table is not None, NO_COMPONENT)
        for kind, own in files.items():
            write_table(own.rename_axis(""), flags.output_dir / f"{label}_{kind}.txt", index=True)
        write_mask(mask, flags.output_dir / f"{label}_mask.txt")
        if not names:
            notify(f"{label}: {NO_COMPONENT}")
        elif not part.values("converged"):
            notify(f"{label} reached --max_iter before the tolerance.")
    if table is not None:
        results = pd.DataFrame([part.values("results") for part in parts], table.index)
        kept = table.drop(columns=results.columns, errors="ignore")
        write_table(kept.join(results), flags.output_dir / "parameters_with_results.txt")


def _read_data(flags: Namespace) -> pd.DataFrame:
    if flags.parquet or flags.feather:
        try:
            frame = read_parquet(flags.data) if flags.parquet else pd.read_feather(flags.data)
        except ValueError as error:
            raise InputError(f"{flags.data} cannot be read in that format: {error}") from None
        if all(map(pd.api.types.is_numeric_dtype, frame.dtypes)):
            frame.index = frame.index.astype(str)
        return read_matrix(frame, what="matrix")
    if flags.labeled:
        return read_matrix(flags.data, what="matrix")
    try:
        table = read_table(flags.data, what="matrix", header=False)
        return pd.DataFrame({str(column): to_numbers(table, column) for column in table.columns})
    except InputError as error:
        raise InputError(
            f"{error} If the file has a header and row names, add --labeled."
        ) from None


def _prepared(matrix: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Without empty rows, and shifted to a least value of zero, as the peer fits it."""
    gaps = matrix.index[matrix.isna().any(axis=1)]
    if len(gaps):
        raise InputError(f"{path}, row {gaps[0]!r}: a value is missing. Fill it or remove the row.")
    filled = matrix.sum(axis=1) > 0
    require(bool(filled.any()), f"{path} has no row with a positive sum.")
    note_dropped("feature", "its sum is not positive", matrix.index[~filled])
    matrix = matrix[filled]
    least = matrix.to_numpy().min()
    if least:
        notify(
            f"The least value, {least:g}, was subtracted from every entry, as SignatureAnalyzer "
            "does. megabase signatures extract fits the counts as they are."
        )
    return matrix - least if least else matrix


def _sweep(flags: Namespace) -> tuple[pd.DataFrame | None, dict[str, Settings]]:
    priors = {"prior_w": flags.prior_on_W.lower(), "prior_h": flags.prior_on_H.lower()}
    base = Settings.among(
        vars(flags), max_components=flags.K0, likelihood=flags.objective, **priors
    )
    if flags.parameters_file is None:
        return None, {flags.output_dir.resolve().name: base}
    table, given = read_sweep(flags.parameters_file, base)
    for label in given:
        require(
            bool(label) and not set(label) & set("/\\"),
            f"{flags.parameters_file}: the label {label!r} cannot start a file name. Change it.",
        )
    sweep = {label: replace(settings, **priors) for label, settings in given.items()}
    if sweep != given:
        notify("As in SignatureAnalyzer-GPU, the priors are those of the flags, not of the file.")
    return table, sweep

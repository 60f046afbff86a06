"""What an analysis holds while it runs: its units, its files and its record."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from megabase.core.arrays import Array
from megabase.core.errors import InputError, require
from megabase.core.files import atomic_write, link_or_copy, remove
from megabase.core.memory import library_bytes, require_memory, resident_bytes
from megabase.core.notices import Journal, notify, say
from megabase.core.progress import progress
from megabase.core.version import VERSION
from megabase.io.writing import write_table
from megabase.runtime import record as records
from megabase.runtime.backend import FALLBACK, Backend
from megabase.runtime.cluster import least_memory, run_on_cluster
from megabase.runtime.devices import device_name
from megabase.runtime.folder import WORK, OutputFolder, parts_folder
from megabase.runtime.local import run_here
from megabase.runtime.options import Settings
from megabase.runtime.shards import merging
from megabase.runtime.units import Needs, Part, StagedArray, Unit

REPORT = "report.html"
_CORRECTED = "The manual's page of corrections says which earlier results need repeating.\n"
_LATE_LIBRARY_BYTES = 100 << 20
_FEW_VALUES = 20_000_000

# A command has nothing to return, so it need not repeat a run that its folder already holds.
keep_finished: ContextVar[bool] = ContextVar("keep_finished", default=False)


class NothingLeft(Exception):
    """A run ends well without results: its shard is done, or its folder was already complete."""


class Run:
    """What an analysis uses to run units and to write files. Made by `start_run`."""

    def __init__(
        self, settings: Settings, folder: OutputFolder, record: records.Record, notes: Journal
    ) -> None:
        self.settings, self.record, self.notes = settings, record, notes
        self.folder = folder.path
        self.seed = settings.seed
        self.scratch = (folder.path / WORK / str(record["identity"])).absolute()
        """Storage that workers share. It survives an interruption, and goes when the run ends."""
        self._output = folder
        self._backend = Backend(
            record["device"], settings.precision, settings.kernels, settings.threads
        )
        self._started = time.perf_counter()
        self._resident_at_start = resident_bytes()
        self._earlier: records.Record | None = None
        self._input_states: dict[Path, tuple[int, int] | None] = {}
        self._begun = self._resumed = self._writing = self._may_refuse = False

    @property
    def backend(self) -> Backend:
        """For work in the main process, with the memory that the inputs have left."""
        return replace(self._backend, memory=self.settings.memory - self._held())

    def keep_small_on_cpu(self, size: int, *, below: int = _FEW_VALUES) -> None:
        """Under --device auto, leave the GPU alone if the work's `size` is below a limit.

        Call it before the first computation. Starting a card takes seconds, and a small step takes
        longer to launch than to do. `size` comes from the inputs alone, so that shards agree.
        """
        if size < below and self.settings.device == "auto" and not self._backend.on_cpu:
            notify("This is a small problem, so it runs on the CPU. --device cuda takes the GPU.")
            self.settings = replace(self.settings, device="cpu")
            self._backend = replace(self._backend, device="cpu")
            self.record.update(device="cpu", device_name=device_name("cpu"))

    def require_memory(self, size: int, work: str, advice: str = "") -> None:
        """Refuse now if `size` more bytes would not fit the budget."""
        require_memory(self._held() + size, self.settings.memory, work, advice)

    def stage(self, name: str, array: Array) -> StagedArray:
        """Save an array where units can read it."""
        path = self.scratch / f"{name}.npy"
        self._require_read_alike(path.name, array)
        with atomic_write(path, durable=False) as partial:
            np.save(partial, array, allow_pickle=False)
        return StagedArray(path)

    def map(
        self, label: str, units: Sequence[Unit], needs: Needs, *, every_shard: bool = False
    ) -> list[Part]:
        """Run the units that are not finished yet, and return all parts in the units' order.

        A shard ends here with its own share done, unless these units prepare later ones and so
        are for `every_shard`.
        """
        shard = None if every_shard else self.settings.shard
        own = units if shard is None else units[shard[0] - 1 :: shard[1]]
        folder = parts_folder(self.folder, self.record["identity"]).absolute()
        if (shards := merging.get()) is not None:
            shards.lend_parts(folder)
        waiting = [unit for unit in own if not Part(folder / unit.name).is_whole()]
        for unit in waiting:
            remove(folder / unit.name)
        if waiting:
            self.require_memory(least_memory(self.settings, needs), label)
        self.begin()
        if len(waiting) < len(own) and shards is None:
            say(f"Resuming: {len(own) - len(waiting):,} of {len(own):,} work units are done.")
        with self.timed(label):
            if waiting:
                self._execute(label, waiting, needs, folder)
        parts = [Part(folder / unit.name) for unit in own]
        for part in parts:
            self._backend.used.update(part.kernels_used())
        if shard is not None:
            self.record["shard"]["units"] = [unit.name for unit in own]
            self._make_room()
            self.save("shard")
            self._output.clean(self.record)
            raise NothingLeft(
                f"Shard {shard[0]}/{shard[1]} is done. Join them with megabase merge."
            )
        return parts

    def map_here(self, label: str, units: Sequence[Unit], needs: Needs) -> list[Part]:
        """As `map`, in this process, for a command that resumes but does not scale out.

        It may still refuse its inputs in these units or after them. Until an output is written,
        that leaves no unfinished run in the way of the mended one.
        """
        self.settings = replace(self.settings, workers=None, scheduler=None)
        self._may_refuse = True
        return self.map(label, units, needs, every_shard=True)

    def path(self, name: str) -> Path:
        """Where an output goes. Write it through `core.files.atomic_write`."""
        if name not in self.record["outputs"]:
            raise ValueError(f"{name} was not declared as an output")
        return self._listed(name)

    def free_path(self, name: str) -> Path | None:
        """Where a file goes that was not known at the start; None if the user has one there."""
        self._make_room()
        path = self.folder / name
        if os.path.lexists(path) or (os.path.lexists(path.parent) and not path.parent.is_dir()):
            notify(f"{name} was not written, because a file that is not this run's is in its way.")
            return None
        return self._listed(name)

    def _listed(self, name: str) -> Path:
        self._make_room()
        if name not in self.record["files"]:
            self.record["files"][name] = None
            records.write_record(self.folder, self.record)
        return self.folder / name

    def write_table(self, name: str, table: pd.DataFrame, *, index: bool = False) -> None:
        """Write a result table, if the run has an output folder."""
        path = self.path(name)
        if self.settings.output is not None:
            write_table(table, path, index=index)

    def write_folder(self, name: str, files: Mapping[str, Path]) -> Path:
        """Publish files that units wrote, under new names, as one folder."""
        with atomic_write(self.path(name)) as partial:
            partial.mkdir()
            for target, source in files.items():
                link_or_copy(source, partial / target)
        return self.folder / name

    def summarise(self, **counts: Any) -> None:
        """Add headline figures to the record."""
        self.record["summary"].update(records.plain(counts))

    @contextmanager
    def timed(self, label: str) -> Iterator[None]:
        """Record how long the block takes."""
        start = time.perf_counter()
        yield
        seconds = self.record["seconds"]
        seconds[label] = round(seconds.get(label, 0) + time.perf_counter() - start, 3)

    def begin(self) -> None:
        """Mark the inputs as checked. From now on, work is kept if the run is interrupted."""
        self._begun = True
        if self._earlier is None or self._earlier["status"] == "running":
            self._make_room()

    def _make_room(self) -> None:
        if not self._writing:
            if self._earlier and (self.folder / WORK / self._earlier["identity"]).is_dir():
                self._output.make_work(self._earlier["identity"])
            self._output.set_aside(self._earlier, self.refresh())
            self._begun = self._writing = True
            self.save("running")

    def refresh(self) -> records.Record:
        """The record, brought up to this moment."""
        kernels: dict[str, list[str]] = {}
        for kernel, version in sorted(self._backend.used):
            kernels.setdefault(kernel, []).append(version)
            if version.startswith(FALLBACK):
                reason = version.removeprefix(FALLBACK)
                notify(f"The {kernel} kernel ran as plain PyTorch, because {reason}.")
        self.record.update(
            kernels=kernels,
            libraries=records.library_versions(),
            notices=self.notes.notices,
            dropped=self.notes.dropped,
        )
        self.record["seconds"]["total"] = round(time.perf_counter() - self._started, 3)
        return self.record

    def save(self, status: str) -> None:
        self.record["status"] = status
        records.write_record(self.folder, self.refresh())

    def claim(self, earlier: records.Record | None, files: Sequence[Path]) -> None:
        """Take the folder, which holds the `earlier` run, and note the inputs as they are now."""
        settings, self._earlier = self.settings, earlier
        self._output.check(self.record, earlier, files, overwrite=settings.overwrite)
        self._input_states = {file: _state(file) for file in files}
        if earlier and keep_finished.get() and not settings.overwrite:
            tables = [name for name in earlier["outputs"] if name != REPORT]
            if earlier["status"] == "complete" and all((self.folder / n).exists() for n in tables):
                report = self.folder / REPORT
                raise NothingLeft(
                    f"{self.folder} already holds this run, completed by megabase "
                    f"{earlier['megabase']}. Repeat it with --overwrite.\n"
                    + ("" if earlier["megabase"] == VERSION else _CORRECTED)
                    + (f"Report: {report}" if report.exists() else "It has no report.")
                )
        self._resumed = self.scratch.exists()
        if self._resumed and earlier and earlier["megabase"] != VERSION:
            notify(
                f"This run was begun by megabase {earlier['megabase']}. Its work is kept, and so "
                "are its defaults; see the manual's page of corrections."
            )
        self._output.make_work(self.record["identity"])

    def finish(self) -> None:
        self._make_room()
        written = self._list_files()
        self.record.update(outputs=[n for n in self.record["outputs"] if n in written], shard=None)
        self.save("complete")
        self._output.clean(self.record)
        remove(self.scratch)

    def abandon(self, *, refused: bool) -> None:
        """Leave the folder after an error: as it was if no work is kept, else ready to resume."""
        if refused and self._may_refuse and not self._resumed and not self.record["files"]:
            if self._writing:
                remove(self.folder / records.RECORD)
            self._begun = self._writing = False
        if not self._begun and not self._resumed:
            remove(self.scratch)
        # On a full disk this may fail, and the next run on the folder does it.
        with suppress(OSError):
            if self._writing and self.record["status"] == "running":
                self._list_files()
                self.save("running")
        with suppress(OSError):
            self._output.put_back()

    def _require_read_alike(self, name: str, array: Array) -> None:
        """Another release's finished units are of no use if a correction has changed the inputs."""
        earlier = [(self.folder, self._earlier)] if self._resumed and self._earlier else []
        if (shards := merging.get()) is not None:
            earlier = [(shards.folders[0], shards.records[0])]
        for folder, record in earlier:
            path = folder / WORK / record["identity"] / name
            is_own = shards is not None or record["identity"] == self.record["identity"]
            if is_own and record["megabase"] != VERSION and path.exists():
                require(
                    StagedArray(path).load().shape == array.shape,
                    f"megabase {record['megabase']} began the run in {folder}, and read other "
                    "samples or features from its inputs; see the manual's page of corrections. "
                    "Run it anew, in another folder.",
                )

    def _held(self) -> int:
        # Libraries that load during the run are already in the fixed allowance.
        grown = resident_bytes() - self._resident_at_start - _LATE_LIBRARY_BYTES
        return library_bytes(self.record["device"]) + max(grown, 0)

    def _execute(self, label: str, units: Sequence[Unit], needs: Needs, folder: Path) -> None:
        # Largest first, so that no core is left alone with a long unit at the end.
        ordered = sorted(units, key=lambda unit: -unit.size)
        unconfirmed = {unit.name for unit in units}
        with progress(label, sum(unit.size for unit in units)) as advance:

            def done(unit: Unit) -> None:
                self._check_inputs()
                unconfirmed.discard(unit.name)
                advance(unit.size)

            try:
                if self.settings.workers or self.settings.scheduler:
                    run_on_cluster(self.settings, ordered, self.backend, needs, folder, done)
                else:
                    run_here(ordered, self.backend, needs, folder, done)
            finally:
                if self._changed_input() is not None:
                    for name in unconfirmed:
                        remove(folder / name)
                self._check_inputs()

    def _changed_input(self) -> Path | None:
        return next((f for f, state in self._input_states.items() if _state(f) != state), None)

    def _check_inputs(self) -> None:
        changed = self._changed_input()
        if changed is not None:
            raise InputError(f"{changed} changed during the run. Run again once it is final.")

    def _list_files(self) -> dict[str, list[str]]:
        found = {name: self._output.written(name) for name in self.record["files"]}
        # An output may be a folder without files.
        written = {name: own for name, own in found.items() if own or (self.folder / name).is_dir()}
        self.record["files"] = written
        return written


def _state(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns

"""Starting a run: its record, its folder and the limits that hold until it ends."""

import errno
import os
import re
import signal
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from megabase.core.errors import MegabaseError, ResourceError
from megabase.core.memory import memory_budget
from megabase.core.notices import journal
from megabase.core.version import VERSION
from megabase.io.fingerprints import argument_of, file_names, files_of, fingerprint
from megabase.runtime import record as records
from megabase.runtime.analysis import EMPTY, current_call
from megabase.runtime.devices import device_name, resolve_device
from megabase.runtime.folder import OutputFolder
from megabase.runtime.interrupts import interruptible
from megabase.runtime.options import RunOptions, Settings
from megabase.runtime.precision import true_float32
from megabase.runtime.run import REPORT, Run
from megabase.runtime.shards import merging
from megabase.runtime.threads import limit_threads

# NumPy, HDF5 and Arrow report a full disk in words, without its error number.
_FULL_DISK = re.compile(r"No space left|File too large|quota exceeded|\d requested and \d+ written")


def start_run(outputs: Sequence[str], /, **recorded: Any) -> AbstractContextManager[Run]:
    """Start the run of the `analysis` that calls this. Its arguments are recorded for it.

    `outputs` names every file or folder that the run may write, besides the record and the report.
    `recorded` replaces arguments that the function has settled itself, such as a window that it
    takes from an earlier run. `merge` calls the function again with what is recorded.
    """
    call = current_call.get()
    declared = call.declaration.parameters
    if unknown := recorded.keys() - declared.keys():
        raise TypeError(f"{call.declaration.command} has no parameter {min(unknown)!r}")
    values = {
        name: recorded[name] if name in recorded else own.recorded(call.arguments[name])
        for name, own in declared.items()
        if own.option.decides is not False
    }
    parameters = records.plain({k: v for k, v in values.items() if not declared[k].is_input})
    optional = [declared[name] for name in parameters if declared[name].default is not EMPTY]
    defaults = records.plain({own.name: own.before_it_was_added() for own in optional})
    return open_run(
        call.declaration.command,
        inputs={name: value for name, value in values.items() if declared[name].is_input},
        parameters=parameters,
        outputs=outputs,
        options=cast(RunOptions, call.options),
        at_default=[name for name, value in defaults.items() if parameters[name] == value],
        passed=call.given,
        named=[name for name, own in declared.items() if own.option.names_count],
    )


def began_without(option: str) -> bool:
    """Whether the calling analysis takes up work that a release without `option` began."""
    earlier = earlier_record()
    return earlier is not None and option not in earlier["parameters"]


def earlier_record() -> records.Record | None:
    """The record of the work that the calling analysis takes up, if any."""
    call, shards = current_call.get(), merging.get()
    output = None if call.options.get("overwrite") else call.options.get("output")
    earlier = None if output is None else records.read_record(Path(output))
    earlier = earlier if shards is None else shards.records[0]
    if earlier is None or earlier["command"] != call.declaration.command:
        return None
    return earlier


@contextmanager
def open_run(
    command: str,
    *,
    inputs: Mapping[str, object],
    parameters: Mapping[str, Any],
    outputs: Sequence[str],
    options: RunOptions,
    at_default: Collection[str] = (),
    passed: Collection[str] = (),
    named: Collection[str] = (),
) -> Iterator[Run]:
    """Claim the output folder for `command` and keep its run.json. An analysis uses `start_run`.

    The names of the files count too for inputs that are folders, and for those in `named`.
    """
    settings = Settings.from_options(options)
    given = {name: source for name, source in inputs.items() if source is not None}
    with ExitStack() as stack:
        stack.enter_context(interruptible(signal.SIGINT))
        notes = stack.enter_context(journal(quiet=settings.quiet))
        entries = {
            name: _input_entry(source, name in named, parameters.get("layer"))
            for name, source in given.items()
        }
        record = _new_record(command, entries, parameters, outputs, settings)
        record["given"] = sorted({*parameters, "seed"} & {*passed})
        if (shards := merging.get()) is not None:
            shards.admit(record, at_default)
        path = settings.output or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="megabase-"))
        )
        folder = OutputFolder(path)
        stack.callback(folder.release)
        stack.enter_context(memory_budget(settings.memory))
        stack.enter_context(limit_threads(settings.threads))
        stack.enter_context(true_float32(record["device"]))
        folder.put_back()
        earlier = records.read_record(path)
        is_same = earlier is not None and records.continues(record, earlier, at_default)
        if earlier and is_same and record["identity"] != earlier["identity"]:
            record.update(digest=record["identity"], identity=earlier["identity"])
        run = Run(settings, folder, record, notes)
        run.claim(earlier, [file for source in given.values() for file in files_of(source)])
        try:
            yield run
            run.finish()
        except BaseException as error:
            run.abandon(refused=isinstance(error, MegabaseError))
            if _is_full_disk(error):
                raise ResourceError(
                    f"The disk that holds {path} is full. Finished work is kept: free some space "
                    "and run the same command again."
                ) from error
            raise


def _input_entry(source: Any, named: bool, layer: str | None) -> dict[str, Any]:
    entry = {"path": argument_of(source), "sha256": fingerprint(source)}
    files = files_of(source)
    is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    if files and (named or is_folder):
        entry["names"] = file_names(files)
    if layer and hasattr(source, "layers"):  # An AnnData object, of which X is not what is read.
        values = source.layers.get(layer, getattr(source.raw, "X", None))
        entry["sha256"] = fingerprint([source, values])
    return entry


def _new_record(
    command: str,
    inputs: Mapping[str, Mapping[str, Any]],
    parameters: Mapping[str, Any],
    outputs: Sequence[str],
    settings: Settings,
) -> records.Record:
    # A scheduler's workers find their own devices; this process may be on a login node.
    device = "cpu" if settings.scheduler else resolve_device(settings.device)
    record: records.Record = {
        "format_version": records.FORMAT_VERSION,
        "work_version": records.WORK_VERSION,
        "megabase": VERSION,
        "command": command,
        "status": "running",
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "inputs": dict(inputs),
        "parameters": records.plain(parameters),
        "seed": settings.seed,
        "precision": settings.precision,
        "device": device,
        "device_name": device_name(device),
        "threads": settings.threads,
        "memory": settings.memory,
        "workers": settings.workers,
        "shard": settings.shard and {"index": settings.shard[0], "count": settings.shard[1]},
        "outputs": [*outputs, *([REPORT] if settings.report else [])],
        "files": {},
        "summary": {},
        "seconds": {},
    }
    record["identity"] = records.identity(record)
    return record


def _is_full_disk(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    return not isinstance(error, MegabaseError) and _FULL_DISK.search(str(error)) is not None

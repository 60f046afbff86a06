"""A run's output folder: who holds it, and what in it may be replaced."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from megabase.core.errors import InputError, examples
from megabase.core.files import PARTIAL_PREFIX, remove
from megabase.core.notices import notify
from megabase.runtime.record import Record, differences, read_record

WORK = ".work"
_LOCK = ".lock"


def parts_folder(folder: Path, identity: str) -> Path:
    """Where a run keeps its finished units until it is complete."""
    return folder / WORK / identity / "parts"


def _share(record: Record) -> str:
    shard = record.get("shard")
    return f"shard {shard['index']}/{shard['count']}" if shard else "the whole run"


class OutputFolder:
    """Locks a folder for one run. Nothing in it is touched before `clear`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._made = not path.exists()
        self._lock = FileLock(path / _LOCK, timeout=0)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"{path} is in use by another run. Wait for it to end, or choose another folder."
            ) from None
        except NotImplementedError:
            notify(f"The file system of {path} has no locks: do not start a second run on it.")
        except OSError as error:
            raise InputError(
                f"{path} cannot be the output folder: {error.strerror}. Choose another."
            ) from error

    def check(self, record: Record, inputs: Sequence[Path], *, overwrite: bool) -> Record | None:
        """Refuse to replace what belongs to someone else. Returns the earlier run's record."""
        earlier = read_record(self.path)
        owned = earlier["outputs"] if earlier else []
        for name in (*record["outputs"], *owned):
            target = (self.path / name).resolve()
            if any(target == file or target in file.parents for file in map(Path.resolve, inputs)):
                raise InputError(
                    f"{self.path / name} is an input of this run and would be replaced. "
                    "Choose another output folder."
                )
        if overwrite:
            return earlier
        if earlier and earlier["identity"] != record["identity"]:
            raise InputError(
                f"{self.path} holds another run, which differs in {differences(earlier, record)}. "
                "Choose another folder, or replace it with --overwrite."
            )
        if earlier and record["shard"] and _share(earlier) != _share(record):
            raise InputError(
                f"{self.path} holds {_share(earlier)}. Give each shard a folder of its own."
            )
        foreign = [n for n in record["outputs"] if n not in owned and (self.path / n).exists()]
        if foreign:
            raise InputError(
                f"{self.path} already holds {examples(foreign)}, which this run would replace. "
                "Choose another folder, or use --overwrite."
            )
        return earlier

    def clear(self, names: Sequence[str], identity: str) -> None:
        """Delete earlier results, other runs' unfinished work, and files left half written."""
        for name in names:
            # A record is a file that anyone can edit: never follow it out of the folder.
            if name == Path(name).name and name not in ("", ".."):
                remove(self.path / name)
        for work in (self.path / WORK).iterdir():
            if work.name != identity:
                remove(work)
        for folder in (self.path, parts_folder(self.path, identity)):
            for partial in folder.glob(f"{PARTIAL_PREFIX}*"):
                remove(partial)

    def release(self) -> None:
        """Unlock, and leave nothing behind if the run never wrote."""
        with suppress(OSError):
            (self.path / WORK).rmdir()
        with suppress(OSError):
            (self.path / _LOCK).unlink()
        self._lock.release()
        if self._made:
            with suppress(OSError):
                self.path.rmdir()

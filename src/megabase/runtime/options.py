"""The options that every analysis shares."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from megabase.core.errors import InputError, require, require_choice
from megabase.core.memory import default_budget, parse_size

DEFAULT_SEED = 0


class RunOptions(TypedDict, total=False):
    """Keyword options of every analysis; each is also a flag of the command."""

    output: str | os.PathLike[str] | None
    """Folder for the tables, run.json and report.html. Without it nothing is kept on disk."""
    device: str
    """'auto', 'cpu', 'cuda' or 'cuda:N'."""
    threads: int | None
    """Default: the cores that this process may use."""
    memory: str | int | None
    """The run's peak on one machine, such as '8G'. Default: 80% of the machine's or job's."""
    precision: str
    """'single' or 'double', for the large products. Statistics are always float64."""
    kernels: str
    """'auto', or 'reference' for plain PyTorch."""
    seed: int
    report: bool
    quiet: bool
    overwrite: bool
    workers: int | None
    """Start a local Dask cluster with this many processes."""
    scheduler: str | None
    """Address or scheduler file of a running Dask cluster."""
    shard: str | None
    """'I/N': do the I-th of N shares of the work, for `megabase merge` to join."""


@dataclass(frozen=True)
class Settings:
    """The shared options, checked and with their defaults filled in."""

    output: Path | None
    device: str
    threads: int
    memory: int
    precision: str
    kernels: str
    seed: int
    report: bool
    quiet: bool
    overwrite: bool
    workers: int | None
    scheduler: str | None
    shard: tuple[int, int] | None

    @classmethod
    def from_options(cls, options: RunOptions) -> "Settings":
        unknown = sorted(set(options) - set(RunOptions.__annotations__))
        if unknown:
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        output, threads, memory = (
            options.get("output"),
            options.get("threads"),
            options.get("memory"),
        )
        settings = cls(
            output=None if output is None else Path(output),
            device=options.get("device", "auto"),
            threads=available_cores() if threads is None else threads,
            memory=default_budget() if memory is None else parse_size(memory),
            precision=options.get("precision", "single"),
            kernels=options.get("kernels", "auto"),
            seed=int(options.get("seed", DEFAULT_SEED)),
            report=options.get("report", True) and output is not None,
            quiet=options.get("quiet", False),
            overwrite=options.get("overwrite", False),
            workers=options.get("workers"),
            scheduler=options.get("scheduler"),
            shard=_parse_shard(options.get("shard")),
        )
        settings._check()
        return settings

    def _check(self) -> None:
        require_choice("--precision", self.precision, ("single", "double"))
        require_choice("--kernels", self.kernels, ("auto", "reference"))
        require(
            re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device) is not None,
            f"--device must be auto, cpu, cuda or cuda:N, not {self.device!r}.",
        )
        require(self.threads >= 1, "--threads must be at least 1.")
        require(self.workers is None or self.workers >= 1, "--workers must be at least 1.")
        require(0 <= self.seed < 2**32, "--seed must lie between 0 and 4294967295.")
        require(
            self.workers is None or self.scheduler is None,
            "--workers starts a cluster and --scheduler uses a running one. Give one of them.",
        )
        require(
            self.output is not None or (self.shard is None and self.scheduler is None),
            "A shard or a cluster run needs an output folder on shared storage.",
        )


def available_cores() -> int:
    """The cores that this process may run on, which a scheduler or taskset may have narrowed."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard must be I/N with I from 1 to N, such as 3/20, not {text!r}.")
    return int(match[1]), int(match[2])

"""Progress on standard error: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from megabase.core.notices import is_quiet, say

Advance = Callable[[int], None]
_FIRST_LINE_SECONDS = 5.0
_LONGEST_SILENCE_SECONDS = 120.0


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Advance]:
    """Yield a function that takes the amount of work just finished."""
    if is_quiet():
        yield lambda amount: None
    elif sys.stderr.isatty():
        with _bar(label, total) as advance:
            yield advance
    else:
        yield _Lines(label, total).advance


@contextmanager
def _bar(label: str, total: int | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)


class _Lines:
    def __init__(self, label: str, total: int | None) -> None:
        self.label, self.total, self.done = label, total, 0
        self.started = time.monotonic()
        self.next_line = _FIRST_LINE_SECONDS
        self.first: tuple[float, int] | None = None

    def advance(self, amount: int) -> None:
        self.done += amount
        elapsed = time.monotonic() - self.started
        # The first step may include compiling, so the rate is measured from its end.
        first_at, first_done = self.first = self.first or (elapsed, self.done)
        if elapsed - first_at < self.next_line or self.done == first_done:
            return
        self.next_line = elapsed - first_at + min(elapsed, _LONGEST_SILENCE_SECONDS)
        if self.total:
            rate = (self.done - first_done) / (elapsed - first_at)
            left = _duration(max(self.total - self.done, 0) / rate)
            say(f"{self.label}: {self.done / self.total:.0%}, about {left} left")
        else:
            say(f"{self.label}: {self.done:,} after {_duration(elapsed)}")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

"""megabase demo."""

import io
import time
from contextlib import redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import Unpack

from megabase.core.notices import journal, say
from megabase.report import Page, write_page
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import REPORT, Run, keep_finished
from megabase.runtime.start import start_run

_AREAS = ("qtl", "signatures", "mutations", "networks", "expression", "predict", "epigenome")
_AREA_BYTES = 2 << 30


@analysis("demo")
def run_demo(**options: Unpack[RunOptions]) -> None:
    """Simulate data with planted truth, and run every area on it."""
    shared = options.copy()
    shared.pop("output", None)
    with start_run(_AREAS) as run:
        at_once = min(len(_AREAS), run.settings.threads, run.settings.memory // _AREA_BYTES)
        if at_once > 1:
            links = _side_by_side(run, shared, at_once)
        else:
            links = {}
            for area in _AREAS:
                with run.timed(area):
                    links |= _run_area(area, run.path(area).absolute(), shared)
        if run.settings.report:
            relative = {
                text: path.relative_to(run.folder.absolute()).as_posix()
                for text, path in links.items()
            }
            page = Page("megabase on simulated data", {"analyses": len(links)}, links=relative)
            write_page(run.path(REPORT), page, run.refresh())


def _side_by_side(run: Run, shared: RunOptions, at_once: int) -> dict[str, Path]:
    """The areas in processes of their own, since drawing and compiling each use one core."""
    from joblib import Parallel, delayed

    say(f"Running {len(_AREAS)} areas, {at_once} at a time. Each reports when it has ended.")
    share = shared.copy()
    share["threads"] = run.settings.threads // at_once
    share["memory"] = run.settings.memory // at_once
    jobs = [delayed(_run_silently)(area, run.path(area).absolute(), share) for area in _AREAS]
    links: dict[str, Path] = {}
    ended = Parallel(at_once, return_as="generator", batch_size=1)(jobs)
    for area, (own, said, seconds) in zip(_AREAS, ended, strict=True):
        say(said.rstrip())
        run.record["seconds"][area] = round(seconds, 3)
        links |= own
    return links


def _run_silently(
    area: str, folder: Path, shared: RunOptions
) -> tuple[dict[str, Path], str, float]:
    """The area's reports, what it said, and its seconds."""
    start = time.perf_counter()
    with redirect_stderr(io.StringIO()) as said:
        return _run_area(area, folder, shared), said.getvalue(), time.perf_counter() - start


def _run_area(area: str, folder: Path, shared: RunOptions) -> dict[str, Path]:
    """The reports of one area, by their titles."""
    # Each step needs the result of the one before it, so none may be passed over.
    token = keep_finished.set(False)
    try:
        with journal(quiet=shared.get("quiet", False)):
            say(f"\n== {area} ==")
            links: dict[str, Path] = import_module(f"megabase.demo.{area}").run(folder, shared)
    finally:
        keep_finished.reset(token)
    return links

"""No interrupt is lost, and no setting of the process is left changed."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import matplotlib
import pyarrow as pa
import pytest
import threadpoolctl

from megabase.report import Page, Plot
from megabase.runtime.exits import exit_on_error
from tests.runtime.test_run import squares


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_that_a_callback_swallows_still_stops_the_run(number, status, capsys):
    # As in a terminal; a test run in the background ignores Ctrl-C.
    ignoring = signal.signal(signal.SIGINT, signal.default_int_handler)
    before, steps, cleaned = (signal.getsignal(number), sys.unraisablehook), 0, False
    with pytest.raises(SystemExit) as ended, exit_on_error():
        try:
            ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(number))()
            for steps in range(1, 3001):  # noqa: B007
                time.sleep(0.01)
        finally:
            time.sleep(0.5)
            cleaned = True
    assert (ended.value.code, cleaned) == (status, True) and 0 < steps < 3000
    assert capsys.readouterr().err.startswith("Stopped.")
    assert (signal.getsignal(number), sys.unraisablehook) == before
    signal.signal(signal.SIGINT, ignoring)


def test_runs_that_overlap_in_threads_leave_the_settings_as_they_were(tmp_path):
    def settings():
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return pools, pa.cpu_count(), matplotlib.rcParams["font.size"], list(warnings.filters)

    (source := tmp_path / "input").write_text("one")
    page = Page("Page", {}, [Plot("slow", "", lambda figure: time.sleep(0.2))])
    squares(tmp_path / "warm", source, page=page)
    started, first_ended = [threading.Event(), threading.Event()], threading.Event()

    def run(index):
        def wait(number):
            started[index].set()
            (first_ended if index else started[1]).wait(60)

        squares(tmp_path / str(index), source, count=1, before=wait, page=page)
        first_ended.set()

    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        before = settings()
        threads = [threading.Thread(target=run, args=[index]) for index in (0, 1)]
        for thread, event in zip(threads, started, strict=True):
            thread.start()
            event.wait(60)
        for thread in threads:
            thread.join()
        assert settings() == before


def test_local_workers_leave_the_environment_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    (source := tmp_path / "input").write_text("one")
    before = dict(os.environ)
    assert squares(tmp_path / "out", source, before=int, workers=1, report=False) == [0, 1, 4, 9]
    assert dict(os.environ) == before


def test_a_library_that_loads_between_two_runs_is_limited_too():
    program = """
import numpy, threadpoolctl
from megabase.runtime.threads import limit_threads
with limit_threads(1):
    before = len(threadpoolctl.threadpool_info())
import scipy.linalg
with threadpoolctl.threadpool_limits(2), limit_threads(1):
    pools = threadpoolctl.threadpool_info()
print(len(pools) > before, {pool["num_threads"] for pool in pools})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True {1}\n"

"""Every GPU path against the CPU's, with a table of times. Needs a CUDA GPU and no outside data.

MEGABASE_CHECK_DEVICE=cpu runs the same checks at a small size, which is how CI keeps them working.
"""

import os
import time

import pytest

from megabase.runtime.devices import device_name, gpu_count

DEVICE = os.environ.get("MEGABASE_CHECK_DEVICE", "cuda:0")
_rows = []


def pytest_sessionstart():
    if DEVICE != "cpu" and gpu_count() == 0:
        pytest.exit("PyTorch finds no CUDA GPU.", returncode=2)


@pytest.fixture(scope="session")
def device():
    return DEVICE


@pytest.fixture(scope="session")
def full_size():
    """Whether there is a GPU to give work of a realistic size."""
    return DEVICE != "cpu"


@pytest.fixture(scope="session")
def timed():
    """timed(work, path, function) calls the function, notes its time and returns its result."""

    def call(work, path, function):
        start = time.perf_counter()
        result = function()
        if DEVICE != "cpu":
            import torch

            torch.cuda.synchronize()
        _rows.append((work, path, time.perf_counter() - start))
        return result

    return call


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"\nOn {device_name(DEVICE)}:\n")
    terminalreporter.write_line("| Work | Path | Seconds |\n| --- | --- | --- |")
    for work, path, seconds in _rows:
        terminalreporter.write_line(f"| {work} | {path} | {seconds:.3g} |")

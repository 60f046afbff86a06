import gc
import os

import pytest
from filelock import FileLock

from tests.cli.running import megabase


def pytest_configure():
    gc.set_threshold(50_000)  # As the command does.


@pytest.fixture(scope="session", autouse=True)
def lean_process():
    """Spare sweeps of the libraries' objects, and the waits that only a power cut needs."""
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(scope="session")
def demo(tmp_path_factory, worker_id):
    """The demo's folder, made once for all test processes. Tests must not change it."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    folder = shared / "demo"
    with FileLock(shared / "demo.lock"):
        if not (folder / "report.html").exists():
            # One thread keeps it in this process, and SVG spares the embedding of fonts.
            megabase("demo", "-o", folder, "--threads", 1, "--figure-format", "svg")
    return folder

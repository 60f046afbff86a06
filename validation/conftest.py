"""Real data against the established tools' results, and statistical calibration."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("MEGABASE_DATA", "../shared/data"))
    if not folder.is_dir():
        pytest.fail(
            f"{folder} is missing. Set MEGABASE_DATA to the validation data.", pytrace=False
        )
    return folder

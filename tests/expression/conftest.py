import numpy as np
import pytest

from megabase.simulate.expression import simulate_expression


@pytest.fixture(scope="session")
def study():
    return simulate_expression(genes=800, samples=36, seed=3)


@pytest.fixture
def logs(study):
    counts = study.counts[study.counts.min(axis=1) > 0]
    return np.log2(counts / np.exp(np.log(counts).mean()) * 100)

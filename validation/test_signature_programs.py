"""Gene programs of 3,774 sorted blood cells (Zheng et al. 2017) against their lineages."""

import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from megabase import signatures


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2))])
def test_usages_recover_the_lineages(data, seed):
    folder = data / "expression" / "pbmc_sorted"
    usage = signatures.programs(folder / "matrix", seed=seed, quiet=True).usage
    lineages = pd.read_csv(folder / "cells.tsv.gz", sep="\t", index_col=0)["lineage"]
    clusters = KMeans(5, n_init=10, random_state=0).fit_predict(usage)
    index = adjusted_rand_score(lineages[usage.index], clusters)
    print(f"seed {seed}: {usage.shape[1]} programs, adjusted Rand index {index:.3f}")
    assert index >= 0.85

import math

import numpy as np
import pytest
from scipy import stats

from megabase.kernels.enrichment import null_scores
from megabase.kernels.enrichment.cpu import walk_above
from megabase.runtime.backend import Backend
from megabase.stats.gene_sets import gsea, over_representation


def walk(weights, ranks):
    """The running sum, gene by gene."""
    steps = np.full(len(weights), -1 / (len(weights) - len(ranks)))
    steps[ranks] = weights[ranks] / weights[ranks].sum()
    return steps.cumsum()


def score(weights, ranks):
    return max(walk(weights, ranks), key=abs)


@pytest.mark.parametrize("kernels", ["auto", "reference"])
def test_null_scores_equal_the_running_sum(kernels):
    random = np.random.default_rng(0)
    weights, sizes = random.gamma(1, size=301), np.array([2, 3, 17, 45])
    draws = np.array([random.permutation(301)[:45] for _ in range(33)])
    expected = [[score(weights, draw[:size]) for size in sizes] for draw in draws]
    found = null_scores(weights, draws, sizes, Backend(kernels=kernels))
    np.testing.assert_allclose(found, expected)


def test_the_walk_takes_exactly_the_swaps_that_stay_above():
    random = np.random.default_rng(0)
    weights, sets = random.gamma(1, size=90), np.tile(np.arange(11), (7, 1))
    leaving, entering = (random.integers(limit, size=(7, 300)) for limit in (11, 90))
    expected = sets.copy()
    for row, step in np.ndindex(leaving.shape):
        swapped = np.unique([*np.delete(expected[row], leaving[row, step]), entering[row, step]])
        if len(swapped) == 11 and walk(weights, swapped).max() > 0.55:
            expected[row] = swapped
    walk_above(weights, sets, 0.55, leaving, entering)
    np.testing.assert_array_equal(sets, expected)


def test_tiny_p_values_equal_the_exact_ones():
    # With even weights the score is Kolmogorov and Smirnov's, whose tail is known.
    statistics = np.where(np.arange(1000) < 500, 1.0, -1.0)
    sets = [np.arange(40) * 9, 999 - np.arange(31)[::-1] * 5, np.arange(40) * 19]
    found = gsea(statistics, sets, permutations=2000, seed=0, backend=Backend(threads=2))
    exact = [
        stats.ks_2samp(s, np.setdiff1d(np.arange(1000), s), method="exact").pvalue for s in sets
    ]
    assert exact[1] < 1e-20
    assert (np.abs(np.log2(found.pval / exact)) < 3.5 * found.log2_error).all()
    assert np.sign(found.normalised).tolist() == [1, -1, 1]
    alone = gsea(statistics, sets, permutations=2000, seed=0, backend=Backend())
    np.testing.assert_array_equal(alone.pval, found.pval)


def test_random_sets_have_uniform_p_values():
    random = np.random.default_rng(0)
    statistics = np.sort(random.normal(0.3, 1, 2000))[::-1]
    sets = [np.sort(random.permutation(2000)[: random.integers(10, 60)]) for _ in range(500)]
    found = gsea(statistics, sets, permutations=2000, seed=0, backend=Backend())
    assert stats.kstest(found.pval, "uniform").pvalue > 0.01
    np.testing.assert_allclose(found.scores, [score(np.abs(statistics), s) for s in sets])


def test_over_representation_is_the_hypergeometric_tail():
    ways = sum(math.comb(10, k) * math.comb(90, 20 - k) for k in range(5, 11))
    found = over_representation(np.array([5, 0]), np.array([10, 10]), 20, 100)
    np.testing.assert_allclose(found, [ways / math.comb(100, 20), 1])

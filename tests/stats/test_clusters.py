import numpy as np
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_samples
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from megabase.kernels import distances
from megabase.kernels.kmeans import lloyd_for
from megabase.kernels.spaces import space_for
from megabase.kernels.sparse_products import centred
from megabase.runtime.backend import Backend
from megabase.stats import clusters, components
from megabase.stats.survival import kaplan_meier, log_rank


@pytest.fixture(params=[Backend(threads=2), Backend(kernels="reference")], ids=["cpu", "torch"])
def backend(request):
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(2)


def test_single_precision_distances_keep_close_pairs(random, backend, monkeypatch):
    monkeypatch.setattr(distances, "_SINGLE_FROM", 0)
    monkeypatch.setattr(distances, "_TILE", 64)
    points = random.normal(1000, 1, (203, 37))
    points[200] = points[3] + 1e-4
    found = distances.euclidean_distances(points, backend)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, cdist(points, points), rtol=1e-5)


def test_sparse_products_equal_dense_ones(random, backend):
    dense = random.poisson(0.3, (17_011, 53)).astype(np.float32)
    dense[5] = dense[:, 7] = 0
    means, vectors = dense.mean(axis=0, dtype=float), random.normal(size=(53, 3))
    products, exact = centred(sparse.csr_array(dense), means, backend), dense - means
    np.testing.assert_allclose(products.scatter(), exact.T @ exact, atol=0.05)
    np.testing.assert_allclose(products.times(vectors), exact @ vectors, atol=1e-4)
    np.testing.assert_allclose(products.scatter_times(vectors), exact.T @ exact @ vectors, atol=0.2)


@pytest.mark.parametrize("exact_up_to", [0, 1000])
@pytest.mark.parametrize("form", ["tall", "wide", "sparse"])
def test_components_equal_the_svd(random, backend, monkeypatch, exact_up_to, form):
    monkeypatch.setattr(components, "_EXACT_DENSE", exact_up_to)
    monkeypatch.setattr(components, "_EXACT_SPARSE", exact_up_to)
    counts = random.poisson(random.gamma(0.3, 1, (401, 4)) @ random.gamma(0.3, 1, (4, 230)))
    counts = (counts.T if form == "wide" else counts).astype(np.float32)
    given = sparse.csr_array(counts) if form == "sparse" else counts
    found = components.principal_components(given, 4, seed=0, backend=backend)
    left, singular, _ = np.linalg.svd(counts - counts.mean(axis=0, dtype=float), False)
    np.testing.assert_allclose(found.variances, singular[:4] ** 2 / (len(counts) - 1), rtol=1e-5)
    np.testing.assert_allclose(np.abs(found.scores), np.abs(left * singular)[:, :4], atol=2e-3)
    assert found.total_variance == pytest.approx(counts.var(axis=0, ddof=1, dtype=float).sum())


def test_lloyd_equals_scikit_learn(random, backend):
    points = random.normal(size=(509, 7)).astype(np.float32)
    expected = KMeans(6, init=points[:6], n_init=1, tol=0).fit(points.astype(float)).labels_
    own = space_for(backend, "kmeans").put(points, np.float32)
    np.testing.assert_array_equal(lloyd_for(backend)(own, own[:6], 0.0, 300), expected)


def test_kmeans_finds_planted_clusters_and_no_single_move_helps(random, backend):
    planted = np.repeat(np.arange(4), [60, 30, 8, 3])
    points = random.normal(size=(101, 40)) + random.normal(0, 2, (4, 40))[planted]
    found = clusters.kmeans(points, 4, restarts=5, seed=0, backend=backend)
    assert adjusted_rand_score(found, planted) == 1
    labels = clusters.kmeans(points, 7, restarts=1, seed=0, backend=backend)
    moves = [np.where(np.arange(101) == i, j, labels) for i in range(101) for j in range(7)]
    best = min(clusters.inertia(points, moved) for moved in moves)
    assert best == pytest.approx(clusters.inertia(points, labels), rel=1e-6)


def test_cuts_and_silhouettes(random):
    points = random.normal(size=(57, 3))
    points[0] += 30
    square = cdist(points, points)
    labels = clusters.cut_tree(clusters.merge_tree(square, "ward"), 5)
    expected = hierarchy.fcluster(hierarchy.ward(points), 5, "maxclust")
    assert adjusted_rand_score(labels, expected) == 1
    np.testing.assert_allclose(
        clusters.silhouettes(square, labels), silhouette_samples(points, labels)
    )
    tied = clusters.merge_tree(1 - np.eye(6), "single")
    assert len(set(clusters.cut_tree(tied, 3))) == 3


def test_consensus_counts_only_pairs_drawn_together():
    resampled = np.array([[0, 0, 1, 1], [1, 1, 1, 0], [-1, 0, 1, 1]])
    found = clusters.consensus(resampled, np.array([0, 0, 1, 1]))
    np.testing.assert_allclose(found.support, [1, 1, 2 / 3, 2 / 3])
    assert found.instability == pytest.approx((1 / 4 + 4 / 9) / (2.5 * 3.5 / 6))


def test_survival_equals_statsmodels(random):
    groups = random.integers(3, size=120)
    times, events = np.ceil(random.exponential(4 + 2 * groups)), random.random(120) < 0.7
    test = log_rank(times, events, groups)
    np.testing.assert_allclose((test.chi_square, test.pval), survdiff(times, events, groups))
    curve = SurvfuncRight(times, events)
    np.testing.assert_allclose(kaplan_meier(times, events), (curve.surv_times, curve.surv_prob))
    assert np.isnan(log_rank(times, events & False, groups).pval)

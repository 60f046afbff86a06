import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn import linear_model, svm
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.estimator_checks import check_estimator

from megabase import predict
from megabase.kernels.elastic_net import Problem, solve_paths
from megabase.kernels.elastic_net.cpu import largest_penalty
from megabase.kernels.support_vectors import solve_duals
from megabase.predict.models.support_vectors import dual_of, kernel_matrix
from megabase.runtime.backend import Backend
from tests.predict.cohorts import random_problem

CPU, REFERENCE = Backend(precision="double"), Backend(precision="double", kernels="reference")
FAMILIES = ["gaussian", "binomial", "multinomial", "cox"]


def penalty(coefficients, alpha, ratio):
    return alpha * (ratio * np.abs(coefficients).sum() + (1 - ratio) * (coefficients**2).sum() / 2)


@pytest.mark.parametrize("ratio", [0.2, 1.0])
def test_regression_reaches_scikit_learns_objective(ratio):
    features, outcome = random_problem("gaussian", width=700)
    X, y = features.T + 3, outcome.values[0]
    theirs = linear_model.ElasticNet(0.05, l1_ratio=ratio, tol=1e-9, max_iter=10**5)
    objectives = [
        np.mean((model.fit(X, y).predict(X) - y) ** 2) / 2 + penalty(model.coef_, 0.05, ratio)
        for model in (predict.ElasticNetRegressor(0.05, l1_ratio=ratio), theirs)
    ]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-6)


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_logistic_reaches_scikit_learns_objective(family):
    features, outcome = random_problem(family)
    X, y = features.T, outcome.labels
    theirs = linear_model.LogisticRegression(
        C=1 / (0.03 * len(y)), l1_ratio=0.5, solver="saga", tol=1e-9, max_iter=10**5, random_state=0
    )
    objectives = [
        log_loss(y, model.fit(X, y).predict_proba(X)) + penalty(model.coef_, 0.03, 0.5)
        for model in (predict.ElasticNetClassifier(0.03), theirs)
    ]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-6)


def test_cox_maximises_efrons_likelihood():
    features, outcome = random_problem("cox", width=6)
    times, events = outcome.values[0], outcome.events

    def efron(beta):
        eta, total = beta @ features, 0.0
        for time in np.unique(times[events]):
            dying = events & (times == time)
            at_risk, tied = np.exp(eta[times >= time]).sum(), np.exp(eta[dying]).sum()
            total += np.log(at_risk - np.arange(dying.sum()) / dying.sum() * tied).sum()
            total -= eta[dying].sum()
        return total / len(times)

    fitted = predict.ElasticNetCox(0).fit(features.T, np.c_[times, events]).coef_
    np.testing.assert_allclose(fitted, minimize(efron, np.zeros(6), tol=1e-9).x, atol=1e-4)
    assert outcome.loss((fitted @ features)[None])[0] == pytest.approx(efron(fitted))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_machines_reach_libsvms_objective(family, kernel):
    features, outcome = random_problem(family, width=9)
    X, y = features.T, outcome.values[0]
    kinds = (predict.SupportVectorClassifier, svm.SVC)
    if family == "gaussian":
        kinds = (predict.SupportVectorRegressor, svm.SVR)
    objectives, intercepts = [], []
    for kind in kinds:
        model = kind(C=0.7, kernel=kernel, gamma=0.1, tol=1e-7).fit(X, y)
        dual = model.dual_coef_[0]
        gram = pairwise_kernels(X[model.support_], metric=kernel, filter_params=True, gamma=0.1)
        linear = dual @ y[model.support_] - 0.1 * np.abs(dual).sum()
        gain = linear if family == "gaussian" else np.abs(dual).sum()
        objectives.append(dual @ gram @ dual / 2 - gain)
        intercepts.append(model.intercept_[0])
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-6)
    assert intercepts[0] == pytest.approx(intercepts[1], abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_paths_match_the_reference(family):
    folds = [random_problem(family, count, width) for count, width in ((53, 37), (47, 41))]
    problems = [Problem(x, outcome.response(), 0.4, 2, 1e-4) for x, outcome in folds]
    penalties = [np.array([[1], [0.5], [0.1]]) * largest_penalty(own) for own in problems]
    paths = [solve_paths(problems, penalties, 1e-12, backend) for backend in (CPU, REFERENCE)]
    for fast, plain in zip(*paths, strict=True):
        assert list(fast[0].rows) == [0, 1]
        assert len(fast[2].rows) > len(fast[1].rows) > 2
        for ours, theirs in zip(fast, plain, strict=True):
            assert ours.converged and theirs.converged
            np.testing.assert_array_equal(ours.rows, theirs.rows)
            # Softmax leaves a shift common to the classes' unpenalised coefficients almost free.
            np.testing.assert_allclose(ours.coefficients[2:], theirs.coefficients[2:], atol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_duals_match_the_reference(family):
    features, outcome = random_problem(family)
    gram, costs = kernel_matrix(features, features, 0.02, CPU), np.array([0.1, 1, 10])
    dual = dual_of(outcome, 0.1)
    fast, plain = (solve_duals(gram, dual, costs, 1e-7, own) for own in (CPU, REFERENCE))
    for ours, theirs in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "name", [n for n in predict.__all__ if n.startswith(("Elastic", "Support"))]
)
def test_estimators_pass_scikit_learns_checks(name):
    check_estimator(getattr(predict, name)(), on_skip=None)

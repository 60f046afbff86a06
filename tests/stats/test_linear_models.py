import numpy as np
import pytest
import statsmodels.api as sm
from scipy import interpolate, stats

from megabase.runtime.backend import Backend
from megabase.stats.batches import combat_effects, linear_effects
from megabase.stats.linear_models import fit_rows, is_estimable
from megabase.stats.moderation import Moderated, moderate, moderated_test
from megabase.stats.ranks import average_ranks, inverse_normal
from megabase.stats.smoothing import lowess, natural_splines

CPU = Backend()


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.mark.parametrize("backend", [Backend(threads=2), Backend(kernels="reference")])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("columns", [4, 27])
def test_fits_and_tests_equal_statsmodels(random, backend, weighted, columns):
    design = sm.add_constant(random.normal(50, 1, (211, columns - 1)))
    values, contrasts = random.normal(size=(701, 211)), random.normal(size=(3, columns))
    values[::7][random.random((101, 211)) < 0.2] = np.nan
    weights = random.uniform(0.01, 5, values.shape) if weighted else np.ones(values.shape)
    given = weights.__getitem__ if weighted else None
    fit = fit_rows(values, design, contrasts, weights=given, backend=backend)
    plain = Moderated(fit.variance, fit.df, fit.variance, 0)
    (t, log_pt), (f, log_pf) = (moderated_test(fit, plain, s) for s in (slice(0, 1), slice(1, 3)))
    for row in (0, 1, 699, 700):
        model = sm.WLS(values[row], design, weights[row], missing="drop").fit()
        one, two = model.t_test(contrasts[0]), model.f_test(contrasts[1:])
        np.testing.assert_allclose(fit.coefficients[row], model.params, rtol=1e-7)
        ours = [fit.df[row], t[row], np.exp(log_pt[row]), f[row], np.exp(log_pf[row])]
        theirs = [model.df_resid, one.tvalue.item(), one.pvalue, two.fvalue, two.pvalue]
        np.testing.assert_allclose(ours, theirs, rtol=1e-7)


def test_a_row_without_a_group_loses_only_that_groups_contrasts(random):
    design = np.column_stack([np.ones(12), np.eye(3).repeat(4, axis=0)])
    contrasts = np.array([[0, -1, 1, 0], [0, -1, 0, 1], [0, 1, 0, 0]], dtype=float)
    assert is_estimable(design, contrasts).tolist() == [True, True, False]
    values = random.normal(size=(3, 12))
    values[1, 8:] = values[2] = np.nan
    fit = fit_rows(values, design, contrasts, backend=CPU)
    assert np.isnan(fit.effects).tolist() == [[0, 0, 1], [0, 1, 1], [1, 1, 1]]
    assert fit.df.tolist() == [9, 6, 0]
    assert fit.effects[1, 0] == pytest.approx(values[1, 4:8].mean() - values[1, :4].mean())


@pytest.mark.parametrize("slope", [0, 2])
def test_moderation_finds_the_planted_prior_and_is_calibrated(random, slope):
    level = random.uniform(0, 1, 20_000)
    prior = 0.3 * np.exp(slope * level)
    values = (
        random.normal(size=(20_000, 6)) * np.sqrt(prior * 5 / random.chisquare(5, 20_000))[:, None]
    )
    fit = fit_rows(values, np.eye(2).repeat(3, axis=0), np.array([[1.0, -1]]), backend=CPU)
    moderated = moderate(fit.variance, fit.df, level if slope else None)
    assert moderated.prior_df == pytest.approx(5, rel=0.1)
    np.testing.assert_allclose(moderated.prior_variance, prior, rtol=0.12)
    assert (
        stats.kstest(np.exp(moderated_test(fit, moderated, slice(0, 1))[1]), "uniform").pvalue
        > 0.01
    )


def test_equal_variances_are_pooled():
    moderated = moderate(np.array([1.0, 1.1, 0.9]), np.full(3, 4.0))
    assert moderated.prior_df == np.inf
    np.testing.assert_allclose([moderated.variance, moderated.df], [[1] * 3, [12] * 3])


def test_lowess_equals_statsmodels(random):
    x = np.sort(random.gamma(2, size=503))
    y = np.sin(x) + 0.2 * random.standard_t(2, 503)
    expected = sm.nonparametric.lowess(y, x, frac=0.5, it=3, delta=0.01 * np.ptp(x))[:, 1]
    np.testing.assert_allclose(np.interp(x, *lowess(x[::-1], y[::-1], 0.5)), expected, atol=1e-6)


def test_natural_splines_span_the_natural_cubics(random):
    x = random.gamma(2, size=80)
    knots = np.quantile(x, np.linspace(0, 1, 5))
    curve = interpolate.CubicSpline(knots, random.normal(size=5), bc_type="natural")(x)
    assert sm.OLS(curve, sm.add_constant(natural_splines(x, 4))).fit().ssr < 1e-18


def test_ranks_average_ties_and_keep_gaps(random):
    rows = random.integers(0, 9, (40, 23)).astype(float)
    rows[random.random(rows.shape) < 0.2] = np.nan
    ranks = stats.rankdata(rows, axis=1, nan_policy="omit")
    np.testing.assert_array_equal(average_ranks(rows), ranks)
    shares = ranks / (np.isfinite(rows).sum(axis=1, keepdims=True) + 1)
    np.testing.assert_allclose(inverse_normal(rows), stats.norm.ppf(shares))


@pytest.mark.parametrize("estimate", [combat_effects, linear_effects])
def test_batch_effects_leave_new_samples_with_the_protected_effect(random, estimate):
    batches, group = np.tile([0, 0, 1, 1], 100), np.tile([0, 0, 0, 1, 0, 1, 1, 1], 50)
    noise = random.normal(size=(200, 400)) * (1 + batches)
    values = 2 * group + random.normal(3, 1, (200, 1)) * batches + noise
    values[random.random(values.shape) < 0.02] = np.nan
    values[0, batches == 1] = np.nan
    covariates = group[:, None].astype(float)
    effects = estimate(values[:, :200], batches[:200], covariates[:200], CPU)
    corrected = effects.remove(values, batches, covariates)
    np.testing.assert_array_equal(np.isnan(corrected), np.isnan(values))
    np.testing.assert_allclose(corrected[0], values[0])
    design = np.column_stack([np.ones(200), batches[200:], group[200:]])
    refit = fit_rows(corrected[1:, 200:], design, backend=CPU)
    np.testing.assert_allclose(refit.coefficients.mean(axis=0)[1:], [0, 2], atol=0.1)
    first, second = (
        np.nanvar(corrected[1:, (batches == b) & (group == 1)], axis=1).mean() for b in (0, 1)
    )
    assert second / first == pytest.approx(1 if estimate is combat_effects else 4, rel=0.1)

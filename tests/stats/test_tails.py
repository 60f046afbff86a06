import mpmath
import numpy as np
import pytest
from scipy import stats

from megabase.stats.tails import log_beta_cdf, log_p_of_r2, r2_of_p


def exact_log_p(r2, df):
    with mpmath.workdps(60):
        return float(
            mpmath.log(mpmath.betainc(df / 2, 0.5, 0, 1 - mpmath.mpf(r2), regularized=True))
        )


@pytest.mark.parametrize("df", [1, 3, 303, 49_990])
def test_both_routes_give_the_student_tail(df):
    t = np.concatenate([[0], np.geomspace(1e-6, 30, 3000)])
    r2, expected = t**2 / (df + t**2), np.log(2) + stats.t.logsf(t, df)
    np.testing.assert_allclose(log_p_of_r2(r2, df), expected, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(log_p_of_r2(r2[::10], df), expected[::10], rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("r2", "df"), [(0.999, 303), (0.5, 5000), (0.2, 8000), (1 - 1e-12, 100)])
def test_a_p_value_that_underflows_keeps_its_logarithm(r2, df):
    expected = exact_log_p(r2, df)
    assert expected < -745
    assert log_p_of_r2(r2, df) == pytest.approx(expected, rel=1e-10)
    assert log_p_of_r2(np.full(5000, r2), df)[0] == pytest.approx(expected, rel=1e-10)


def test_beta_tail_below_the_smallest_float():
    with mpmath.workdps(60):
        expected = mpmath.log(mpmath.betainc(0.9, 700, 0, mpmath.exp(-2000), regularized=True))
    assert log_beta_cdf(-2000.0, 0.9, 700) == pytest.approx(float(expected), rel=1e-12)


def test_nan_stays_nan_and_a_perfect_fit_is_finite():
    result = log_p_of_r2(np.tile([np.nan, 1.0], 2000), 50)
    assert np.isnan(result[0]) and np.isfinite(result[1])


def test_threshold_inverts_the_tail():
    p = np.array([1e-200, 1e-5, 0.3])
    np.testing.assert_allclose(np.exp(log_p_of_r2(r2_of_p(p, 303), 303)), p, rtol=1e-9)

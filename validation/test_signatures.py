"""ARD-NMF against SignatureAnalyzer's trajectories, and extraction against known signatures."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from megabase.runtime.backend import Backend
from megabase.signatures.engine import fit_ardnmf
from megabase.signatures.model import Settings, given_start


def read(data, name):
    return pd.read_csv(data / "signatures" / f"{name}.tsv.gz", sep="\t", index_col=0)


def trajectory_error(data, likelihood, prior_w, prior_h, precision, form):
    """The largest relative difference in W, H, λ and the objective of any iteration."""
    values, w0, h0 = (read(data, f"trajectory/{name}").to_numpy() for name in ("V", "W0", "H0"))
    case = f"trajectory/{likelihood}_W{prior_w.upper()}_H{prior_h.upper()}"
    w, h, relevance, trace = (read(data, f"{case}.{x}") for x in ("W", "H", "lambda", "trace"))
    settings = Settings(
        likelihood=likelihood, prior_w=prior_w, prior_h=prior_h, max_iter=200, tolerance=0
    )
    fit = fit_ardnmf(
        form(values.T.astype(float)),
        settings,
        Backend(precision=precision),
        start=given_start(w0, h0.T),
        observe_every=1,
    )
    w, h, relevance = w.to_numpy(), h.to_numpy().T, relevance.to_numpy().ravel()
    own_w, own_h = np.zeros_like(w), np.zeros_like(h)
    own_relevance = np.full(len(relevance), fit.model.b / fit.model.c)
    own_w[:, fit.alive], own_h[:, fit.alive] = fit.factors.w, fit.factors.h
    own_relevance[fit.alive] = fit.factors.relevance
    return max(
        np.abs(own_w - w).max() / w.max(),
        np.abs(own_h - h).max() / h.max(),
        np.abs(own_relevance / relevance - 1).max(),
        np.abs(fit.history["objective"].to_numpy() / trace["objective"].to_numpy() - 1).max(),
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-10), ("single", 1e-4)])
def test_the_eight_trajectories(data, precision, tolerance, form):
    cases = itertools.product(("poisson", "gaussian"), ("l1", "l2"), ("l1", "l2"))
    errors = [trajectory_error(data, *case, precision, form) for case in cases]
    print(f"trajectories, {precision}, {form.__name__}: {max(errors):.1e}")
    assert max(errors) < tolerance

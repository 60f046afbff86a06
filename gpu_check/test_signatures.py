import numpy as np
import pytest
from scipy import sparse

from megabase.signatures import ARDNMF, extract
from tests.signatures.planted_counts import planted, precision_and_f1


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("dense", {"prior_h": "l2"}),
        ("dense", {"likelihood": "gaussian", "phi": 0.01}),
        ("dense", {"dispersion": 0.05, "sparsity": 0.5, "momentum": 0.9}),
        ("sparse", {"momentum": 0.9}),
    ],
)
def test_ardnmf(form, options, device, full_size, timed):
    samples, features, components = (2624, 1697, 96) if full_size else (130, 70, 9)
    random = np.random.default_rng(0)
    mean = random.gamma(0.3, 1, (samples, 8)) @ random.gamma(0.3, 1, (8, features))
    values = random.poisson(mean * (10 if form == "dense" else 0.2)).astype(np.float32)
    values = values if form == "dense" else sparse.csr_array(values)

    def fitted(**where):
        model = ARDNMF(
            components, max_iter=100 if full_size else 30, tolerance=0, **options, **where
        )
        return model.inverse_transform(model.fit_transform(values))

    work = f"ARDNMF, {form}, {', '.join(f'{k}={v}' for k, v in options.items())}"
    expected = timed(work, "CPU", lambda: fitted(device="cpu"))
    for kernels in ("reference", "auto"):
        result = timed(
            work, f"{device}, {kernels}", lambda k=kernels: fitted(device=device, kernels=k)
        )
        assert np.linalg.norm(result - expected) < 5e-3 * np.linalg.norm(expected)


def test_extract(device, full_size, timed):
    counts = planted(*((12, 2000) if full_size else (3, 60)))[0]

    def found(**where):
        most = 30 if full_size else 6
        return extract(counts, runs=1, max_components=most, quiet=True, **where).signatures

    expected = timed("signatures extract", "CPU", lambda: found(device="cpu"))
    path = f"{device}, reference"
    result = timed("signatures extract", path, lambda: found(device=device, kernels="reference"))
    assert precision_and_f1(result, expected, cosine=0.995) == (1, 1)

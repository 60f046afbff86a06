"""Many small fits of one sample's counts to a few known signatures, each with its evidence.

The counts x of a sample with T mutations are negative binomial, with mean m = Σ e_k s_k over the
k chosen signatures and variance m + α m². A fit finds the mode, in the logarithms of the
exposures e, of

    L(e) = Σ [x log m − (x + 1/α) log(1 + α m)] + Σ log e_k − (k / T) Σ e_k.

The last two terms are an exponential prior of mean T / k, which makes all shares equally likely.
The mode lies inside the positive orthant and close to the posterior mean. The evidence is
Laplace's approximation there, up to a term that depends only on the sample and α.
"""

from megabase.core.arrays import Floats, Integers
from megabase.runtime.backend import Backend

__all__ = ["fit_subsets"]


def fit_subsets(
    counts: Floats,
    dispersions: Floats,
    signatures: Floats,
    samples: Integers,
    subsets: Integers,
    backend: Backend,
) -> tuple[Floats, Floats]:
    """Exposures (fits × width) and log evidence (fits), in float64.

    `counts` is samples × channels, with no empty sample, and `dispersions` has an α > 0 for each.
    `signatures` is signatures × channels, positive, with rows that sum to 1. Fit i is of sample
    `samples[i]` to the signatures `subsets[i]`: one or more, then -1 up to the width.
    """
    if backend.on_cpu and backend.kernels == "auto":
        from megabase.kernels.exposures import cpu

        return cpu.fit_subsets(counts, dispersions, signatures, samples, subsets, backend)
    from megabase.kernels.exposures import reference

    return reference.fit_subsets(counts, dispersions, signatures, samples, subsets, backend)

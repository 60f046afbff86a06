"""Selection on genes from the ratio of protein-changing to synonymous mutations (dN/dS).

The model is dNdScv's without covariates (Martincorena et al. 2017, Cell 171:1029). Classes of
substitution are the last axis of every array: synonymous, missense, nonsense and splice.
P-values are natural logarithms.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from megabase.core.arrays import Floats, Integers
from megabase.stats.roots import root_between
from megabase.stats.tails import log_beta_cdf, normal_log_p

Model = tuple[int, int, int, int]
"""For each class, which ratio it has. Ratio 0 is 1: those classes are neutral."""
_NEUTRAL: Model = (0, 0, 0, 0)
_FREE: Model = (0, 1, 2, 3)
_TRUNCATING_TIED: Model = (0, 1, 2, 2)
# Each global ratio's model, and a class that has it.
_GLOBAL: dict[str, tuple[Model, int]] = {
    "missense": (_FREE, 1),
    "nonsense": (_FREE, 2),
    "splice": (_FREE, 3),
    "truncating": (_TRUNCATING_TIED, 2),
    "all": ((0, 1, 1, 1), 1),
}
_Z_95 = 1.959963984540054
_MOST_STEPS, _CONVERGED = 2000, 1e-13
# At the upper end, genes' rates differ by 0.3%: counts are Poisson.
_SHAPES = (1e-4, 1e5)


@dataclass(frozen=True)
class GlobalRatio:
    ratio: float
    low: float
    high: float
    """95% Wald limits on the log scale. NaN where the ratio is 0, or has no sites."""
    log_p: float


@dataclass(frozen=True)
class GeneTests:
    shape: float
    """θ of the gamma distribution of the genes' rates, whose variance is 1/θ."""
    rate: Floats
    """Each gene's rate relative to the expected one, from its synonymous mutations."""
    missense: Floats
    truncating: Floats
    log_p_missense: Floats
    log_p_truncating: Floats
    log_p: Floats


@dataclass(frozen=True)
class IndelTests:
    shape: float
    expected: Floats
    log_p: Floats


def neutral_rates(counts: Integers, sites: Integers) -> Floats:
    """Mutations per site of each type, from types × classes of mutations and of possible ones."""
    return _fit(counts, sites, _FREE)[0]


def global_ratios(counts: Integers, sites: Integers) -> dict[str, GlobalRatio]:
    """dN/dS over all genes, by Poisson regression, with likelihood-ratio tests against 1."""
    found = {}
    for name, (model, own) in _GLOBAL.items():
        rates, ratios = _fit(counts, sites, model)
        means = sites * rates[:, None] * ratios
        reduced = tuple(0 if group == model[own] else group for group in model)
        null_rates, null_ratios = _fit(counts, sites, reduced)
        gain = _poisson(counts, means) - _poisson(counts, sites * null_rates[:, None] * null_ratios)
        reach = _Z_95 * _standard_error(means, model, model[own])
        with np.errstate(over="ignore"):
            low, high = ratios[own] * np.exp([-reach, reach])
        log_p = float(_log_p_one_df(gain.sum()))
        has_sites = sites[:, np.equal(model, model[own])].any()
        values = (ratios[own], low, high, log_p) if has_sites else (np.nan,) * 4
        found[name] = GlobalRatio(*values)
    return found


def gene_tests(counts: Integers, expected: Floats) -> GeneTests:
    """Likelihood-ratio tests of genes × classes of mutations against their neutral expectation."""
    shape = gamma_shape(counts[:, 0], expected[:, 0])

    def likelihood(model: Model) -> Floats:
        return _gene_fit(counts, expected, shape, model)[0]

    full, rate, ratios = _gene_fit(counts, expected, shape, _TRUNCATING_TIED)
    return GeneTests(
        shape=shape,
        rate=rate,
        missense=ratios[:, 1],
        truncating=ratios[:, 2],
        log_p_missense=_log_p_one_df(likelihood(_FREE) - likelihood((0, 0, 2, 3))),
        log_p_truncating=_log_p_one_df(full - likelihood((0, 1, 0, 0))),
        log_p=np.minimum(likelihood(_NEUTRAL) - full, 0),  # The tail of χ² on 2 df is e^(−x/2).
    )


def indel_tests(counts: Integers, lengths: Integers, background: Integers) -> IndelTests:
    """P(X ≥ count) under a negative binomial that is fitted to the `background` genes."""
    expected = lengths * (counts[background].sum() / lengths[background].sum())
    shape = gamma_shape(counts[background], expected[background])
    log_p = log_beta_cdf(-np.log1p(shape / expected), np.maximum(counts, 1), shape)
    return IndelTests(shape, expected, np.where(counts > 0, log_p, 0))


def combined(first: Floats, second: Floats) -> Floats:
    """Fisher's combination of two independent log p-values."""
    total = first + second
    return np.asarray(total + np.log1p(-total))


def gamma_shape(counts: Integers, means: Floats) -> float:
    """The maximum-likelihood size of negative binomial counts with known means."""

    def slope(log_shape: float) -> float:
        shape = np.exp(log_shape)
        terms = special.digamma(counts + shape) - special.digamma(shape)
        terms += (means - counts) / (shape + means) - np.log1p(means / shape)
        return float(shape * terms.sum())

    low, high = ((end, slope(end)) for end in map(float, np.log(_SHAPES)))
    if high[1] >= 0 or low[1] <= 0:
        return _SHAPES[high[1] >= 0]
    # The slope fades towards large shapes, where a secant would seem to have converged.
    while high[0] - low[0] > 0.5:
        middle = (low[0] + high[0]) / 2
        point = middle, slope(middle)
        low, high = (point, high) if point[1] > 0 else (low, point)
    return float(np.exp(root_between(slope, low, high, 1e-10)))


def _fit(counts: Integers, sites: Integers, model: tuple[int, ...]) -> tuple[Floats, Floats]:
    """The rate of each type and the ratio of each class, maximised in turn."""
    is_tied = np.equal.outer(model, model)
    ratios = np.ones(len(model))
    for _ in range(_MOST_STEPS):
        rates = _share(counts.sum(axis=1), sites @ ratios)
        new = _share(is_tied @ counts.sum(axis=0), is_tied @ (rates @ sites))
        before, ratios = ratios, new / new[0]
        if (np.abs(ratios - before) <= _CONVERGED * before).all():
            break
    return _share(counts.sum(axis=1), sites @ ratios), ratios


def _standard_error(means: Floats, model: Model, group: int) -> float:
    """Of one log ratio, from the information that the types' free rates leave."""
    groups = [own for own in sorted(set(model) - {0}) if means[:, np.equal(model, own)].any()]
    if group not in groups:
        return np.nan
    pooled = means @ np.equal.outer(model, groups)
    information = np.diag(pooled.sum(axis=0)) - pooled.T @ _share(pooled, means.sum(1)[:, None])
    if np.linalg.eigvalsh(information)[0] <= 1e-12:
        return np.inf
    return float(np.sqrt(np.linalg.inv(information).diagonal()[groups.index(group)]))


def _gene_fit(
    counts: Integers, expected: Floats, shape: float, model: Model
) -> tuple[Floats, Floats, Floats]:
    """Each gene's greatest log-likelihood with the prior of its rate; that rate; its ratios."""
    is_neutral, is_tied = np.equal(model, 0), np.equal.outer(model, model)
    seen, due = counts[:, is_neutral].sum(axis=1), expected[:, is_neutral].sum(axis=1)
    # The rate less 1 keeps its digits where the shape is large.
    excess = (seen - 1 - due) / (due + shape)
    if shape <= 1:  # The prior's mode is then at zero.
        excess = np.maximum(excess, 0)
    neutral = (1 + excess[:, None]) * expected
    ratios = np.where(is_neutral, 1, _share(counts @ is_tied, neutral @ is_tied))
    prior = (shape - 1) * np.log1p(excess) - shape * excess
    return _poisson(counts, neutral * ratios) + prior, 1 + excess, ratios


def _poisson(counts: Integers, means: Floats) -> Floats:
    return np.asarray((special.xlogy(counts, means) - means).sum(axis=-1))


def _share(above: Floats | Integers, below: Floats) -> Floats:
    return np.asarray(np.divide(above, below, out=np.zeros(above.shape), where=below > 0))


def _log_p_one_df(gain: Floats) -> Floats:
    """For a gain in log-likelihood, which is half a χ²."""
    return normal_log_p(np.sqrt(2 * np.maximum(gain, 0)))

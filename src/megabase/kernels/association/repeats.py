"""Variants that are the same vector up to which allele is counted: about half, in real data."""

from collections.abc import Callable

import numpy as np

from megabase.core.arrays import Floats, Integers

_SAME = 1e-10


def repeat_labels(products: Callable[[Floats], Floats], samples: int) -> Integers:
    """A number for each variant, shared by repeats. `products` multiplies them in float64."""
    # Repeats have the same product with any centred vector; others differ on a random pair.
    probes = np.random.default_rng(0).standard_normal((samples, 2))
    sizes = np.abs(products(probes - probes.mean(axis=0)))
    order = np.argsort(sizes[:, 0], kind="stable")
    is_new = (np.abs(np.diff(sizes[order], axis=0)) > _SAME).any(axis=1)
    labels = np.empty(len(order), dtype=np.int64)
    labels[order] = np.concatenate([[0], np.cumsum(is_new)])
    return labels


def distinct(labels: Integers) -> tuple[Integers, Integers, Integers]:
    """The first index of each label, ascending; each entry's place among those; their counts."""
    _, first, inverse, counts = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    order = np.argsort(first)
    return first[order], np.argsort(order)[inverse], counts[order]


def share_pairs(
    labels: Integers, scale: Floats, found: Integers, columns: Integers
) -> tuple[Integers, Integers]:
    """Turn pairs of a label and a column into pairs of every tested variant with that label."""
    tested = np.flatnonzero(scale)
    by_label = tested[np.argsort(labels[tested], kind="stable")]
    sizes = np.bincount(labels[tested], minlength=len(labels))
    repeats = sizes[found]
    shift = (np.cumsum(sizes) - sizes)[found] - (np.cumsum(repeats) - repeats)
    variants = by_label[np.repeat(shift, repeats) + np.arange(repeats.sum())]
    return variants, np.repeat(columns, repeats)

"""Finding variants that are the same vector, up to which allele is counted."""

import numpy as np

from megabase.core.arrays import Integers
from megabase.qtl.region import Region

_SAME = 1e-10


def repeat_labels(region: Region) -> Integers:
    """A number for each of the region's variants, shared by those in perfect linkage."""
    # Repeats have the same product with any centred vector; others differ on a random pair.
    probes = np.random.default_rng(0).standard_normal((len(region.design.samples), 2))
    probes -= probes.mean(axis=0)
    products = np.abs(region.products(probes, region.start, region.stop))
    order = np.argsort(products[:, 0], kind="stable")
    is_new = (np.abs(np.diff(products[order], axis=0)) > _SAME).any(axis=1)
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

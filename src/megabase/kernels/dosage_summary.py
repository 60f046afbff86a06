"""One pass over a block of dosages: fill in missing calls, and count alleles."""

from typing import NamedTuple

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.kernels.compiling import compiled_sums


class DosageSummary(NamedTuple):
    """One entry for each variant, taken after imputation."""

    af: Floats
    """ALT allele frequency; 0 for a variant with no call."""
    ma_samples: Integers
    """Samples that carry the minor allele."""
    ma_count: Integers
    """Copies of the minor allele, from dosages above 0.5."""
    sum_of_squares: Floats
    """About the mean."""
    missing: Integers


def impute_and_summarise(dosages: Floats) -> DosageSummary:
    """Replace NaN by the variant's mean, in place (variants × samples, float32)."""
    variants, samples = dosages.shape
    mean, squares, carried = np.empty((3, variants))
    ma_samples, missing = np.empty((2, variants), dtype=np.int32)
    _summarise(dosages, mean, squares, carried, ma_samples, missing)
    # Decimal dosages that sum to a whole number must not fall short of it by rounding.
    copies = np.floor(carried + 1e-4).astype(np.int32)
    ma_count = np.where(mean <= 1, copies, 2 * samples - copies).astype(np.int32)
    return DosageSummary(mean / 2, ma_samples, ma_count, squares, missing)


@compiled_sums
def _summarise(
    dosages: Floats,
    means: Floats,
    squares: Floats,
    carried: Floats,
    ma_samples: Integers,
    missing: Integers,
) -> None:
    samples = dosages.shape[1]
    for variant in range(len(dosages)):
        row = dosages[variant]
        total, absent = 0.0, 0
        for sample in range(samples):
            unknown = np.isnan(row[sample])
            total += 0.0 if unknown else np.float64(row[sample])
            absent += unknown
        mean = total / max(samples - absent, 1)
        if absent:
            for sample in range(samples):
                row[sample] = mean if np.isnan(row[sample]) else row[sample]
        square, copies, above, below = 0.0, 0.0, 0, 0
        for sample in range(samples):
            dosage = np.float64(row[sample])
            square += (dosage - mean) * (dosage - mean)
            copies += dosage if dosage > 0.5 else 0.0
            above += int(dosage > 0.5)
            below += int(dosage < 1.5)
        means[variant], squares[variant], carried[variant] = mean, square, copies
        ma_samples[variant], missing[variant] = (above if mean <= 1 else below), absent

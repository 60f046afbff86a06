"""A methylation study with planted regions, as bisulfite counts and as an array."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from megabase.core.arrays import Floats, Integers
from megabase.io.writing import write_table

_CHROMOSOMES = 2
_SITES_IN_ISLAND, _SITES_IN_REGION = 25, 10


@dataclass(frozen=True)
class MethylationStudy:
    sites: pd.DataFrame
    """By probe ID: chrom, pos, and `planted`, the shift of the cases' logit."""
    samples: pd.DataFrame
    """By sample: group, batch and age."""
    methylated: Integers
    """Sites × samples, as are `reads` and `beta`."""
    reads: Integers
    beta: pd.DataFrame
    regions: pd.DataFrame
    """The planted regions as in BED, with their `shift`."""

    def counts(self) -> dict[str, pd.DataFrame]:
        """Each sample's covered sites, with DSS's columns."""
        places = {"chr": self.sites["chrom"].to_numpy(), "pos": self.sites["pos"].to_numpy()}
        return {
            name: pd.DataFrame({**places, "N": reads, "X": methylated})[reads > 0]
            for name, reads, methylated in zip(
                self.samples.index, self.reads.T, self.methylated.T, strict=True
            )
        }

    def write(self, folder: Path) -> list[Path]:
        """Write beta, probes, samples and truth (.tsv), and return Bismark coverage files."""
        write_table(self.beta.round(4), folder / "beta.tsv", index=True)
        write_table(self.sites[["chrom", "pos"]], folder / "probes.tsv", index=True)
        write_table(self.samples, folder / "samples.tsv", index=True)
        write_table(self.regions, folder / "truth.tsv")
        paths = []
        for name, own in self.counts().items():
            table = own[["chr", "pos"]].assign(
                end=own["pos"],
                percent=(100 * own["X"] / own["N"]).round(2),
                methylated=own["X"],
                unmethylated=own["N"] - own["X"],
            )
            paths.append(folder / f"{name}.bismark.cov")
            write_table(table, paths[-1], header=False)
        return paths


def simulate_methylation(
    *,
    sites: int = 6000,
    samples: int = 12,
    regions: int = 20,
    shift: float = 1.5,
    coverage: float | Floats = 20,
    dispersion: float = 0.04,
    dispersion_spread: float = 0.7,
    shared_spread: float = 0.2,
    batch_spread: float = 0.0,
    seed: int = 0,
) -> MethylationStudy:
    """Controls and as many cases, at CpGs that lie in islands of about 25.

    Args:
        shift: By how many logits the cases differ at the 10 sites of a planted region.
        coverage: The mean number of reads, for all samples or for each.
        dispersion: The median beta-binomial dispersion, and `dispersion_spread` the SD of its log.
        shared_spread: The SD of a sample's logit that an island's sites share.
        batch_spread: The SD of each island's difference between the two batches.
    """
    random = np.random.default_rng(seed)
    is_first = random.random(sites) < 1 / _SITES_IN_ISLAND
    chrom = np.arange(sites) * _CHROMOSOMES // sites
    is_first |= np.diff(chrom, prepend=-1) > 0
    island = np.cumsum(is_first) - 1
    pos = np.cumsum(
        1 + random.geometric(1 / 30, sites) + is_first * random.integers(600, 3000, sites)
    )
    starts, sizes = np.flatnonzero(is_first), np.bincount(island)
    levels = random.choice([-2.5, 0.0, 2.0], len(sizes), p=[0.3, 0.2, 0.5])
    chosen = np.sort(random.permutation(np.flatnonzero(sizes >= _SITES_IN_REGION))[:regions])
    first = starts[chosen] + random.integers(0, sizes[chosen] - _SITES_IN_REGION + 1)
    shifts = shift * np.where(levels[chosen] < 0, 1, -1)
    planted = np.zeros(sites)
    planted[first[:, None] + np.arange(_SITES_IN_REGION)] = shifts[:, None]
    is_case, is_late = np.arange(samples) >= samples // 2, np.arange(samples) % 2 == 1
    by_island = levels[:, None] + random.normal(0, shared_spread, (len(sizes), samples))
    by_island += random.normal(0, batch_spread, (len(sizes), 1)) * is_late
    logits = by_island[island] + random.normal(0, 0.5, (sites, 1)) + planted[:, None] * is_case
    means = special.expit(logits)
    size = 1 / special.expit(
        random.normal(special.logit(dispersion), dispersion_spread, (sites, 1))
    )
    reads = random.poisson(coverage * random.gamma(4, 1 / 4, (sites, 1)), (sites, samples))
    methylated = random.binomial(reads, random.beta(means * (size - 1), (1 - means) * (size - 1)))
    noise = 0.3 * np.sqrt(6 / random.chisquare(6, (sites, 1))) * random.normal(size=logits.shape)
    ids = pd.Index([f"cg{i:08d}" for i in range(sites)], name="probe_id")
    sheet = pd.DataFrame(
        {
            "group": np.where(is_case, "case", "control"),
            "batch": np.where(is_late, "late", "early"),
            "age": random.integers(30, 80, samples),
        },
        index=pd.Index([f"S{i + 1:02d}" for i in range(samples)], name="sample"),
    )
    names = np.array([f"chr{i + 1}" for i in range(_CHROMOSOMES)], dtype=object)[chrom]
    truth = {
        "chrom": names[first],
        "start": pos[first] - 1,
        "end": pos[first + _SITES_IN_REGION - 1],
    }
    return MethylationStudy(
        pd.DataFrame({"chrom": names, "pos": pos, "planted": planted}, index=ids),
        sheet,
        methylated,
        reads,
        pd.DataFrame(special.expit(logits + noise), ids, sheet.index.rename(None)),
        pd.DataFrame({**truth, "shift": shifts}),
    )

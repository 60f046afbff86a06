"""The demo of a kinship, and of cis scans by the mixed and the negative binomial model."""

from pathlib import Path
from typing import Any

from megabase import qtl
from megabase.runtime.options import RunOptions
from megabase.simulate.cohort import CohortFiles
from megabase.simulate.reads import ReadFiles

_WINDOW = 100_000


def run(folder: Path, cohort: CohortFiles, reads: ReadFiles, options: RunOptions) -> dict[str, str]:
    """The title of each result folder."""

    def into(name: str) -> dict[str, Any]:
        return {**options, "output": folder / name}

    qtl.kinship(cohort.genotypes, **into("kinship"))
    shared: dict[str, Any] = {"window": _WINDOW, "gene_test": "acat"}
    qtl.cis(
        cohort.genotypes,
        cohort.phenotypes,
        covariates=cohort.covariates,
        model="mixed",
        kinship=folder / "kinship",
        **shared | into("mixed"),
    )
    qtl.cis(
        cohort.genotypes,
        reads.counts,
        positions=reads.gtf,
        sample_map=reads.sample_map,
        model="negative-binomial",
        **shared | into("counts"),
    )
    return {
        "kinship": "The kinship of the donors",
        "mixed": "cis-QTLs by the mixed model",
        "counts": "cis-QTLs from raw counts",
    }

"""The demo of megabase qtl: a simulated cohort, from lead variants to credible sets."""

from pathlib import Path

from megabase import qtl
from megabase.core.notices import say
from megabase.runtime.options import RunOptions
from megabase.runtime.run import REPORT
from megabase.simulate.cohort import write_cohort


def run(folder: Path, options: RunOptions) -> dict[str, Path]:
    cohort = write_cohort(folder / "cohort", seed=options.get("seed", 0))
    inputs = (cohort.genotypes, cohort.phenotypes)

    def into(name: str) -> RunOptions:
        return {**options, "output": folder / name}

    qtl.cis(*inputs, covariates=cohort.covariates, **into("cis"))
    for step in (qtl.nominal, qtl.independent, qtl.finemap):
        step(*inputs, covariates=cohort.covariates, cis=folder / "cis", **into(step.__name__))
    qtl.trans(*inputs, covariates=cohort.covariates, permutations=10_000, **into("trans"))
    say(f"The planted QTLs are listed in {cohort.truth}.")
    titles = {
        "cis": "cis-QTLs",
        "nominal": "All cis pairs",
        "independent": "Independent signals",
        "finemap": "Credible sets",
        "trans": "trans-QTLs (none were planted)",
    }
    return {title: folder / name / REPORT for name, title in titles.items()}

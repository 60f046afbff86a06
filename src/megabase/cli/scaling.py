"""megabase merge and megabase simulate."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import megabase
from megabase.cli.shared import Analysis, analysis


def register(app: typer.Typer) -> None:
    analysis(app, without=("seed", "precision"))(merge)
    analysis(app, without=("device", "precision", "kernels", "no_report"))(simulate)


def merge(
    shards: Annotated[list[Path], Argument(metavar="DIR...", help="The folder of every shard.")],
) -> Analysis:
    """Join the shards of one run, and compute FDR over all of them."""
    return megabase.merge


def _count(description: str) -> Any:
    return Option(metavar="N", help=description)


def simulate(
    samples: Annotated[int, _count("People.")] = 300,
    variants: Annotated[int, _count("Variants, over all chromosomes.")] = 20_000,
    phenotypes: Annotated[int, _count("Phenotypes.")] = 200,
    chromosomes: Annotated[int, _count("Chromosomes.")] = 2,
    covariates: Annotated[int, _count("Covariates.")] = 5,
    qtl_share: Annotated[
        float, Option(metavar="X", help="Share of phenotypes with a cis-QTL.")
    ] = 0.5,
    missing_rate: Annotated[float, Option(metavar="X", help="Share of missing calls.")] = 0.0,
    dosages: Annotated[bool, Option("--dosages", help="Imputed dosages, not hard calls.")] = False,
) -> Analysis:
    """Write a cohort of any size, with realistic linkage and planted QTLs."""
    return _simulate


def _simulate(**arguments: Any) -> None:
    from megabase.core.notices import say
    from megabase.runtime.options import RunOptions
    from megabase.runtime.run import start_run
    from megabase.simulate.cohort import COHORT_FILES, write_cohort

    options = {
        name: arguments.pop(name) for name in RunOptions.__annotations__ if name in arguments
    }
    with start_run(
        "simulate",
        inputs={},
        parameters=arguments,
        outputs=COHORT_FILES,
        options=cast(RunOptions, options),
    ) as run:
        cohort = write_cohort(run.scratch, seed=run.seed, **arguments)
        for name in COHORT_FILES:
            if (run.scratch / name).exists():
                (run.scratch / name).replace(run.path(name))
        written = (getattr(cohort, field.name) for field in fields(cohort))
        say(f"Wrote {', '.join(path.name for path in written if path)}.")

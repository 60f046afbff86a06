"""megabase signatures assign."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import megabase
from megabase.cli.shared import Analysis, analysis


def _file(description: str) -> Any:
    return Option(metavar="FILE", help=description)


def assign(
    matrix: Annotated[Path, Argument(help="Counts: channels in rows, samples in columns.")],
    catalog: Annotated[Path, _file("Known signatures, as COSMIC gives them.")],
    candidates: Annotated[
        Path | None, _file("The signatures to offer: a list, or the columns type and signature.")
    ] = None,
    types: Annotated[
        Path | None, _file("Sample ID and cancer type. Default: what precedes :: in the IDs.")
    ] = None,
    pool: Annotated[
        bool, Option(help="Learn the noise and each signature's prevalence from the cohort.")
    ] = True,
    dispersion: Annotated[
        float | None, Option(metavar="X", help="Variance = mean + X * mean^2. Default: estimated.")
    ] = None,
    bootstrap: Annotated[int, Option(metavar="N", help="Replicates for 95% intervals.")] = 0,
    opportunities: Annotated[
        Path | None, _file("For exomes: trinucleotide counts of target and genome.")
    ] = None,
    genome: Annotated[
        Path | None, _file("For exomes: FASTA or 2bit, to count those with --regions.")
    ] = None,
    regions: Annotated[Path | None, _file("BED file of the sequenced target.")] = None,
) -> Analysis:
    """Find which known signatures are in each sample, and how much of each."""
    return megabase.signatures.assign


def register(app: Typer) -> None:
    analysis(app, scales=True)(assign)

"""megabase signatures count."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import megabase
from megabase.cli.shared import Analysis, analysis


def count(
    variants: Annotated[list[Path], Argument(help="VCF, BCF or MAF files, or folders of them.")],
    genome: Annotated[
        Path | None,
        Option(metavar="FILE", help="FASTA or 2bit. Without it, a MAF's context column is used."),
    ] = None,
    channels: Annotated[
        str, Option(metavar="NAME", help="sbs96, sbs1536, dbs78, id83 or composite.")
    ] = "sbs96",
    isolated: Annotated[
        bool, Option("--isolated", help="Keep adjacent substitutions out of the SBS channels.")
    ] = False,
    filters: Annotated[
        str, Option(metavar="RULE", help="pass, all, or auto: pass for a VCF and all for a MAF.")
    ] = "auto",
    sample_map: Annotated[
        Path | None, Option(metavar="FILE", help="Sample ID and new ID, to rename or join samples.")
    ] = None,
) -> Analysis:
    """Count somatic mutations by channel and sample."""
    return megabase.signatures.count


def register(app: Typer) -> None:
    analysis(app)(count)

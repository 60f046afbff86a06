"""megabase epigenome motifs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import megabase
from megabase.cli.shared import Analysis, analysis


def motifs(
    motifs: Annotated[list[Path], Argument(help="JASPAR or MEME files, or folders of them.")],
    genome: Annotated[Path, Option(metavar="FILE", help="FASTA or 2bit.")],
    regions: Annotated[
        Path | None,
        Option(metavar="FILE", help="BED or peaks to scan. Without --gtf, column 4 is the gene."),
    ] = None,
    gtf: Annotated[
        Path | None,
        Option(metavar="FILE", help="Genes for the prior. Alone, their promoters are scanned."),
    ] = None,
    offsets: Annotated[
        str, Option(metavar="FROM:TO,...", help="With --gtf: bases from each start site.")
    ] = "-1000:1000",
    gene_ids: Annotated[
        bool, Option("--gene-ids", help="With --gtf: name genes by ID, not by symbol.")
    ] = False,
    pval_threshold: Annotated[
        float, Option(metavar="X", help="The largest p-value of a site.")
    ] = 1e-4,
    background: Annotated[
        str, Option(metavar="NAME", help="uniform, or regions for their GC content.")
    ] = "uniform",
    pseudocount: Annotated[
        float, Option(metavar="X", help="Added to each probability of a motif.")
    ] = 1e-4,
) -> Analysis:
    """Find motif sites, and make the prior of a regulatory network."""
    return megabase.epigenome.motifs


def register(app: Typer) -> None:
    analysis(app, scales=True)(motifs)

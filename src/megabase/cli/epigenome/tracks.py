"""megabase epigenome signal."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import megabase
from megabase.cli.shared import Analysis, analysis


def _option(metavar: str, description: str) -> Any:
    return Option(metavar=metavar, help=description)


def signal(
    files: Annotated[list[Path], Argument(help="bigWig, bedGraph, peak or fragment files.")],
    regions: Annotated[
        Path | None, _option("FILE", "BED or peaks; the fourth column is the ID.")
    ] = None,
    gtf: Annotated[Path | None, _option("FILE", "GTF or GFF3: bins around each TSS.")] = None,
    window: Annotated[
        int | None, _option("N", "Bases on each side of a TSS (default 5000) or a region's summit.")
    ] = None,
    bin_size: Annotated[int, _option("N", "Bases in a bin.")] = 100,
    statistic: Annotated[
        str, _option("NAME", "mean, sum, max, count or cuts. auto counts fragments, else mean.")
    ] = "auto",
    normalize: Annotated[
        str, _option("NAME", "none, cpm, total or tmm. auto is cpm for fragments, else none.")
    ] = "auto",
    names: Annotated[
        str | None, _option("NAME,...", "The samples' names. Default: the files' names.")
    ] = None,
    format: Annotated[
        str, _option("NAME", "Of text files: auto, bedgraph, peaks or fragments.")
    ] = "auto",
    barcodes: Annotated[
        Path | None, _option("FILE", "Cell barcodes and their groups, to count each group.")
    ] = None,
) -> Analysis:
    """Measure signal over regions, or in bins around each TSS."""
    return megabase.epigenome.signal


def register(app: Typer) -> None:
    analysis(app, scales=True, without=("precision", "seed"))(signal)

"""megabase epigenome elements and links."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import megabase
from megabase.cli.shared import Analysis, Duplicates, analysis


def _option(metavar: str, description: str) -> Any:
    return Option(metavar=metavar, help=description)


Gtf = Annotated[Path, _option("FILE", "Genes, as GTF or GFF3.")]
Mark = Annotated[list[Path] | None, _option("PATH", "This mark's peaks. May be repeated.")]


def elements(
    peaks: Annotated[list[Path], Argument(help="A peak file for each sample, or folders of them.")],
    gtf: Gtf,
    blacklist: Annotated[Path | None, _option("FILE", "BED of regions to leave out.")] = None,
    h3k4me3: Mark = None,
    h3k27ac: Mark = None,
    ctcf: Mark = None,
    width: Annotated[int, _option("N", "Bases round a summit; 0 merges whole peaks.")] = 500,
    min_samples: Annotated[
        int | None, _option("N", "Fewest files with a peak. Default: 2, or 1 for one file.")
    ] = None,
) -> Analysis:
    """Make and class consensus elements from many samples' peaks."""
    return megabase.epigenome.elements


def links(
    elements: Annotated[Path, Argument(help="BED of all elements, with the ID in column 4.")],
    activity: Annotated[Path, _option("FILE", "Elements by samples or assays, as from signal.")],
    gtf: Gtf,
    expression: Annotated[
        Path | None, _option("FILE", "Genes by samples, for correlation links.")
    ] = None,
    covariates: Annotated[Path | None, _option("FILE", "Removed before correlating.")] = None,
    contacts: Annotated[
        Path | None, _option("FILE", "BEDPE of contacts, in place of the power law.")
    ] = None,
    method: Annotated[
        str, _option("NAME", "abc, correlation or both. auto is both with --expression.")
    ] = "auto",
    threshold: Annotated[float, _option("X", "Least ABC score; 0 keeps every pair.")] = 0.02,
    window: Annotated[int, _option("N", "For ABC: bases on each side of a TSS.")] = 5_000_000,
    gamma: Annotated[float, _option("X", "The power law's exponent.")] = 1.024238616787792,
    mean: Annotated[
        str, _option("NAME", "Of the activity's columns: arithmetic, geometric or auto.")
    ] = "auto",
    fdr: Annotated[float, _option("X", "False discovery rate; 1 keeps every pair.")] = 0.05,
    correlation_window: Annotated[
        int, _option("N", "For correlation: bases on each side of a TSS.")
    ] = 500_000,
    values: Annotated[
        str, _option("NAME", "What the expression holds: counts, linear, log or auto.")
    ] = "auto",
    activity_values: Annotated[str, _option("NAME", "The same for the activity.")] = "auto",
    gene_ids: Annotated[
        bool, Option("--gene-ids", help="Without --expression: name genes by ID, not by symbol.")
    ] = False,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Link enhancers to genes, by Activity-by-Contact and by correlation."""
    return megabase.epigenome.links


def register(app: Typer) -> None:
    analysis(app, without=("precision", "kernels", "seed"))(elements)
    analysis(app, without=("precision",))(links)

"""megabase epigenome methylation."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import megabase
from megabase.cli.expression import Fdr, IdPrefix, OptionalSamples, Select
from megabase.cli.shared import Analysis, Duplicates, analysis


def methylation(
    inputs: Annotated[
        list[Path],
        Argument(
            help="A matrix of beta values, or a file of counts named after each sample: Bismark, "
            "bedMethyl, methylKit or DSS."
        ),
    ],
    samples: OptionalSamples = None,
    design: Annotated[
        str | None, Option(metavar="FORMULA", help="Such as '~ patient + group'.")
    ] = None,
    contrast: Annotated[
        str | None, Option(metavar="TERM", help="A term of the design, or COLUMN:LEVEL:BASE.")
    ] = None,
    probes: Annotated[
        Path | None, Option(metavar="FILE", help="The probes' positions, which regions need.")
    ] = None,
    exclude: Annotated[
        Path | None,
        Option(metavar="FILE", help="Probes, samples and chromosomes to leave out, or a BED file."),
    ] = None,
    test: Annotated[
        str,
        Option(
            metavar="NAME",
            help="For counts: lrt (holds its error rate), wald (follows DSS), or auto: wald for "
            "up to four samples.",
        ),
    ] = "auto",
    smooth: Annotated[
        int, Option(metavar="BASES", help="For counts: test each site on a window, such as 500.")
    ] = 0,
    merge_strands: Annotated[
        bool, Option("--merge-strands", help="Add the counts of a CpG's two strands.")
    ] = False,
    min_coverage: Annotated[
        int, Option(metavar="N", help="A site with fewer reads is missing in that sample.")
    ] = 1,
    max_missing: Annotated[
        float, Option(metavar="X", help="Leave out sites that lack more than this share of values.")
    ] = 0.5,
    max_sample_missing: Annotated[
        float,
        Option(metavar="X", help="Leave out samples that lack this share of the median's sites."),
    ] = 0.8,
    max_gap: Annotated[int, Option(metavar="BASES", help="The widest gap within a region.")] = 500,
    min_sites: Annotated[int, Option(metavar="N", help="The fewest sites in a region.")] = 3,
    fdr: Fdr = 0.05,
    select: Select = None,
    id_prefix: IdPrefix = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Clean methylation arrays or counts, and find the sites and regions that differ."""
    return megabase.epigenome.methylation


def register(app: Typer) -> None:
    analysis(app, scales=True)(methylation)

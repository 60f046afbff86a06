"""megabase qtl prepare."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import megabase
from megabase.cli.shared import Analysis, Duplicates, analysis


def prepare(
    matrix: Annotated[
        Path, Argument(help="Genes by samples, LeafCutter's intron counts, or features as BED.")
    ],
    genotypes: Annotated[
        Path, Option(metavar="FILE", help="PLINK 2, PLINK 1, VCF, BCF or BGEN, or its prefix.")
    ],
    gtf: Annotated[
        Path | None, Option(metavar="FILE", help="GTF or GFF3: start sites and exons of the genes.")
    ] = None,
    sample_map: Annotated[
        Path | None, Option(metavar="FILE", help="The matrix's sample IDs and their donors' IDs.")
    ] = None,
    select: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=A,B", help="Use these rows of the sample map. May be repeated."),
    ] = None,
    replicates: Annotated[
        str, Option(metavar="RULE", help="For several samples a donor: error, first, mean or sum.")
    ] = "error",
    covariates: Annotated[
        Path | None, Option(metavar="FILE", help="Known covariates, by sample or by donor.")
    ] = None,
    values: Annotated[
        str, Option(metavar="NAME", help="What the matrix holds: counts, normalised or auto.")
    ] = "auto",
    min_count: Annotated[
        float, Option(metavar="X", help="Reads needed in --min-share of the samples.")
    ] = 6,
    min_tpm: Annotated[
        float, Option(metavar="X", help="TPM needed in --min-share of the samples.")
    ] = 0.1,
    min_share: Annotated[
        float, Option(metavar="X", help="Share of the samples in which a feature must be seen.")
    ] = 0.2,
    transform: Annotated[
        str, Option(metavar="NAME", help="Of each phenotype: inverse-normal or none.")
    ] = "inverse-normal",
    hidden_factors: Annotated[
        int | None,
        Option(metavar="N", help="PCs of the phenotypes. Default: 15 to 60, by sample size."),
    ] = None,
    genotype_pcs: Annotated[int, Option(metavar="N", help="PCs of the pruned genotypes.")] = 5,
    genotype_field: Annotated[
        str, Option(metavar="NAME", help="GT for hard calls, DS for dosages, or auto.")
    ] = "auto",
    duplicates: Duplicates = "error",
) -> Analysis:
    """Make normalised phenotypes and covariates from counts and genotypes."""
    return megabase.qtl.prepare


def register(app: Typer) -> None:
    analysis(app)(prepare)

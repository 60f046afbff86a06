"""megabase qtl."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import megabase
from megabase.cli import qtl_prepare
from megabase.cli.shared import Analysis, Duplicates, analysis, group

app = group("Map quantitative trait loci.")
qtl_prepare.register(app)


def _file(description: str) -> Any:
    return Option(metavar="FILE", help=description)


Genotypes = Annotated[
    Path, Argument(help="PLINK 2, PLINK 1, VCF, BCF or BGEN: a file or its prefix.")
]
Phenotypes = Annotated[Path, Argument(help="BED: chromosome, start, end, ID, then the samples.")]
Covariates = Annotated[
    Path | None, _file("Covariates in rows and samples in columns, or the reverse.")
]
Groups = Annotated[Path | None, _file("Phenotype and group ID; a group is tested as one.")]
Paired = Annotated[Path | None, _file("Phenotypes by samples: one more covariate for each.")]
Permutations = Annotated[int, Option(metavar="N", help="Permutations of each phenotype.")]
QvalueLambda = Annotated[
    float | None,
    Option(metavar="X", help="Estimate the null share at this lambda; GTEx uses 0.85."),
]

_WINDOW = "Bases on each side of a phenotype."
_MAF = "Lowest minor allele frequency to test."
_FDR = "False discovery rate."
_FIELD = "GT for hard calls, DS for dosages, or auto."
Window = Annotated[int, Option(metavar="N", help=_WINDOW)]
Maf = Annotated[float, Option(metavar="X", help=_MAF)]
Fdr = Annotated[float, Option(metavar="X", help=_FDR)]
Field = Annotated[str, Option(metavar="NAME", help=_FIELD)]

_CIS = "The folder of a finished qtl cis, or its table."
CisWindow = Annotated[
    int | None, Option(metavar="N", help=f"{_WINDOW} Default: as in --cis, or 1000000.")
]
CisMaf = Annotated[float | None, Option(metavar="X", help=f"{_MAF} Default: as in --cis, or 0.")]
CisFdr = Annotated[float | None, Option(metavar="X", help=f"{_FDR} Default: as in --cis, or 0.05.")]
CisField = Annotated[
    str | None, Option(metavar="NAME", help=f"{_FIELD} Default: as in --cis, or auto.")
]


@analysis(app, scales=True)
def cis(
    genotypes: Genotypes,
    phenotypes: Phenotypes,
    covariates: Covariates = None,
    groups: Groups = None,
    paired_covariate: Paired = None,
    permutations: Permutations = 10_000,
    window: Window = 1_000_000,
    maf: Maf = 0.0,
    fdr: Fdr = 0.05,
    qvalue_lambda: QvalueLambda = None,
    genotype_field: Field = "auto",
    duplicates: Duplicates = "error",
) -> Analysis:
    """Find each phenotype's lead variant, with permutation p-values and FDR."""
    return megabase.qtl.cis


@analysis(app, scales=True)
def nominal(
    genotypes: Genotypes,
    phenotypes: Phenotypes,
    covariates: Covariates = None,
    cis: Annotated[
        Path | None, Option(metavar="DIR", help=f"{_CIS} Lists the significant pairs.")
    ] = None,
    groups: Groups = None,
    paired_covariate: Paired = None,
    window: CisWindow = None,
    maf: CisMaf = None,
    fdr: CisFdr = None,
    genotype_field: CisField = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Test every cis pair, and write them all to Parquet."""
    return megabase.qtl.nominal


@analysis(app, scales=True)
def independent(
    genotypes: Genotypes,
    phenotypes: Phenotypes,
    cis: Annotated[Path, Option(metavar="DIR", help=_CIS)],
    covariates: Covariates = None,
    groups: Groups = None,
    paired_covariate: Paired = None,
    permutations: Permutations = 10_000,
    max_signals: Annotated[int, Option(metavar="N", help="Most signals at one locus.")] = 20,
    window: CisWindow = None,
    maf: CisMaf = None,
    fdr: CisFdr = None,
    genotype_field: CisField = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Find the conditionally independent signals of significant phenotypes."""
    return megabase.qtl.independent


_TERMS = "Samples and their values of one or more interaction terms."
InteractionMaf = Annotated[
    float,
    Option(metavar="X", help="With one term: lowest allele frequency in each half of the samples."),
]


@analysis(app, scales=True)
def interaction(
    genotypes: Genotypes,
    phenotypes: Phenotypes,
    interaction: Annotated[Path, _file(_TERMS)],
    covariates: Covariates = None,
    groups: Groups = None,
    window: Window = 1_000_000,
    maf: Maf = 0.0,
    interaction_maf: InteractionMaf = 0.05,
    fdr: Fdr = 0.05,
    top_only: Annotated[bool, Option("--top-only", help="Do not write pairs/.")] = False,
    genotype_field: Field = "auto",
    duplicates: Duplicates = "error",
) -> Analysis:
    """Test cis pairs for genotype-by-context interactions, with eigenMT."""
    return megabase.qtl.interaction


@analysis(app, scales=True)
def trans(
    genotypes: Genotypes,
    phenotypes: Annotated[Path, Argument(help="BED, or a plain matrix of phenotypes by samples.")],
    covariates: Covariates = None,
    interaction: Annotated[Path | None, _file(_TERMS)] = None,
    permutations: Annotated[
        int, Option(metavar="N", help="Add empirical p-values and gene-level FDR; 10000 is usual.")
    ] = 0,
    pval_threshold: Annotated[
        float, Option(metavar="X", help="Keep pairs up to this p-value.")
    ] = 1e-5,
    dense: Annotated[bool, Option("--dense", help="Keep every pair, cis pairs too.")] = False,
    cis_window: Annotated[
        int, Option(metavar="N", help="Leave out pairs within this many bases.")
    ] = 5_000_000,
    keep_cis: Annotated[
        bool, Option("--keep-cis", help="Leave out no pair for its distance.")
    ] = False,
    maf: Maf = 0.05,
    interaction_maf: InteractionMaf = 0.05,
    fdr: Fdr = 0.05,
    qvalue_lambda: QvalueLambda = None,
    genotype_field: Field = "auto",
    duplicates: Duplicates = "error",
) -> Analysis:
    """Test every variant against every phenotype."""
    return megabase.qtl.trans


@analysis(app, scales=True)
def finemap(
    genotypes: Genotypes,
    phenotypes: Phenotypes,
    cis: Annotated[Path | None, Option(metavar="DIR", help=_CIS)] = None,
    loci: Annotated[
        Path | None, _file("In place of --cis: phenotype_id, and optionally chrom and pos.")
    ] = None,
    covariates: Covariates = None,
    paired_covariate: Paired = None,
    max_effects: Annotated[int, Option(metavar="N", help="Most causal variants at a locus.")] = 10,
    coverage: Annotated[
        float, Option(metavar="X", help="Probability that a set holds its effect.")
    ] = 0.95,
    min_purity: Annotated[
        float, Option(metavar="X", help="Least absolute correlation within a set.")
    ] = 0.5,
    window: CisWindow = None,
    maf: CisMaf = None,
    fdr: CisFdr = None,
    genotype_field: CisField = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Find credible sets and inclusion probabilities with SuSiE."""
    return megabase.qtl.finemap

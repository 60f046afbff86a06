"""megabase expression."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import megabase
from megabase.cli.shared import Analysis, Duplicates, analysis, group

app = group("Normalise, correct, test and cluster expression data.")

Counts = Annotated[
    list[Path],
    Argument(help="Features by samples, a count file for each sample, h5ad or 10x."),
]
_SAMPLES = Option(metavar="FILE", help="The sample sheet: a row for each sample.")
_VALUES = "What the matrix holds: counts, linear (as TPM), log (used as it is) or auto."
Samples = Annotated[Path, _SAMPLES]
OptionalSamples = Annotated[Path | None, _SAMPLES]
Values = Annotated[str, Option(metavar="NAME", help=_VALUES)]
Select = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=A,B", help="Use only these samples of the sheet. May be repeated."),
]
IdPrefix = Annotated[
    int | None, Option(metavar="N", help="Match samples on their first N characters.")
]
Layer = Annotated[str | None, Option(metavar="NAME", help="An h5ad layer, or raw, in place of X.")]
Strand = Annotated[
    str, Option(metavar="NAME", help="STAR's or the GDC's column: unstranded, forward or reverse.")
]
MinCount = Annotated[
    float, Option(metavar="X", help="The low-count filter's count, in a library of median size.")
]
MaxMissing = Annotated[
    float, Option(metavar="X", help="Leave out features that lack more than this share of values.")
]
Fdr = Annotated[float, Option(metavar="X", help="False discovery rate.")]


def _text(description: str, metavar: str = "NAME") -> object:
    return Option(metavar=metavar, help=description)


def _number(description: str) -> object:
    return Option(metavar="N", help=description)


@analysis(app)
def normalize(
    matrix: Counts,
    method: Annotated[
        str | None,
        _text(
            "tmm, median-ratio, cpm, tpm, fpkm, rpkm, quantile or none. "
            "Default: tmm, or counts per 10,000 for sparse cells."
        ),
    ] = None,
    log: Annotated[bool, Option("--log", help="log2; for sparse cells, log(1 + x).")] = False,
    inverse_normal: Annotated[
        bool, Option("--inverse-normal", help="Give each feature normal quantiles by rank.")
    ] = False,
    filter: Annotated[bool, Option("--filter", help="Leave out features with low counts.")] = False,
    min_count: MinCount = 10,
    min_samples: Annotated[
        int | None, _number("Samples that must pass. Default: the smallest group, or 3 cells.")
    ] = None,
    top: Annotated[int | None, _number("Keep the N features of highest variance.")] = None,
    prior_count: Annotated[
        float | None, _text("Added before the log. Default: 2 for tmm and cpm, otherwise 1.", "X")
    ] = None,
    gtf: Annotated[Path | None, _text("Gene lengths for tpm and fpkm, by exons.", "FILE")] = None,
    samples: OptionalSamples = None,
    design: Annotated[str | None, _text("The groups, for --filter: '~ group'.", "FORMULA")] = None,
    values: Values = "auto",
    layer: Layer = None,
    strand: Strand = "unstranded",
    duplicates: Duplicates = "error",
) -> Analysis:
    """Filter, scale and transform counts: TMM, CPM, TPM, quantiles, logs."""
    return megabase.expression.normalize


@analysis(app)
def correct(
    matrix: Annotated[Path, Argument(help="Features by samples.")],
    samples: Samples,
    batch: Annotated[str, _text("The sample sheet's batches.", "COLUMN")],
    design: Annotated[str, _text("The effects to protect: '~ group + age'.", "FORMULA")] = "~ 1",
    method: Annotated[str, _text("combat, or linear to remove only the means.")] = "combat",
    values: Values = "auto",
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Remove batch effects, with ComBat or a linear model."""
    return megabase.expression.correct


@analysis(app)
def test(
    matrix: Counts,
    samples: Samples,
    design: Annotated[str, _text("Such as '~ batch + group' or '~ ns(time, df=4)'.", "FORMULA")],
    contrast: Annotated[
        list[str], _text("A term of the design, or COLUMN:LEVEL:BASE. May be repeated.", "TERM")
    ],
    values: Values = "auto",
    min_count: MinCount = 10,
    max_missing: MaxMissing = 1.0,
    trend: Annotated[
        bool, Option("--trend", help="Let the prior variance depend on the mean.")
    ] = False,
    fdr: Fdr = 0.05,
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    strand: Strand = "unstranded",
    duplicates: Duplicates = "error",
) -> Analysis:
    """Test for differential expression: moderated t and F, with voom for counts."""
    return megabase.expression.test


@analysis(app)
def enrich(
    results: Annotated[Path, Argument(help="The folder or table of a test, or an .rnk file.")],
    gene_sets: Annotated[Path, _text("Gene sets in GMT format.", "FILE")],
    method: Annotated[str, _text("gsea, or ora for over-representation.")] = "gsea",
    rank_by: Annotated[str | None, _text("The scores. Default: t, or the like.", "COLUMN")] = None,
    contrast: Annotated[str | None, _text("Which of several in the results.", "TERM")] = None,
    id_map: Annotated[Path | None, _text("The results' IDs, and the gene sets'.", "FILE")] = None,
    min_size: Annotated[int, _number("Fewest ranked genes in a set.")] = 15,
    max_size: Annotated[int, _number("Most ranked genes in a set.")] = 500,
    permutations: Annotated[int, _number("Random sets of each size.")] = 10_000,
    fdr: Annotated[float, _text("False discovery rate of sets, and of ora's genes.", "X")] = 0.05,
    top: Annotated[int | None, _number("For ora: the N strongest genes, not by --fdr.")] = None,
    direction: Annotated[str, _text("For ora: both, up or down.")] = "both",
    genes: Annotated[Path | None, _text("For ora: the chosen genes, one a line.", "FILE")] = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Test gene sets: pre-ranked GSEA or over-representation."""
    return megabase.expression.enrich


@analysis(app)
def cluster(
    matrices: Annotated[
        list[Path], Argument(help="Features by samples, h5ad or 10x. Several are omics to join.")
    ],
    method: Annotated[str, _text("kmeans, ward, complete, average or single.")] = "kmeans",
    clusters: Annotated[
        str,
        Option("--clusters", "-k", metavar="K", help="Such as 4, or 2-8 or 2,5 to choose from."),
    ] = "2-8",
    distance: Annotated[str, _text("euclidean or correlation.")] = "euclidean",
    axis: Annotated[str, _text("What to cluster: samples or features.")] = "samples",
    components: Annotated[
        int | None, _number("Cluster on N principal components. Default: only sparse cells, on 50.")
    ] = None,
    top: Annotated[
        int | None, _number("Each matrix's N most variable features. Default: all; cells, 2000.")
    ] = None,
    scale: Annotated[bool, Option("--scale", help="Give every feature a variance of 1.")] = False,
    runs: Annotated[
        int | None, _number("Restarts of k-means. Default: 10; small data, 100.")
    ] = None,
    resamples: Annotated[
        int, _number("Choose k by the consensus of N resamples, such as 100.")
    ] = 0,
    samples: OptionalSamples = None,
    survival: Annotated[str | None, _text("Survival times, for a log-rank test.", "COLUMN")] = None,
    event: Annotated[str | None, _text("1 for an event, 0 for a censored time.", "COLUMN")] = None,
    max_missing: MaxMissing = 0.5,
    values: Annotated[list[str] | None, _text(f"{_VALUES} Once, or for each matrix.")] = None,
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Find principal components and clusters, in one matrix or across omics."""
    return megabase.expression.cluster

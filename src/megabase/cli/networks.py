"""megabase networks."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import megabase
from megabase.cli.shared import Analysis, Duplicates, analysis, group

app = group("Infer gene regulatory networks.")


def _file(description: str) -> Any:
    return Option(metavar="FILE", help=description)


_EXPRESSION = "Genes in rows and samples in columns, with or without a header."
_MOTIF = "The prior: regulator, gene and weight."
_MIRNA = "The regulators that are miRNAs, one on each line."
_METRIC = (
    "tanimoto, cosine or correlation. Also euclidean, squaredeuclidean, seuclidean, cityblock "
    "and chebychev, which flatten the network."
)
Expression = Annotated[Path | None, Argument(help=_EXPRESSION)]
Motif = Annotated[Path | None, _file(_MOTIF)]
Ppi = Annotated[Path | None, _file("Protein interactions: regulator, regulator and weight.")]
Coexpression = Annotated[Path | None, _file("In place of the expression: genes by genes.")]
Keep = Annotated[Path | None, _file("Use only these samples, one on each line.")]
Convention = Annotated[
    str,
    Option(
        metavar="NAME", help="PUMA as in netzoopy, or as in netzoom, which clears the miRNAs' PPI."
    ),
]
Sites = Annotated[
    Path | None,
    Option(
        metavar="PATH", help="Motif sites: a folder of REGULATOR.bed, or one BED that names them."
    ),
]
OpenChromatin = Annotated[Path | None, _file("With --sites: peaks, as BED.")]
Regions = Annotated[
    Path | None, _file("With --sites: regulatory regions, as BED that names the gene.")
]
Gtf = Annotated[Path | None, _file("In place of --regions: genes, as GTF or GFF3.")]
Offsets = Annotated[
    str, Option(metavar="FROM:TO,...", help="With --gtf: bases from each start site.")
]
Accessibility = Annotated[
    Path | None, _file("With --motif: regulator, gene and 1 if open, for SPIDER.")
]
Mode = Annotated[
    str, Option(metavar="NAME", help="The names to keep: union, intersection or legacy.")
]
RemoveMissing = Annotated[
    bool, Option("--remove-missing", help="In legacy mode, leave out genes without a motif line.")
]
Alpha = Annotated[float, Option(metavar="X", help="Learning rate.")]
Metric = Annotated[str, Option(metavar="NAME", help=_METRIC)]
Tolerance = Annotated[float, Option(metavar="X", help="Stop at this mean change.")]
MaxIter = Annotated[int | None, Option(metavar="N", help="Stop after this many steps.")]
Format = Annotated[str, Option(metavar="NAME", help="parquet, or in text a matrix or edges.")]
TopEdges = Annotated[int, Option(metavar="N", help="Edges to list in top_edges.tsv.")]
CheckpointEvery = Annotated[
    float, Option(metavar="SECONDS", help="How often a fit is saved, to resume from.")
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether the expression has one. Default: detect it."),
]


@analysis(app)
def panda(
    expression: Expression = None,
    motif: Motif = None,
    ppi: Ppi = None,
    coexpression: Coexpression = None,
    keep: Keep = None,
    mode: Mode = "union",
    remove_missing: RemoveMissing = False,
    alpha: Alpha = 0.1,
    metric: Metric = "tanimoto",
    tolerance: Tolerance = 1e-3,
    max_iter: MaxIter = None,
    format: Format = "parquet",
    top_edges: TopEdges = 1000,
    checkpoint_every: CheckpointEvery = 600,
    header: Header = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Infer a network from motifs, protein interactions and co-expression."""
    return megabase.networks.panda


@analysis(app)
def puma(
    expression: Expression = None,
    *,
    motif: Annotated[Path, _file(_MOTIF)],
    mirna: Annotated[Path, _file(_MIRNA)],
    ppi: Ppi = None,
    coexpression: Coexpression = None,
    keep: Keep = None,
    convention: Convention = "netzoopy",
    mode: Mode = "union",
    remove_missing: RemoveMissing = False,
    alpha: Alpha = 0.1,
    metric: Metric = "tanimoto",
    tolerance: Tolerance = 1e-3,
    max_iter: MaxIter = None,
    format: Format = "parquet",
    top_edges: TopEdges = 1000,
    checkpoint_every: CheckpointEvery = 600,
    header: Header = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Infer a network whose regulators include miRNAs."""
    return megabase.networks.puma


@analysis(app)
def spider(
    expression: Expression = None,
    sites: Sites = None,
    open_chromatin: OpenChromatin = None,
    regions: Regions = None,
    gtf: Gtf = None,
    offsets: Offsets = "-1000:1000",
    motif: Motif = None,
    accessibility: Accessibility = None,
    ppi: Ppi = None,
    coexpression: Coexpression = None,
    keep: Keep = None,
    mode: Mode = "union",
    remove_missing: RemoveMissing = False,
    alpha: Alpha = 0.1,
    metric: Metric = "tanimoto",
    tolerance: Tolerance = 1e-3,
    max_iter: MaxIter = None,
    format: Format = "parquet",
    top_edges: TopEdges = 1000,
    checkpoint_every: CheckpointEvery = 600,
    header: Header = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Infer a network from the motif sites in open chromatin."""
    return megabase.networks.spider


@analysis(app, scales=True)
def lioness(
    expression: Annotated[Path, Argument(help=_EXPRESSION)],
    motif: Motif = None,
    ppi: Ppi = None,
    mirna: Annotated[Path | None, _file(_MIRNA)] = None,
    sites: Sites = None,
    open_chromatin: OpenChromatin = None,
    regions: Regions = None,
    gtf: Gtf = None,
    offsets: Offsets = "-1000:1000",
    accessibility: Accessibility = None,
    method: Annotated[
        str,
        Option(
            metavar="NAME", help="panda, puma, spider or coexpression; auto goes by the inputs."
        ),
    ] = "auto",
    only: Annotated[
        str | None,
        Option(metavar="NAME,...", help="The samples whose networks are wanted. Default: all."),
    ] = None,
    keep: Keep = None,
    targeting_only: Annotated[
        bool, Option("--targeting-only", help="Do not write samples/.")
    ] = False,
    convention: Convention = "netzoopy",
    mode: Mode = "union",
    remove_missing: RemoveMissing = False,
    alpha: Alpha = 0.1,
    metric: Metric = "tanimoto",
    tolerance: Tolerance = 1e-3,
    max_iter: MaxIter = None,
    checkpoint_every: CheckpointEvery = 600,
    header: Header = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Estimate one network for each sample."""
    return megabase.networks.lioness

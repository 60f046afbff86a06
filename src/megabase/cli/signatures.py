"""megabase signatures."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import megabase
from megabase.cli import signatures_assign, signatures_count, signatures_programs
from megabase.cli.shared import Analysis, analysis, group

app = group("Mutational signatures and single-cell programs.")
signatures_count.register(app)


def _option(kind: str, description: str) -> Any:
    return Option(metavar=kind, help=description)


@analysis(app, scales=True)
def extract(
    matrix: Annotated[Path, Argument(help="Counts: channels in rows, samples in columns.")],
    catalog: Annotated[
        Path | None, _option("FILE", "Known signatures, as COSMIC gives them, for the names.")
    ] = None,
    likelihood: Annotated[
        str,
        _option("NAME", "negative-binomial; or poisson or gaussian, SignatureAnalyzer's models."),
    ] = "negative-binomial",
    max_components: Annotated[
        int | None, _option("K", "Signatures to start with. Default: 60; 96 in the other models.")
    ] = None,
    runs: Annotated[
        int | None, _option("N", "Restarts. Default: 10, or one for each row of --sweep.")
    ] = None,
    sweep: Annotated[
        Path | None, _option("FILE", "Parameter file: rows of a, b, phi, K0, priors and a label.")
    ] = None,
    prior_w: Annotated[str, _option("NAME", "Prior on the signatures: l1 or l2.")] = "l1",
    prior_h: Annotated[str, _option("NAME", "Prior on the exposures: l1 or l2.")] = "l1",
    a: Annotated[float, _option("X", "Shape of the prior on a signature's relevance.")] = 10.0,
    b: Annotated[float | None, _option("X", "Its scale. Default: from the mean count.")] = None,
    phi: Annotated[float, _option("X", "Larger values ask more evidence of a signature.")] = 1.0,
    dispersion: Annotated[
        float | None, _option("X", "Variance = mean + X * mean^2. Default: estimated.")
    ] = None,
    max_iter: Annotated[int, _option("N", "Most iterations of a fit.")] = 10_000,
    tolerance: Annotated[
        float | None,
        _option("X", "Stop at this relative change. Default: 1e-4; 1e-6 in the other models."),
    ] = None,
    opportunities: Annotated[
        Path | None, _option("FILE", "For exomes: trinucleotide counts of target and genome.")
    ] = None,
    genome: Annotated[
        Path | None, _option("FILE", "For exomes: FASTA or 2bit, to count those with --regions.")
    ] = None,
    regions: Annotated[Path | None, _option("FILE", "BED file of the sequenced target.")] = None,
) -> Analysis:
    """Find the signatures in a matrix of counts, and how many there are."""
    return megabase.signatures.extract


signatures_assign.register(app)
signatures_programs.register(app)

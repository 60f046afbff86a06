"""megabase epigenome sequence."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import megabase
from megabase.cli.shared import Analysis, analysis, group


def _option(metavar: str, description: str) -> Any:
    return Option(metavar=metavar, help=description)


def train(
    sequences: Annotated[
        Path, Argument(help="Labelled sequences (a table or FASTA), or peaks with --genome.")
    ],
    valid: Annotated[
        Path | None, _option("FILE", "The same, for early stopping. Default: a tenth is held out.")
    ] = None,
    test: Annotated[Path | None, _option("FILE", "The same, for the metrics.")] = None,
    genome: Annotated[
        Path | None, _option("FILE", "FASTA or 2bit. Peaks without labels get matched negatives.")
    ] = None,
    negatives: Annotated[
        Path | None, _option("FILE", "Sequences or regions of class 0, in place of labels.")
    ] = None,
    target: Annotated[str | None, _option("COLUMN", "The labels. Default: label.")] = None,
    task: Annotated[str, _option("NAME", "auto, classification or regression.")] = "auto",
    length: Annotated[
        int | None, _option("N", "Bases seen. Default: the sequences' own, or 200 for regions.")
    ] = None,
    strands: Annotated[
        str, _option("RULE", "both, forward (as for promoters), or auto: by the validation set.")
    ] = "auto",
    holdout: Annotated[
        float, _option("X", "Share to test on without --test; regions go by chromosome.")
    ] = 0.1,
    valid_chromosomes: Annotated[
        str | None, _option("NAME,...", "Validate on the regions of these chromosomes.")
    ] = None,
    test_chromosomes: Annotated[
        str | None, _option("NAME,...", "Test on the regions of these chromosomes.")
    ] = None,
    epochs: Annotated[int, _option("N", "The most passes over the training set.")] = 15,
    patience: Annotated[int, _option("N", "Stop after N epochs without a gain.")] = 5,
    detectors: Annotated[int, _option("N", "Motif detectors; the network's size.")] = 192,
) -> Analysis:
    """Train a convolutional network on DNA, and measure it on held-out sequences."""
    return megabase.epigenome.sequence.train


def score(
    model: Annotated[Path, Argument(help="The folder that sequence train wrote.")],
    source: Annotated[
        Path, Argument(help="Sequences (FASTA or a table), regions (BED) or variants (VCF).")
    ],
    genome: Annotated[
        Path | None, _option("FILE", "FASTA or 2bit, for regions and variants.")
    ] = None,
    regions: Annotated[
        Path | None, _option("FILE", "Score variants where they lie in these regions' windows.")
    ] = None,
    mutagenesis: Annotated[
        bool, Option("--mutagenesis", help="Score every substitution of every base too.")
    ] = False,
    target: Annotated[
        str | None, _option("CLASS", "The class to score. Default: the last.")
    ] = None,
) -> Analysis:
    """Score sequences, regions or variants, and map the importance of each base."""
    return megabase.epigenome.sequence.score


def register(app: Typer) -> None:
    commands = group("Convolutional networks on DNA.")
    analysis(commands, without=("kernels",))(train)
    analysis(commands, scales=True, without=("kernels", "seed"))(score)
    app.add_typer(commands, name="sequence")

"""megabase epigenome expression."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import megabase
from megabase.cli.shared import Analysis, Duplicates, analysis


def expression(
    profiles: Annotated[Path, Argument(help="The profiles.h5 of epigenome signal, or its folder.")],
    expression: Annotated[
        Path | None, Option(metavar="FILE", help="A table with a row for each gene.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="Expression or labels. Default: the only column.")
    ] = None,
    task: Annotated[
        str, Option(metavar="NAME", help="classification (labels, or the median) or regression.")
    ] = "classification",
    values: Annotated[
        str, Option(metavar="NAME", help="For regression: linear (to be logged), log or auto.")
    ] = "auto",
    model: Annotated[str, Option(metavar="NAME,...", help="cnn, rnn or both.")] = "cnn,rnn",
    folds: Annotated[int, Option(metavar="N", help="Groups of chromosomes to hold out.")] = 5,
    holdout: Annotated[
        float | None, Option(metavar="X", help="Test on chromosomes with this share of the genes.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="COLUMN", help="train, valid or test for each gene.")
    ] = None,
    runs: Annotated[
        int | None, Option(metavar="N", help="Fits to average. Default: 1 in each fold, or else 3.")
    ] = None,
    epochs: Annotated[int, Option(metavar="N", help="The most passes over the genes.")] = 20,
    patience: Annotated[int, Option(metavar="N", help="Stop after N epochs without gain.")] = 4,
    minutes: Annotated[float | None, Option(metavar="X", help="Time limit of each fit.")] = None,
    trained: Annotated[
        Path | None, Option(metavar="DIR", help="Apply an earlier run's models; train nothing.")
    ] = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Predict each gene's expression from the marks around it."""
    return megabase.epigenome.expression


def register(app: Typer) -> None:
    analysis(app, scales=True, without=("precision", "kernels"))(expression)

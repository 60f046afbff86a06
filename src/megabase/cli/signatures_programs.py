"""megabase signatures programs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import megabase
from megabase.cli.shared import Analysis, Duplicates, analysis


def programs(
    cells: Annotated[Path, Argument(help="Raw counts: h5ad, 10x HDF5, or a Matrix Market folder.")],
    layer: Annotated[
        str | None, Option(metavar="NAME", help="The h5ad layer that has the counts, or raw.")
    ] = None,
    top: Annotated[int, Option(metavar="N", help="Fit this many variable genes.")] = 2000,
    genes: Annotated[
        Path | None, Option(metavar="FILE", help="Fit these IDs or symbols instead.")
    ] = None,
    max_components: Annotated[int, Option(metavar="K", help="Programs to start with.")] = 64,
    runs: Annotated[int, Option(metavar="N", help="Restarts.")] = 3,
    search_cells: Annotated[
        int, Option(metavar="N", help="Cells that the restarts see; all then refine the result.")
    ] = 20_000,
    phi: Annotated[float, Option(metavar="X", help="Larger values keep fewer programs.")] = 1.0,
    max_iter: Annotated[int, Option(metavar="N", help="Most iterations of a restart.")] = 1000,
    tolerance: Annotated[float, Option(metavar="X", help="Stop at this relative change.")] = 1e-3,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Find gene programs in single cells, and each cell's usage of them."""
    return megabase.signatures.programs


def register(app: Typer) -> None:
    analysis(app, scales=True)(programs)

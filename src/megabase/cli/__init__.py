"""The megabase command. Nothing heavy is imported until a command runs."""

from typing import Annotated

import typer

from megabase import __version__
from megabase.cli import qtl
from megabase.cli.shared import group

app = group("The heavy statistics of cohort genomics, on a GPU or without one.")
app.add_typer(qtl.app, name="qtl")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"megabase {__version__}")
        raise typer.Exit


@app.callback()
def _main_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="megabase")

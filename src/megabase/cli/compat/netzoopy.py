"""megabase compat netzoopy."""

import typer


def register(app: typer.Typer) -> None:
    pass

"""The command, in this process or as a process of its own."""

import subprocess
import sys

from typer.testing import CliRunner

from megabase.cli import app


def megabase(*arguments, status=0):
    result = CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.output


def start(*arguments, **options):
    command = [sys.executable, "-m", "megabase", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )

"""A program written against a release keeps working."""

import inspect

import pytest
import typer

import megabase as library
from megabase.cli import app
from tests.promises import surface


def test_nothing_that_was_promised_is_gone_and_all_that_is_public_is_pinned(demo):
    current = surface.current(demo)
    assert surface.missing(surface.pinned(), among=current) == [], "A promise is broken."
    assert surface.missing(current, among=surface.pinned()) == [], (
        "Pin these with: python -m tests.promises.surface demo"
    )


def analyses(group=None, module=library):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if name in ("compat", "demo", "doctor", "simulate"):
            continue
        if hasattr(command, "commands"):
            yield from analyses(command, getattr(module, name))
        else:
            yield pytest.param(command, getattr(module, name), id=f"{module.__name__}.{name}")


@pytest.mark.parametrize(("command", "function"), list(analyses()))
def test_a_command_and_its_function_have_the_same_options_and_defaults(command, function):
    shared = {*surface.exports()["RunOptions"], "no_report", "debug", "options"}
    flags = {own.name: own for own in command.params if own.name not in shared}
    keywords = inspect.signature(function).parameters
    assert flags.keys() == keywords.keys() - shared
    for name, flag in flags.items():
        keyword = keywords[name]
        assert (keyword.kind == keyword.KEYWORD_ONLY) == (flag.param_type_name == "option"), name
        if keyword.default is not keyword.empty and flag.default is not None:
            assert str(flag.default) == str(keyword.default) or flag.default == keyword.default

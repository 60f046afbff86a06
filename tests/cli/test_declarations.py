"""An option is declared once: its check, flag, help, record and documentation follow from that."""

import ast
import doctest
import inspect
import json
import re
from types import ModuleType
from typing import Annotated, Unpack

import pytest
import typer
from typer.testing import CliRunner

import megabase
from megabase.cli.derive import command
from megabase.cli.source import outline
from megabase.core.options import Fdr, Input, Option
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run


def public_functions(module=megabase):
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            yield from public_functions(value)
        elif inspect.isfunction(value):
            yield pytest.param(module, value, id=f"{module.__name__}.{name}")


PUBLIC = list(public_functions())
NO_METHOD = {"merge", "simulate_cohort", "write_cohort", "load_network"}


def sections(function):
    pieces = re.split(r"(?m)^(\w+):$", inspect.getdoc(function))[1:]
    return {name: text.strip() for name, text in zip(pieces[::2], pieces[1::2], strict=True)}


@pytest.mark.parametrize(("module", "function"), PUBLIC)
def test_a_docstring_lacks_nothing(module, function):
    found = sections(function)
    method = () if function.__name__ in NO_METHOD else ("Warning", "References")
    assert [name for name in ("Args", "Returns", *method, "Example") if not found.get(name)] == []
    described = re.findall(r"(?m)^ {4}\**(\w+): \S", f"    {found['Args']}")
    assert described == list(inspect.signature(function).parameters)
    # An entry for a parameter that is gone would vanish from the docstring unseen.
    written = sections(inspect.unwrap(function)).get("Args", "")
    assert set(re.findall(r"(?m)^ {4}(\w+): ", f"    {written}")) <= set(described)


@pytest.mark.parametrize(("module", "function"), PUBLIC)
def test_every_count_has_a_limit(module, function):
    declared = function.declaration.parameters if hasattr(function, "declaration") else {}
    for name, own in declared.items():
        # A count that may also be a word is checked by its command.
        if int in own.types and str not in own.types and name not in ("seed", "id_prefix"):
            with pytest.raises(megabase.InputError, match=r"at most|below"):
                own.check(10**12)


@pytest.mark.parametrize(("module", "function"), PUBLIC)
def test_an_example_calls_its_function_with_arguments_that_it_takes(module, function):
    examples = doctest.DocTestParser().get_examples(inspect.getdoc(function))
    calls = [
        node
        for node in ast.walk(ast.parse("".join(example.source for example in examples)))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) == f"{module.__name__}.{function.__name__}"
    ]
    assert calls
    for call in calls:
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        bound = inspect.signature(function).bind(*call.args, **keywords)
        assert bound.arguments.get("options", {}).keys() <= RunOptions.__annotations__.keys()


@pytest.mark.parametrize(("module", "function"), PUBLIC)
def test_the_command_reads_from_the_source_what_the_function_declares(module, function):
    def plain(declaration):
        return [
            (
                (own.name, own.help, own.default, own.is_input, own.positional),
                [kind in own.types for kind in (str, int, float, bool)],
                [repr(value) for key, value in vars(own.option).items() if key != "record"],
            )
            for own in declaration.parameters.values()
        ]

    if function.__name__ != "load_network":
        read = outline(module.__name__)[function.__name__]
        assert plain(read.declaration) == plain(function.declaration)


@analysis("toy")
def toy(source: Annotated[str, Input()], *, fdr: Fdr = 0.05, **options: Unpack[RunOptions]):
    with start_run([]) as run:
        return run.record


@analysis("toy")
def later_toy(
    source: Annotated[str, Input()],
    *,
    fdr: Fdr = 0.05,
    depth: Annotated[int, Option(least=1, most=9)] = 3,
    chatty: Annotated[bool, Option(decides=False)] = False,
    **options: Unpack[RunOptions],
):
    """Do nothing.

    Args:
        source: Any file.
        depth: How far
            to go.
    """
    with start_run([]) as run:
        return run.record


def test_one_line_gives_an_option_its_flag_help_check_and_record(tmp_path, monkeypatch):
    monkeypatch.setattr(megabase, "later_toy", later_toy, raising=False)
    app = command(later_toy.declaration, "megabase", "later_toy")
    (depth,) = (own for own in typer.main.get_command(app).params if own.name == "depth")
    assert (depth.opts, depth.help) == (["--depth"], "How far to go. At least 1 and at most 9.")

    def run(*flags):
        return CliRunner().invoke(app, [__file__, "-o", str(tmp_path), *flags])

    refused = run("--depth", "10")
    assert refused.exit_code == 2
    assert refused.output == "Error: --depth must be at least 1 and at most 9, not 10.\n"
    assert run("--depth", "4", "--chatty").exit_code == 0
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["parameters"] == {"fdr": 0.05, "depth": 4}
    assert record["inputs"]["source"]["path"] == __file__
    assert "--depth (4, not 5)" in run("--depth", "5").output


@pytest.mark.parametrize("fdr", [0, -1, 1.5, float("nan")])
def test_a_value_out_of_range_is_refused_by_name(fdr):
    with pytest.raises(megabase.InputError, match="--fdr must be above 0 and at most 1"):
        toy(__file__, fdr=fdr)


def test_a_later_option_at_its_default_continues_an_earlier_run(tmp_path):
    earlier = toy(__file__, output=tmp_path)
    with pytest.raises(megabase.InputError, match=r"--depth \(None, not 4\)"):
        later_toy(__file__, depth=4, output=tmp_path)
    for _ in range(2):
        later = later_toy(__file__, output=tmp_path)
        assert (later["identity"], later["parameters"]["depth"]) == (earlier["identity"], 3)

import errno
import json
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import torch

from megabase import InputError, ResourceError
from megabase.core.memory import cgroup_limit, memory_budget, parse_size
from megabase.io.tables.table import read_table
from megabase.report import Page, Plot, Table, write_report
from megabase.runtime.backend import Backend
from megabase.runtime.local import share_out
from megabase.runtime.options import available_cores
from megabase.runtime.start import open_run
from megabase.runtime.units import Needs


@dataclass(frozen=True)
class Square:
    number: int
    before: object
    size = 1

    @property
    def name(self):
        return f"square-{self.number}"

    def run(self, backend, part):
        part.save_array("value", np.array(self.number**2))
        self.before(self.number)


def squares(
    output, source, *, before=lambda number: None, count=4, needs=None, page=None, **options
):
    options = {"output": output, "threads": 1, "quiet": True, **options}
    with open_run(
        "squares",
        inputs={"source": source},
        parameters={"count": count},
        outputs=["squares.tsv"],
        options=options,
    ) as run:
        if "bad" in source.read_text():
            raise InputError("bad input")
        parts = run.map("Squaring", [Square(n, before) for n in range(count)], needs or Needs())
        run.write_table(
            "squares.tsv", pd.DataFrame({"square": [int(p.array("value")) for p in parts]})
        )
        write_report(run, lambda: page or Page("Squares", {}))
    return list(pd.read_csv(output / "squares.tsv")["square"])


@pytest.fixture
def source(tmp_path):
    (tmp_path / "input.txt").write_text("one")
    return tmp_path / "input.txt"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def failing(error, at=2):
    def before(number):
        if number == at:
            raise error

    return before


def test_a_finished_folder_holds_only_its_results(out, source):
    assert squares(out, source, threads=3) == [0, 1, 4, 9]
    record = json.loads((out / "run.json").read_text())
    assert sorted(path.name for path in out.iterdir()) == ["report.html", "run.json", "squares.tsv"]
    assert (record["format_version"], record["status"], record["parameters"]) == (
        1,
        "complete",
        {"count": 4},
    )


@pytest.mark.parametrize(
    ("error", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), ResourceError)],
)
def test_a_stopped_run_keeps_whole_units_and_resumes(out, source, error, seen):
    with pytest.raises(seen):
        squares(out, source, before=failing(error))
    assert not (out / "squares.tsv").exists()
    repeated = []
    assert squares(out, source, before=repeated.append) == [0, 1, 4, 9]
    assert repeated == [2, 3]


def test_another_run_is_refused_with_the_difference(out, source):
    squares(out, source)
    with pytest.raises(InputError, match=r"--count \(4, not 2\).*--overwrite"):
        squares(out, source, count=2)
    assert squares(out, source, count=2, overwrite=True) == [0, 1]


def test_an_input_changed_before_or_during_a_run(out, source):
    with pytest.raises(InputError, match="changed during the run"):
        squares(out, source, before=lambda number: number == 1 and source.write_text("three"))
    with pytest.raises(InputError, match="input 'source'"):
        squares(out, source)
    source.write_text("one")
    repeated = []
    squares(out, source, before=repeated.append)
    assert repeated == [1, 2, 3]


def test_bad_input_loses_nothing_and_leaves_nothing(out, source, tmp_path):
    squares(out, source)
    (out / "notes.txt").write_text("mine")
    source.write_text("bad")
    for folder in (out, tmp_path / "new"):
        with pytest.raises(InputError, match="bad input"):
            squares(folder, source, overwrite=True)
    assert (out / "squares.tsv").exists() and not (tmp_path / "new").exists()
    source.write_text("good")
    squares(out, source, overwrite=True, report=False)
    assert sorted(path.name for path in out.iterdir()) == ["notes.txt", "run.json", "squares.tsv"]


def test_the_users_own_files_are_not_replaced(out, source):
    out.mkdir()
    (out / "squares.tsv").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        squares(out, source)
    with pytest.raises(InputError, match="is an input"):
        squares(out, out / "squares.tsv", overwrite=True)
    assert (out / "squares.tsv").read_text() == "mine"


def test_two_runs_on_one_folder(out, source):
    def second(number):
        with pytest.raises(InputError, match="in use by another run"):
            squares(out, source, overwrite=True)

    assert squares(out, source, before=second) == [0, 1, 4, 9]


def test_a_later_format_is_refused(out, source):
    squares(out, source)
    (out / "run.json").write_text(
        (out / "run.json").read_text().replace('_version": 1', '_version": 2')
    )
    with pytest.raises(InputError, match="Upgrade megabase"):
        squares(out, source)


def test_what_cannot_fit_is_refused_before_any_work(out, source):
    with pytest.raises(ResourceError, match=r"needs 2\.\d GB .* budget is 1\.0 GB"):
        squares(out, source, memory="1G", needs=Needs(2 << 30), before=failing(RuntimeError(), 0))


@pytest.mark.parametrize(
    "options",
    [
        {"device": "cuda:99"},
        {"device": "tpu"},
        {"threads": 0},
        {"memory": "lots"},
        {"shard": "0/2"},
        {"seed": -1},
    ],
)
def test_bad_options_are_named(out, source, options):
    with pytest.raises((InputError, ResourceError), match=f"--{next(iter(options))}"):
        squares(out, source, **options)


def test_thread_settings_are_put_back(out, source):
    def state():
        return torch.get_num_threads(), [
            pool["num_threads"] for pool in threadpoolctl.threadpool_info()
        ]

    before, inside = state(), []
    squares(
        out,
        source,
        threads=3,
        count=1,
        report=False,
        before=lambda _: inside.append(torch.get_num_threads()),
    )
    assert inside == [3] and state() == before


def test_ids_stay_text_and_a_failed_figure_fails_nothing(out, source):
    name = "<script>$\\x$"
    plots = [
        Plot("bad", "", lambda figure: 1 / 0),
        Plot("good", "", lambda figure: figure.suptitle(name)),
    ]
    squares(
        out,
        source,
        page=Page("Page", {name: 1}, [*plots, Table("ids", "", pd.DataFrame({name: [name]}))]),
    )
    html = (out / "report.html").read_text()
    assert "<script>$" not in html and html.count("&lt;script&gt;") == 3
    assert html.count("<img") == 1 and "could not be drawn" in html


def test_memory_limits_how_many_units_run_at_once():
    backend = Backend(threads=8, memory=1000)
    slots, each = share_out(backend, Needs(unit=300, shared=100), 50)
    assert (slots, each.threads, each.memory) == (3, 2, 300)
    assert share_out(backend, Needs(unit=1, alone=True), 50)[1].threads == 8


def test_sizes():
    assert [parse_size(text) for text in ("4G", "1.5 GiB", "512mb")] == [4 << 30, 3 << 29, 1 << 29]
    with pytest.raises(InputError, match="is not a size"):
        parse_size("9" * 5000)


def test_a_workbook_that_unpacks_past_the_budget_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "sheet.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(20 << 20))
    with memory_budget(310 << 20), pytest.raises(ResourceError, match="Raise --memory"):
        read_table(tmp_path / "sheet.xlsx", what="sheet")


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/slurm/job", {"slurm/job/memory.max": "max", "slurm/memory.max": "4096"}),
        (
            "5:cpu,memory:/job",
            {"memory/job/memory.limit_in_bytes": "4096", "memory/memory.limit_in_bytes": "9999"},
        ),
    ],
)
def test_the_lowest_control_group_limit_counts(tmp_path, line, files):
    for name, text in {**files, "cgroup": line}.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text + "\n")
    assert cgroup_limit(tmp_path, tmp_path / "cgroup") == 4096


def test_default_threads_follow_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5, 9}, raising=False)
    assert available_cores() == 3

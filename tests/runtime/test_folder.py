"""megabase removes only files that it wrote, and old results only once the new ones are whole."""

import json
import os
import shutil

import pandas as pd
import pytest

from megabase import InputError, ResourceError
from megabase.runtime.start import open_run
from tests.runtime.test_run import squares


def write(out, text, *, parts=2, extra=False, then=lambda run: None, source=None, named=(), **more):
    with open_run(
        "toy",
        inputs={"source": source},
        parameters={"text": text},
        outputs=["table.tsv", "pairs", "optional.tsv"],
        options={"output": out, "quiet": True, "report": False, **more},
        named=named,
    ) as run:
        run.begin()
        run.write_table("table.tsv", pd.DataFrame({text: [1]}))
        (run.scratch / "piece").write_text(text)
        shutil.copyfile(run.scratch / "piece", own := run.scratch / f"piece-{os.urandom(4).hex()}")
        run.write_folder("pairs", {f"part-{n:06d}.parquet": own for n in range(parts)})
        if extra:
            run.write_table("optional.tsv", pd.DataFrame({text: [1]}))
        then(run)


def content(folder, *, hidden=True):
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*")}
    kept = {name: f for name, f in files.items() if f.is_file() and (hidden or name[0] != ".")}
    return {name: file.read_text() for name, file in kept.items()}


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return dict.fromkeys(names, "mine")


def fail(error):
    def then(run):
        raise error

    return then


@pytest.mark.parametrize("lists_its_files", [True, False])
def test_only_what_a_run_wrote_is_replaced(tmp_path, lists_its_files):
    mine = plant(tmp_path, ".work/notes", ".work/0123456789abcdef/data", ".lock", ".partial-notes")
    write(tmp_path, "old", parts=3)
    mine |= plant(tmp_path, "pairs/notes.txt", "pairs/mine.parquet", "optional.tsv")
    if not lists_its_files:
        record = json.loads((tmp_path / "run.json").read_text())
        del record["files"]
        (tmp_path / "run.json").write_text(json.dumps(record))
    for text in ("new", "newer"):
        write(tmp_path, text, parts=1, overwrite=True)
        found = content(tmp_path)
        assert json.loads(found.pop("run.json"))["outputs"] == ["table.tsv", "pairs"]
        assert found == mine | {"table.tsv": f"{text}\n1\n", "pairs/part-000000.parquet": text}


@pytest.mark.parametrize("error", [InputError("nothing to test"), KeyboardInterrupt()])
def test_old_results_outlive_a_run_that_fails_while_it_writes(tmp_path, error):
    write(tmp_path, "old", parts=1)
    plant(tmp_path, "pairs/notes.txt")
    before = content(tmp_path)
    with pytest.raises(type(error)):
        write(tmp_path, "new", extra=True, then=fail(error), overwrite=True)
    assert content(tmp_path, hidden=False) == before
    write(tmp_path, "newer", overwrite=True)
    assert not (tmp_path / ".work").exists()


def test_old_results_stay_in_place_while_units_run(tmp_path):
    (source := tmp_path / "input").write_text("one")
    squares(tmp_path / "out", source, report=False)
    before, seen = content(tmp_path / "out"), []

    def look(number):
        seen.append(content(tmp_path / "out", hidden=False) if number else None)
        if number:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        squares_with(tmp_path / "out", source, look)
    assert seen == [None, before]
    repeated = []
    assert squares_with(tmp_path / "out", source, repeated.append) == [0, 1]
    assert repeated == [1]


def squares_with(out, source, before):
    return squares(out, source, count=2, before=before, overwrite=True, report=False)


def test_old_results_come_back_after_a_kill(tmp_path):
    write(tmp_path / "out", "old")
    before = content(tmp_path / "out")
    killed = tmp_path / "killed"
    write(
        tmp_path / "out",
        "new",
        parts=3,
        extra=True,
        then=lambda run: shutil.copytree(run.folder, killed),
        overwrite=True,
    )
    with pytest.raises(InputError, match=r"--text \(old, not other\)"):
        write(killed, "other")
    assert content(killed, hidden=False) == before


def test_a_record_cannot_lead_out_of_its_folder(tmp_path):
    mine = plant(tmp_path, "precious")
    write(tmp_path / "out", "old")
    record = json.loads((tmp_path / "out" / "run.json").read_text())
    for edit in ({"files": {"pairs": ["../precious"]}}, {"identity": "../.."}):
        (tmp_path / "out" / "run.json").write_text(json.dumps(record | edit))
        with pytest.raises(InputError, match=r"run\.json"):
            write(tmp_path / "out", "new", overwrite=True)
    assert mine.items() <= content(tmp_path).items()


@pytest.mark.parametrize("as_folder", [True, False])
def test_a_renamed_file_that_may_name_a_sample_makes_another_run(tmp_path, as_folder):
    def run(folder):
        source = folder if as_folder else sorted(folder.iterdir())
        write(tmp_path / "out", "same", source=source, named=() if as_folder else ["source"])

    plant(tmp_path, "in/case1.cov", "in/control1.cov")
    run(tmp_path / "in")
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    run(moved)
    (moved / "control1.cov").rename(moved / "case2.cov")
    with pytest.raises(InputError, match="the names of its files"):
        run(moved)


@pytest.mark.parametrize(
    "error",
    [
        OSError("39818 requested and 16352 written"),
        RuntimeError("Can't write data (errno = 28, error message = 'No space left on device')"),
    ],
)
def test_a_full_disk_is_named_in_whatever_words_a_library_has_for_it(tmp_path, error):
    with pytest.raises(ResourceError, match="is full"):
        write(tmp_path, "new", then=fail(error))

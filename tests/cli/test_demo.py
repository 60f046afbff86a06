"""The demo, and on its files every other area's work units in shards and on workers."""

import pickle
import re

import pandas as pd
import pytest

from megabase.demo import command as demo_command
from megabase.runtime import run as runner
from megabase.runtime.record import read_record
from tests.cli.running import megabase


def test_the_demo_links_a_report_of_every_area(demo):
    links = re.findall(r'href="(.+?)"', (demo / "report.html").read_text(encoding="utf-8"))
    areas = {"qtl", "signatures", "mutations", "networks", "expression", "predict", "epigenome"}
    assert {link.split("/")[0] for link in links} == areas
    for link in links:
        page = (demo / link).read_text(encoding="utf-8")
        assert "What was run" in page and "could not be" not in page, link
    assert "already holds this run" in megabase("demo", "-o", demo)


def test_areas_side_by_side_give_the_same_tables(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(demo_command, "_AREAS", ("mutations", "networks"))
    said = megabase("demo", "-o", tmp_path, "--threads", 2, "--memory", "4G", "--no-report")
    assert "2 at a time" in said and said.index("== mutations") < said.index("== networks")
    assert {"mutations", "networks"} <= read_record(tmp_path)["seconds"].keys()
    for name in ("mutations/drivers/genes.tsv", "networks/lioness/gene_targeting.tsv"):
        found, expected = (pd.read_csv(own / name, sep="\t") for own in (tmp_path, demo))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-5)


COMMANDS = {
    "exposures.tsv": "signatures extract signatures/count/counts.tsv --runs 2 --max-components 6",
    "programs.tsv": "signatures programs signatures/cells.h5 --runs 2 --max-components 8",
    "gene_targeting.tsv": "networks lioness networks/inputs/expression.tsv --targeting-only "
    "--motif networks/inputs/motif.tsv --alpha 0.4",
    "predictions.tsv": "predict train predict/cohort/expression.tsv "
    "--samples predict/cohort/samples.tsv "
    "--target subtype --folds 2",
    "fit.tsv": "signatures assign signatures/count/counts.tsv "
    "--catalog signatures/tumours/catalog.tsv",
}


@pytest.mark.parametrize(("table", "command"), COMMANDS.items())
def test_shards_of_small_picklable_units_give_the_same_table(
    demo, tmp_path, monkeypatch, table, command
):
    monkeypatch.chdir(demo)
    words, run_here = [*command.split(), "--no-report"], runner.run_here
    megabase(*words, "-o", tmp_path / "whole")

    def as_on_a_worker(units, *arguments):
        sent = [pickle.dumps(unit) for unit in units]
        assert max(map(len, sent)) < 10_000
        run_here([pickle.loads(message) for message in sent], *arguments)

    monkeypatch.setattr(runner, "run_here", as_on_a_worker)
    for index in (1, 2):
        megabase(*words, "--threads", 1, "--shard", f"{index}/2", "-o", tmp_path / str(index))
    monkeypatch.delattr(runner, "run_here")
    megabase("merge", tmp_path / "1", tmp_path / "2", "--no-report", "-o", tmp_path / "merged")
    whole, merged = (pd.read_csv(tmp_path / name / table, sep="\t") for name in ("whole", "merged"))
    pd.testing.assert_frame_equal(merged, whole, rtol=1e-4, atol=1e-7)

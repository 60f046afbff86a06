import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from megabase import networks
from megabase.cli import app
from tests.networks.study import EXACT, assert_close, study, written


@pytest.fixture
def run(tmp_path, monkeypatch):
    written(study(), tmp_path)
    (tmp_path / "mirna.txt").write_text("TF0001\n")
    monkeypatch.chdir(tmp_path)

    def invoke(line, status=0):
        words = [*line.split(), "--motif", "motif.tsv", "--ppi", "ppi.tsv", "--threads", "1"]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    return invoke


@pytest.mark.parametrize(
    "command", ["panda", "puma --mirna mirna.txt", "spider", "lioness --only 2"]
)
def test_commands_write_the_network_of_the_library(run, command):
    run(f"networks {command} expression.tsv -o out --no-report --no-header")
    name, *rest = command.split()
    function = networks.panda if name == "lioness" else getattr(networks, name)
    wanted = function(**study(), **({"mirna": ["TF0001"]} if "--mirna" in rest else {}), **EXACT)
    assert_close(pd.read_parquet("out/network.parquet").set_index("gene"), wanted.network, 1e-4)


def test_compat_panda(run):
    run("compat netzoopy panda -e expression.tsv -o panda.txt --start 2")
    table = pd.read_csv("panda.txt", sep=" ")
    assert list(table) == ["tf", "gene", "motif", "force"]
    assert list(table["tf"][:2]) == ["TF0001", "TF0002"]
    wanted = networks.panda(**study(), keep=study()["expression"].columns[1:], **EXACT)
    assert_close(table["force"], wanted.network.to_numpy().ravel())


def test_compat_lioness_is_free_of_netzoopys_defects(run):
    """--alpha reaches both fits, names choose samples, and targeting keeps its labels."""
    line = "compat netzoopy lioness -e expression.tsv -op p.csv -ol out --alpha 0.2 --ncores 99"
    run(f"{line} --subset_names 4,2")
    run(f"{line} --subset_numbers 3,1 --el el.tsv --output_type tf_targeting")
    wanted = networks.lioness(**study(), alpha=0.2, only="S004,S002", **EXACT)
    assert_close(np.load("out/lioness.npy")[:, 1], wanted.networks["S002"].to_numpy().ravel())
    assert_close(pd.read_table("el.tsv", index_col="tf"), wanted.regulator_targeting)
    assert "no header" in run(f"{line} --with_header", status=2)

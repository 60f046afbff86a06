"""compat tensorqtl beside tensorQTL 1.0.10, in every mode: names, columns, types and values."""

import json
import os
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.harness import peer_python
from tests.compat.tensorqtl_cases import CASES, arguments, read, results, translate, write_inputs

pytestmark = pytest.mark.slow

# One process for all cases, because tensorQTL takes seconds to import.
_DRIVER = """
import json, runpy, sys
for words in json.loads(sys.argv[1]):
    sys.argv = ["tensorqtl", *words]
    try:
        runpy.run_module("tensorqtl", run_name="__main__")
    except KeyError as error:
        print(words[2], repr(error))
"""
# With several terms tensorQTL fails after the pairs, before its top table.
ONLY_OURS = dict.fromkeys(
    ["interaction_two", "interaction_two_groups"], frozenset({"cis_qtl_top_assoc.txt.gz"})
)
NEED_R = ["qval", "pval_nominal_threshold"]
# Which of several variants in perfect LD leads is decided by rounding.
OF_THE_LEAD = ["variant_id", "start_distance", "end_distance", "af", "b_i", "b_i_se", "pval_i"]
OF_THE_WINDOW = ["num_var", "beta_shape1", "beta_shape2", "true_df", "pval_true_df"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Our files are in the folder, and tensorQTL's in peer/. Both read our cis tables."""
    folder = tmp_path_factory.mktemp("compat")
    write_inputs(folder)
    for case in CASES:
        done = translate(folder, *arguments(case))
        assert done.exit_code == 0, done.output
    (folder / "peer").mkdir()
    lines = json.dumps([[*arguments(case), "-o", "peer"] for case in CASES])
    command = [peer_python("tensorqtl"), "-c", _DRIVER, lines]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    peer = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert peer.returncode == 0, peer.stderr[-2000:]
    return folder


def parquet_columns(path):
    fields = [(field.name, field.type) for field in pq.read_schema(path)]
    # pandas stores a filtered table's index, unless it happens to be evenly spaced.
    return [field for field in fields if field[0] != "__index_level_0__"]


@pytest.mark.parametrize("case", CASES)
def test_same_files(folder, case):
    ours, theirs = results(folder, case), results(folder / "peer", case)
    assert set(ours) == set(theirs) - {"SuSiE.pickle"} | ONLY_OURS.get(case, set())
    for name in sorted(set(ours) & set(theirs)):
        if name.endswith(".parquet"):
            assert parquet_columns(ours[name]) == parquet_columns(theirs[name])
        if not name.endswith(".log"):
            worst = compare(read(ours[name]), read(theirs[name]), name)
            print(f"{case}.{name}: largest difference {worst:.1e}")


def without_ties(sets):
    """Blank the least probable variants of each set: a set may end within a run of equals."""
    least = sets.groupby([c for c in ("phenotype_id", "locus", "cs_id") if c in sets])["pip"]
    is_clear = sets["pip"] > least.transform("min") * 1.001
    return sets.assign(variant_id=sets["variant_id"].where(is_clear, ""), af=sets["af"] * is_clear)


def compare(ours, theirs, name):
    ours = ours.drop(columns=[c for c in NEED_R if c in ours and c not in theirs])
    assert list(ours.dtypes.items()) == list(theirs.dtypes.items())
    assert (ours.index.name, ours.columns.name) == (theirs.index.name, theirs.columns.name)
    assert len(ours) == len(theirs) > 0
    if "SuSiE" in name:
        ours, theirs = without_ties(ours), without_ties(theirs)
    if "independent" in name:
        # tensorQTL also counts and permutes the variants that the conditioning leaves no variance.
        assert (ours["num_var"] <= theirs["num_var"]).all()
        differs = ours["num_var"] < theirs["num_var"]
        ours.loc[differs, OF_THE_WINDOW] = theirs.loc[differs, OF_THE_WINDOW]
    if "trans_qtl_pairs" in name or "SuSiE" in name:
        keys = [c for c in ("phenotype_id", "locus", "cs_id", "variant_id") if c in ours]
        ours, theirs = (table.sort_values(keys, ignore_index=True) for table in (ours, theirs))
    assert ours.index.equals(theirs.index)
    is_lead = name.endswith(("qtl.txt.gz", "top_assoc.txt.gz"))
    worst = 0.0
    for column in ours.columns.difference(OF_THE_LEAD if is_lead else []):
        a, b = ours[column], theirs[column]
        if a.dtype.kind != "f":
            assert a.equals(b), column
            continue
        if "pval" in column or "pval" in name:
            a, b = np.log10(a), np.log10(b)
        elif is_lead:
            a, b = a.abs(), b.abs()
        assert a.isna().equals(b.isna()), column
        difference = ((a - b).abs() / np.maximum(b.abs(), 1)).fillna(0).max()
        assert difference < 0.01, column
        worst = max(worst, difference)
    return worst

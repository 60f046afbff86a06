"""PANDA, PUMA, SPIDER and LIONESS against the results of netZooPy and netZooM."""

import numpy as np
import pandas as pd
import pytest

from megabase import networks
from megabase.io.intervals import read_intervals
from megabase.networks.request import Request
from megabase.networks.spider_prior import prior_from_sites

DOUBLE = {"precision": "double", "quiet": True, "threads": 1}
SINGLE = {**DOUBLE, "precision": "single"}


@pytest.fixture
def folder(data):
    return data / "networks"


def inputs(folder):
    return {name: folder / f"{name}.tsv.gz" for name in ("expression", "motif", "ppi")}


def compare(network, path, tolerance=1e-10):
    expected = pd.read_csv(path, sep="," if ".csv" in path.name else "\t", index_col=0).T
    assert list(network.index) == list(expected.index)
    assert list(network.columns) == list(expected.columns)
    error = np.abs(network.to_numpy() - expected.to_numpy()).max()
    print(f"{path.parent.name}/{path.name}: {error:.1e}")
    assert error < tolerance


@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        *(
            (name, f"netzoopy_panda_{mode}.tsv", {"mode": mode})
            for name in ("toy", "gaps")
            for mode in ("union", "intersection", "legacy")
        ),
        ("toy", "matlab_panda.csv", {"mode": "legacy"}),
        (
            "gaps",
            "netzoopy_panda_legacy_remove_missing.tsv",
            {"mode": "legacy", "remove_missing": True},
        ),
        ("gaps", "netzoopy_panda_no_ppi.tsv", {"ppi": None}),
        ("gaps", "netzoopy_panda_no_expression.tsv", {"expression": None}),
    ],
)
@pytest.mark.parametrize(("precision", "tolerance"), [(DOUBLE, 1e-10), (SINGLE, 1e-4)])
def test_panda(folder, name, reference, options, precision, tolerance):
    result = networks.panda(**inputs(folder / name) | options, **precision)
    compare(result.network, folder / name / f"{reference}.gz", tolerance)


@pytest.mark.parametrize(
    ("number", "replacement"),
    list(
        enumerate(
            [
                *("motif", "expression_down", "motif_down_gene", "motif_down_tf", "ppi_down"),
                *("expression_up", "motif_up_gene", "motif_up_tf", "ppi_up"),
            ]
        )
    ),
)
@pytest.mark.parametrize(("precision", "tolerance"), [(DOUBLE, 1e-10), (SINGLE, 1e-4)])
def test_tiny(folder, number, replacement, precision, tolerance):
    tiny = folder / "tiny"
    given = inputs(tiny) | {replacement.split("_")[0]: tiny / f"{replacement}.tsv.gz"}
    result = networks.panda(**given, **precision)
    compare(result.network, tiny / f"matlab_panda_{number}.csv.gz", tolerance)


@pytest.mark.parametrize("name", ["toy", "gaps"])
def test_puma(folder, name):
    result = networks.puma(**inputs(folder / name), mirna=folder / name / "mir.txt.gz", **DOUBLE)
    compare(result.network, folder / name / "netzoopy_puma.tsv.gz")


def test_puma_and_its_samples_as_in_matlab(folder):
    small = folder / "puma_small"
    given = inputs(small) | {
        "mirna": small / "mir.txt.gz",
        "mode": "legacy",
        "convention": "netzoom",
    }
    compare(networks.puma(**given, **DOUBLE).network, small / "matlab_puma.tsv.gz")
    found = networks.lioness(**given, **DOUBLE).networks
    expected = pd.read_csv(
        small / "matlab_lioness_puma.tsv.gz", sep="\t", dtype={"gene": str}
    ).set_index(["gene", "tf"])
    ours = pd.DataFrame({name: table.stack() for name, table in found.items()})
    error = np.abs(
        ours.loc[expected.index, expected.columns].to_numpy() - expected.to_numpy()
    ).max()
    print(f"LIONESS on PUMA, 50 samples: {error:.1e}")
    assert error < 1e-10


@pytest.mark.parametrize(("name", "samples"), [("toy", "1,2,3"), ("gaps", "1,2,5")])
@pytest.mark.parametrize("precision", [DOUBLE, SINGLE])
def test_lioness(folder, name, samples, precision):
    result = networks.lioness(**inputs(folder / name), only=samples, **precision)
    # In single precision, PANDA's bound times the number of samples.
    tolerance = 1e-10 if precision is DOUBLE else 1e-4 * result.record["summary"]["background"]
    for sample in samples.split(","):
        path = folder / name / f"netzoopy_lioness_sample{sample}.tsv.gz"
        compare(result.networks[sample], path, tolerance)


def test_lioness_on_coexpression(folder):
    result = networks.lioness(folder / "gaps" / "expression.tsv.gz", only="2", **DOUBLE)
    compare(result.networks["2"], folder / "gaps" / "netzoopy_lioness_coexpression_sample2.tsv.gz")


def test_rounding_of_the_change_is_within_the_margin(folder):
    from megabase.networks.fitting import CHANGE_ROUNDING

    for name in ("toy", "gaps", "puma_small", "tiny"):
        single, double = (
            networks.panda(**inputs(folder / name), **precision).convergence["change"]
            for precision in (SINGLE, DOUBLE)
        )
        error = (single - double).abs().tail(3).max()
        print(f"{name}: the last changes differ by {error:.1e}")
        assert len(single) == len(double)
        assert error < CHANGE_ROUNDING / 2


def test_spider(folder):
    spider = folder / "spider"
    regions = read_intervals(spider / "regulatory_regions.bed.gz", what="regions")
    peaks = spider / "open_sites.bed.gz"
    for given in ({"sites": spider / "sites", "open_chromatin": peaks}, {"sites": peaks}):
        prior = prior_from_sites(given["sites"], Request(**given, regions=regions), [])
        assert [len(block.weights) for block in prior.blocks] == [877, 1370, 1350, 3882, 40]
        assert len(prior.targets) == 27_090
        first = regions[regions["name"].isin(sorted(prior.targets)[:100])]
        result = networks.spider(**given, regions=first, **DOUBLE)
        compare(result.network, spider / "matlab_spider_100genes.tsv.gz", 1e-7)


@pytest.mark.parametrize(
    ("metric", "steps", "first", "second"),
    [
        ("euclidean", 77, 0.9987458925, 0.9989869653),
        ("squaredeuclidean", 72, 0.9986876889, 0.9988660554),
        ("seuclidean", 70, 0.8362837334, 0.8362465611),
        ("cityblock", 75, 0.9986204965, 0.9990213805),
        ("chebychev", 80, 0.9988780593, 0.9988997990),
        ("cosine", 81, -0.1681657872, -0.1550604951),
        ("correlation", 201, -0.0232086072, 0.0575741951),
    ],
)
def test_other_metrics(folder, metric, steps, first, second):
    """The values are from a separate NumPy implementation, as netZooM has stored none."""
    result = networks.panda(**inputs(folder / "gaps"), metric=metric, **DOUBLE)
    found = [result.network.loc["C6ORF165", "AHR"], result.network.loc["CHAF1A", "YY1"]]
    error = np.abs(np.subtract(found, [first, second])).max()
    print(f"{metric}: {error:.1e}")
    assert len(result.convergence) == steps
    assert error < 1e-10

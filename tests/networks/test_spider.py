import numpy as np
import pandas as pd
import pytest

from megabase import InputError, networks
from megabase.networks.spider_prior import regions_from_gtf
from tests.networks import oracle
from tests.networks.study import EXACT, assert_close, study


def intervals(random, count, longest, names=None, prefix="chr"):
    start = random.integers(0, 300, count)
    table = pd.DataFrame(
        {
            "chrom": [f"{prefix}{number}" for number in random.integers(1, 4, count)],
            "start": start,
            "end": start + random.integers(0, longest, count),
        }
    )
    return table if names is None else table.assign(name=random.choice(names, count))


def bases(table):
    return {
        (row.chrom[-1], base) for row in table.itertuples() for base in range(row.start, row.end)
    }


def adjusted_network(prior):
    prior = prior * np.hypot(prior.mean(1, keepdims=True), prior.mean(0))
    return oracle.panda(prior, *map(np.eye, prior.shape))[0].T


@pytest.mark.parametrize("seed", range(4))
def test_the_prior_equals_a_comparison_of_single_bases(tmp_path, seed):
    random = np.random.default_rng(seed)
    sites = intervals(random, 120, 8, list("ABCDE"))
    peaks = intervals(random, 40, 25, prefix="")
    regions = intervals(random, 45, 30, [f"g{i}" for i in range(30)])
    prior = [
        [bool(bases(own) & bases(peaks) & bases(near)) for _, near in regions.groupby("name")]
        for _, own in sites.groupby("name")
    ]
    source = sites
    if seed % 2:
        source = tmp_path
        for name, own in sites.groupby("name"):
            own.iloc[:, :3].to_csv(tmp_path / f"{name}.bed", sep="\t", header=False, index=False)
    result = networks.spider(sites=source, open_chromatin=peaks, regions=regions, **EXACT)
    assert_close(result.network, adjusted_network(np.array(prior, float)))


def test_a_ready_list_with_accessibility():
    motif = study()["motif"]
    is_open = np.arange(len(motif)) % 3 > 0
    result = networks.spider(motif=motif, accessibility=motif[is_open][::-1], **EXACT)
    prior = motif.assign(weight=is_open * 1.0).pivot(index="source", columns="target").fillna(0)
    assert_close(result.network, adjusted_network(prior.to_numpy()))


def test_regions_from_an_annotation(tmp_path):
    lines = [("+", 101, 900, "A", 1), ("+", 101, 700, "A", 2), ("-", 2001, 3000, "B", 3)]
    (tmp_path / "genes.gtf").write_text(
        "".join(
            f"chr1\t.\ttranscript\t{start}\t{end}\t.\t{strand}\t.\t"
            f'gene_id "id{name}"; transcript_id "t{number}"; gene_name "{name}";\n'
            for strand, start, end, name, number in lines
        )
    )
    found = regions_from_gtf(tmp_path / "genes.gtf", "-200:50,-900:-500", [])
    assert found.iloc[:, 1:].to_numpy().tolist() == [
        [0, 150, "A"],
        [2950, 3200, "B"],
        [3500, 3900, "B"],
    ]
    assert set(regions_from_gtf(tmp_path / "genes.gtf", "0:5", ["idB"])["name"]) == {"idA", "idB"}
    sites = pd.DataFrame(
        {"chrom": "1", "start": [9, 9, 2990], "end": [15, 15, 2999], "name": list("XYY")}
    )
    network = networks.spider(sites=sites, gtf=tmp_path / "genes.gtf", **EXACT).network
    assert_close(network, adjusted_network(np.array([[1.0, 0], [1, 1]])))


def test_sites_that_meet_no_region_are_refused():
    random = np.random.default_rng(0)
    sites, regions = intervals(random, 9, 9, ["A"], "scaffold"), intervals(random, 9, 9, ["g"])
    with pytest.raises(InputError, match="genome build"):
        networks.spider(sites=sites, regions=regions)
    with pytest.raises(InputError, match="--regions or --gtf"):
        networks.spider(sites=sites)

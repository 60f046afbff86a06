"""Signal from real files against reference values, and expression from real histone marks."""

import numpy as np
import pandas as pd
import pybigtools
import pytest

from megabase import epigenome
from megabase.simulate.chromatin import write_genes

CELLS = {"E122": 0.892, "E123": 0.913, "E116": 0.911}
"""The test AUROC of logistic regression on every bin, from the data's description."""
MARKS = ["H3K4me1", "H3K4me3", "H3K9me3", "H3K27me3", "H3K36me3"]


@pytest.fixture(scope="module")
def histones(data):
    return data / "epigenome" / "histone_expression"


@pytest.fixture(scope="module")
def genes(histones):
    table = pd.read_csv(histones / "genes.tsv.gz", sep="\t")
    # Seven IDs come twice, and the reference counts both rows.
    table.loc[table["gene_id"].duplicated(), "gene_id"] += "_again"
    return table.assign(tss=table["tss"] - 1)


def profiles_of(cell, histones, genes, folder):
    write_genes(genes, folder / "genes.gtf")
    files = [next((histones / "peaks").glob(f"{cell}_{mark}.*")) for mark in MARKS]
    return epigenome.signal(files, gtf=folder / "genes.gtf", names=MARKS, quiet=True).profiles


@pytest.mark.parametrize(
    "cell", ["E122", *(pytest.param(own, marks=pytest.mark.slow) for own in ("E123", "E116"))]
)
def test_the_stored_matrices_are_rebuilt_from_the_peaks(cell, histones, genes, tmp_path):
    profiles = profiles_of(cell, histones, genes, tmp_path)
    assert list(profiles.sites.index) == list(genes["gene_id"])
    with np.load(histones / f"{cell}_matrix.npz") as stored:
        assert list(stored["marks"]) == MARKS
        expected = stored["X"].astype(np.float32)
    # The reference is stored as float16, which rounds by up to 2^-11.
    assert (np.abs(profiles.values - expected) <= 1.001 * 2**-11 * expected).all()


def test_fragments_bedgraph_and_bigwig_of_one_experiment_agree(data):
    folder = data / "epigenome" / "atac_chr22_hg38"
    names = ["atac_fragments.tsv.gz", "atac_coverage.bedGraph.gz", "atac_coverage.bigWig"]
    files, peaks = [folder / name for name in names], folder / "atac_peaks.narrowPeak.gz"
    assert epigenome.signal(files[0], regions=peaks, quiet=True).counts.to_numpy().sum() == 37_862
    result = epigenome.signal(files, gtf=folder / "genes.gtf.gz", statistic="sum", quiet=True)
    assert list(result.samples["total"]) == [11_409_900] * 3
    values = result.profiles.values
    assert values.any() and (values == values[:, :1]).all()


def test_an_encode_bigwig_against_pybigtools(data):
    folder = data / "epigenome" / "region_chr22_hg19"
    path = folder / "gm12878_stat1.bigWig"
    profiles = epigenome.signal(path, gtf=folder / "genes.gtf.gz", quiet=True).profiles
    with pybigtools.open(str(path)) as file:
        for site, found in zip(profiles.sites.itertuples(), profiles.values[:, 0], strict=True):
            bases = np.zeros(10_000)
            first = site.position - 5000
            for start, end, value in file.records(site.chrom, first, first + 10_000):
                bases[max(start - first, 0) : end - first] = value
            expected = bases.reshape(100, 100).mean(axis=1)[:: -1 if site.strand == "-" else 1]
            np.testing.assert_allclose(found, expected, rtol=1e-6)
    megabase = pd.DataFrame({"chrom": ["chr22"], "start": [20_000_000], "end": [21_000_000]})
    assert epigenome.signal(path, regions=megabase, statistic="max").matrix.iloc[0, 0] == 45


@pytest.mark.slow
@pytest.mark.parametrize("cell", CELLS)
def test_networks_reach_the_logistic_baseline(cell, histones, genes, tmp_path):
    profiles = profiles_of(cell, histones, genes, tmp_path)
    result = epigenome.expression(profiles, expression=genes, target=f"label_{cell}", split="split")
    areas = result.metrics[result.metrics["metric"] == "auroc"].set_index("model")
    print(areas, result.record["seconds"])
    assert (areas["n"] == 6600).all()
    assert areas.at["baseline:linear", "value"] == pytest.approx(CELLS[cell], abs=0.003)
    assert areas.at["ensemble", "value"] >= CELLS[cell]

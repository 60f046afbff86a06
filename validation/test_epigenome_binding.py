"""Motif sites on a megabase of the human genome, against memelite's FIMO and CTCF's peaks."""

import pandas as pd
import pytest

from megabase import epigenome, networks

MEGABASE = pd.DataFrame({"chrom": ["chr22"], "start": [20_000_000], "end": [21_000_000]})


def scan(data, name="jaspar2024.jaspar", **options):
    folder = data / "epigenome"
    genome = folder / "region_chr22_hg19" / "genome.fa.gz"
    return epigenome.motifs(folder / "motifs" / name, genome=genome, quiet=True, **options)


@pytest.mark.parametrize("name", ["jaspar2024.jaspar", "jaspar2024.meme"])
def test_hits_are_memelites_apart_from_the_threshold(data, name):
    ours = scan(data, name, regions=MEGABASE).sites.astype({"motif": str, "strand": str})
    theirs = pd.read_csv(data / "epigenome/motifs/memelite_hits_region_hg19.tsv.gz", sep="\t")
    both = ours.merge(theirs, "outer", ["start", "end", "motif", "strand"])
    extra, error = both[both["p"].isna()], (both["score_x"] - both["score_y"]).abs().max()
    print(f"{len(theirs)} hits, and {len(extra)} more with p ≥ {extra['pval'].min():.2g}; {error=}")
    assert both["pval"].notna().all()
    # memelite's bins of 0.1 bit move a p-value by up to a fifth.
    assert (extra["pval"] > 0.8e-4).all()
    assert error < 0.05


def test_ctcf_peaks_hold_the_motif(data):
    path = data / "epigenome/region_chr22_hg19/gm12878_ctcf.narrowPeak.gz"
    peaks = pd.read_csv(path, sep="\t", usecols=[0, 1, 2], names=["chrom", "start", "end"])
    peaks = peaks[peaks["start"].between(20_000_000, 21_000_000)]
    prior = scan(data, regions=peaks).prior
    assert (prior["regulator"] == "CTCF").sum() >= 19


def test_networks_read_the_files(data, tmp_path):
    gtf = data / "epigenome/region_chr22_hg19/genes.gtf.gz"
    result = scan(data, gtf=gtf, output=tmp_path, report=False)
    assert {"FOS", "JUN", "SPI1", "YY1"} <= set(result.prior["regulator"])
    from_sites = networks.spider(sites=tmp_path / "sites.bed", gtf=gtf, quiet=True).network
    from_prior = networks.spider(motif=tmp_path / "prior.tsv", quiet=True).network
    assert list(from_sites.columns) == list(from_prior.columns)
    assert set(from_prior.index) <= set(from_sites.index)

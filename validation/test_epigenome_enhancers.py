"""Links against the ABC pipeline and CRISPR screens, and the calibration of correlation links."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score

from megabase import epigenome
from megabase.simulate.linked_activity import simulate_linked_activity
from megabase.simulate.regulome import gtf_lines, write_lines
from megabase.stats.fdr import benjamini_hochberg


def read(data, name):
    return pd.read_csv(data / "epigenome" / name, sep="\t")


def write_gtf(path, symbols, chrom, tss, strand="+"):
    genes = pd.DataFrame({"chrom": chrom, "tss": tss, "strand": strand}).set_axis(symbols)
    write_lines(path, gtf_lines(genes))
    return path


def named(table, columns):
    elements = table[columns].set_axis(["chrom", "start", "end"], axis=1)
    return elements.assign(name=elements.astype(str).agg("_".join, axis=1))


def test_abc_scores_are_the_pipelines(data, tmp_path):
    table, genes, expected = (
        read(data, f"abc_chr22/{name}.tsv.gz") for name in ("elements", "genes", "expected_links")
    )
    elements = named(table, ["chr", "start", "end"])
    found = epigenome.links(
        elements,
        activity=table[["activity_base"]].set_axis(elements["name"]),
        gtf=write_gtf(tmp_path / "genes.gtf", genes.symbol, genes.chr, genes.tss, genes.strand),
        threshold=0.013,
        quiet=True,
    ).links
    both = found.merge(expected.rename(columns={"TargetGene": "gene"}), on=["start", "end", "gene"])
    error = (both["abc_score"] - both["ABC.Score"]).abs().max()
    print(f"{len(both)} of {len(expected)} links, {len(found)} found; largest error {error:.1e}")
    assert len(found) == len(both) == len(expected)
    assert error < 1e-5
    assert ((both["promoter"] == "own") == both["isSelfPromoter"]).all()


def crispr_precision(pairs, tss, folder):
    """The average precision of each score, with each pair's gene starting at `tss`."""
    elements = named(pairs, ["chrom", "chromStart", "chromEnd"])
    genes = pairs["measuredGeneSymbol"] + "_" + tss.astype(str)
    first, once = ~genes.duplicated(), ~elements["name"].duplicated()
    links = epigenome.links(
        elements[once],
        activity=pairs.loc[once, ["DHS.RPM", "H3K27ac.RPM"]].set_axis(elements["name"][once]),
        gtf=write_gtf(folder / "genes.gtf", genes[first], pairs["chrom"][first], tss[first]),
        threshold=0,
        window=2_500_000,
        quiet=True,
    ).links
    links = links.set_index(["element", "gene"]).assign(closeness=lambda t: 1 / (1 + t["distance"]))
    scores = links[["activity_contact", "abc_score", "closeness"]]
    scores = scores.reindex(list(zip(elements["name"], genes, strict=True))).fillna(0)
    return scores.apply(lambda own: average_precision_score(pairs["Regulated"], own)).round(4)


def stated_start(pairs):
    """The start at the benchmark's `distanceToTSS`. Its `startTSS` is often of another isoform."""
    middles = (pairs["chromStart"] + pairs["chromEnd"]) // 2
    sides = np.where(pairs["startTSS"] >= middles, 1, -1)
    starts = middles + sides * pairs["distanceToTSS"].astype(int)
    return starts.where(starts >= 0, middles + pairs["distanceToTSS"].astype(int))


def test_crispr_pairs_rank_above_distance(data, tmp_path):
    pairs = read(data, "enhancer_gene_crispr/k562_pairs.tsv.gz")
    precision = crispr_precision(pairs, stated_start(pairs), tmp_path)
    print(precision.to_dict())
    assert precision["activity_contact"] >= 0.50
    assert precision["closeness"] == pytest.approx(0.438, abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["k562", "five_cell_types"])
def test_crispr_pairs_by_their_own_coordinates(data, tmp_path, name):
    pairs = read(data, f"enhancer_gene_crispr/{name}_pairs.tsv.gz")
    # Each cell type has its own activity, so it gets chromosomes of its own.
    pairs["chrom"] += "_" + pairs["CellType"]
    pairs["measuredGeneSymbol"] += "_" + pairs["CellType"]
    precision = crispr_precision(pairs, pairs["startTSS"], tmp_path)
    print(name, precision.to_dict())
    assert precision["activity_contact"] > precision["closeness"] + 0.03


def test_elements_of_real_peaks(data):
    folder = data / "epigenome" / "region_chr22_hg19"
    peaks, ctcf = (folder / f"gm12878_{name}.narrowPeak.gz" for name in ("dnase", "ctcf"))
    found = epigenome.elements(peaks, gtf=folder / "genes.gtf.gz", ctcf=ctcf, quiet=True).elements
    assert (found["start"].to_numpy()[1:] >= found["end"].to_numpy()[:-1]).all()
    inside = found[found["start"].between(20_000_000, 21_000_000)]
    print(inside["class"].value_counts().to_dict())
    promoters = set(inside.loc[inside["class"] == "promoter-like", "gene_name"])
    assert {"DGCR8", "MED15", "KLHL22"} <= promoters


@pytest.mark.slow
@pytest.mark.parametrize("linked", [0.5, 0.05, 0])
@pytest.mark.parametrize("declared", [True, False])
def test_correlation_links_hold_their_fdr(tmp_path, declared, linked):
    rows = []
    for seed in range(40):
        study = simulate_linked_activity(tmp_path, genes=1000, linked=linked, seed=seed)
        links = epigenome.links(
            study.elements,
            activity=study.activity,
            gtf=study.gtf,
            expression=study.expression,
            covariates=study.covariates if declared else None,
            method="correlation",
            activity_values="log",
            fdr=1,
            quiet=True,
        ).links
        real = pd.MultiIndex.from_frame(links[["element", "gene"]]).isin(study.truth)
        df = study.activity.shape[1] - 2 - declared
        student = stats.t.sf(links["r"] * np.sqrt(df / (1 - links["r"] ** 2)), df)
        ours, plain = links["fdr"].to_numpy() <= 0.05, benjamini_hochberg(student) <= 0.05
        shares = [(called & ~real).sum() / max(called.sum(), 1) for called in (ours, plain)]
        rows.append([*shares, (ours & real).sum() / max(real.sum(), 1)])
    (fdr, student_fdr, power), error = np.mean(rows, axis=0), stats.sem(rows)[0]
    print(f"FDR {fdr:.3f} ± {error:.3f}, power {power:.2f}; Student's t: FDR {student_fdr:.3f}")
    assert fdr <= 0.05 + 2 * error
    assert declared or student_fdr > 0.3
    assert linked < 0.5 or power > 0.3

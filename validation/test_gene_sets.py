"""Gene sets against limma and GSVA, regions' genes against GenomicRanges, and their error rates."""

import shutil
import subprocess
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from megabase import expression
from megabase.io.tables.gene_sets import read_gene_sets
from megabase.study.nearby_genes import read_genes, with_nearby_genes

QUIET = {"quiet": True, "threads": 1, "report": False}


def read(path):
    return pd.read_csv(path, sep="\t", index_col=0)


@pytest.fixture(scope="module")
def pathways(data):
    return read_gene_sets(data / "expression/gene_sets/wikipathways_human_symbols.gmt")


def assert_same(what, sets, reference, column):
    sets = sets.set_index("gene_set")
    assert sorted(sets.index) == sorted(reference.index)
    sets = sets.loc[reference.index]
    error = np.abs(sets["pval"] / reference[column] - 1).max()
    print(f"{what}: p within {error:.1e}, relative")
    assert error < 1e-4
    assert (sets["size"] == reference["NGenes"]).all()
    assert (sets["direction"] == reference["Direction"].str.lower()).all()


@pytest.mark.parametrize(("method", "name"), [("fry", "fry"), ("camera", "camera_estimated")])
def test_targeting_against_limma(data, pathways, method, name):
    folder = data / "regulatory/targeting"
    given = {"samples": folder / "samples.tsv", "design": "~ group", "contrast": "group", **QUIET}
    found = expression.test(
        folder / "indegree.tsv.gz", gene_sets=pathways, set_test=method, **given
    )
    assert_same(method, found.sets, read(folder / f"ref_{name}.tsv.gz"), "PValue")


def test_camera_and_scores_from_a_portals_matrix(data, pathways):
    folder = data / "cancer/cbioportal_crc"
    matrix = folder / "data_mrna_seq_v2_rsem.txt.gz"
    found = expression.test(
        matrix,
        samples=folder / "samples.tsv",
        select="subtype=MSI,CIN",
        design="~ subtype",
        contrast="subtype:MSI:CIN",
        gene_sets=pathways,
        set_test="camera",
        min_size=10,
        **QUIET,
    )
    assert_same("camera", found.sets, read(folder / "ref_camera.tsv.gz"), "PValue_est")
    reference = read(folder / "ref_ssgsea_100.tsv.gz")
    scores = expression.score(matrix, gene_sets=pathways, **QUIET)
    assert sorted(scores.index) == sorted(reference.index)
    raw = scores.loc[reference.index, reference.columns] * 1042.149577
    error = np.max(np.abs(raw - reference) / np.maximum(np.abs(reference), 1))
    print(f"ssGSEA within {error:.1e}")
    assert error < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("method", "missing"), [("fry", 0), ("camera", 0), ("fry", 0.1)])
def test_shuffled_labels_call_no_pathway(data, pathways, method, missing):
    folder = data / "regulatory/targeting"
    matrix, sheet = read(folder / "indegree.tsv.gz"), read(folder / "samples.tsv")
    matrix = matrix.mask(np.random.default_rng(0).random(matrix.shape) < missing)
    given = {"samples": sheet, "gene_sets": pathways, "set_test": method, **QUIET}
    tables = [
        expression.test(matrix, design=f"~ {column}", contrast=column, **given).sets
        for column in sheet.filter(like="shuffle")
    ]
    calls = sum(table["fdr"].min() <= 0.05 for table in tables)
    share = (pd.concat(tables)["pval"] < 0.05).mean()
    print(
        f"{method}, {missing:.0%} missing: a call in {calls} of {len(tables)}; {share:.1%} p<0.05"
    )
    assert len(tables) == 20
    assert calls <= 2


@pytest.mark.slow
def test_donors_split_at_random_call_no_pathway(data, pathways):
    """Eight donors gave two samples each. On those, and not on their means, 6 of 35 have calls."""
    folder = data / "regulatory/pbmc_stim"
    counts, sheet = (
        read(folder / "ref_pseudobulk.tsv.gz"),
        read(folder / "ref_pseudobulk_samples.tsv"),
    )
    given = {"design": "~ condition + label", "contrast": "label", "block": "donor", **QUIET}
    tables = []
    for half in combinations(sheet["donor"].unique()[1:], 4):
        shuffled = sheet.assign(label=np.where(sheet["donor"].isin(half), "a", "b"))
        tables.append(expression.test(counts, samples=shuffled, gene_sets=pathways, **given).sets)
    assert error_rate("fry between donors", tables) <= 4


@pytest.fixture(scope="module")
def peaks(data):
    reference = pd.read_csv(data / "regulatory/annotation/ref_peak_genes.tsv.gz", sep="\t")
    gtf = data / "epigenome/atac_chr22_hg38/genes.gtf.gz"
    places = reference.iloc[:, :3].rename(columns={"chr": "chrom"})
    return with_nearby_genes(places, read_genes(gtf)), reference, gtf


def test_peaks_genes_against_genomic_ranges(peaks):
    found, reference, _ = peaks
    assert (found["nearest_gene_id"] == reference["nearest_tss_genes"]).all()
    assert (found["tss_distance"].abs() == reference["tss_gap"]).all()
    overlapping = found["overlapping_gene_ids"].fillna("")
    assert (overlapping == reference["overlapping_genes"].fillna("")).all()


def sets_by_peaks(table, random):
    """Sets of 40 that favour genes with many real peaks, or with few, as real pathways do."""
    counts = table["nearest_gene_id"].str.split(",").explode().value_counts()
    return {
        f"set_{at}": random.choice(counts.index, 40, False, counts**power / (counts**power).sum())
        for at, power in enumerate(np.linspace(-1, 1.5, 100))
    }


def error_rate(what, tables):
    calls = sum(table["fdr"].min() <= 0.05 for table in tables)
    share = (pd.concat(tables)["pval"] < 0.05).mean()
    print(f"{what}: a call in {calls} of {len(tables)}; {share:.1%} p<0.05")
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ora", "gsea"])
def test_peaks_that_change_at_random_call_no_set(peaks, method):
    table, random, naive, allowing = peaks[0], np.random.default_rng(0), [], []
    given = {"gene_sets": sets_by_peaks(table, random), "method": method, "permutations": 2000}
    for _ in range(20):
        gains = random.random(len(table)) < 0.1
        own = table.assign(t=random.normal(size=len(table)) + 4 * gains, fdr=1.0 - gains)
        allowing.append(expression.enrich(own, **given, **QUIET))
        each = own.assign(gene=own["nearest_gene_id"].str.split(",")).explode("gene")
        strongest = each.sort_values("t", key=abs).drop_duplicates("gene", keep="last")
        naive.append(expression.enrich(strongest[["gene", "t", "fdr"]], **given, **QUIET))
    assert error_rate(f"{method}, each gene's strongest peak", naive) >= 15
    assert error_rate(f"{method}, allowing for the peaks", allowing) <= 2


@pytest.mark.slow
@pytest.mark.parametrize(("method", "gain"), [("fry", 0), ("camera", 2)])
def test_a_matrix_of_peaks_calls_no_set(peaks, method, gain):
    """fry asks whether a set changes at all, so only camera meets peaks that gain at random."""
    (table, reference, gtf), random, tables = peaks, np.random.default_rng(0), []
    sheet = pd.DataFrame({"sample": [f"s{i}" for i in range(20)], "group": ["a", "b"] * 10})
    given = {"gene_sets": sets_by_peaks(table, random), "set_test": method, "gtf": gtf, **QUIET}
    genes = pd.factorize(table["nearest_gene_id"])[0]
    for _ in range(20):
        values = random.normal(8, 1, (len(table), 20)) + random.normal(0, 0.5, (2000, 20))[genes]
        values[random.random(len(table)) < 0.1, 1::2] += gain
        matrix = reference.iloc[:, :3].join(pd.DataFrame(values, columns=sheet["sample"]))
        found = expression.test(matrix, samples=sheet, design="~ group", contrast="group", **given)
        tables.append(found.sets)
    assert error_rate(f"{method} on peaks", tables) <= 2


LIMMA = """
suppressMessages(library(edgeR))
given <- commandArgs(TRUE)
counts <- as.matrix(read.delim(given[1], row.names = 1, check.names = FALSE))
samples <- read.delim(given[2], row.names = 1)[colnames(counts), ]
design <- model.matrix(~ time, samples)
y <- DGEList(counts)
y <- calcNormFactors(y[filterByExpr(y, design), , keep.lib.sizes = FALSE])
sets <- ids2indices(split(rownames(counts), (seq_len(nrow(counts)) - 1) %/% 50), rownames(y))
plain <- voom(y, design)
first <- duplicateCorrelation(plain, design, block = samples$patient)$consensus
blocked <- voom(y, design, block = samples$patient, correlation = first)
rho <- duplicateCorrelation(blocked, design, block = samples$patient)$consensus
save <- function(table, name) write.table(table, file.path(given[3], name), sep = "\\t")
save(fry(plain, sets, design, 2), "fry")
save(camera(plain, sets, design, 2, inter.gene.cor = NA), "camera")
save(fry(blocked, sets, design, 2, block = samples$patient, correlation = rho), "blocked fry")
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with limma")
def test_weights_and_blocks_against_limma(data, tmp_path):
    counts = read(data / "cancer/designs/prostate_counts.tsv.gz")[:1000]
    counts.to_csv(matrix := tmp_path / "counts.tsv", sep="\t")
    sheet = data / "cancer/designs/prostate_samples.tsv"
    (tmp_path / "peer.R").write_text(LIMMA)
    subprocess.run(["Rscript", tmp_path / "peer.R", matrix, sheet, tmp_path], check=True)
    sets = {at: counts.index[50 * at : 50 * at + 50] for at in range(20)}
    given = {"samples": sheet, "design": "~ time", "contrast": "time", "gene_sets": sets, **QUIET}
    cases = {"fry": {}, "camera": {"set_test": "camera"}, "blocked fry": {"block": "patient"}}
    for name, options in cases.items():
        found = expression.test(matrix, **given, **options).sets
        assert_same(f"voom, {name}", found, read(tmp_path / name).rename(str), "PValue")

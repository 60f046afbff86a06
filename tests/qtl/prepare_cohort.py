"""Read counts with planted QTLs, a batch effect and unequal depths, for qtl prepare."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from megabase.simulate import simulate_cohort

GENE_LENGTH = 2000


@dataclass(frozen=True)
class Assay:
    genotypes: pd.DataFrame
    genes: pd.DataFrame
    """By ID: chrom, start (0-based), strand, tss, exon_bases, and the causal variant or ''."""
    counts: pd.DataFrame
    introns: pd.DataFrame
    batch: pd.Series
    gtf: Path


def simulate_assay(folder, *, samples=120, genes=200, variants=3000, seed=0):
    """The first quarter of the genes have both an eQTL and an sQTL."""
    random = np.random.default_rng(seed)
    genotypes = simulate_cohort(
        samples=samples, variants=variants, phenotypes=2, seed=seed
    ).genotypes
    donors, dosages = list(genotypes.columns[5:]), genotypes.iloc[:, 5:].to_numpy(np.float64)
    common = np.flatnonzero(np.abs(dosages.mean(axis=1) - 1) < 0.5)
    near = random.choice(common, genes, replace=False)
    table = pd.DataFrame(
        {
            "chrom": genotypes["chrom"].to_numpy()[near],
            "start": genotypes["pos"].to_numpy()[near],
            "strand": random.choice(["+", "-"], genes),
            "exon_bases": random.integers(50, 400, genes),
            "variant": np.where(np.arange(genes) < genes // 4, genotypes["variant_id"][near], ""),
        },
        index=[f"ENSG{k:011}.1" for k in range(genes)],
    )
    table["tss"] = table["start"] + (table["strand"] == "-") * (GENE_LENGTH - 1)
    effects = (table["variant"] != "").to_numpy()[:, None] * (dosages[near] - 1)
    batch = pd.Series(random.choice(["a", "b"], samples), donors, name="batch")
    logs = random.uniform(4, 7, (genes, 1)) + random.normal(0, 0.4, samples) + 0.4 * effects
    logs += random.normal(0, 0.7, (genes, 1)) * (batch == "a").to_numpy()
    reads = random.poisson(np.exp(logs + random.normal(0, 0.25, logs.shape)))
    usage = np.exp(random.normal(0, 0.3, (genes, samples, 3)) + effects[..., None] * [0.6, 0, 0])
    split = random.multinomial(reads, usage / usage.sum(axis=2, keepdims=True))
    ids = [
        f"{gene.chrom}:{gene.start + left + gene.exon_bases}:{gene.start + right + 1}:clu_{k}_NA"
        for k, gene in enumerate(table.itertuples())
        for left, right in ((0, 800), (800, GENE_LENGTH - 400), (0, GENE_LENGTH - 400))
    ]
    introns = pd.DataFrame(split.swapaxes(1, 2).reshape(-1, samples), ids, donors)
    counts = pd.DataFrame(reads, table.index, donors)
    return Assay(genotypes, table, counts, introns, batch, _write_gtf(folder, table))


def _write_gtf(folder, genes):
    lines = []
    for gene in genes.itertuples():
        spans = [(0, gene.exon_bases), (800, 800 + gene.exon_bases), (1600, GENE_LENGTH)]
        lines += [
            f"{gene.chrom}\t.\texon\t{gene.start + a + 1}\t{gene.start + b}\t.\t{gene.strand}\t.\t"
            f'gene_id "{gene.Index}"; gene_name "name{gene.Index[-6:-2]}";\n'
            for a, b in spans
        ]
    (folder / "genes.gtf").write_text("".join(lines))
    return folder / "genes.gtf"


def write_fractions(introns, path):
    """As LeafCutter's perind.counts."""
    totals = introns.groupby(introns.index.str.split(":").str[-1]).transform("sum")
    (introns.astype(str) + "/" + totals.astype(str)).to_csv(path, sep=" ", index_label="chrom")
    return path

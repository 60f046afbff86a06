"""qtl prepare on GEUVADIS, and on simulated counts with planted QTLs."""

import numpy as np
import pandas as pd
import pytest

from megabase import qtl
from tests.qtl.prepare_cohort import simulate_assay, write_fractions


def test_rpkm_gives_the_reference_phenotypes(data):
    folder = data / "qtl"
    result = qtl.prepare(folder / "rpkm.qtltools.bed.gz", genotypes=folder / "geuvadis", quiet=True)
    ours = result.phenotypes.set_index("phenotype_id")
    reference = pd.read_csv(folder / "expression.bed.gz", sep="\t", index_col=3).loc[ours.index]
    assert (ours.iloc[:, :3].to_numpy() == reference.iloc[:, :3].to_numpy()).all()
    worst = np.abs(ours.iloc[:, 3:] - reference.iloc[:, 3:]).to_numpy().max()
    print(f"{len(ours)} genes, largest difference {worst:.1e}")
    assert len(ours) == 608
    assert worst < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["eQTL", "sQTL"])
def test_planted_qtls_with_the_defaults(tmp_path, kind):
    assay = simulate_assay(tmp_path, samples=200, genes=1000, variants=40_000, seed=1)
    matrix = assay.counts if kind == "eQTL" else write_fractions(assay.introns, tmp_path / "in")
    made = qtl.prepare(matrix, genotypes=assay.genotypes, gtf=assay.gtf, quiet=True)
    table = qtl.cis(
        assay.genotypes,
        made.phenotypes,
        covariates=made.covariates,
        groups=made.groups,
        window=20_000,
        permutations=1000,
        quiet=True,
    ).table.set_index("phenotype_id" if kind == "eQTL" else "group_id")
    is_planted, is_found = assay.genes["variant"][table.index] != "", table["qval"] <= 0.05
    found, false = (is_found & is_planted).sum(), (is_found & ~is_planted).sum()
    print(f"{kind}: {found} of 250 found, and {false} false")
    assert found >= 0.95 * 250
    assert false <= 0.1 * (found + false)

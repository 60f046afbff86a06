"""The association kernel beside plain PyTorch, at the papers' sizes or a stated part of them."""

import numpy as np

from megabase import qtl
from megabase.kernels.association import Phenotypes, load_block
from megabase.runtime.backend import Backend
from megabase.simulate.cohort import simulate_cohort

PATHS = ("reference", "auto")


def test_cis(timed, device, full_size):
    genes, permutations = (2000, 10_000) if full_size else (10, 100)
    cohort = simulate_cohort(samples=400, variants=100 * genes, phenotypes=genes, covariates=50)

    def run(kernels, permutations):
        options = {
            "device": device,
            "kernels": kernels,
            "permutations": permutations,
            "quiet": True,
        }
        return qtl.cis(cohort.genotypes, cohort.phenotypes, covariates=cohort.covariates, **options)

    flops = 2 * 400 * permutations * run("auto", 10).table["num_var"].sum()
    work = f"cis, whole analysis: {genes:,} genes, {permutations:,} permutations"
    plain, fast = (timed(work, k, lambda k=k: run(k, permutations), flops=flops) for k in PATHS)
    np.testing.assert_allclose(fast.table["pval_perm"], plain.table["pval_perm"])
    assert fast.record["kernels"]["association"] == ["cpu" if device == "cpu" else "triton"]


def test_trans(timed, device, full_size):
    """A fiftieth of the 10⁷ variants, at two sample sizes, since time should follow the samples."""
    variants, phenotypes, rows = (200_000, 50_000, 20_000) if full_size else (600, 50, 300)
    for samples in (1000, 4000) if full_size else (100,):
        cohort = simulate_cohort(samples=samples, variants=rows, phenotypes=2, chromosomes=1)
        dosages = np.array(cohort.genotypes.iloc[:, -samples:], dtype=np.float32, order="C")
        columns = np.random.default_rng(0).standard_normal((samples, phenotypes), dtype=np.float32)
        columns -= columns.mean(axis=0)
        panel = Phenotypes(columns / np.linalg.norm(columns, axis=0))
        scale, bar = (
            samples**-0.5 / dosages.std(axis=1),
            np.full(phenotypes, (19.5 if full_size else 8) / samples),
        )

        def scan(backend, blocks, case=(dosages, panel, scale, bar)):
            return [
                len(load_block(case[0], backend).pairs_above(*case[1:])[0]) for _ in range(blocks)
            ]

        work = f"trans, kernel and transfers: {variants:,} × {phenotypes:,}, {samples:,} samples"
        counts = []
        for kernels in PATHS:
            backend = Backend(device, kernels=kernels)
            scan(backend, 1)
            flops = 2 * variants * phenotypes * samples
            counts.append(
                timed(work, kernels, lambda b=backend: scan(b, variants // rows), flops=flops)
            )
        np.testing.assert_allclose(*counts, rtol=1e-2)
        assert backend.used == {("association", "cpu" if device == "cpu" else "triton")}

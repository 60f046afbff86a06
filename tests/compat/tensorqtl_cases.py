"""A tiny cohort, and one tensorQTL command line for each mode and each flag that changes a file."""

from contextlib import chdir

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from megabase.cli import app
from megabase.simulate import write_cohort

GROUPS = "--phenotype_groups groups.tsv"
CIS, GROUPED_CIS = "--cis_output cis.cis_qtl.txt.gz", "--cis_output groups.cis_qtl.txt.gz"
ONE, TWO = "--interaction one.tsv", "--interaction two.tsv"
# The prefix, and the flags. Later cases read the files of earlier ones.
CASES = {
    "cis": "",
    "groups": GROUPS,
    "no_beta": "--disable_beta_approx",
    "nominal": "--mode cis_nominal",
    "paired": "--paired_covariate paired.tsv --maf_threshold 0.2 --window 20000",
    "nominal_spans": "--mode cis_nominal --paired_covariate paired.tsv",
    "nominal_logp": "--mode cis_nominal --logp --chunk_size chr",
    "significant": f"--mode cis_nominal {CIS}",
    "significant_groups": f"--mode cis_nominal {GROUPS} {GROUPED_CIS}",
    "interaction": f"--mode cis_nominal {ONE}",
    "interaction_spans": f"--mode cis_nominal {ONE} --maf_threshold_interaction 0.2",
    "interaction_best": f"--mode cis_nominal {ONE} --best_only",
    "interaction_groups": f"--mode cis_nominal {ONE} {GROUPS}",
    "interaction_two": f"--mode cis_nominal {TWO}",
    "interaction_two_groups": f"--mode cis_nominal {TWO} {GROUPS}",
    "independent": f"--mode cis_independent {CIS}",
    "independent_groups": f"--mode cis_independent {GROUPS} {GROUPED_CIS}",
    "susie": f"--mode cis_susie {CIS}",
    "susie_loci": "--mode trans_susie --susie_loci loci.tsv --window 60000",
    "trans": "--mode trans --pval_threshold 0.01",
    "trans_r2": "--mode trans --pval_threshold 0.01 --return_r2",
    "trans_text": "--mode trans --pval_threshold 0.01 --output_text",
    "trans_dense": "--mode trans --return_dense --maf_threshold 0.1",
    "trans_interaction": f"--mode trans --pval_threshold 0.01 {ONE}",
    "trans_interaction_maf": f"--mode trans --pval_threshold 0.2 --maf_threshold 0.2 {ONE}",
}


def arguments(case):
    """The words after the program's name, to be run in the folder of `write_inputs`."""
    phenotypes = "grouped.bed" if GROUPS in CASES[case] else "phenotypes.bed.gz"
    phenotypes = "spans.bed" if case.endswith("spans") else phenotypes
    shared = "--covariates covariates.tsv --permutations 200 --seed 1 --qvalue_lambda 0"
    return ["genotypes", phenotypes, case, *f"{shared} {CASES[case]}".split()]


def write_inputs(folder):
    files = write_cohort(
        folder, samples=200, variants=400, phenotypes=12, covariates=2, qtl_share=0.7, seed=3
    )
    phenotypes = pd.read_csv(files.phenotypes, sep="\t")
    chrom, start, end, name = phenotypes.columns[:4]
    group = phenotypes[chrom] + "_" + (phenotypes.groupby(chrom).cumcount() // 2).astype(str)
    grouped = phenotypes.assign(**phenotypes.groupby(group)[[start, end]].transform("first"))
    grouped.to_csv(folder / "grouped.bed", sep="\t", index=False)
    group.set_axis(phenotypes[name]).to_csv(folder / "groups.tsv", sep="\t", header=False)
    samples = phenotypes.columns[4:]
    phenotypes.assign(**{end: phenotypes[end] + 500}).to_csv(
        folder / "spans.bed", sep="\t", index=False
    )
    paired = pd.DataFrame(
        np.random.default_rng(1).normal(size=(4, len(samples))), phenotypes[name][:4], samples
    )
    paired.to_csv(folder / "paired.tsv", sep="\t")
    values = np.random.default_rng(0).normal(size=(len(samples), 2))
    terms = pd.DataFrame(values, index=samples, columns=["age", "dose"])
    terms["age"].to_csv(folder / "one.tsv", sep="\t", header=False)
    terms.to_csv(folder / "two.tsv", sep="\t", index_label="sample")
    loci = phenotypes[[name, chrom, end]].set_axis(["phenotype_id", "chr", "pos"], axis=1)
    loci = pd.concat([loci.iloc[[3]].assign(pos=10), loci])
    loci.to_csv(folder / "loci.tsv", sep="\t", index=False)


def translate(folder, *words):
    """Run megabase compat tensorqtl in the folder."""
    with chdir(folder):
        return CliRunner().invoke(
            app, ["compat", "tensorqtl", *words, "--threads", "1"], catch_exceptions=False
        )


def results(folder, prefix):
    """A run's files, by what follows the prefix."""
    return {path.name.removeprefix(f"{prefix}."): path for path in folder.glob(f"{prefix}.*.*")}


def read(path):
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, sep="\t")

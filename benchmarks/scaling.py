"""Time and memory as cohorts grow, on simulated data. There is no peer."""

import json
import sys

from benchmarks.harness import check, main, measure, megabase, row


def simulate(folder, samples, variants, phenotypes):
    cohort = folder / f"cohort-{samples}-{variants}"
    size = ("--samples", samples, "--variants", variants, "--phenotypes", phenotypes)
    timing = measure(
        sys.executable, "-m", "megabase", "simulate", *size, "--chromosomes", 1, "-o", cohort
    )
    return cohort, timing


def scan(cohort, analysis, *flags):
    """The whole process, and the seconds that the scan itself took."""
    files = (
        cohort / "genotypes",
        next(cohort.glob("phenotypes.*")),
        "--covariates",
        cohort / "covariates.tsv",
    )
    timing = megabase("qtl", analysis, *files, *flags, "-o", cohort / analysis)
    seconds = json.loads((cohort / analysis / "run.json").read_text())["seconds"]
    return timing, seconds.get("Permuting") or seconds["Testing pairs"]


def growth(folder, analysis, variants, phenotypes, work):
    before = None
    for samples in (500, 5000, 50_000):
        cohort, simulated = simulate(folder, samples, variants, phenotypes)
        if before is None:
            scan(cohort, analysis)
        timing, seconds = scan(cohort, analysis, "--memory", "4G")
        note = f"scan {seconds:.1f} s"
        if before:
            note += f", {seconds / before[1]:.1f} times the last"
            note += f" (process: {timing.seconds / before[0].seconds:.1f})"
        row(f"{work}, {samples:,} samples", timing, note=f"{note}; simulated in {simulated}")
        before = timing, seconds


def cis(folder):
    growth(folder, "cis", 12_000, 24, "cis, 24 genes, 10,000 permutations")


def trans(folder):
    growth(folder, "trans", 200_000, 1000, "trans, 200,000 × 1,000")


def variants(folder):
    for count in (200_000, 2_000_000):
        cohort, _ = simulate(folder, 500, count, 1000)
        row(
            f"trans, {count:,} × 1,000, 500 samples, --memory 1G",
            scan(cohort, "trans", "--memory", "1G")[0],
        )


def workers(folder):
    cohort, _ = simulate(folder, 500, 100_000, 1500)
    scan(cohort, "cis", "--permutations", 10)
    one, _ = scan(cohort, "cis", "--workers", 1, "--threads", 1)
    table = (cohort / "cis" / "cis.tsv").read_text()
    two, _ = scan(cohort, "cis", "--workers", 2, "--threads", 2)
    check(table == (cohort / "cis" / "cis.tsv").read_text(), "cis.tsv")
    row("cis, 1,500 genes: two one-thread workers, beside one", two, one)


if __name__ == "__main__":
    main([cis, trans, variants, workers])

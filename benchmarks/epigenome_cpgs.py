"""The bisulfite test beside DSS, and a whole genome in bounded memory, on simulated counts.

MEGABASE_SCALE=0.02 shrinks every case, to check that it runs.
"""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import check, main, measure, megabase, row, scaled_up
from megabase.io.writing import write_table
from megabase.runtime.options import available_cores
from megabase.simulate.methylation import simulate_methylation

SCALE = float(os.environ.get("MEGABASE_SCALE", 1))
SAMPLES = 12
FLAGS = ("--design", "~ group", "--contrast", "group:case:control")

DSS = """
suppressMessages(library(DSS))
setwd(commandArgs(TRUE)[1])
sheet <- read.delim("samples.tsv")
tables <- lapply(paste0(sheet$sample, ".txt"), data.table::fread, data.table = FALSE)
groups <- split(sheet$sample, sheet$group)
result <- DMLtest(makeBSseqData(tables, sheet$sample), groups$case, groups$control,
                  ncores = as.integer(commandArgs(TRUE)[2]))
data.table::fwrite(result, "peer.tsv", sep = "\t")
"""


def write_study(folder, sites, copies=1):
    """DSS tables of `sites` simulated CpGs, and of further copies under other chromosome names."""
    study = simulate_methylation(sites=sites, samples=SAMPLES, regions=sites // 300)
    write_table(study.samples, folder / "samples.tsv", index=True)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    paths = []
    for name, table in study.counts().items():
        sink = pa.BufferOutputStream()
        table["chr"] = table["chr"].map({"chr1": "chr@@1", "chr2": "chr@@2"})
        pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), sink, options)
        text = np.frombuffer(sink.getvalue(), np.uint8).copy()
        marks = np.flatnonzero(text == ord("@"))[::2]
        paths.append(folder / f"{name}.txt")
        with paths[-1].open("wb") as file:
            file.write(b"chr\tpos\tN\tX\n")
            for copy in range(copies):
                text[marks], text[marks + 1] = f"{copy:02d}".encode()
                file.write(text.data)
    return paths


def ours(folder, paths, *flags):
    sheet = ("--samples", folder / "samples.tsv")
    return megabase(
        "epigenome", "methylation", *paths, *sheet, *FLAGS, *flags, "-o", folder / "own"
    )


def dss(folder):
    total = max(int(3_000_000 * SCALE), 20_000)
    counts, timings = (max(total // 500, 1000), max(total // 50, 5000)), []
    (folder / "peer.R").write_text(DSS)
    for count in counts:
        paths = write_study(folder / str(count), count)
        timings.append(
            measure("Rscript", folder / "peer.R", folder / str(count), available_cores())
        )
    subset = folder / str(counts[1])
    ours(subset, paths, "--test", "wald")  # Also the warm-up.
    theirs = pd.read_csv(subset / "peer.tsv", sep="\t")
    both = pd.read_csv(subset / "own" / "sites.tsv", sep="\t").merge(theirs, on="pos")
    agreement = both["t"].corr(both["stat"])
    check(agreement > 0.98 and len(both) > 0.99 * len(theirs), "the Wald statistics")
    peer = scaled_up(timings[0], counts[0], timings[1], counts[1], total)
    paths = write_study(folder, total // 4, 4)
    note = f"DSS unsmoothed, r = {agreement:.3f}; megabase adds the matrix and regions"
    for test in ("wald", "lrt"):
        own = ours(folder, paths, "--test", test)
        row(f"Bisulfite, --test {test}, {total:,} sites × {SAMPLES} samples", own, peer, note)


def genome(folder):
    sites, copies = int(1_000_000 * SCALE), 28
    own = ours(folder, write_study(folder, sites, copies), "--memory", "4G")
    covered = pd.read_csv(folder / "own" / "samples.tsv", sep="\t")["sites"]
    regions = len(pd.read_csv(folder / "own" / "regions.tsv", sep="\t"))
    planted = sites // 300 * copies
    check(covered.min() > 0.98 * sites * copies, "the number of sites")
    # One false region recurs in every copy.
    check(abs(regions - planted) <= 0.1 * planted + 2 * copies, "the number of regions")
    note = f"--memory 4G; {regions:,} regions for {planted:,} planted"
    row(f"Bisulfite, {sites * copies:,} sites × {SAMPLES} samples", own, note=note)


if __name__ == "__main__":
    main([dss, genome])

"""The motif scan beside memelite's FIMO: 1,000 simulated motifs on 20,000 promoters of 2 kb."""

import os

import numpy as np
import pandas as pd

from benchmarks.harness import check, main, measure, megabase, peer_python, row

SCALE = float(os.environ.get("MEGABASE_SCALE", 1))
MOTIFS, PROMOTERS, LENGTH = 1000, max(int(20_000 * SCALE), 20), 2000

# The peer only scans and counts; megabase also writes every site and the prior.
_PEER = """
import sys, numpy, memelite
numpy.save(sys.argv[3], [len(hits) for hits in memelite.fimo(sys.argv[1], sys.argv[2])])
"""


def write_inputs(folder):
    """Motifs 7 to 35 wide, with a mean of 11, about a bit a position and weaker flanks."""
    random = np.random.default_rng(0)
    with (folder / "motifs.meme").open("w") as file:
        file.write("MEME version 4\n\n")
        for number, width in enumerate((6 + random.geometric(0.2, MOTIFS)).clip(max=35)):
            file.write(f"MOTIF M{number} TF{number}\n")
            file.write(f"letter-probability matrix: alength= 4 w= {width} nsites= 1000\n")
            flatness = 0.15 + np.linspace(-1, 1, width) ** 2
            np.savetxt(file, [random.dirichlet([own] * 4) for own in flatness], "%.6f")
            file.write("URL none\n\n")
    bases = np.frombuffer(b"ACGT", np.uint8)[random.integers(4, size=(PROMOTERS, LENGTH))]
    # One chromosome, with an N between promoters.
    lines = np.column_stack([bases, np.tile(np.frombuffer(b"N\n", np.uint8), (PROMOTERS, 1))])
    (folder / "genome.fa").write_bytes(b">chr1\n" + lines.tobytes())
    starts = np.arange(PROMOTERS) * (LENGTH + 1)
    regions = pd.DataFrame({"chrom": "chr1", "start": starts, "end": starts + LENGTH})
    regions = regions.assign(name=[f"G{i}" for i in range(PROMOTERS)])
    regions.to_csv(folder / "promoters.bed", sep="\t", header=False, index=False)


def motifs(folder):
    write_inputs(folder)
    library, genome = folder / "motifs.meme", folder / "genome.fa"
    (folder / "one.bed").write_text("chr1\t0\t100\n")
    (folder / "one.fa").write_text(">chr1\n" + "ACGT" * 25 + "\n")

    def ours(regions):
        flags = ("--genome", genome, "--regions", folder / regions, "-o", folder / "out")
        return megabase("epigenome", "motifs", library, *flags)

    def peer(fasta):
        return measure(peer_python("memelite"), "-c", _PEER, library, fasta, folder / "counts.npy")

    ours("one.bed"), peer(folder / "one.fa")
    timing, peer_timing = ours("promoters.bed"), peer(genome)
    sites = pd.read_csv(folder / "out" / "motifs.tsv", sep="\t")["sites"]
    counts = np.load(folder / "counts.npy")
    agree = abs(counts.sum() / sites.sum() - 1) < 0.1
    check(agree, f"{sites.sum()} sites against {counts.sum()}, beyond the threshold's rounding")
    rate = 2 * MOTIFS * PROMOTERS * LENGTH / timing.seconds / 1e9
    note = f"{sites.sum():,} sites; {rate:.1f} billion words a second"
    row(f"{MOTIFS:,} motifs on {PROMOTERS:,} promoters", timing, peer_timing, note)


if __name__ == "__main__":
    main([motifs])

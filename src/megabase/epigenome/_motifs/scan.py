"""A scan for motif sites, and the regulatory prior that they give."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import plural, require
from megabase.core.files import atomic_write
from megabase.core.notices import note_dropped, notify, say
from megabase.epigenome._motifs.library import mapped_factors, read_library, regulators_of
from megabase.epigenome._motifs.report import motifs_page
from megabase.epigenome._motifs.units import (
    SITES_BED,
    Plan,
    ScanUnit,
    Sequences,
    distinct,
    stage_arrays,
    stage_sequences,
)
from megabase.epigenome.results import MotifsResult
from megabase.io.genome.browser_files import join_files
from megabase.io.genome.gtf import read_gtf
from megabase.io.genome.intervals import interval_names, read_intervals
from megabase.io.genome.motifs import Motif, read_name_map
from megabase.io.genome.promoters import parse_offsets, promoter_regions
from megabase.io.tables.table import Source
from megabase.report import write_report
from megabase.runtime.analysis import current_call
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.runtime.units import Needs, Part, join_tables
from megabase.stats.genome_line import no_chromosome, on_line
from megabase.stats.motif_scores import STEPS_PER_BIT, log_odds, upper_tail

SITES, PRIOR, MOTIFS = "sites.parquet", "prior.tsv", "motifs.tsv"
# A unit's bases are chosen to hold about this many sites by chance.
_SITES_IN_A_UNIT, _FEWEST_BASES, _MOST_BASES = 250_000, 1 << 10, 1 << 21
_BYTES_A_BASE, _BYTES_A_SITE, _BYTES_AN_EDGE = 30, 500, 40


def scan_motifs(
    paths: list[Path],
    genome: Path,
    regions: Source | None,
    gtf: Path | None,
    name_map: Source | None,
) -> MotifsResult:
    """The other options are those of the call that is under way."""
    chosen = current_call.get().arguments
    ranges, pval_threshold = parse_offsets(chosen["offsets"]), chosen["pval_threshold"]
    with start_run([SITES_BED, SITES, PRIOR, MOTIFS], motifs=paths) as run:
        with run.timed("Reading"):
            library = read_library(paths)
            mapped = {} if name_map is None else mapped_factors(library, read_name_map(name_map))
            scanned, targets, symbols = _places(regions, gtf, ranges, chosen["gene_ids"])
            by_chance = 2 * len(library) * pval_threshold
            size = int(np.clip(_SITES_IN_A_UNIT / by_chance, _FEWEST_BASES, _MOST_BASES))
            longest = max(motif.probabilities.shape[1] for motif in library)
            sequences = stage_sequences(
                run, genome, scanned, batch_bases=size, longest_word=longest
            )
        shares = _shares(sequences, chosen["background"])
        library, scores, tails = _scored(library, shares, chosen["pseudocount"], pval_threshold)
        factors = regulators_of(library, symbols, mapped)
        regulators = pd.Index(sorted({name for own in factors for name in own}))
        codes, genes = pd.factorize(targets["name"], sort=True)
        starts, ends, kept = on_line(targets, sequences.chromosomes)
        require(len(kept) > 0, no_chromosome(targets, sequences.chromosomes, "regions"))
        numbers = [regulators.get_indexer(own).tolist() for own in factors]
        plan = Plan(
            stage_arrays(run, scores, tails, numbers, (starts, ends, codes[kept])),
            tuple(sequences.chromosomes),
            tuple(motif.id for motif in library),
            tuple(regulators),
        )
        units = [
            ScanUnit(f"scan-{i:06d}", batch, plan) for i, batch in enumerate(sequences.batches)
        ]
        largest = max(unit.size for unit in units)
        needs = Needs(unit=(32 << 20) + int(largest * (_BYTES_A_BASE + by_chance * _BYTES_A_SITE)))
        parts = run.map("Scanning", units, needs)
        with run.timed("Writing"):
            bases = int(sequences.counts[:4].sum())
            table = _motif_table(library, factors, scores, tails, parts, bases)
            run.write_table(MOTIFS, table)
            sites = _write_sites(run, parts, int(table["sites"].sum()))
            prior = _prior(run, parts, regulators, genes)
            run.write_table(PRIOR, prior)
        counts = {
            "motifs": len(table),
            "bases": bases,
            "sites": int(table["sites"].sum()),
            "regulators": prior["regulator"].nunique(),
            "genes": prior["gene"].nunique(),
            "edges": len(prior),
        }
        run.summarise(**counts)
        say(
            f"Found {plural(counts['sites'], 'site')} of {plural(len(table), 'motif')} in "
            f"{plural(bases, 'base')}. The prior has {plural(len(prior), 'edge')}."
        )
        write_report(run, lambda: motifs_page(run.record, counts, table, library, prior))
        return MotifsResult(prior, table, run.record, sites)


def _places(
    regions: Source | None, gtf: Path | None, ranges: list[tuple[int, int]], gene_ids: bool
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The intervals to scan, the named ones of the prior, and the gene symbols that are known."""
    if gtf is None:
        given = read_intervals(regions, what="regions")
        targets = given.assign(name=interval_names(given))
        return given, targets, list(targets["name"].unique())
    scanned = None if regions is None else read_intervals(regions, what="regions")
    transcripts = read_gtf(gtf).transcripts
    targets = promoter_regions(transcripts, ranges, "gene_id" if gene_ids else "gene_name")
    targets.attrs = {"name": str(gtf)}
    return targets if scanned is None else scanned, targets, list(transcripts["gene_name"].unique())


def _shares(sequences: Sequences, background: str) -> Floats:
    """The chance of each base. It is the same on both strands."""
    if background == "uniform":
        return np.full(4, 0.25)
    counts = sequences.counts[:4] + sequences.counts[3::-1] + 1
    notify(f"The background has the regions' GC content, {counts[1:3].sum() / counts.sum():.1%}.")
    return np.asarray(counts / counts.sum())


def _scored(
    library: list[Motif], shares: Floats, pseudocount: float, pval_threshold: float
) -> tuple[list[Motif], list[Integers], list[Floats]]:
    """The motifs that can reach the threshold, with their scores and tail probabilities."""
    scores = [log_odds(motif.probabilities, shares, pseudocount) for motif in library]
    tails = [upper_tail(own, shares, pval_threshold) for own in scores]
    kept = [i for i, tail in enumerate(tails) if len(tail)]
    require(
        bool(kept), f"No motif is long enough to reach {pval_threshold:g}. Raise --pval-threshold."
    )
    note_dropped(
        "motif",
        f"too short for any word to reach --pval-threshold {pval_threshold:g}",
        (motif.name for motif, tail in zip(library, tails, strict=True) if not len(tail)),
    )
    return [library[i] for i in kept], [scores[i] for i in kept], [tails[i] for i in kept]


def _motif_table(
    library: list[Motif],
    factors: list[list[str]],
    scores: list[Integers],
    tails: list[Floats],
    parts: list[Part],
    bases: int,
) -> pd.DataFrame:
    least = [own.max(axis=1).sum() - len(tail) + 1 for own, tail in zip(scores, tails, strict=True)]
    pvals = np.array([tail[-1] for tail in tails])
    return pd.DataFrame(
        {
            "motif": [motif.id for motif in library],
            "name": [motif.name for motif in library],
            "regulators": [",".join(own) for own in factors],
            "width": [len(own) for own in scores],
            "least_score": np.array(least) / STEPS_PER_BIT,
            "pval": pvals,
            "sites": sum(part.array("counts") for part in parts),
            "expected": 2 * bases * pvals,
        }
    )


def _write_sites(run: Run, parts: list[Part], count: int) -> pd.DataFrame | Path:
    """Join the units' sites on disk or, without an output folder, in memory."""
    if run.settings.output is None:
        run.require_memory(100 * count, "Holding the sites", "give an output folder")
        return join_tables(parts, "sites")
    join_files((part.folder / SITES_BED for part in parts), run.path(SITES_BED))
    files = [part.folder / SITES for part in parts]
    schema = pq.read_schema(max(files, key=lambda file: pq.read_metadata(file).num_rows))
    with atomic_write(run.path(SITES)) as partial, pq.ParquetWriter(partial, schema) as writer:
        for file in files:
            with pq.ParquetFile(file) as piece:
                if piece.metadata.num_rows:
                    writer.write_table(piece.read(use_threads=False))
    return run.path(SITES).absolute()


def _prior(run: Run, parts: list[Part], regulators: pd.Index, genes: pd.Index) -> pd.DataFrame:
    count = sum(len(part.array("edges")) for part in parts)
    run.require_memory(_BYTES_AN_EDGE * count, "The prior", "lower --pval-threshold")
    targets, sources = np.divmod(
        distinct(np.concatenate([part.array("edges") for part in parts])), len(regulators)
    )
    if count == 0:
        notify(
            "The prior is empty: no site lies in a gene's region. "
            "Raise --pval-threshold or --offsets."
        )
    else:
        for noun, names, codes in (("regulator", regulators, sources), ("gene", genes, targets)):
            unused = np.bincount(codes, minlength=len(names)) == 0
            note_dropped(noun, "from the prior: no site", names[unused])
    return pd.DataFrame(
        {
            "regulator": pd.Categorical.from_codes(sources, regulators),
            "gene": pd.Categorical.from_codes(targets, genes),
            "weight": np.ones(len(targets), np.int8),
        }
    )

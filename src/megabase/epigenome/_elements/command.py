"""From many samples' peaks to one set of classed elements."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Integers
from megabase.core.errors import plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Input, Option
from megabase.epigenome._elements.classes import COLOURS, classify
from megabase.epigenome._elements.peaks import (
    Sources,
    covered_by,
    peak_sources,
    read_samples,
    supported_consensus,
)
from megabase.epigenome._elements.report import elements_page
from megabase.io.genome.browser_files import write_bed
from megabase.io.genome.gtf import read_gtf
from megabase.io.genome.intervals import interval_names
from megabase.io.tables.table import Source
from megabase.report import Result, write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run
from megabase.stats.genome_line import (
    CHROMOSOME_SPAN,
    nearest,
    no_chromosome,
    off_line,
    on_line,
    overlaps_any,
)
from megabase.study.nearby_genes import genes_of, with_nearby_genes
from megabase.study.options import Count

BED, TABLE, SAMPLES = "elements.bed", "elements.tsv", "samples.tsv"
Mark = Annotated[Sources | None, Input(metavar="PATH", repeats=True)]


@dataclass(frozen=True)
class ElementsResult(Result):
    elements: pd.DataFrame
    """As elements.tsv. `signal`, `links` and `motifs` take it in place of elements.bed."""
    samples: pd.DataFrame
    """Each file's peaks, and how many of them lie in an element."""
    record: Mapping[str, Any]


@analysis("epigenome elements", without=("precision", "kernels", "seed"))
def elements(
    peaks: Annotated[Sources, Input(repeats=True)],
    *,
    gtf: Annotated[str | os.PathLike[str], Input()],
    blacklist: Annotated[Source | None, Input()] = None,
    h3k4me3: Mark = None,
    h3k27ac: Mark = None,
    ctcf: Mark = None,
    width: Annotated[int, Option(least=0, most=1_000_000)] = 500,
    min_samples: Count | None = None,
    **options: Unpack[RunOptions],
) -> ElementsResult:
    """Make and class consensus elements from many samples' peaks.

    The strongest summits are taken in turn, each unless it overlaps a stronger one. An element has
    a mark if it overlaps one of the mark's peaks.

    Args:
        peaks: A BED, narrowPeak or broadPeak file for each sample, or folders of them.
        gtf: GTF or GFF3: the transcripts, whose start sites tell promoters from enhancers.
        blacklist: BED: elements that overlap these intervals are left out.
        h3k4me3: Peaks of H3K4me3. May be repeated.
        h3k27ac: Peaks of H3K27ac. May be repeated.
        ctcf: Peaks of CTCF. May be repeated.
        width: Bases in an element, centred on a summit. 0 merges the peaks as they are.
        min_samples: The fewest files with a peak on an element. Default: 2, or 1 for one file.

    Returns:
        Each element's place, class, support and nearest gene in `elements`, and a row for each file
        in `samples`.

    Warning:
        A class describes marks and position, not a tested function. Without H3K27ac, enhancer-like
        means only that no other class fits.

    References:
        Corces et al. (2018), Science 362:eaav1898. ENCODE Project Consortium (2020), Nature
        583:699.

    Example:
        >>> result = megabase.epigenome.elements("peaks", gtf="genes.gtf", h3k27ac="h3k27ac.bed")
    """
    sources = peak_sources(peaks, "peaks")
    require(bool(sources), "Give at least one file of peaks.")
    given = {"h3k4me3": h3k4me3, "h3k27ac": h3k27ac, "ctcf": ctcf}
    marks = {mark: own for mark in given if (own := peak_sources(given[mark], f"{mark} peaks"))}
    least = min(2, len(sources)) if min_samples is None else min_samples
    require(least <= len(sources), f"--min-samples is above the number of files, {len(sources)}.")
    recorded = {mark: marks.get(mark) for mark in given}
    with start_run([BED, TABLE, SAMPLES], peaks=sources, min_samples=least, **recorded) as run:
        annotation = read_gtf(gtf)
        samples = read_samples(run, sources)
        chromosomes = samples.chromosomes
        starts, ends, support = supported_consensus(run, samples, width)
        kept = support >= least
        reason = f"a peak in fewer than {least} files; see --min-samples"
        note_dropped("element", reason, [], count=int((~kept).sum()))
        if blacklist is not None:
            listed = kept & covered_by(starts, ends, [blacklist], chromosomes, "blacklist")
            names = interval_names(off_line(starts[listed], ends[listed], chromosomes))
            note_dropped("element", "on the blacklist", names)
            kept &= ~listed
        require(bool(kept.any()), "No element is left. Lower --min-samples, or check the files.")
        starts, ends = starts[kept], ends[kept]
        table = off_line(starts, ends, chromosomes).astype({"chrom": str})
        table["name"] = interval_names(table)
        genes = _nearest_genes((starts + ends) // 2, annotation.transcripts, chromosomes, str(gtf))
        has = {mark: covered_by(starts, ends, marks[mark], chromosomes, mark) for mark in marks}
        if "h3k27ac" not in has:
            notify("Without --h3k27ac, enhancer-like means only that no other class fits.")
        table["class"] = classify(genes["distance"].to_numpy(float, na_value=np.nan), has)
        table = table.assign(samples=support[kept], **has).join(genes)
        table = with_nearby_genes(table, genes_of(annotation, gtf))
        files = pd.DataFrame(
            [
                (s.name, len(s.starts), overlaps_any(s.starts, s.ends, starts, ends).sum())
                for s in samples
            ],
            columns=["file", "peaks", "in_elements"],
        )
        run.write_table(TABLE, table)
        run.write_table(SAMPLES, files)
        write_bed(_bed_lines(table, len(samples)), run.path(BED))
        classes = table["class"].value_counts()
        counts = {"files": len(samples), "elements": len(table)}
        counts |= {name: int(classes[name]) for name in COLOURS if name in classes}
        run.summarise(**counts)
        say(f"Made {plural(len(table), 'element')} from {plural(files['peaks'].sum(), 'peak')}.")
        write_report(run, lambda: elements_page(run.record, counts, table, files))
        return ElementsResult(table, files, run.record)


def _nearest_genes(
    centres: Integers, transcripts: pd.DataFrame, chromosomes: list[str], name: str
) -> pd.DataFrame:
    """The gene of the closest start site and its distance; missing on a chromosome without one."""
    bases = transcripts.assign(start=transcripts["tss"], end=transcripts["tss"] + 1)
    bases.attrs = {"name": name}
    sites, _, rows = on_line(bases, chromosomes)
    require(len(rows) > 0, no_chromosome(bases, chromosomes, "peaks"))
    order = np.argsort(sites, kind="stable")
    closest = order[nearest(centres, sites[order])]
    genes = transcripts[["gene_id", "gene_name"]].iloc[rows[closest]].reset_index(drop=True)
    genes["distance"] = pd.array(np.abs(centres - sites[closest]), dtype="Int64")
    apart = centres // CHROMOSOME_SPAN != sites[closest] // CHROMOSOME_SPAN
    genes.loc[apart] = None
    return genes


def _bed_lines(table: pd.DataFrame, samples: int) -> pd.DataFrame:
    """BED9 with the class after it, as in the registry's own files."""
    rgb = {name: ",".join(map(str, bytes.fromhex(code[1:]))) for name, code in COLOURS.items()}
    return table[["chrom", "start", "end", "name"]].assign(
        score=1000 * table["samples"] // samples,
        strand=".",
        thick_start=table["start"],
        thick_end=table["end"],
        colour=table["class"].map(rgb),
        kind=table["class"],
    )

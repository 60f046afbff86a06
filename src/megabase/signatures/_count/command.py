"""From variant calls to a matrix of channels by samples."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.errors import examples, plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Input, Option
from megabase.core.progress import progress
from megabase.io.genome.reference import read_chromosomes
from megabase.io.tables.table import as_path
from megabase.io.variants.cohort import (
    cohort_rules,
    read_cohort,
    require_one_build,
    variant_sources,
)
from megabase.io.variants.options import Filters, Normals, SampleFrom, SampleMap, Status, Variants
from megabase.io.variants.store import NO_CARRIER, VariantStore
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.signatures._count.report import count_page
from megabase.signatures._count.tally import Tally
from megabase.signatures.channels import FAMILIES
from megabase.signatures.results import CountResult

COUNTS = "counts.tsv"
CHANNEL_SETS = {
    **{family: (family,) for family in ("sbs96", "sbs1536", "dbs78", "id83")},
    "composite": ("sbs1536", "dbs78", "id83"),
}
_BYTES_A_VARIANT = 220


@analysis("signatures count")
def count(
    variants: Variants,
    *,
    genome: Annotated[str | os.PathLike[str] | None, Input()] = None,
    channels: Annotated[str, Option(choices=CHANNEL_SETS)] = "sbs96",
    isolated: bool = False,
    filters: Filters = "auto",
    sample_map: SampleMap = None,
    status: Status = None,
    normals: Normals = None,
    sample_from: SampleFrom = None,
    **options: Unpack[RunOptions],
) -> CountResult:
    """Count somatic mutations by channel and sample.

    The channels are those of COSMIC and PCAWG.

    Args:
        genome: FASTA or 2bit, with no index needed. Doublets need none, nor do the substitutions of
            a MAF with the column ref_context or CONTEXT.
        channels: sbs96 or sbs1536 for substitutions with one or two bases on each side, dbs78 for
            doublets, id83 for insertions and deletions, or composite for the last three together.
        isolated: Keep substitutions that touch another one out of the single-base channels, as
            SignatureAnalyzer does.

    Returns:
        The counts of channels × samples, and how many variants were left out for each reason.

    Warning:
        A call with no status and no normal is taken as somatic. Germline variants and artefacts
        that remain in the files later appear as signatures.

    References:
        Alexandrov et al. (2020), Nature 578:94. Bergstrom et al. (2019), BMC Genomics 20:685.

    Example:
        >>> counts = megabase.signatures.count("calls.maf", genome="hg38.2bit").counts
    """
    families = CHANNEL_SETS[channels]
    require(genome is not None or "id83" not in families, f"--channels {channels} needs --genome.")
    sources = variant_sources(variants)
    rules = cohort_rules(sources, filters, status, normals, sample_from)
    with start_run([COUNTS], variants=sources) as run:
        with TemporaryDirectory(dir=run.scratch) as folder:
            store = VariantStore(Path(folder))
            needs_context = genome is None and channels != "dbs78"
            with run.timed("Reading"):
                read_cohort(store, sources, rules, filters, sample_map, needs_context=needs_context)
            with run.timed("Counting"):
                tally = _tally(run, store, genome, families, isolated)
        _check_build(tally, list(store.samples), genome)
        skipped = {reason: n for reason, n in (store.skipped + tally.skipped).items() if n}
        for reason, number in skipped.items():
            note_dropped("variant", reason, [], count=number)
        rows = pd.Index([row for name in families for row in FAMILIES[name]], name="channel")
        counts = pd.DataFrame(np.vstack(list(tally.counts.values())), rows, list(store.samples))
        counts = counts.sort_index(axis=1)
        _require_counts(counts, skipped)
        if len(empty := counts.columns[counts.sum() == 0]):
            notify(f"Nothing was counted in {plural(len(empty), 'sample')}: {examples(empty)}.")
        run.write_table(COUNTS, counts, index=True)
        total = int(counts.sum().sum())
        run.summarise(samples=counts.shape[1], mutations=total, skipped=sum(skipped.values()))
        say(f"Counted {plural(total, 'mutation')} in {plural(counts.shape[1], 'sample')}.")
        result = CountResult(counts, skipped, run.record)
        write_report(run, lambda: count_page(result))
        return result


def _require_counts(counts: pd.DataFrame, skipped: Mapping[str, int]) -> None:
    reasons = "; ".join(f"{number:,} ({reason})" for reason, number in skipped.items())
    advice = "Check the files, --channels and --filters."
    if NO_CARRIER in skipped:
        advice = "If each VCF holds one tumour's calls, whatever its columns say, give "
        advice += "--sample-from file."
    require(
        bool(counts.to_numpy().any()),
        f"No mutation was counted in any sample. Left out: {reasons or 'nothing'}. {advice}",
    )


def _tally(
    run: Run,
    store: VariantStore,
    genome: str | os.PathLike[str] | None,
    families: tuple[str, ...],
    isolated: bool,
) -> Tally:
    cells = len(store.samples) * sum(len(FAMILIES[name]) for name in families)
    working = _BYTES_A_VARIANT * max(store.sizes.values(), default=0)
    run.require_memory(working + 32 * cells, "Counting", "count fewer files at a time")
    tally = Tally(families, len(store.samples), isolated=isolated)
    waiting = store.sizes.copy()
    sequences: Any = dict.fromkeys(waiting).items()
    if genome is not None and waiting:
        sequences = read_chromosomes(as_path(genome, "genome"), list(waiting))
    with progress("Counting", waiting.total()) as advance:
        for name, chromosome in sequences:
            run.require_memory(_BYTES_A_VARIANT * waiting[name], f"Counting chromosome {name}")
            tally.add(*store.load(name), chromosome)
            advance(waiting.pop(name))
            del chromosome
    if waiting:
        notify(f"{genome} lacks {plural(len(waiting), 'chromosome')}: {examples(waiting)}.")
        tally.skipped["the chromosome is not in the genome"] = waiting.total()
    return tally


def _check_build(tally: Tally, samples: list[str], genome: object) -> None:
    against = "the context column" if genome is None else genome
    advice = "Give --genome." if genome is None else "Give the build that they were called on."
    require_one_build(tally.checked, tally.mismatched, samples, against, advice)

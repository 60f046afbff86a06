"""From motifs to their sites and a regulatory prior, or to their enrichment in a set."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Unpack

import pandas as pd

from megabase.core.errors import InputError, examples, plural, require
from megabase.core.notices import say
from megabase.core.options import Fdr, Input, Option, as_list, flag
from megabase.epigenome._motifs.enrichment import rank_motifs
from megabase.epigenome._motifs.enrichment_report import enrichment_page
from megabase.epigenome._motifs.library import read_library
from megabase.epigenome._motifs.scan import scan_motifs
from megabase.epigenome._motifs.sets import read_sets
from megabase.epigenome.results import MotifsResult
from megabase.io.fingerprints import Keyword, files_of
from megabase.io.genome.browser_files import write_bed
from megabase.io.tables.table import Source, as_path
from megabase.report import write_report
from megabase.runtime.analysis import analysis, current_call
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run

File = str | os.PathLike[str]
ENRICHMENT, MATCHED_BED, MATCHED = "enrichment.tsv", "matched.bed", "matched"
_OF_A_SCAN = ("gtf", "name_map", "offsets", "gene_ids", "background", "pseudocount")
_OF_A_TEST = ("adjust", "length", "fdr")


@analysis("epigenome motifs", scales=True)
def motifs(
    motifs: Annotated[File | Sequence[File], Input(repeats=True)],
    *,
    genome: Annotated[File | None, Input()] = None,
    regions: Annotated[Source | None, Input()] = None,
    against: Annotated[Source | None, Input(metavar="FILE|matched")] = None,
    adjust: Annotated[str, Option(choices=("gc", "dinucleotides", "none"))] = "gc",
    length: Annotated[int | None, Option(least=10, most=1_000_000)] = None,
    fdr: Fdr = 0.05,
    gtf: Annotated[File | None, Input()] = None,
    name_map: Annotated[Source | None, Input()] = None,
    offsets: Annotated[str, Option(metavar="FROM:TO,...")] = "-1000:1000",
    gene_ids: bool = False,
    pval_threshold: Annotated[float, Option(above=0, most=0.05)] = 1e-4,
    background: Annotated[str, Option(choices=("uniform", "regions"))] = "uniform",
    pseudocount: Annotated[float, Option(least=1e-12, most=1)] = 1e-4,
    **options: Unpack[RunOptions],
) -> MotifsResult:
    """Find motif sites for a network's prior, or test motifs for enrichment.

    Both strands are scanned, and each site has an exact p-value, as in FIMO. With --against, motifs
    are instead ranked by how well each sequence's best match tells the two sets apart.

    Args:
        motifs: JASPAR, MEME, HOMER, HOCOMOCO, CIS-BP or TRANSFAC files, or folders of them.
        genome: FASTA or 2bit. Sets of sequences need none.
        regions: BED or peaks to scan. Without --gtf, their names are the prior's genes. With
            --against, they may also be sequences (FASTA or a table).
        against: Regions or sequences to compare --regions with; or matched, for random regions of
            the genome with the same length and GC content.
        adjust: With --against, what the test allows for: gc for GC content and length,
            dinucleotides for their frequencies too, or none.
        length: With --against: use this many bases round each summit, or else each middle.
        gtf: Genes, whose promoters give sites to the prior. Without --regions they are scanned.
        name_map: Two columns: a motif's ID or name, and a gene symbol of its factor. Also
            HOCOMOCO's annotation table or CIS-BP's TF_Information.txt.
        offsets: With --gtf: the promoters, as bases from each transcript's start.
        gene_ids: With --gtf: name genes by ID, not by symbol.
        pval_threshold: The largest chance that a random word scores as high as a site. With
            --against it only decides the shares of sequences with a site.
        background: In a scan, the bases of random words: uniform, or regions for their GC content.
        pseudocount: In a scan, added to each of a motif's probabilities.

    Returns:
        The sites, a row for each motif, and the prior that `networks.panda` takes as `motif`. With
        `against`, the `enrichment` of each motif instead, and any `matched` regions.

    Warning:
        A site's p-value is not corrected for the number of positions, so most sites are chance
        matches and no evidence of binding. Enrichment points to a family, not to one factor, and
        takes the sequences as independent, which copies of a repeat are not.

    References:
        Grant, Bailey and Noble (2011), Bioinformatics 27:1017. McLeay and Bailey (2010), BMC
        Bioinformatics 11:165. Mann and Whitney (1947), Annals of Mathematical Statistics 18:50.
        Benjamini and Hochberg (1995), Journal of the Royal Statistical Society B 57:289.

    Example:
        >>> result = megabase.epigenome.motifs("jaspar.txt", genome="hg38.2bit", gtf="genes.gtf")
        >>> up = megabase.epigenome.motifs("jaspar.txt", regions="up.fa", against="others.fa")
    """
    _refuse_unused(_OF_A_TEST if against is None else _OF_A_SCAN, is_test=against is not None)
    paths = [file for source in as_list(motifs) for file in files_of(as_path(source, "motifs"))]
    require(bool(paths), "Give at least one file of motifs.")
    if against is not None:
        return _enrichment(paths, regions, against, genome)
    require(regions is not None or gtf is not None, "Say where to scan, with --regions or --gtf.")
    if genome is None:
        raise InputError("A scan needs --genome. To compare sequences, give --against.")
    require(gtf is not None or not gene_ids, "--gene-ids needs --gtf.")
    genes = None if gtf is None else as_path(gtf, "gtf")
    return scan_motifs(paths, as_path(genome, "genome"), regions, genes, name_map)


def _refuse_unused(names: Sequence[str], *, is_test: bool) -> None:
    call = current_call.get()
    for name in names:
        value, default = call.arguments[name], call.declaration.parameters[name].default
        require(
            value is None if default is None else value == default,
            f"{flag(name)} is for a scan, and does nothing with --against. Leave out one of them."
            if is_test
            else f"{flag(name)} is for a test of enrichment. Give --against, or leave it out.",
        )


def _enrichment(
    paths: list[Path], regions: Source | None, against: Source, genome: File | None
) -> MotifsResult:
    if regions is None:
        raise InputError("--against needs --regions, the set in which motifs may be enriched.")
    is_matched = isinstance(against, str | os.PathLike) and os.fspath(against) == MATCHED
    require(genome is not None or not is_matched, "--against matched draws from --genome. Give it.")
    outputs = [ENRICHMENT, MATCHED_BED] if is_matched else [ENRICHMENT]
    recorded = Keyword(MATCHED) if is_matched else against
    with start_run(outputs, motifs=paths, against=recorded) as run:
        chosen = run.record["parameters"]
        with run.timed("Reading"):
            library = read_library(paths)
            sets = read_sets(
                run,
                regions,
                None if is_matched else against,
                None if genome is None else as_path(genome, "genome"),
                chosen["length"],
                equalise=chosen["adjust"] != "none",
            )
        found = rank_motifs(run, library, sets, chosen["adjust"], chosen["pval_threshold"])
        table, matched = found.table.reset_index(drop=True), pd.DataFrame()
        run.write_table(ENRICHMENT, table)
        if is_matched:
            matched = sets[1][["chrom", "start", "end", "id"]].rename(columns={"id": "name"})
            write_bed(matched, run.path(MATCHED_BED))
        families = table["family"][table["fdr"] <= chosen["fdr"]]
        counts = {"regions": len(sets[0]), "against": len(sets[1]), "motifs": len(table)}
        counts |= {"enriched": len(families), "enriched_families": families.nunique()}
        run.summarise(**counts)
        say(
            f"{len(families):,} of {plural(len(table), 'motif')} enriched at FDR "
            f"{chosen['fdr']:g}, in {len(sets[0]):,} sequences against {len(sets[1]):,}."
            + (f" Families: {examples(families.unique(), 5)}" if len(families) else "")
        )
        write_report(run, lambda: enrichment_page(counts, found, library, chosen, is_matched))
        nothing = pd.DataFrame()
        return MotifsResult(nothing, nothing, run.record, nothing, table, matched)

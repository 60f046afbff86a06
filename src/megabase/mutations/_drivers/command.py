"""Driver genes from a cohort's somatic calls."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Unpack

import numpy as np

from megabase.core.arrays import Booleans
from megabase.core.errors import examples, plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Fdr, Input, Option
from megabase.io.ids import without_version
from megabase.io.tables.lists import NamesOrFile, given_names, names_among
from megabase.io.tables.table import as_path
from megabase.io.variants.cohort import cohort_rules, read_cohort, variant_sources
from megabase.io.variants.options import Filters, Normals, SampleFrom, SampleMap, Status, Variants
from megabase.io.variants.store import VariantStore
from megabase.mutations._drivers.annotation import Limits, annotate, labelled
from megabase.mutations._drivers.building import build_sites
from megabase.mutations._drivers.cache import cached_sites
from megabase.mutations._drivers.model import fit_model, mention_overlaps
from megabase.mutations._drivers.report import drivers_page
from megabase.mutations._drivers.sites import Sites
from megabase.mutations.results import DriversResult
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run

_TABLES = ("genes.tsv", "global.tsv", "mutations.tsv", "rates.tsv")
_BYTES_A_VARIANT = 200


@analysis("mutations drivers", without=("device", "precision", "kernels", "seed"))
def drivers(
    variants: Variants,
    *,
    genome: Annotated[str | os.PathLike[str], Input()],
    gtf: Annotated[str | os.PathLike[str], Input()],
    only: Annotated[
        NamesOrFile | None,
        Option(metavar="NAME,...", record=lambda names: given_names(names, "--only")),
    ] = None,
    transcript: Annotated[
        str, Option(choices=("longest", "canonical"), metavar="RULE")
    ] = "longest",
    max_per_sample: Annotated[int, Option(least=0, most=10**9)] = 3000,
    max_per_gene: Annotated[int, Option(least=0, most=10**9)] = 3,
    known_drivers: Annotated[
        NamesOrFile | None,
        Option(metavar="NAME,...", record=lambda names: given_names(names, "--known-drivers")),
    ] = None,
    fdr: Fdr = 0.1,
    filters: Filters = "auto",
    sample_map: SampleMap = None,
    status: Status = None,
    normals: Normals = None,
    sample_from: SampleFrom = None,
    cache: Annotated[str | os.PathLike[str] | None, Option(metavar="DIR", decides=False)] = None,
    **options: Unpack[RunOptions],
) -> DriversResult:
    """Find driver genes: those with more protein-changing mutations than their silent ones predict.

    The model is dNdScv's without covariates. Mutations are annotated here, from the genome and the
    GTF, so the files' own genes and effects are not used.

    Args:
        genome: FASTA or 2bit, of the build that the variants were called on.
        gtf: GTF or GFF3 of the same build, with CDS lines.
        only: The genes that were sequenced in every sample, or a file of their names or IDs. A
            targeted panel needs it.
        transcript: Which coding sequence stands for a gene: longest, or canonical for the one
            tagged MANE Select, RefSeq Select or Ensembl canonical where there is one.
        max_per_sample: Leave out samples with more coding mutations than this. 0 is no limit.
        max_per_gene: Most mutations that count in one gene of one sample. 0 is no limit.
        known_drivers: Genes to keep out of the background rate of indels, or a file of them.
            Default: those whose substitutions have q below 0.01.
        cache: The folder that keeps a genome's site table for later runs, or none. Default:
            megabase in XDG_CACHE_HOME or ~/.cache.

    Returns:
        The genes with their counts, ratios and tests; dN/dS over all genes; the annotated
        mutations; and the rates of the 192 types of substitution.

    Warning:
        The calls must be somatic, include the synonymous ones, and cover every tested gene in every
        sample. Mutations that samples of one patient share must count once: see `sample_map`.
        Recurrent artefacts and local hypermutation, as by AID, look like selection.

    References:
        Martincorena et al. (2017), Cell 171:1029. Benjamini and Hochberg (1995), Journal of the
        Royal Statistical Society B 57:289.

    Example:
        >>> found = megabase.mutations.drivers("calls.maf", genome="hg38.2bit", gtf="genes.gtf.gz")
        >>> found.genes.query("qval <= 0.1")
    """
    sources = variant_sources(variants)
    rules = cohort_rules(sources, filters, status, normals, sample_from)
    with start_run(_TABLES, variants=sources) as run:
        with TemporaryDirectory(dir=run.scratch) as folder:
            store = VariantStore(Path(folder))
            with run.timed("Reading"):
                read_cohort(store, sources, rules, filters, sample_map)
            with run.timed("Sites"):
                sites = _sites(
                    run, as_path(genome, "genome"), as_path(gtf, "GTF"), transcript, cache
                )
            known = (
                None if known_drivers is None else _named(sites, known_drivers, "--known-drivers")
            )
            if only is not None:
                kept = _named(sites, only, "--only")
                sites, known = sites.only(kept), None if known is None else known[kept]
            run.require_memory(
                _BYTES_A_VARIANT * max(store.sizes.values(), default=0), "Annotating"
            )
            with run.timed("Annotating"):
                table = annotate(store, sites, Limits(max_per_sample, max_per_gene), genome)
        with run.timed("Testing"):
            fit = fit_model(table, sites, known, is_panel=only is not None)
        mutations = labelled(table, sites, list(store.samples))
        for name, own in zip(_TABLES, (fit.genes, fit.ratios, mutations, fit.rates), strict=True):
            run.write_table(name, own)
        passed = fit.genes[fit.genes["qval"] <= fdr]
        found = passed[passed["selection"] == "positive"]
        mention_overlaps(found)
        if len(depleted := passed.drop(found.index)["gene"]):
            notify(
                f"Significant for too few protein-changing mutations, and so no drivers: "
                f"{examples(depleted)}. Germline variants often cause that."
            )
        samples = table["sample"].nunique()
        run.summarise(
            samples=samples,
            mutations=len(table),
            genes=len(fit.genes),
            drivers=len(found),
            theta=fit.theta,
            indel_theta=fit.indel_theta,
        )
        say(
            f"{plural(len(found), 'driver')} at FDR {fdr:g} among {len(fit.genes):,} genes, from "
            f"{plural(len(table), 'mutation')} in {plural(samples, 'sample')}"
            + (f": {examples(found['gene'], 10)}" if len(found) else ".")
        )
        result = DriversResult(fit.genes, fit.ratios, mutations, fit.rates, run.record)
        write_report(run, lambda: drivers_page(result, found))
        return result


def _sites(
    run: Run, genome: Path, gtf: Path, rule: str, cache: str | os.PathLike[str] | None
) -> Sites:
    key = [rule, *(run.record["inputs"][name]["sha256"] for name in ("genome", "gtf"))]
    sites = cached_sites(cache, key, lambda: build_sites(genome, gtf, rule))
    for entry in sites.dropped:
        note_dropped(entry["what"], entry["reason"], entry["examples"], count=entry["count"])
    return sites


def _named(sites: Sites, names: NamesOrFile, flag: str) -> Booleans:
    """Which genes a list has, by name or by ID."""
    labels = sites.genes[["gene", "gene_id"]].map(without_version)
    known = set(labels.to_numpy().ravel())
    wanted = names_among(given_names(names, flag), lambda name: without_version(name) in known)
    missing = [name for name in wanted if without_version(name) not in known]
    require(
        len(missing) < len(wanted),
        f"{flag} ({examples(wanted)}) names none of the GTF's coding genes "
        f"({examples(sites.genes['gene'])}). Give gene names or IDs as the GTF has them.",
    )
    note_dropped("gene", f"in {flag}, but no usable coding gene of the GTF", missing)
    return np.asarray(labels.isin(set(map(without_version, wanted))).any(axis=1))

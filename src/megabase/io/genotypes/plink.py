"""Staging of PLINK 1 and 2 sets. Only the variant table is staged; genotypes are read in place."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from megabase.core.arrays import Array
from megabase.core.errors import InputError, plural
from megabase.core.progress import progress
from megabase.io.genotypes.catalog import Catalog
from megabase.io.genotypes.plink_header import read_header
from megabase.io.genotypes.plink_text import read_samples, read_variants
from megabase.io.genotypes.plink_values import ALT_COUNTS_FILE, check_readable
from megabase.io.genotypes.staging import Staged, Staging

_MAX_ALTS = 254


def stage_plink(files: Sequence[Path], field: str, staging: Staging, catalog: Catalog) -> Staged:
    """Check that the three files belong together, and list their variants."""
    main, variant_file, sample_file = files
    samples = read_samples(sample_file)
    header = read_header(main, len(samples))
    _check_count("sample", sample_file, len(samples), main, header.samples)
    if field == "DS" and not header.has_dosages:
        raise InputError(f"{main} holds hard calls and no dosages. Leave out --genotype-field DS.")

    alt_counts, records = [np.empty(0, np.uint8)], 0
    with progress("Reading variants", total=header.variants) as advance:
        for sites in read_variants(variant_file):
            variants, counts = _split_alleles(sites, records, variant_file)
            catalog.add(variants)
            alt_counts.append(counts)
            records += len(sites)
            advance(len(sites))
    _check_count("variant", variant_file, records, main, header.variants)
    if any((counts > 1).any() for counts in alt_counts):
        np.save(staging.folder / ALT_COUNTS_FILE, np.concatenate(alt_counts))
    if records:
        check_readable(main, staging.folder, len(samples))

    use_dosages = header.has_dosages and field != "GT"
    kind = "dosages (DS)" if use_dosages else "hard calls (GT)"
    staging.notices.append(f"Using the {kind} of {main.name}.")
    return Staged(samples, "plink dosages" if use_dosages else "plink calls")


def _check_count(noun: str, listing: Path, listed: int, main: Path, stored: int) -> None:
    if listed != stored:
        raise InputError(
            f"{listing} lists {plural(listed, noun)}, but {main.name} holds {stored:,}. One of "
            "them is cut off or edited, or they are from different sets. Copy all three files "
            "again, and filter with plink2 rather than by hand."
        )


def _split_alleles(sites: pa.Table, first_record: int, path: Path) -> tuple[pa.Table, Array]:
    """One row for each ALT allele, and each site's number of them."""
    alts = pc.split_pattern(sites["alt"].combine_chunks(), ",")
    counts = pc.list_value_length(alts).to_numpy()
    if counts.max(initial=1) > _MAX_ALTS:
        name = sites["variant_id"][int(counts.argmax())]
        raise InputError(
            f"{path}: variant {name} has more than the {_MAX_ALTS} ALT alleles that PLINK stores. "
            "Write the set again with plink2."
        )
    site = np.repeat(np.arange(len(sites)), counts)
    if len(site) > len(sites):
        sites = sites.take(site)
    columns = {
        **{name: sites[name] for name in ("variant_id", "chrom", "pos")},
        "ref": _unknown_as_dot(sites["ref"]),
        "alt": _unknown_as_dot(alts.flatten()),
        "record": first_record + site,
        "allele": np.arange(len(site)) - (np.cumsum(counts) - counts)[site] + 1,
    }
    return pa.table(columns), counts.astype(np.uint8)


def _unknown_as_dot(alleles: pa.Array) -> pa.Array:
    # PLINK 1 writes 0 for an allele that it never saw, where the other formats write a dot.
    unknown = pc.equal(alleles, "0")
    return pc.if_else(unknown, ".", alleles) if pc.any(unknown).as_py() else alleles

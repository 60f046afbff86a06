"""Somatic calls from VCF, BCF and MAF: of one tumour, a tumour and its normal, or many samples."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from megabase.core.arrays import Booleans, Integers
from megabase.io.tables.positions import positions
from megabase.io.tables.table import Source
from megabase.io.text.batches import Table, flags
from megabase.io.text.vcf_header import FIXED_COLUMNS, VcfHeader
from megabase.io.variants.calls import SOMATIC, UNSTATED, Calls, Rules, no_calls, refused_statuses
from megabase.io.variants.evidence import Evidence, declaration
from megabase.io.variants.maf import maf_calls, passes
from megabase.io.variants.roles import GENERIC, Roles, Survey, find_roles, sample_ids
from megabase.io.variants.vcf import VCF_COLUMNS, open_variants, vcf_batches

_SUFFIXES = re.compile(r"(\.(vcf|bcf|maf|txt|tsv|gz|bgz|bz2|xz|zst))+$", re.IGNORECASE)
# Reads, and their share, that are more than noise; and more than a tumour's cells in its normal.
_CLEAR, _INHERITED = (3, 0.05), (3, 0.2)


def file_stem(path: Path) -> str:
    return _SUFFIXES.sub("", path.name) or path.name


def read_calls(source: Source, *, name: str, rules: Rules | None = None) -> Iterator[Calls]:
    """The calls of a VCF, BCF, MAF or other table of mutations, told apart by content.

    `name` is the sample's where a VCF does not give one.
    """
    rules = rules or Rules()
    with open_variants(source) as (table, header):
        if header is None:
            yield from maf_calls(source, table, rules.status)
        else:
            yield from _read_vcf(table, header, name, rules, cache(partial(_survey, source)))


def _read_vcf(
    table: Table, header: VcfHeader, name: str, rules: Rules, survey: Callable[[], Survey]
) -> Iterator[Calls]:
    roles, samples = None, [name]
    if header.samples and rules.sample_from != "file":
        roles = find_roles(table.name, header, rules, survey)
        samples = sample_ids([header.samples[at] for at in roles.tumours], name, rules)
    yield no_calls(samples)
    is_raw = not rules.takes_unfiltered and _is_raw_mutect(header)
    has_flag = "Type=Flag" in declaration(header, "INFO", "SOMATIC")
    for evidence in _evidence(table, header, with_samples=roles is not None):
        batch = evidence.batch
        if is_raw and "filter" in batch:
            batch.refuse(
                flags(pc.equal(batch["filter"], ".")),
                "filter",
                "these Mutect2 calls are unfiltered, so most are artefacts or germline. Give only "
                "the files that FilterMutectCalls wrote, or --filters all to count every record.",
            )
        statuses, codes = _statuses(evidence, roles, survey if has_flag else None)
        present = np.ones((len(evidence.record), 1), bool)
        if roles is not None:
            is_somatic = codes == statuses.index(SOMATIC)
            present = _present(evidence, header, roles, is_somatic, survey)
        allele, sample = np.nonzero(np.column_stack([~present.any(axis=1), present]))
        record = evidence.record[allele]
        own = codes[allele, np.maximum(sample - 1, 0)]
        yield Calls(
            samples=samples,
            sample=sample - 1,
            chrom=batch["chrom"].take(record),
            start=positions(batch, "pos")[record] - 1,
            ref=batch["ref"].take(record),
            alt=evidence.alt.take(allele),
            passed=passes(batch)[record],
            left_out=refused_statuses(statuses, own, rules.status),
        )


def _evidence(table: Table, header: VcfHeader, *, with_samples: bool) -> Iterator[Evidence]:
    columns: dict[str, int | list[int]] = {**VCF_COLUMNS}
    columns |= {key: at for key, at in (("filter", 6), ("info", 7)) if at < table.width}
    if with_samples:
        genotypes = list(range(FIXED_COLUMNS, table.width))
        columns |= {"format": FIXED_COLUMNS - 1, "genotypes": genotypes}
    return (Evidence(batch, header) for batch in vcf_batches(table, columns))


def _is_raw_mutect(header: VcfHeader) -> bool:
    sources, remarks = header.values("source"), " ".join(header.values("filtering_status"))
    is_filtered = "FilterMutectCalls" in sources or "been filtered" in remarks
    return ("Mutect2" in sources or "unfiltered" in remarks) and not is_filtered


def _present(
    evidence: Evidence,
    header: VcfHeader,
    roles: Roles,
    is_somatic: Booleans,
    survey: Callable[[], Survey],
) -> Booleans:
    """Alleles × tumours. Mutect2 gives every tumour the genotype 0/1, so no reads overrule it."""
    tumours = roles.tumours
    reads, is_genotyped = evidence.reads[:, tumours], evidence.is_genotyped[:, tumours]
    present = np.where(is_genotyped, evidence.in_genotype[:, tumours], reads > 0)
    if len(tumours) > 1:
        evidence.require_evidence()
    elif not (present | (reads == 0)).all():
        # Some callers write 0/0, ./. or no genotype at all for the one tumour that has the calls.
        if evidence.width == 1 and header.samples[0].upper() not in GENERIC:
            has_genotype = pc.match_substring_regex(evidence.batch["format"], "^GT(:|$)")
            present |= ~flags(has_genotype)[evidence.record, None]
        else:
            has_alt = np.bincount(evidence.record, present[:, 0])[evidence.record, None] > 0
            present |= ~has_alt & (is_somatic | (survey().genotyped[tumours[0]] == 0))
    return np.asarray(present & (reads != 0))


def _statuses(
    evidence: Evidence,
    roles: Roles | None,
    flag_survey: Callable[[], Survey] | None,
) -> tuple[list[str], Integers]:
    """The statuses, and their codes as alleles × tumours: the caller's word, or the normal's."""
    statuses, shared, each = evidence.statuses
    statuses = [*statuses, "germline", "unknown"]
    germline, unknown = len(statuses) - 2, len(statuses) - 1
    codes, is_compared = shared[:, None], np.zeros((len(shared), 1), bool)
    if roles is not None:
        codes, is_compared = (
            each[:, roles.tumours],
            np.zeros((len(shared), len(roles.tumours)), bool),
        )
        has_data = evidence.is_genotyped | ~np.isnan(evidence.reads)
        inherits = np.where(
            np.isnan(evidence.reads),
            evidence.in_genotype,
            evidence.shows(*_INHERITED) | (evidence.in_genotype & evidence.shows(*_CLEAR)),
        )
        # Where patients' files were merged, INFO speaks for the first of them only.
        normals = sorted({at for own in roles.normals for at in own})
        is_merged = (has_data[:, normals].sum(axis=1) > 1) & (len(roles.tumours) > 1)
        codes = np.where((codes > 0) | is_merged[:, None], codes, shared[:, None])
        for at, own in enumerate(roles.normals):
            if own:
                codes[(codes[:, at] == 0) & inherits[:, own].any(axis=1), at] = germline
                is_compared[:, at] = has_data[:, own].any(axis=1)
    # Where a caller marks somatic records, an unmarked one needs a normal that vouches for it.
    is_open = (codes == statuses.index(UNSTATED)) & ~is_compared
    if flag_survey is not None and is_open.any() and flag_survey().flagged:
        codes = np.where(is_open, unknown, codes)
    return statuses, codes


def _survey(source: Source) -> Survey:
    """A pass of its own over the file, for the few questions that no one record can answer."""
    with open_variants(source) as (table, header):
        if header is None:
            raise TypeError("only a VCF is surveyed")
        survey = Survey(0, 0, *np.zeros((3, len(header.samples)), np.int64))
        for evidence in _evidence(table, header, with_samples=bool(header.samples)):
            statuses, shared, _ = evidence.statuses
            is_kept = np.isin(statuses, [UNSTATED, SOMATIC])[shared]
            is_kept &= passes(evidence.batch)[evidence.record]
            reads, is_genotyped = evidence.reads, evidence.is_genotyped
            survey.alleles += int(is_kept.sum())
            survey.flagged += int(evidence.has_flag("SOMATIC").sum())
            survey.covered += (is_genotyped | ~np.isnan(reads))[is_kept].sum(axis=0)
            survey.genotyped += (evidence.in_genotype & (reads != 0))[is_kept].sum(axis=0)
            survey.shown += (evidence.shows(*_CLEAR) & ~is_genotyped)[is_kept].sum(axis=0)
    return survey

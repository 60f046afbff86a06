"""Conversion of VCF and BCF files, in one pass that needs no index."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from megabase.core.arrays import Floats
from megabase.core.errors import InputError, import_library, plural
from megabase.io.genotypes.blocks import write_blocks
from megabase.io.genotypes.catalog import MAX_POSITION, Catalog
from megabase.io.genotypes.records import Record, gather_blocks
from megabase.io.genotypes.staging import Staged, Staging, check_samples
from megabase.io.genotypes.vcf_file import header_samples, readable_vcf, record_place
from megabase.io.genotypes.vcf_values import RecordError, dosages_from_calls, dosages_from_field

_HTSLIB_SILENT, _HTSLIB_DEFAULT = 0, 3
_DOSAGE_DECLARATION = '##FORMAT=<ID=DS,Number=A,Type=Float,Description="ALT dosage">'
_SEX_CHROMOSOMES = {"X", "Y", "23", "24"}


def stage_vcf(files: Sequence[Path], field: str, staging: Staging, catalog: Catalog) -> Staged:
    """Convert the genotypes to blocks, and say which field they came from."""
    path = files[0]
    with readable_vcf(path, staging) as readable, _opened(readable, path) as file:
        reader = _Reader(file, path, field)
        blocks = gather_blocks(reader.records(), len(reader.samples), None)
        write_blocks(blocks, staging.folder, catalog)
    staging.notices.extend(reader.notices())
    return Staged(reader.samples, "blocks")


@contextmanager
def _opened(readable: Path, path: Path) -> Iterator[Any]:
    cyvcf2 = import_library("cyvcf2.cyvcf2", "Reading VCF and BCF files", "cyvcf2")
    # htslib prints a warning for every undeclared contig or tag, and faults are reported here.
    cyvcf2.set_htslib_log_level(_HTSLIB_SILENT)
    try:
        try:
            file = cyvcf2.VCF(str(readable.absolute()))
        except Exception as error:  # cyvcf2 raises the base class.
            if samples := header_samples(readable):
                check_samples(samples, path)
            raise InputError(
                f"{path}: the header cannot be read. It must end with a line of tab-separated "
                "names: #CHROM, POS, ID, REF, ALT, QUAL, FILTER, INFO, FORMAT and the samples."
            ) from error
        try:
            yield file
        finally:
            file.close()
    finally:
        cyvcf2.set_htslib_log_level(_HTSLIB_DEFAULT)


class _Reader:
    """Yields a file's records, and counts which field each one came from."""

    def __init__(self, file: Any, path: Path, field: str) -> None:
        self._file, self._path, self._field = file, path, field
        self._used: Counter[str] = Counter()
        self.samples: list[str] = list(file.samples)
        check_samples(self.samples, path)
        if "##FORMAT=<ID=DS," not in file.raw_header:
            file.add_to_header(_DOSAGE_DECLARATION)  # Or htslib would take the numbers as text.

    def records(self) -> Iterator[Record]:
        for number in count(1):
            try:
                site = next(self._file)
            except StopIteration:
                return
            except Exception as error:  # cyvcf2 raises the base class.
                cause = RecordError("the record is malformed, or the file is cut off here")
                raise self._fault(number, cause) from error
            try:
                dosages = self._dosages(site)
            except RecordError as error:
                raise self._fault(number, error) from None
            # cyvcf2's POS has only 32 bits.
            position = site.start + 1
            yield Record(site.ID or ".", site.CHROM, position, site.REF, site.ALT or ["."], dosages)

    def _dosages(self, site: Any) -> Floats:
        fields, alt_count = site.FORMAT, len(site.ALT)
        if not fields:
            raise RecordError("the record has no genotypes; the file may be cut off here")
        if not 0 <= site.start + 1 <= MAX_POSITION:
            raise RecordError("POS is not a whole number of bases, 0 or more")
        # The last column of cyvcf2's array is the phase.
        calls = site.genotype.array()[:, :-1].T.copy() if "GT" in fields else None
        if "DS" in fields and self._field != "GT":
            self._used["DS"] += 1
            dosages = dosages_from_field(_numbers(site.format("DS")), calls, alt_count)
            if calls is None:
                self._used["unknown ploidy"] += (
                    site.CHROM.upper().removeprefix("CHR") in _SEX_CHROMOSOMES
                )
            elif self._field == "auto" and (gaps := np.isnan(dosages)).any():
                # plink2, for one, leaves out a dosage that equals the call.
                dosages = np.where(gaps, dosages_from_calls(calls, alt_count), dosages)
                self._used["filled"] += int((gaps & ~np.isnan(dosages)).sum())
            return dosages
        if calls is not None and self._field != "DS":
            self._used["GT"] += 1
            return dosages_from_calls(calls, alt_count)
        self._used["neither"] += 1
        return np.full((max(1, alt_count), len(self.samples)), np.nan, np.float32)

    def _fault(self, number: int, error: RecordError) -> InputError:
        sample = "" if error.sample is None else f", sample {self.samples[error.sample]!r}"
        return InputError(
            f"{self._path}, {record_place(self._path, number)}{sample}: {error}. "
            "Correct or remove the record, or copy the file again."
        )

    def notices(self) -> list[str]:
        """Which field was used. An error if no record had it."""
        used, name = self._used, self._path.name
        wanted = "GT or DS" if self._field == "auto" else self._field
        if used["neither"] and not (used["GT"] or used["DS"]):
            advice = "Add genotypes" if self._field == "auto" else "Choose another --genotype-field"
            raise InputError(f"No record of {self._path} has the field {wanted}. {advice}.")
        notices = [f"Using the {'dosages (DS)' if used['DS'] else 'hard calls (GT)'} of {name}."]
        if used["DS"] and used["GT"]:
            notices.append(f"Using GT for {plural(used['GT'], 'record')} without DS.")
        if used["filled"]:
            notices.append(f"Using GT for {plural(used['filled'], 'call')} whose DS is missing.")
        if used["neither"]:
            notices.append(
                f"All calls are missing in {plural(used['neither'], 'record')} without {wanted}."
            )
        if used["unknown ploidy"]:
            notices.append(
                f"DS is used as written for {plural(used['unknown ploidy'], 'record')} on X or Y "
                "without GT. Check that haploid samples are on the scale 0 to 2 there."
            )
        return notices


def _numbers(written: Any) -> Floats:
    if written is None or written.dtype.kind not in "fi":
        raise RecordError("the header does not declare DS with Type=Float")
    if written.dtype.kind == "i":
        # htslib's two lowest integers stand for a missing value and for padding.
        return np.where(written <= np.iinfo(np.int32).min + 1, np.nan, written).astype(np.float32)
    values: Floats = written
    return values

"""Checks and repairs that a VCF or BCF file needs before htslib reads it."""

import codecs
import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from megabase.core.errors import InputError
from megabase.io.genotypes.plink_text import open_bytes
from megabase.io.genotypes.staging import Staging

_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_FIRST_LINE = b"##fileformat=VCF"


@contextmanager
def readable_vcf(path: Path, staging: Staging) -> Iterator[Path]:
    """The file itself, or a passing copy if its start would stop htslib."""
    with path.open("rb") as file:
        head = file.read(16)
        file.seek(max(0, path.stat().st_size - len(_BGZF_END)))
        tail = file.read()
    is_bgzf = head[:4] == _BGZF_END[:4] and head[12:14] == b"BC"
    if is_bgzf and tail != _BGZF_END:
        raise InputError(f"{path} is cut off: it lacks bgzip's end marker. Copy it again.")
    with open_bytes(path) as file:
        start = file.read(64)
    if not start.lstrip().startswith((b"BCF", b"#")):
        raise InputError(
            f"{path} is {'not a VCF or BCF file' if start else 'empty'}. Give genotypes as "
            "PLINK (.pgen, .bed), VCF, BCF or BGEN (.bgen)."
        )
    is_compressed = head.startswith(_BGZF_END[:2])
    if not (is_compressed or start.startswith(b"BCF") or tail.endswith(b"\n")):
        staging.notices.append(
            f"The last line of {path.name} has no line end. Check that the file is not cut off."
        )
    if start.startswith((b"BCF", _FIRST_LINE)) and not _starts_with_mark(path, is_compressed):
        yield path
        return
    copy = staging.folder / "repaired.vcf"
    with open_bytes(path) as source, copy.open("wb") as target:
        target.write(_FIRST_LINE + b"v4.2\n")
        target.writelines(line for line in source if line.strip())
    yield copy
    copy.unlink()


def _starts_with_mark(path: Path, is_compressed: bool) -> bool:
    with gzip.open(path) if is_compressed else path.open("rb") as file:
        return file.read(3) == codecs.BOM_UTF8


def header_samples(path: Path) -> list[str]:
    """The samples as the #CHROM line names them, to explain a header that htslib refuses."""
    with open_bytes(path) as file:
        for line in file:
            if line.startswith(b"#CHROM"):
                return line.decode(errors="replace").rstrip("\r\n").split("\t")[9:]
            if not line.startswith((b"#", b"BCF")):
                break
    return []


def record_place(path: Path, record: int) -> str:
    """'line 31' for a message about the given record (from 1); 'record 7' in a BCF file."""
    with open_bytes(path) as file:
        if not file.peek(3).startswith(b"BCF"):
            for number, line in enumerate(file, 1):
                if line.strip() and not line.startswith(b"#"):
                    return f"line {number + record - 1}"
    return f"record {record}"

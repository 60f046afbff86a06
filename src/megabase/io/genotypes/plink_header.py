"""What the first bytes of a .pgen or .bed file say, which pgenlib does not tell."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from megabase.core.errors import InputError, plural

_MAGIC = b"\x6c\x1b"
_SAMPLE_MAJOR_BED, _BED, _FIXED_WIDTH_CALLS = 0x00, 0x01, 0x02
_VARIABLE_WIDTH = (0x10, 0x11)
_INDEX_BLOCK = 1 << 16
_DOSAGE_BITS = 0x60


@dataclass(frozen=True)
class PlinkHeader:
    """The shape of a genotype file, and whether any variant in it has dosages."""

    variants: int
    samples: int
    has_dosages: bool


def read_header(path: Path, listed_samples: int) -> PlinkHeader:
    """A .bed file does not store its shape, so it is worked out from `listed_samples`."""
    with path.open("rb") as file:
        head = file.read(12)
        if len(head) < 3 or head[:2] != _MAGIC:
            raise InputError(
                f"{path} is not a PLINK genotype file: it lacks the bytes that start one. "
                "Write the set again with plink2 --make-pgen."
            )
        mode = head[2]
        if mode == _SAMPLE_MAJOR_BED:
            raise InputError(
                f"{path} is in PLINK's old sample-major layout. Convert it with plink2 --make-pgen."
            )
        if mode == _BED:
            return _bed_header(path, listed_samples)
        if len(head) < 12:
            raise InputError(f"{path} is cut off within its header. Copy it again.")
        variants, samples, control = struct.unpack("<IIB", head[3:])
        if mode in _VARIABLE_WIDTH:
            return PlinkHeader(variants, samples, _index_shows_dosages(file, variants, control))
        return PlinkHeader(variants, samples, mode != _FIXED_WIDTH_CALLS)


def _bed_header(path: Path, samples: int) -> PlinkHeader:
    variants, rest = divmod(path.stat().st_size - 3, -(-samples // 4))
    if rest:
        raise InputError(
            f"The size of {path} does not fit the {plural(samples, 'sample')} of its .fam file. "
            "It is cut off, or the files are from different sets. Copy all three again."
        )
    return PlinkHeader(variants, samples, has_dosages=False)


def _index_shows_dosages(file: BinaryIO, variants: int, control: int) -> bool:
    if not 4 <= control & 0x0F <= 7:
        return False  # Record types of under eight bits have no room for the dosage flags.
    other_bytes = (control & 3) + 1 + (control >> 4 & 3)
    file.seek(8 * -(-variants // _INDEX_BLOCK), 1)
    for start in range(0, variants, _INDEX_BLOCK):
        count = min(_INDEX_BLOCK, variants - start)
        types = np.frombuffer(file.read(count), np.uint8)
        if (types & _DOSAGE_BITS).any():
            return True
        if len(types) < count:
            break  # Cut off, which the first read of a record reports.
        file.seek(count * other_bytes + (-(-count // 8) if control >> 6 == 3 else 0), 1)
    return False

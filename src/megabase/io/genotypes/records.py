"""Gathering the records of a VCF or BGEN file, which come one by one, into blocks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from megabase.core.arrays import Floats
from megabase.core.progress import progress
from megabase.io.genotypes.blocks import Block, rows_per_block
from megabase.io.genotypes.staging import VARIANT_SCHEMA

_SCHEMA = pa.schema([*VARIANT_SCHEMA, ("allele", pa.uint8())])


class Record(NamedTuple):
    """One site. `dosages` is ALT alleles x samples."""

    variant_id: str
    chrom: str
    pos: int
    ref: str
    alts: Sequence[str]
    dosages: Floats


def gather_blocks(
    records: Iterable[Record], sample_count: int, total: int | None
) -> Iterator[Block]:
    """Blocks with one row for each ALT allele."""
    wanted = rows_per_block(sample_count)
    gathered: list[Record] = []
    with progress("Converting genotypes", total=total) as advance:
        for record in records:
            gathered.append(record)
            if len(gathered) == wanted:
                yield _block(gathered)
                advance(wanted)
                gathered = []
        if gathered:
            yield _block(gathered)
            advance(len(gathered))


def _block(records: list[Record]) -> Block:
    rows = [
        # A converted row is found by its number alone, so the allele may saturate.
        (record.variant_id, record.chrom, record.pos, record.ref, alt, min(allele, 255))
        for record in records
        for allele, alt in enumerate(record.alts, 1)
    ]
    return Block(
        pa.table([list(column) for column in zip(*rows, strict=True)], schema=_SCHEMA),
        np.concatenate([record.dosages for record in records], dtype=np.float32),
    )

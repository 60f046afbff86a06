"""The sorted table of variants. Text stays on disk; memory holds a few numbers a variant."""

import re
from collections.abc import Iterator
from types import TracebackType
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from megabase.core.arrays import Array, Integers
from megabase.core.errors import InputError, examples, plural
from megabase.io.genotypes.arrow_rows import map_table, take_rows
from megabase.io.genotypes.identifiers import fill_absent_ids, hash_ids, rename_repeats, with_ids
from megabase.io.genotypes.staging import (
    LOCATED_SCHEMA,
    LOCATION_TYPE,
    LOCATIONS_FILE,
    VARIANT_SCHEMA,
    VARIANTS_FILE,
    Staging,
)

_POSITION_BITS = 40
MAX_POSITION = 2**_POSITION_BITS - 1
_BATCH_ROWS = 1 << 17
_NAMED_CHROMOSOMES = ("X", "Y", "XY", "M", "MT")


def chromosome_order(name: str) -> tuple[int, list[str | int], str]:
    """A sort key: 1, 2 ... 22, X, Y, XY, M, then the rest, with or without 'chr'."""
    bare = name.upper().removeprefix("CHR")
    if bare in _NAMED_CHROMOSOMES:
        return 1, [_NAMED_CHROMOSOMES.index(bare)], name
    parts = re.split(r"(\d{1,18})", bare)
    natural = [int(part) if index % 2 else part for index, part in enumerate(parts)]
    return 0 if bare.isdecimal() else 2, natural, name


class Catalog:
    """Takes variants in file order, then writes them sorted and uniquely named."""

    def __init__(self, staging: Staging, source: object) -> None:
        self._staging = staging
        self._source = source
        self._unsorted = staging.folder / "unsorted.arrow"
        self._file = pa.OSFile(str(self._unsorted), "wb")
        self._writer = pa.ipc.new_file(self._file, LOCATED_SCHEMA)
        self._chromosome_codes: dict[str, int] = {}
        # Each grows as one allocation, which returns to the system; many small ones would not.
        self._keys = bytearray()
        self._hashes = bytearray()
        self._unnamed = 0
        self._extra_alleles = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._writer.close()
        self._file.close()

    def add(self, variants: pa.Table) -> None:
        """Append biallelic variants, with the columns of LOCATED_SCHEMA."""
        if len(variants) == 0:
            return
        variants, unnamed = fill_absent_ids(variants.select(LOCATED_SCHEMA.names))
        variants = variants.cast(LOCATED_SCHEMA).combine_chunks()
        self._unnamed += unnamed
        self._extra_alleles += int((variants["allele"].to_numpy() > 1).sum())
        chromosomes = variants["chrom"].chunk(0).dictionary_encode()
        known = self._chromosome_codes
        codes = [known.setdefault(name, len(known)) for name in chromosomes.dictionary.to_pylist()]
        shifted = np.array(codes, np.int64) << _POSITION_BITS
        keys = shifted[chromosomes.indices.to_numpy()] | variants["pos"].to_numpy()
        self._keys += keys.tobytes()
        self._hashes += hash_ids(variants["variant_id"].chunk(0)).tobytes()
        self._writer.write_table(variants)

    def write_sorted(self) -> dict[str, tuple[int, int]]:
        """Once closed: write the staged tables and return each chromosome's first and end row."""
        if not self._keys:
            raise InputError(f"{self._source} holds no variants. Check the step that wrote it.")
        chromosomes = self._write_sorted(map_table(self._unsorted))
        self._unsorted.unlink()
        pa.default_memory_pool().release_unused()
        return chromosomes

    def _write_sorted(self, unsorted: pa.Table) -> dict[str, tuple[int, int]]:
        renamed_rows, new_ids = rename_repeats(unsorted, np.frombuffer(self._hashes, np.uint64))
        self._hashes = bytearray()
        self._note_names(new_ids)
        names = sorted(self._chromosome_codes, key=chromosome_order)
        keys = self._ranked_keys(names)
        order = np.argsort(keys, kind="stable")
        keys.sort(kind="stable")
        with (
            pa.OSFile(str(self._staging.folder / VARIANTS_FILE), "wb") as file,
            pa.ipc.new_file(file, VARIANT_SCHEMA) as writer,
            (self._staging.folder / LOCATIONS_FILE).open("wb") as locations,
        ):
            for part in _batches_of_whole_sites(keys):
                batch = _renamed(
                    take_rows(unsorted, order[part]), order[part], renamed_rows, new_ids
                )
                batch = _ties_broken(batch, keys[part]).combine_chunks()
                writer.write_table(batch.select(VARIANT_SCHEMA.names))
                columns = [batch[name].to_numpy() for name in ("record", "allele")]
                locations.write(np.rec.fromarrays(columns, LOCATION_TYPE).tobytes())
        edges = np.searchsorted(keys, np.arange(len(names) + 1) << _POSITION_BITS).tolist()
        return {name: (edges[rank], edges[rank + 1]) for rank, name in enumerate(names)}

    def _ranked_keys(self, names: list[str]) -> Array:
        """One integer a variant that sorts by chromosome, in the order of `names`, and position."""
        ranks = np.argsort([self._chromosome_codes[name] for name in names]) << _POSITION_BITS
        keys = np.frombuffer(self._keys, np.int64)
        for start in range(0, len(keys), _BATCH_ROWS):
            part = keys[start : start + _BATCH_ROWS]
            part[:] = ranks[part >> _POSITION_BITS] | (part & MAX_POSITION)
        return keys

    def _note_names(self, new_ids: pa.Array) -> None:
        notices = self._staging.notices
        if self._extra_alleles:
            notices.append(
                "Split multi-allelic sites into one variant for each ALT allele, which adds "
                f"{plural(self._extra_alleles, 'variant')}."
            )
        if self._unnamed:
            notices.append(
                f"Named {plural(self._unnamed, 'variant')} without an ID as chrom:pos:ref:alt."
            )
        if len(new_ids):
            notices.append(
                f"Renamed {plural(len(new_ids), 'variant')} whose IDs were repeated: "
                f"{examples(new_ids[:4].to_pylist())}"
            )


def _batches_of_whole_sites(keys: Array) -> Iterator[slice]:
    start = 0
    while start < len(keys):
        last_key = keys[min(start + _BATCH_ROWS, len(keys)) - 1]
        stop = int(np.searchsorted(keys, last_key, side="right"))
        yield slice(start, stop)
        start = stop


def _renamed(batch: pa.Table, rows: Integers, renamed_rows: Integers, ids: pa.Array) -> pa.Table:
    if len(renamed_rows) == 0:
        return batch
    nearest = np.minimum(np.searchsorted(renamed_rows, rows), len(renamed_rows) - 1)
    is_renamed = pa.array(renamed_rows[nearest] == rows)
    return with_ids(batch, pc.if_else(is_renamed, ids.take(nearest), batch["variant_id"]))


def _ties_broken(batch: pa.Table, keys: Array) -> pa.Table:
    same = keys[1:] == keys[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    if len(tied) == 0:
        return batch
    ties = batch.take(tied).append_column("site", pa.array(keys[tied]))
    by = [(name, "ascending") for name in ("site", "ref", "alt", "variant_id")]
    order = np.arange(len(batch))
    order[tied] = tied[pc.sort_indices(ties, by).to_numpy()]
    return batch.take(order)

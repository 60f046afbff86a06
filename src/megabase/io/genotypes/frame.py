"""Staging of genotypes that are given as a DataFrame."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from megabase.core.arrays import Floats
from megabase.core.errors import InputError, examples, in_words
from megabase.io.genotypes.blocks import Block, out_of_range, rows_per_block, write_blocks
from megabase.io.genotypes.catalog import (
    MAX_POSITION,
    VARIANT_SCHEMA,
    Catalog,
    Staged,
    check_samples,
    position_fault,
)

FRAME_NAME = "The genotype table"
# Slicing a DataFrame costs time for every column, so rows are fetched many blocks at once.
_SLICE_VALUES = 1 << 22


class GenotypeFrame:
    """A checked view of a table with chrom, pos, [variant_id, ref, alt] and sample columns."""

    def __init__(self, frame: pd.DataFrame) -> None:
        names = [str(name) for name in frame.columns]
        described = {
            name.lower(): place
            for place, name in reversed(list(enumerate(names)))
            if name.lower() in VARIANT_SCHEMA.names
        }
        if absent := [name for name in ("chrom", "pos") if name not in described]:
            raise InputError(
                f"{FRAME_NAME} lacks the column {in_words(absent)}; it has {examples(names)}. "
                "Give one row a variant: chrom, pos, optionally variant_id, ref and alt, and then "
                "one column of ALT dosages a sample."
            )
        self._frame = frame
        self._places = [place for place in range(len(names)) if place not in described.values()]
        self._samples = [names[place] for place in self._places]
        check_samples(self._samples, FRAME_NAME)
        self._variants = _variant_table(
            {name: frame.iloc[:, place] for name, place in described.items()}, frame.index
        )

    def fingerprint(self) -> str:
        """A digest of everything that is read from the table."""
        digest = hashlib.sha256(repr(self._samples).encode())
        digest.update(pd.util.hash_pandas_object(self._variants.to_pandas()).to_numpy())
        for block in self._blocks():
            digest.update(block.values.tobytes())
        return digest.hexdigest()

    def stage(self, catalog: Catalog) -> Staged:
        """Write the values where workers can read them."""
        write_blocks(self._blocks(), catalog)
        return Staged(self._samples, "blocks")

    def _blocks(self) -> Iterator[Block]:
        step = rows_per_block(len(self._samples))
        rows = max(1, _SLICE_VALUES // len(self._samples) // step) * step
        for first in range(0, len(self._frame), rows):
            values = self._dosages(first, first + rows)
            for start in range(0, len(values), step):
                yield Block(self._variants.slice(first + start, step), values[start : start + step])

    def _dosages(self, start: int, stop: int) -> Floats:
        part = self._frame.iloc[start:stop].iloc[:, self._places]
        try:
            values: Floats = part.to_numpy(np.float32)
            faults = out_of_range(values)
        except (TypeError, ValueError):
            values = part.apply(pd.to_numeric, errors="coerce").astype(np.float32).to_numpy()
            faults = out_of_range(values) | (np.isnan(values) & part.notna().to_numpy())
        if faults.any():
            row, column = np.argwhere(faults)[0]
            raise InputError(
                f"{FRAME_NAME}, row {start + row + 1}, column {self._samples[column]!r}: "
                f"'{part.iloc[row, column]}' is not an ALT dosage. Give numbers from 0 to 2, with "
                "NaN for a missing call, and drop columns that are not samples."
            )
        return values


def _variant_table(columns: dict[str, pd.Series], index: pd.Index) -> pa.Table:
    positions = pd.to_numeric(columns["pos"], errors="coerce").astype(np.float64).to_numpy()
    usable = (positions >= 0) & (positions <= MAX_POSITION) & (positions == np.floor(positions))
    if not usable.all():
        row = int(usable.argmin())
        cause = position_fault(columns["pos"].iloc[row])
        raise InputError(f"{FRAME_NAME}, row {row + 1}: {cause}. Correct or drop the row.")
    if columns["chrom"].isna().any():
        row = int(columns["chrom"].isna().to_numpy().argmax())
        raise InputError(f"{FRAME_NAME}, row {row + 1}: chrom is empty. Correct or drop the row.")
    # Bare row numbers are no names: they would change when the rows are shuffled.
    if "variant_id" not in columns and not (index.name is None and index.dtype.kind in "iu"):
        columns = {**columns, "variant_id": index.to_series()}
    dots = pa.repeat(".", len(index))
    table = {
        name: _as_text(columns[name]) if name in columns else dots
        for name in ("variant_id", "chrom", "ref", "alt")
    }
    return pa.table(
        {**table, "pos": positions.astype(np.int64), "allele": np.ones(len(index), np.uint8)}
    )


def _as_text(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "f":
        column = column.convert_dtypes()  # Chromosome 1.0 is chromosome 1.
    text = column.astype(str).to_numpy(object)
    return pa.array(np.where(column.isna().to_numpy(), ".", text), pa.string())

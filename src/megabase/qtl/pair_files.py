"""Streaming every pair of a work unit to Parquet."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from megabase.core.arrays import Array, Integers
from megabase.io.genotypes import GenotypeStore
from megabase.io.parquet_folder import ParquetFolder
from megabase.qtl.results import PAIRS
from megabase.runtime.run import Run
from megabase.runtime.units import Part

PAIRS_FILE = "pairs.parquet"
_TEXT = ("phenotype_id", "variant_id", "chrom", "ref", "alt")
_WHOLE_NUMBERS = ("start_distance", "end_distance", "ma_samples", "ma_count", "pos", "n")


def pair_schema(columns: Sequence[str], precision: str) -> pa.Schema:
    """P-values are float64, for their range. Other statistics follow the precision."""

    def kind(name: str) -> pa.DataType:
        if name in _TEXT:
            return pa.dictionary(pa.int32(), pa.string())
        if name in _WHOLE_NUMBERS:
            return pa.int32()
        return pa.float64() if name.startswith("pval") or precision == "double" else pa.float32()

    return pa.schema([(name, kind(name)) for name in columns])


class PairLabels:
    """Turns columns of numbers into a table with the IDs of variants start … stop − 1."""

    def __init__(self, store: GenotypeStore, start: int, stop: int, schema: pa.Schema) -> None:
        variants = store.variant_table(start, stop)
        self.start, self.schema = start, schema
        self.positions: Integers = variants["pos"].to_numpy()
        self._text = {}
        for name in _TEXT[1:]:
            encoded = variants[name].combine_chunks().dictionary_encode()
            self._text[name] = (encoded.indices.to_numpy(), encoded.dictionary)

    def table(
        self,
        variants: Integers,
        phenotypes: Integers,
        names: Sequence[str] | pa.Array,
        numbers: Mapping[str, Array],
    ) -> pa.Table:
        """Rows for pairs of variant rows and indices into `names`."""
        offsets = variants - self.start
        columns = {
            name: _labels(codes[offsets], text) for name, (codes, text) in self._text.items()
        }
        columns["phenotype_id"] = _labels(phenotypes, pa.array(names, pa.string()))
        for name, values in {**numbers, "pos": self.positions[offsets]}.items():
            if name in self.schema.names:
                kind = self.schema.field(name).type.to_pandas_dtype()
                columns[name] = pa.array(values.astype(kind, copy=False))
        return pa.table([columns[name] for name in self.schema.names], schema=self.schema)


def _labels(codes: Integers, text: pa.Array) -> pa.Array:
    if len(codes) < len(text):  # The whole dictionary would be written for a few rows.
        used, codes = np.unique(codes, return_inverse=True)
        text = text.take(used)
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32, copy=False), text, safe=False)


def publish_pairs(run: Run, parts: Sequence[Part]) -> ParquetFolder:
    """Make the units' files the run's pairs/ folder."""
    files = {
        f"part-{index:06d}.parquet": part.folder / PAIRS_FILE for index, part in enumerate(parts)
    }
    pairs = ParquetFolder(run.write_folder(PAIRS, files), in_memory=run.settings.output is None)
    run.summarise(pairs=len(pairs))
    return pairs

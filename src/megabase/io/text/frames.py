"""Tables whose cells have types: DataFrames, Parquet files and workbooks."""

import zipfile
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from megabase.core.errors import InputError, import_library, plural, require
from megabase.core.memory import check_growth
from megabase.core.notices import notify
from megabase.io.text.batches import NUMBERS, WORDS, Batch, Columns, Table, Types
from megabase.io.text.open import Line

_SAMPLE_ROWS = 60


@dataclass(frozen=True, kw_only=True)
class FrameTable(Table):
    """A DataFrame, read as a text table is: in one batch."""

    unit: ClassVar[str] = "row"
    data: list[pd.Series | pd.Index]

    def batches(
        self, columns: Columns, types: Types | None = None, megabytes: int = 1
    ) -> Iterator[Batch]:
        cells = {}
        for key, at in columns.items():
            if not isinstance(at, int):
                raise TypeError("a frame's columns are read singly")
            column, wanted = self.data[at], (types or {}).get(key)
            if wanted == NUMBERS and column.dtype.kind in "fiub":
                cells[key] = pa.array(column.to_numpy(np.float64, na_value=np.nan))
            elif wanted == WORDS:
                codes, words = pd.factorize(column, use_na_sentinel=False)
                text = pa.array(as_text(pd.Index(words)), pa.string())
                cells[key] = pa.DictionaryArray.from_arrays(codes.astype(np.int32), text)
            else:
                cells[key] = pa.array(as_text(column), pa.string())
        yield Batch(self, columns, cells, np.arange(1, len(self.data[0]) + 1, dtype=np.int32))


def frame_table(frame: pd.DataFrame, name: str) -> FrameTable:
    """The frame as a table. Its index becomes the first column if it holds labels."""
    names, data = frame_columns(frame, name)
    tops = [as_text(column.take(np.arange(min(len(frame), _SAMPLE_ROWS)))) for column in data]
    sample = [list(row) for row in zip(*tops, strict=True)]
    return FrameTable(name=name, names=names, width=len(names), sample=sample, data=data)


def frame_columns(frame: pd.DataFrame, name: str) -> tuple[list[str], list[pd.Series | pd.Index]]:
    """The names and the columns, after the levels of an index that holds labels."""
    require(len(frame) > 0, f"{name} has no rows. Check the step that made it.")
    names, levels = label_levels(frame)
    return names, [*levels, *(column for _, column in frame.items())]


def label_levels(frame: pd.DataFrame) -> tuple[list[str], list[pd.Index]]:
    """The names of the index's levels that hold labels and of the columns, and those levels."""
    names = as_text(frame.columns)
    count = frame.index.nlevels if has_labels(frame) else 0
    levels = [frame.index.get_level_values(i) for i in range(count)]
    levels = [level for level in levels if level.name not in names]
    return ["" if level.name is None else str(level.name) for level in levels] + names, levels


def read_parquet(path: Path) -> pd.DataFrame:
    """A Parquet file, with the index that pandas stored in it."""
    try:
        with pq.ParquetFile(path) as file:
            cells = file.metadata.num_rows * file.metadata.num_columns
            check_growth(f"Reading {path}", 8 * cells)
            table = file.read(use_pandas_metadata=True)
        return table.to_pandas(split_blocks=True, self_destruct=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is a cut-off or damaged Parquet file ({error}). Copy or make it again."
        ) from error


def has_labels(frame: pd.DataFrame) -> bool:
    """Whether the index holds IDs, and not just the numbers of the rows."""
    index = frame.index
    return any(name is not None for name in index.names) or (
        len(index) > 0 and not pd.api.types.is_integer_dtype(index.dtype)
    )


def as_text(values: pd.Series | pd.Index) -> list[str]:
    """Each value as text that reads back to it, and '' where it is missing."""
    listed = values.tolist()
    if set(map(type, listed)) == {str}:
        return list(listed)
    missing = pd.isna(pd.Series(listed, dtype=object)).tolist()
    return ["" if gone else _text(value) for value, gone in zip(listed, missing, strict=True)]


def _text(value: object) -> str:
    # Whole numbers, which may be IDs, become floats in a spreadsheet or beside a missing value.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value)


def workbook_lines(path: Path) -> Generator[Line]:
    """The rows of the first visible sheet that holds anything, numbered as on the sheet."""
    calamine = import_library("python_calamine", f"Reading {path}", "python-calamine")
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:  # An .xls is no archive.
        check_growth(f"Reading {path}", sum(part.file_size for part in archive.infolist()))
    try:
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        sheets = [
            book.get_sheet_by_name(about.name)
            for about in book.sheets_metadata
            if about.visible == calamine.SheetVisibleEnum.Visible
        ]
    except calamine.CalamineError as error:
        raise InputError(
            f"{path} is an archive or a damaged workbook ({error}). "
            "Unpack it, or save the table again as .xlsx or as text."
        ) from error
    filled = [sheet for sheet in sheets if sheet.height]
    if not filled:
        return
    sheet = filled[0]
    if len(filled) > 1:
        notify(f"{path} has {plural(len(filled), 'sheet')}; read the first, {sheet.name!r}.")
    for number, row in enumerate(sheet.to_python(), sheet.start[0] + 1):
        yield number, "\t".join(map(_cell, row)) + "\t"


def _cell(value: object) -> str:
    text = _text(value)
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in '\t\n"') else text

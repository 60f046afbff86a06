"""Genomic intervals: BED with three columns or more, narrowPeak, broadPeak and bedGraph."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from megabase.core.arrays import Integers
from megabase.core.errors import InputError, examples, plural, require
from megabase.core.notices import note_dropped, notify
from megabase.io.headers import is_default_name, simplified
from megabase.io.numbers import MISSING_NUMBER, is_number, mostly_numbers, parse_numbers
from megabase.io.positions import parse_spans
from megabase.io.tables import Source, as_path, describe, locate, read_table
from megabase.io.text import file_kind, read_line_blocks

_SPAN = ["chrom", "start", "end"]
_PEAK = ["signal", "pval", "qval", "summit"]
_HEADER_NAMES = {
    **dict.fromkeys(["chr", "chrom", "chromosome", "seqnames", "seqname", "contig"], "chrom"),
    **dict.fromkeys(["start", "chromstart"], "start"),
    **dict.fromkeys(["end", "chromend", "stop"], "end"),
    **{name: name for name in ("name", "score", "strand")},
    "signalvalue": "signal",
    "pvalue": "pval",
    "qvalue": "qval",
}
_REMARK = r"^(#|(track|browser)(\s|$)|[\s,;]*$)"
_INTERVAL = re.compile(r'[^\s,;]+(?:[\s,;"]+\d+){2}')
_TOP_LINES = 20

_Place = Callable[[int, int], str]
_Cells = tuple[list[str] | None, list[pa.Array], _Place]


def read_intervals(source: Source, *, what: str) -> pd.DataFrame:
    """One row an interval, in the file's order: chrom, start, end (as in BED), then the rest.

    A header names the further columns. Without one they are name, score and strand, then for
    peaks signal, pval, qval (both -log10) and summit (from the start), and otherwise column_7, ...
    `name` is text, so a bedGraph's values are too; other columns of numbers are float64. The -1
    that peak files write for no value is NaN. `attrs['name']` names the source for messages.
    """
    name = describe(source, what)
    header, cells, place = interval_cells(source, what)
    require(
        len(cells) >= 3,
        f"{name} has {plural(len(cells), 'column')}. It needs chromosome, start and end.",
    )
    names = _default_names(cells) if header is None else _header_names(header, name)
    at = [names.index(column) for column in _SPAN]
    if (empty := pc.index(cells[at[0]], "").as_py()) >= 0:
        raise InputError(f"{place(empty, at[0])}: the chromosome is empty. Fill it in.")
    start, end = parse_spans(cells[at[1]], cells[at[2]], lambda row, i: place(row, at[1 + i]))
    columns = {"chrom": cells[at[0]].to_pandas(), "start": start, "end": end}
    for position, column in enumerate(names):
        if position not in at:
            columns[column] = _typed(column, cells[position], place, position)
    table = pd.DataFrame(columns, copy=False)
    table.attrs = {"name": name}
    return table


def interval_cells(source: Source, what: str) -> _Cells:
    """A BED-like table's header (or None), its columns as text, and `place(row, column)`."""
    name = describe(source, what)
    if isinstance(source, pd.DataFrame) or file_kind(as_path(source, what)) != "text":
        header, cells, place = _table_cells(source, what)
    else:
        header, cells, place = _text_cells(as_path(source, what))
    while len(cells) > 3 and not (header and header[-1]) and _is_blank(cells[-1]):
        header, cells = header and header[:-1], cells[:-1]  # A separator ends each line.
    if header and len(header) > 3 and header[0] == "" and _are_whole(cells[0]):
        in_file = place  # The first column is row numbers.
        header, cells, place = header[1:], cells[1:], lambda row, at: in_file(row, at + 1)
    if header and all(map(is_default_name, header)):
        header = None  # R or pandas numbered the columns of a file that had no header.
    if len(cells[0]) > 1 and simplified(cells[0][-1].as_py()) in ("total", "sum"):
        note_dropped("row", f"the sum of the other rows of {name}", [cells[0][-1].as_py()])
        cells = [column[:-1] for column in cells]
    return header, cells, place


def interval_names(table: pd.DataFrame) -> pd.Series:
    """The `name` of each interval from `read_intervals`, or else chrom:start-end."""
    places = table["chrom"].astype(str) + ":" + table["start"].astype(str)
    places = places + "-" + table["end"].astype(str)
    if "name" not in table:
        fourth = table.columns[3:4]
        if (
            not len(fourth)
            or table[fourth[0]].dtype.kind == "f"
            or fourth[0] in ("strand", "class")
        ):
            return places
        table = table.rename(columns={fourth[0]: "name"})
    return table["name"].where(~table["name"].isin(["", "."]), places)


def _are_whole(cells: pa.Array) -> bool:
    return bool(pc.all(pc.utf8_is_decimal(cells)).as_py())


def _is_blank(cells: pa.Array) -> bool:
    return bool(pc.all(pc.equal(cells, "")).as_py())


def _table_cells(source: Source, what: str) -> _Cells:
    if isinstance(source, pd.DataFrame) and set(_SPAN) <= set(source.columns):
        source = source.reset_index(drop=True)
    table = read_table(source, what=what, header=lambda first, _: _is_header(first))
    names = [str(column) for column in table.columns]
    cells = [pa.array(column.to_numpy(dtype=object), pa.string()) for _, column in table.items()]
    header = names if _is_header(names) else None
    return header, cells, lambda row, column: locate(table, row, table.columns.tolist()[column])


def _is_header(cells: Sequence[str]) -> bool:
    is_numbered = list(cells[:4]) == ["", "0", "1", "2"]  # As pandas writes a BED that it read.
    return is_numbered or (len(cells) >= 3 and not any(map(is_number, cells[1:3])))


def _text_cells(path: Path) -> _Cells:
    with closing(read_line_blocks(path)) as blocks:
        remarks: list[str] = []
        rows = _data_lines(blocks, remarks)
        lines, numbers = next(rows, (None, np.empty(0, np.int64)))
        if lines is None:
            raise InputError(f"{path} has no intervals. Check the step that made it.")
        separator, titles = _top(path, lines[:_TOP_LINES].to_pylist())
        lines, numbers = lines[titles:], numbers[titles:]
        first = _split(lines[:1], separator)[0].as_py()
        header = None
        if _is_header(first):
            header, lines, numbers = first, lines[1:], numbers[1:]
        elif remarks:
            above = _split(pa.array([remarks[-1].lstrip("# ")]), separator)[0].as_py()
            # BEDPE's header starts with chr1, and so may a row that was commented out.
            label = simplified(above[0]).removesuffix("1" if _is_header(above) else "")
            is_named = len(above) == len(first) and label in _HEADER_NAMES
            header = above if is_named else None
        require(len(lines) > 0, f"{path} has a header but no rows. Check the step that made it.")
        width = len(_split(lines[:1], separator)[0])
        if header is not None and len(header) == width - 1:
            header = ["", *header]  # R names no column of row names.
        width = width if header is None else len(header)
        parts = [
            (_columns(path, _split(block, separator), own, width), own)
            for block, own in chain([(lines, numbers)], rows)
        ]
    numbers = np.concatenate([own for _, own in parts])
    cells = [pa.chunked_array([columns[i] for columns, _ in parts]) for i in range(width)]
    return header, cells, lambda row, column: f"{path}, line {numbers[row]}, column {column + 1}"


def _top(path: Path, lines: list[str]) -> tuple[str, int]:
    """The separator, and how many lines are titles above the table."""
    first = next((i for i, line in enumerate(lines) if _INTERVAL.match(line)), 0)
    separator = next((mark for mark in "\t;," if lines[first].count(mark) >= 2), " ")
    titles = 0
    while titles < first and len([cell for cell in lines[titles].split(separator) if cell]) < 3:
        titles += 1
    if titles:
        notify(f"{path}: skipped {plural(titles, 'title line')}: {examples(lines[:titles])}")
    return separator, titles


def _data_lines(
    blocks: Iterator[tuple[int, pa.Array]], remarks: list[str]
) -> Iterator[tuple[pa.Array, Integers]]:
    """Blocks of lines with their numbers. The comments above the first go to `remarks`."""
    at_top = True
    for first, lines in blocks:
        kept = np.flatnonzero(~np.asarray(pc.match_substring_regex(lines, _REMARK), dtype=bool))
        if at_top:
            above = lines[: kept[0] if len(kept) else len(lines)].to_pylist()
            remarks += [line for line in above if line.startswith("#")]
            at_top = not len(kept)
        if len(kept):
            yield lines.take(kept), first + kept


def _split(lines: pa.Array, separator: str) -> pa.Array:
    if separator == " ":
        fields = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    else:
        fields = pc.split_pattern(lines, separator)
    return pa.ListArray.from_arrays(fields.offsets, pc.ascii_trim(fields.values, '" '))


def _columns(path: Path, fields: pa.Array, numbers: Integers, width: int) -> list[pa.Array]:
    counts = np.asarray(pc.list_value_length(fields))
    for row in np.flatnonzero(counts != width):
        if counts[row] < width or any(fields[row].as_py()[width:]):
            raise InputError(
                f"{path}, line {numbers[row]}: the line has {plural(counts[row], 'cell')}, but the "
                f"table has {plural(width, 'column')}. The file may be cut off, or two were joined."
            )
    starts = np.asarray(fields.offsets)[:-1]
    return [fields.values.take(starts + column) for column in range(width)]


def _default_names(cells: list[pa.Array]) -> list[str]:
    names = [*_SPAN, "name", "score", "strand"]
    if len(cells) in (9, 10):
        start, end, seventh, colour = (cells[i][:1000].to_pylist() for i in (1, 2, 6, 8))
        # BED9 has a position within the interval there, and then a colour.
        is_bed9 = any("," in cell and not is_number(cell) for cell in colour) or all(
            (a + b + c).isdigit() and a and b and c and int(a) <= int(c) <= int(b)
            for a, b, c in zip(start, end, seventh, strict=True)
        )
        if mostly_numbers(seventh) and not is_bed9:
            names += _PEAK
    return [names[i] if i < len(names) else f"column_{i + 1}" for i in range(len(cells))]


def _header_names(header: list[str], name: str) -> list[str]:
    names = [_HEADER_NAMES.get(simplified(cell), cell) for cell in header]
    if "peak" in names and "signal" in names:
        names[names.index("peak")] = "summit"
    if not set(_SPAN) <= set(names):
        require(
            not set(_SPAN) & set(names[3:]),
            f"{name} has the columns {examples(header, 6)}. Name three chrom, start and end.",
        )
        names[:3] = _SPAN
    return [
        f"column_{i + 1}" if not cell or cell in names[:i] else cell for i, cell in enumerate(names)
    ]


def _typed(column: str, cells: pa.Array, place: _Place, position: int) -> pd.Series:
    is_measure = column in _PEAK
    if column in ("name", "strand") or not (is_measure or mostly_numbers(cells[:1000].to_pylist())):
        return pd.Series(cells.to_pandas())
    values = None
    is_missing = pc.is_in(cells, pa.array(sorted(MISSING_NUMBER)))
    with suppress(pa.ArrowInvalid):
        values = np.array(pc.cast(pc.if_else(is_missing, "nan", cells), pa.float64()))
    if values is None:
        try:
            values = parse_numbers(cells.to_pylist(), lambda row: place(row, position))
        except InputError:
            if is_measure:
                raise
            return pd.Series(cells.to_pandas())
    return pd.Series(np.where(is_measure & (values == -1), np.nan, values))

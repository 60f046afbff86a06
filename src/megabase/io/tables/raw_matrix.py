"""A matrix's labels and numbers as they stand in a file or a frame, before repeats are settled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import InputError, examples, plural, require
from megabase.core.memory import check_growth
from megabase.core.notices import note_dropped, notify
from megabase.io.limits import BYTES_PER_NAME
from megabase.io.tables.annotations import (
    ENTREZ,
    GENE_SYMBOLS,
    are_strands,
    arrange,
    is_bed,
)
from megabase.io.tables.positions import parse_spans
from megabase.io.tables.table import as_frame, as_path, describe
from megabase.io.text.batches import NUMBERS, Columns, Table
from megabase.io.text.frames import as_text, has_labels
from megabase.io.text.headers import (
    is_default_name,
    is_id_label,
    looks_like_header,
    simplified,
)
from megabase.io.text.layout import open_table
from megabase.io.text.numbers import MISSING_NUMBER, is_number, mostly_numbers, parse_numbers
from megabase.io.text.splitting import records
from megabase.io.text.thousands import require_ungrouped

_FEATURE_LABELS = {"type", "mutationtype", "channel", "context", "hugosymbol", "ensemblgeneid"}
BY_PLACE = "chr:start-end"
ROWS_LOOKED_AT, _COLUMNS_LOOKED_AT = 60, 200


@dataclass(frozen=True)
class RawMatrix:
    """A matrix as read: its leading columns of text, then its numbers."""

    names: list[str]
    labels: list[list[str]]
    values: Floats
    place: Callable[[int, int], str]


def read_raw(
    source: Any,
    what: str,
    duplicates: str,
    header: bool | None = True,
    prefix: str = "",
    *,
    takes_plink: bool = False,
) -> RawMatrix:
    name = describe(source, what)
    if hasattr(source, "obs_names") and hasattr(source, "var_names"):
        require(source.X is not None, f"{name} is an AnnData object without X. Put values there.")
        source = source.to_df().T
    if (frame := as_frame(source, what)) is not None:
        matrix = _from_frame(frame, name, takes_plink)
    else:
        matrix = _from_text(as_path(source, what), header, prefix, takes_plink)
    return _with_gene_ids(matrix, name, duplicates)


def _with_gene_ids(matrix: RawMatrix, name: str, duplicates: str) -> RawMatrix:
    """cBioPortal names a gene by its symbol or its Entrez ID, and either may be blank."""
    kinds = [simplified(label) for label in matrix.names[: len(matrix.labels)]]
    if kinds[0] not in (*GENE_SYMBOLS, *ENTREZ):
        return matrix
    wanted = GENE_SYMBOLS if kinds[0] in ENTREZ else (*ENTREZ, "locusid")
    ids = pd.Series(matrix.labels[0], dtype=str)
    at = next((at for at, kind in enumerate(kinds) if kind in wanted), None)
    others = pd.Series([""] * len(ids) if at is None else matrix.labels[at], dtype=str)
    has_other = ~others.isin([*MISSING_NUMBER, "0"])
    is_blank = ids == ""
    if duplicates == "error" and at is not None:
        is_repeat = ids.duplicated(keep=False)
        is_blank |= is_repeat & ids.isin(MISSING_NUMBER)
        is_apart = is_repeat & ~is_blank & has_other & ~(ids + "|" + others).duplicated(keep=False)
        if is_apart.any():
            ids = ids.mask(is_apart, ids + "|" + others)
            notify(
                f"{name}: told repeated IDs apart by {matrix.names[at]!r}: "
                f"{examples(ids[is_apart])}. --duplicates would join them."
            )
    if at is not None and (is_filled := is_blank & has_other).any():
        notify(
            f"{name}: named {plural(int(is_filled.sum()), 'row')} without a {matrix.names[0]!r} "
            f"by {matrix.names[at]!r}."
        )
    matrix = replace(matrix, labels=[ids.mask(is_blank, others).tolist(), *matrix.labels[1:]])
    kept = np.flatnonzero(~is_blank | has_other)
    if len(kept) in (0, len(ids)):
        return matrix
    note_dropped("row", f"no {matrix.names[0]!r} in {name}", [], count=len(ids) - len(kept))
    labels = [[cells[row] for row in kept] for cells in matrix.labels]
    place = matrix.place
    return RawMatrix(
        matrix.names, labels, matrix.values[kept], lambda row, at: place(kept[row], at)
    )


def _named_by_place(matrix: RawMatrix) -> RawMatrix:
    """With IDs such as chr1:1000-1400 after the coordinates."""
    start, end = spans_of(matrix)
    ids = list(map("{}:{}-{}".format, require_filled(matrix, 0, "chromosome"), start, end))
    return RawMatrix(
        [*matrix.names[:3], BY_PLACE, *matrix.names[3:]],
        [*matrix.labels[:3], ids, *matrix.labels[3:]],
        matrix.values,
        lambda row, at: matrix.place(row, at - (at > 2)),
    )


def _has_header(path: Path, first: list[str], below: Sequence[list[str]]) -> bool:
    if looks_like_header(first, below):
        return True
    if not below:
        return not mostly_numbers(first[1:])
    samples = first[1:]
    could_be_ids = all(map(str.isdigit, samples)) and len(set(samples)) == len(samples) > 1
    if could_be_ids and not all(
        cell.isdigit() or cell in MISSING_NUMBER for row in below for cell in row[1:]
    ):
        raise InputError(
            f"{path}: the first row ({examples(first, 4)}) could be sample IDs or values. "
            "Name its first cell 'id' if it is the header, or add a header."
        )
    return False


def _from_text(path: Path, header: bool | None, prefix: str, takes_plink: bool) -> RawMatrix:
    with open_table(path, partial(_has_header, path) if header is None else header) as table:
        names = table.names or ["", *(f"{prefix}{i}" for i in range(1, table.width))]
        lacks_ids = False
        if sizes := table.gct_sizes:
            annotations, annotation_rows = sizes[2:] or (1, 0)
            columns = list(range(table.width))
            labels, samples = columns[: 1 + annotations], columns[1 + annotations :]
            list(islice(records(table.lines, table.name), annotation_rows))
        else:
            labels, samples, lacks_ids = arrange(
                table.name,
                names,
                lambda at: [cells[at] for cells in table.sample],
                takes_plink=takes_plink,
            )
        order = labels + samples
        names = [names[column] for column in order]
        _check_samples(table.name, names, len(labels), order)
        if table.names and not sizes:
            shown = order[:_COLUMNS_LOOKED_AT]
            _check_header(table.name, names, [[row[at] for at in shown] for row in table.sample])
        texts, lines, values = _read_rows(table, labels, samples)
    if sizes and values.shape != sizes[:2]:
        raise InputError(
            f"{path}, line 2: declares {plural(sizes[0], 'row')} and {plural(sizes[1], 'sample')}, "
            f"but there are {values.shape[0]:,} and {values.shape[1]:,}. "
            "The file may be cut off; if it was edited, correct that line."
        )
    top = [[row[at] for at in samples[:_COLUMNS_LOOKED_AT]] for row in table.sample]
    require_ungrouped(table.name, top, values)
    matrix = RawMatrix(
        names, texts, values, lambda row, at: f"{path}, line {lines[row]}, column {order[at] + 1}"
    )
    return _named_by_place(matrix) if lacks_ids else matrix


def _read_rows(
    table: Table, labels: list[int], samples: list[int]
) -> tuple[list[list[str]], list[int], Floats]:
    """The columns of labels, each row's line, and the samples' numbers."""
    run = range(samples[0], samples[-1] + 1)
    columns: Columns = {
        **dict(enumerate(labels)),
        "values": run if len(run) == len(samples) else samples,
    }
    texts: list[list[str]] = [[] for _ in labels]
    lines: list[int] = []
    values = np.empty((0, len(samples)))
    for batch in table.batches(columns, {"values": NUMBERS}):
        for column, text in enumerate(texts):
            text += batch[column].to_pylist()
        lines += batch.lines.tolist()
        if len(lines) > len(values):
            added = (len(lines) * 5 // 4 - len(values)) * len(samples) * values.itemsize
            check_growth(f"Reading {table.name}", added + BYTES_PER_NAME * len(lines))
            # Large arrays grow by remapping their pages, so there is never a second copy.
            values.resize((len(lines) * 5 // 4, len(samples)), refcheck=False)
        values[len(lines) - len(batch) : len(lines)] = batch.numbers("values").reshape(
            len(batch), -1
        )
    values.resize((len(lines), len(samples)), refcheck=False)
    return texts, lines, values


def _check_samples(name: str, names: list[str], leading: int, order: list[int]) -> None:
    require(
        len(names) > leading,
        f"{name} has no columns of samples, only {examples(names, 6)}. "
        "Check that it is the right file, and that tabs or commas separate its cells.",
    )
    if "" in names[leading:]:
        raise InputError(
            f"{name}, column {order[names.index('', leading)] + 1}: the header has no sample ID "
            "here. Name or remove the column."
        )


def _check_header(name: str, names: list[str], sample: list[list[str]]) -> None:
    """Refuse a first row of values, which would otherwise be lost as the samples' names."""
    if looks_like_header(names, sample) or not mostly_numbers(names[1:]):
        return
    if simplified(names[0]) in _FEATURE_LABELS:
        return
    # Samples may be numbered, but a first cell with a digit is a feature's ID, not a label.
    are_ids = all(cell.isdigit() or not is_number(cell) for cell in names[1:]) and (
        is_default_name(names[0]) or not any(map(str.isdigit, names[0]))
    )
    require(
        are_ids and len(set(names[1:])) == len(names) - 1,
        f"{name} seems to have no header: its first row starts with {examples(names, 4)}. "
        "Add a line of sample IDs; if these are the IDs, name the first cell 'id'.",
    )


def _from_frame(frame: pd.DataFrame, name: str, takes_plink: bool) -> RawMatrix:
    require(frame.shape[1] > 0, f"{name} has no columns. Check the step that made it.")
    names = as_text(frame.columns)
    starts_with_ids = frame.dtypes.iloc[0].kind not in "fiub" or is_id_label(names[0])
    starts_with_ids |= names[0] == "Unnamed: 0"
    index_at: int | None = 0 if has_labels(frame) or not starts_with_ids else None
    if is_bed(names):
        holds_ids = frame.dtypes.iloc[3].kind not in "fiub" or is_id_label(names[3])
        ids_left_out = not holds_ids or (len(names) > 4 and are_strands(frame.iloc[:60, 4]))
        index_at = 3 if has_labels(frame) and ids_left_out else None
    origins: list[int] = list(range(frame.shape[1]))
    if index_at is not None:
        origins.insert(index_at, -1)
        names.insert(index_at, "" if frame.index.name is None else str(frame.index.name))

    def text(column: int, rows: int | None = None) -> list[str]:
        origin = origins[column]
        return as_text(frame.index[:rows] if origin < 0 else frame.iloc[:rows, origin])

    top = partial(text, rows=ROWS_LOOKED_AT)
    labels, samples, lacks_ids = arrange(
        name, names, top, has_ids=index_at == 3, takes_plink=takes_plink
    )
    order = labels + samples
    names = [names[column] for column in order]
    _check_samples(name, names, len(labels), order)

    def place(row: int, column: int) -> str:
        return f"{name}, row {row + 1}, column {names[column]!r}"

    own = [origins[column] for column in samples]
    is_run = own[-1] - own[0] + 1 == len(own)  # A slice is no copy.
    numbers = frame.iloc[:, own[0] : own[-1] + 1] if is_run else frame.iloc[:, own]
    values = _frame_values(numbers, lambda row, column: place(row, len(labels) + column))
    matrix = RawMatrix(names, [text(column) for column in labels], values, place)
    return _named_by_place(matrix) if lacks_ids else matrix


def _frame_values(frame: pd.DataFrame, place: Callable[[int, int], str]) -> Floats:
    values: Floats
    if all(dtype.kind in "fiub" for dtype in frame.dtypes):
        values = frame.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    else:
        values = np.empty(frame.shape)
        for position, (_, cells) in enumerate(frame.items()):
            at = partial(lambda column, row: place(row, column), position)
            values[:, position] = parse_numbers(as_text(cells), at)
    infinite = np.argwhere(np.isinf(values))
    if len(infinite):
        raise InputError(
            f"{place(*infinite[0])}: the value is infinite. "
            "Give a finite number, or NaN for a missing value."
        )
    return values


def require_filled(matrix: RawMatrix, column: int, noun: str) -> list[str]:
    cells = matrix.labels[column]
    if "" in cells:
        raise InputError(
            f"{matrix.place(cells.index(''), column)}: the {noun} is empty. "
            "Fill it in or remove the row."
        )
    return cells


def spans_of(matrix: RawMatrix) -> tuple[Integers, Integers]:
    starts, ends = (pa.array(cells, pa.string()) for cells in matrix.labels[1:3])
    return parse_spans(starts, ends, lambda row, side: matrix.place(row, 1 + side))

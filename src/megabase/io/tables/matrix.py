"""Matrices of features by samples: plain, GCT, featureCounts, and BED with positions."""

from functools import partial

import numpy as np
import pandas as pd

from megabase.core.errors import InputError, examples, require
from megabase.io.tables.annotations import (
    LENGTHS,
    SYMBOLS,
    are_strands,
    is_bed,
)
from megabase.io.tables.array_columns import with_detections_named, without_detections
from megabase.io.tables.duplicates import resolve_duplicates
from megabase.io.tables.peak_counts import places_in_columns
from megabase.io.tables.plink_phenotypes import IID, iid_column
from megabase.io.tables.raw_matrix import (
    BY_PLACE,
    ROWS_LOOKED_AT,
    RawMatrix,
    read_raw,
    require_filled,
    spans_of,
)
from megabase.io.tables.table import Source, describe, is_total, note_total
from megabase.io.text.headers import (
    simplified,
)
from megabase.io.text.numbers import parse_numbers


def read_matrix(
    source: Source,
    *,
    what: str,
    duplicates: str = "error",
    header: bool | None = True,
    prefix: str = "sample_",
) -> pd.DataFrame:
    """Features (rows) by samples (columns) as float64, with NaN where a value is missing.

    Also takes an AnnData object. Without a header the samples are numbered from 1, after `prefix`.
    """
    name = describe(source, what)
    return without_total(
        _labelled(read_raw(source, what, duplicates, header, prefix), name, duplicates), name
    )


def read_annotated_matrix(
    source: Source, *, what: str, duplicates: str = "error", coordinates: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As `read_matrix`, and the features' `length` and `symbol` where columns give them.

    With `coordinates`, which says how starts count, also their chrom, start and end as in BED.
    """
    name = describe(source, what)
    matrix = read_raw(source, what, duplicates)
    values = without_total(_labelled(matrix, name, duplicates), name)
    features = pd.DataFrame(index=_feature_ids(matrix))
    for column, cells in enumerate(matrix.labels[1:], 1):
        label = simplified(matrix.names[column])
        if label in LENGTHS:
            at = partial(lambda column, row: matrix.place(row, column), column)
            features["length"] = parse_numbers(cells, at)
        elif label in SYMBOLS and "symbol" not in features:
            features["symbol"] = cells
    if coordinates is not None:
        columns = dict(zip(matrix.names, matrix.labels, strict=False))

        def place(column: str, row: int) -> str:
            return matrix.place(row, matrix.names.index(column))

        if (places := places_in_columns(name, columns, place, coordinates)) is not None:
            features[list(places)] = places.set_axis(features.index)
    return values, features[~features.index.duplicated()].loc[values.index]


def read_bed_matrix(
    source: Source, *, what: str, duplicates: str = "error", positions_required: bool = True
) -> tuple[pd.DataFrame | None, pd.DataFrame]:
    """The positions and the values of a matrix in tensorQTL's or QTLtools' layout.

    The positions have the values' index and the columns chrom, start and end (as in BED), and in
    QTLtools' layout strand and group. They are None for a plain matrix, where that is allowed,
    and for plink2's layout, whose rows stay the samples, in an index named IID.
    """
    name = describe(source, what)
    matrix = read_raw(source, what, duplicates, takes_plink=not positions_required)
    if not positions_required and iid_column(matrix.names) == 0:
        values = _all_columns(matrix, name, duplicates)
        values.index.name = IID
        return None, values
    if is_bed(matrix.names):
        return _positions(matrix, name, duplicates), _all_columns(matrix, name, duplicates)
    require(
        not positions_required,
        f"{name} has no positions: its columns start with {examples(matrix.names, 4)}. "
        "Give a BED file whose columns are #chr, start, end, the ID, then the samples.",
    )
    return None, without_total(_all_columns(matrix, name, duplicates), name)


def _feature_ids(matrix: RawMatrix) -> pd.Index:
    return pd.Index(require_filled(matrix, 3 if is_bed(matrix.names) else 0, "ID"), dtype=str)


def _labelled(matrix: RawMatrix, name: str, duplicates: str) -> pd.DataFrame:
    return without_detections(_all_columns(matrix, name, duplicates), name)


def _all_columns(matrix: RawMatrix, name: str, duplicates: str) -> pd.DataFrame:
    require(
        len(matrix.values) > 0, f"{name} has a header but no rows. Check the step that made it."
    )
    names = matrix.names[len(matrix.labels) :]
    if matrix.names[0] in ("#'chr'", "'chr'"):  # deepTools quotes every name.
        names = [own.strip("'") for own in names]
    samples = pd.Index(with_detections_named(names), dtype=str)
    frame = pd.DataFrame(matrix.values, index=_feature_ids(matrix), columns=samples, copy=False)
    if len(set(samples.tolist())) < len(samples):  # Quicker than is_unique, for a million.
        frame = resolve_duplicates(frame.T, duplicates, name=name, noun="column").T
    return resolve_duplicates(frame, duplicates, name=name, noun="row")


def without_total(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Leave out a spreadsheet's last row of column sums."""
    if len(frame) == 1 or not is_total(frame.index[-1]):
        return frame
    if not np.allclose(frame.iloc[:-1].sum(), frame.iloc[-1], rtol=0.01):
        return frame
    note_total(name, frame.index[-1:])
    return frame.iloc[:-1]


def _positions(matrix: RawMatrix, name: str, duplicates: str) -> pd.DataFrame:
    start, end = spans_of(matrix)
    columns = {"chrom": require_filled(matrix, 0, "chromosome"), "start": start, "end": end}
    stranded = (
        at
        for at, cells in enumerate(matrix.labels[4:], 4)
        if simplified(matrix.names[at]) == "strand" or are_strands(cells[:ROWS_LOOKED_AT])
    )
    if at := next(stranded, None):
        columns["strand"] = strands = ["." if own == "*" else own for own in matrix.labels[at]]
        for row, strand in enumerate(strands):
            if strand not in ("+", "-", "."):
                raise InputError(
                    f"{matrix.place(row, at)}: {strand!r} is not a strand. Write +, - or a dot."
                )
        # QTLtools lets this column hold a group or a remark, and its own tools write a length.
        is_qtltools = at == 5 and matrix.names[3] != BY_PLACE
        if is_qtltools and simplified(matrix.names[4]) not in ("length", "info", "score", "width"):
            columns["group"] = matrix.labels[4]
    positions = pd.DataFrame(columns, index=_feature_ids(matrix))
    later = positions.index.duplicated()
    first = positions[~later]
    if duplicates in ("mean", "sum") and later.any():
        where = ["chrom", "start", "end"]
        repeats = positions.loc[later, where]
        moved = repeats.index[
            (repeats.to_numpy() != first.loc[repeats.index, where].to_numpy()).any(axis=1)
        ]
        require(
            len(moved) == 0,
            f"{name} repeats IDs at different positions: {examples(moved.unique())}. "
            "Make them unique, or give --duplicates first.",
        )
    return first

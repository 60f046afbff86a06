"""Sums of single cells, by donor and cell type or by any other labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Array, Integers
from megabase.core.errors import examples, plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Duplicates, Layer, Option, listed
from megabase.expression._pseudobulk.report import pseudobulk_page
from megabase.expression.results import CELLS, MATRIX, PseudobulkResult
from megabase.io.cells import CellSource, are_genes, is_cells, merging
from megabase.io.cells.stream import CellStream, entries_of, open_cells
from megabase.io.tables.table import describe
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.study.cell_labels import cell_labels, coded
from megabase.study.evidence import LARGEST_USUAL_LOG
from megabase.study.matrix import load_cells
from megabase.study.options import CellLabels, CellSelect, CellsInput, Count
from megabase.study.sheet import column_of

SAMPLES = "samples.tsv"
_OWN_COLUMNS = ("id", CELLS, "total")
_BLOCK_BYTES = 150 << 20


@analysis("expression pseudobulk", without=("device", "precision", "kernels"))
def pseudobulk(
    cells: CellsInput,
    *,
    by: Annotated[str | Sequence[str], Option(metavar="COLUMN,...", record=listed)],
    samples: CellLabels = None,
    min_cells: Count = 5,
    select: CellSelect = None,
    layer: Layer = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> PseudobulkResult:
    """Sum single cells into samples, such as one for each donor and cell type.

    The cells are read once, a block at a time, so only their labels and the sums are in memory.

    Args:
        by: The labels whose combinations make the samples, such as donor,cell_type.
        min_cells: Leave out samples of fewer cells.

    Returns:
        The sums as `matrix`, and the sheet `samples` that `test` and `qtl.prepare` take with it.

    Warning:
        Name every label that separates the cells of a donor, such as a treatment: what is not in
        `by` is summed over. Remove doublets and poor cells first.

    References:
        Crowell et al. (2020), Nature Communications 11:6077.

    Example:
        >>> sums = megabase.expression.pseudobulk("cells.h5ad", by="donor,cell_type")
        >>> t_cells = sums.matrix.loc[:, sums.samples["cell_type"] == "T"]
    """
    require(bool(listed(by)), "Give --by at least one column, such as donor,cell_type.")
    name = describe(cells, "cell matrix")
    with start_run([MATRIX, SAMPLES]) as run:
        with _opened(run, cells, layer) as stream:
            labels = cell_labels(run, cells, stream.cells, samples)
            groups, sheet = _grouped(labels, stream.cells, listed(by), min_cells)
            columns = list(sheet)[: len({column_of(labels, name) for name in listed(by)})]
            del labels
            is_gene = are_genes(stream.features, name)
            features = stream.features[is_gene]
            genes = pd.Index(features["id"], dtype=str, name="gene")
            merged = None if genes.is_unique else merging(genes, duplicates, name, "gene")
            with run.timed("Summing"):
                sums = _summed(run, stream, groups, is_gene, name)
        if merged is not None:
            sums = (merged if duplicates == "mean" else merged.astype(sums.dtype)) @ sums
            genes, features = genes.unique(), features[~genes.duplicated()]
        sheet["total"] = sums.sum(axis=0)
        matrix = pd.DataFrame(sums, genes, sheet.index.rename(None), copy=False)
        symbols = pd.Index(features["symbol"], dtype=str, name="symbol")
        rows = genes if symbols.equals(genes) else pd.MultiIndex.from_arrays([genes, symbols])
        run.write_table(MATRIX, pd.DataFrame(sums, rows, matrix.columns, copy=False), index=True)
        run.write_table(SAMPLES, sheet, index=True)
        run.summarise(cells=int(sheet[CELLS].sum()), samples=len(sheet), genes=len(genes))
        say(
            f"Summed {plural(int(sheet[CELLS].sum()), 'cell')} into {plural(len(sheet), 'sample')}."
        )
        write_report(run, lambda: pseudobulk_page(run, sums, sheet, columns))
        return PseudobulkResult(matrix, sheet, run.record)


@contextmanager
def _opened(run: Run, source: CellSource, layer: str | None) -> Iterator[CellStream]:
    if is_cells(source):
        with open_cells(source, layer) as stream:
            yield stream
    else:
        data = load_cells(run, source)
        features = pd.DataFrame({"id": data.genes, "symbol": data.symbols})
        yield CellStream(data.cells, features, entries_of(data.matrix))


def _grouped(
    labels: pd.DataFrame, cells: pd.Index, by: list[str], min_cells: int
) -> tuple[Integers, pd.DataFrame]:
    """Each cell's group, or −1, and the groups' sheet."""
    codes, levels = {}, {}
    has_all = np.ones(len(labels), bool)
    for given in by:
        own, values = coded(labels, given, "--by")
        codes[column := column_of(labels, given)], levels[column] = own, values
        note_dropped("cell", f"no value for {column}", cells[labels.index[has_all & (own < 0)]])
        has_all &= own >= 0
    require(bool(has_all.any()), f"No cell has values for all of {examples(by, 8)}.")
    grouped = pd.DataFrame(codes)[has_all].groupby(list(codes))
    sheet = grouped.size().rename("").reset_index()
    sizes = sheet.pop("").to_numpy()
    for column, values in levels.items():
        sheet[column] = values[sheet[column]]
    sheet.index = pd.Index(map("_".join, sheet.to_numpy()), dtype=str, name="id")
    is_kept = sizes >= min_cells
    require(
        bool(is_kept.any()),
        f"No group of {', '.join(codes)} has {min_cells} cells; the largest has {sizes.max()}. "
        "Lower --min-cells, or group by fewer labels.",
    )
    note_dropped("sample", f"fewer than {min_cells} cells", sheet.index[~is_kept])
    sheet, rows = sheet[is_kept].copy(), labels.index[has_all]
    require(
        len(alike := sheet.index[sheet.index.duplicated()]) == 0,
        f"Different labels give one sample ID: {examples(alike)}. Give --by in another order.",
    )
    groups = np.full(len(cells), -1)
    groups[rows] = np.where(is_kept, is_kept.cumsum() - 1, -1)[grouped.ngroup()]
    labels = labels.loc[rows[groups[rows] >= 0], ~labels.columns.isin(list(codes))]
    for column, shared in _constant(labels, groups[labels.index]):
        sheet[column] = shared
    if mixed := [name for name in labels.select_dtypes(exclude="number") if name not in sheet]:
        notify(
            f"Cells were summed across {examples(mixed, 6)}, so the samples have no such label. "
            "To keep one apart, add it to --by."
        )
    sheet = sheet.rename(columns={name: f"{name}_label" for name in _OWN_COLUMNS})
    return groups, sheet.assign(**{CELLS: sizes[is_kept]})


def _constant(labels: pd.DataFrame, groups: Integers) -> Iterator[tuple[str, Array]]:
    """The columns that have one value in each group, and those values."""
    first = np.unique(groups, return_index=True)[1]
    for column, values in labels.items():
        codes = pd.factorize(values)[0]
        if (codes == codes[first][groups]).all() and (codes >= 0).any():
            yield str(column), values.iloc[first].to_numpy()


def _summed(run: Run, stream: CellStream, groups: Integers, is_gene: Array, name: str) -> Array:
    """Genes × groups: int32 while that is exact, and else float64."""
    # What is left out goes to a last row or column, which costs less than sifting each block.
    shape = (groups.max() + 2, int(is_gene.sum()) + 1)
    starts = np.where(groups < 0, shape[0] - 1, groups) * shape[1]
    places = np.where(is_gene, is_gene.cumsum() - 1, shape[1] - 1)
    work, advice = f"The sums of {shape[0] - 1:,} samples", "group by fewer labels, or use --select"
    run.require_memory(4 * shape[0] * shape[1] + _BLOCK_BYTES, work, advice)
    sums: Array = np.zeros(shape[0] * shape[1], np.int32)
    largest, headroom, is_whole = 0.0, 0.0, True
    for cells, genes, values in stream.entries:
        run.backend.check_stop()
        require(values.min() >= 0, _not_counts(name))
        largest = max(largest, float(values.max()))
        is_whole = is_whole and (
            values.dtype.kind != "f" or bool((values == np.rint(values)).all())
        )
        if sums.dtype == np.int32:
            total = float(values.sum(dtype=np.float64))
            headroom = (headroom if headroom >= total else _room(sums)) - total
            if headroom < 0 or not is_whole:
                run.require_memory(2 * sums.nbytes + _BLOCK_BYTES, work, advice)
                sums = sums.astype(np.float64)
        np.add.at(sums, starts[cells] + places[genes], values.astype(sums.dtype, copy=False))
    require(largest > 0, f"{name} has nothing but zeros.")
    if not is_whole:
        require(largest > LARGEST_USUAL_LOG, _not_counts(name))
        notify(f"{name} has fractional values. They were summed as counts, so must not be scaled.")
    return sums.reshape(shape)[:-1, :-1].T


def _room(sums: Integers) -> float:
    return float(np.iinfo(np.int32).max - sums.max())


def _not_counts(name: str) -> str:
    return (
        f"{name} holds logged or scaled values, whose sums mean nothing. Give the raw counts; in "
        "an h5ad file, name them with --layer (often 'counts' or 'raw')."
    )

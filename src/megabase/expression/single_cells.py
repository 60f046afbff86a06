"""What `test` does for single cells: a warning, and tests of each cell type's sums."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from megabase.core.notices import journal, notify
from megabase.core.options import as_list
from megabase.expression.results import CELLS, RESULTS, DifferentialResult
from megabase.io.cells import is_cells
from megabase.runtime.analysis import current_call
from megabase.runtime.start import start_run
from megabase.stats.fdr import benjamini_hochberg
from megabase.study.each import EACH, OVERVIEW, run_each, stacked, write_overview
from megabase.study.matrix import Matrix, MatrixSource, load_matrix
from megabase.study.set_tests import SETS
from megabase.study.sheet import column_of, join_sheet

# What tells cells from bulk samples that happen to be in a single-cell format.
_FEWEST_CELLS, _DEEPEST_CELL, _MOST_DETECTED = 50, 100_000, 0.3


def mention_cells(
    source: MatrixSource, data: Matrix, sheet: pd.DataFrame, *, is_counted: bool
) -> None:
    """Warn if the samples look like single cells."""
    if len(data.samples) < _FEWEST_CELLS or CELLS in sheet:
        return
    are_cells = data.samples.str.contains("[ACGT]{12}").all()
    if not are_cells and any(map(is_cells, as_list(source))):
        are_cells = np.count_nonzero(data.values) < _MOST_DETECTED * data.values.size or (
            is_counted and np.median(data.values.sum(axis=0)) < _DEEPEST_CELL
        )
    if are_cells:
        notify(
            f"Warning: the {len(data.samples):,} samples look like single cells. The cells of one "
            "donor are not independent replicates, so p-values that compare donors will be far too "
            "small. Sum them first, as in: megabase expression pseudobulk CELLS --by "
            "donor,cell_type"
        )


def tests_of_each(
    test: Callable[..., DifferentialResult], column: str, contrasts: Sequence[str]
) -> DifferentialResult:
    """The current call of `test` for each value of a column, in one table."""
    arguments = current_call.get().arguments
    with start_run([RESULTS, SETS, EACH, OVERVIEW], contrast=contrasts) as run:
        with journal(quiet=True):  # Each run says it again.
            data = load_matrix(run, arguments["matrix"])
            sheet = join_sheet(run, data.samples, arguments["samples"], data.name)[1]
        del data
        column = column_of(sheet, column)
        results = run_each(run, test, sheet[column])
        table = _with_overall_fdr({level: own.table for level, own in results.items()}, column)
        run.write_table(RESULTS, table)
        of_sets = {level: own.sets for level, own in results.items() if own.sets is not None}
        if (sets := _with_overall_fdr(of_sets, column) if of_sets else None) is not None:
            run.write_table(SETS, sets)
        scope = (
            f"Each {column} has its own filter and fit, and fdr holds within it. fdr_overall holds "
            f"over all {len(results):,} together: use it for one list of findings."
        )
        notify(scope)
        run.summarise(significant=int((table["fdr"] <= arguments["fdr"]).sum()))
        write_overview(run, "Differential expression", column, results, scope)
        design = pd.concat([own.design for own in results.values()])
        return DifferentialResult(table, design, np.nan, np.nan, run.record, sets=sets)


def _with_overall_fdr(tables: dict[str, pd.DataFrame], column: str) -> pd.DataFrame:
    table = stacked(tables, column)
    by_contrast = table["pval"].groupby(table.get("contrast", np.zeros(len(table))))
    table["fdr_overall"] = by_contrast.transform(lambda p: benjamini_hochberg(p.to_numpy()))
    return table

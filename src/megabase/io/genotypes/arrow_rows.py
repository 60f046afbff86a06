"""Memory-mapped Arrow tables, and picking rows from them without copying the rest."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from megabase.core.arrays import Integers


def map_table(path: Path) -> pa.Table:
    """The table in an Arrow file. Its pages are read only when they are touched."""
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def take_rows(table: pa.Table, rows: Integers) -> pa.Table:
    """`table.take(rows)`, batch by batch: Arrow's own first joins all batches in memory."""
    if len(rows) == 0:
        return table.slice(0, 0)
    if (np.diff(rows) == 1).all():
        return table.slice(int(rows[0]), len(rows))
    order = np.argsort(rows, kind="stable")
    ascending = rows[order]
    pieces, start = [], 0
    for batch in table.to_batches():
        first, last = np.searchsorted(ascending, [start, start + len(batch)])
        if last > first:
            pieces.append(batch.take(ascending[first:last] - start))
        start += len(batch)
    return pa.Table.from_batches(pieces).take(np.argsort(order))

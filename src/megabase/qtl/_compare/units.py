"""One pass over some phenotypes' pairs: their meta-analysis, and the tests that are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from megabase.core.arrays import Array, Floats, Integers
from megabase.io.tables.parquet_folder import parquet_stream
from megabase.qtl._compare.evidence import Tests, normal_errors
from megabase.qtl._compare.joining import LABELS, Joined, Share, join_runs
from megabase.qtl.results import GENE_NAME
from megabase.qtl.scan.pair_files import PAIRS_FILE
from megabase.runtime.backend import Backend
from megabase.runtime.units import Part, join_tables
from megabase.stats.cauchy import CauchyMean
from megabase.stats.meta_analysis import fixed_z, meta_analyse
from megabase.stats.tails import LOG_10, normal_log_p

SHARED = "shared"


@dataclass(frozen=True)
class JoinUnit:
    name: str
    size: int
    number: int
    ids: tuple[str, ...]
    symbols: tuple[str | None, ...]
    """Those of the phenotypes' genes, or none."""
    shares: tuple[Share, ...]
    random_share: float
    seed: int
    with_meta: bool = True
    correlation: Floats | None = None

    def run(self, backend: Backend, part: Part) -> None:
        joined = join_runs(self.shares, backend)
        known = ~np.isnan(joined.beta)
        shared = known.sum(axis=1) > 1
        edges = np.searchsorted(joined.phenotype, np.arange(len(self.ids) + 1))
        windows = [slice(a, b) for a, b in pairwise(edges.tolist()) if a < b]
        for counts, own in zip(joined.counts, known.T, strict=True):
            counts.update({"pairs": int(own.sum()), SHARED: int((own & shared).sum())})
        part.save_values("counts", joined.counts)
        strongest = np.where(shared, np.fmin.reduce(joined.log_p, axis=1), np.nan)
        self._keep(part, "top", joined, _leads(strongest, windows)[0])
        draws = np.random.default_rng([self.seed, self.number]).random(len(shared))
        drawn = np.flatnonzero(shared & (draws < self.random_share))
        self._keep(part, "random", joined, drawn, draw=draws[drawn])
        rows, p = zip(*(_leads(own, windows, True) for own in joined.log_p.T), strict=True)
        runs = np.repeat(np.arange(len(rows)), [len(own) for own in rows])
        self._keep(part, "leads", joined, np.hstack(rows), run=runs, log_p=np.hstack(p))
        if self.with_meta:
            self._meta_analyse(part, joined, windows)

    def _labels(self, joined: Joined, rows: Integers) -> pa.Table:
        ids = pa.DictionaryArray.from_arrays(joined.phenotype[rows].astype(np.int32), self.ids)
        return joined.labels(rows).add_column(0, "phenotype_id", ids)

    def _frame(self, joined: Joined, rows: Integers) -> pd.DataFrame:
        labels = self._labels(joined, rows)
        text = {
            name: labels[name].cast(pa.string()).to_pylist() for name in ("phenotype_id", *LABELS)
        }
        return pd.DataFrame(text).astype({"pos": np.int64})

    def _keep(self, part: Part, name: str, joined: Joined, rows: Integers, **more: Array) -> None:
        part.save_table(name, self._frame(joined, rows).assign(**more))
        part.save_array(name, np.stack([joined.beta[rows], joined.se[rows], joined.log_p[rows]]))

    def _meta_analyse(self, part: Part, joined: Joined, windows: Sequence[slice]) -> None:
        meta = meta_analyse(joined.beta, joined.se, self.correlation)
        table = self._labels(joined, np.arange(len(joined.beta)))
        for name, values in meta.items():
            kind = np.int32 if name == "conditions" else np.float32
            table = table.append_column(
                name, pa.array(values if name.startswith("pval") else values.astype(kind))
            )
        if self.symbols:
            symbols = pa.array(self.symbols, pa.string()).dictionary_encode()
            table = table.append_column(GENE_NAME, symbols.take(joined.phenotype))
        with parquet_stream(part.folder / PAIRS_FILE, table.schema) as writer:
            writer.write_table(table)
        rows = _leads(-meta["neg_log10_pval_fixed"], windows)[0]
        # A window's best pair lies far in the tail, where Student's t must not pass for z.
        se = normal_errors(joined.beta, joined.se, joined.log_p)
        log_p = _leads(normal_log_p(fixed_z(joined.beta, se, self.correlation)), windows, True)[1]
        leads = self._frame(joined, rows).assign(
            **{name: own[rows] for name, own in meta.items()},
            num_var=np.array([own.stop - own.start for own in windows], np.int64),
            pval_acat=np.exp(log_p),
            neg_log10_pval_acat=np.abs(log_p) / LOG_10,
        )
        part.save_table("genes", leads)


def _leads(
    log_p: Floats, windows: Sequence[slice], combines: bool = False
) -> tuple[Integers, Floats]:
    """The best row of each window that has any, and if it `combines`, the log of ACAT's p-value."""
    rows, combined = [], []
    for window in windows:
        own = log_p[window]
        if len(known := np.flatnonzero(~np.isnan(own))):
            rows.append(window.start + known[own[known].argmin()])
            if combines:
                (mean := CauchyMean()).add(own[known])
                combined.append(mean.log_p())
    return np.array(rows, np.int64), np.array(combined)


def kept_tests(parts: Sequence[Part], name: str) -> Tests:
    beta, se, log_p = np.concatenate([part.array(name) for part in parts], axis=1)
    return Tests(join_tables(parts, name), beta, se, log_p, has_own_p=True)

"""The association kernel on a CPU: a walk along the linkage instead of a dense product."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import TypeVar

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.core.lazy import lazy
from megabase.kernels.association import walk
from megabase.kernels.association.interface import TILE, Block, Permutations, Phenotypes, Scan
from megabase.kernels.association.linkage import LOOKBACK, Plan, direct_steps, plan_walk
from megabase.kernels.association.repeats import share_pairs
from megabase.kernels.association.walk import LANES
from megabase.kernels.simd import aligned_zeros
from megabase.runtime.backend import Backend
from megabase.runtime.threads import thread_map

Result = TypeVar("Result")
_FLOAT64_VALUES = 1 << 17
_LEAST_ROWS = 32


class WalkBlock:
    """See `interface.Block`. Falls back on the dense product where the plan shows no gain."""

    def __init__(self, dosages: Floats, backend: Backend) -> None:
        self.dosages, self.backend = dosages, backend

    def products(self, columns: Floats, start: int, stop: int) -> Floats:
        result = np.empty((stop - start, columns.shape[1]))
        rows = max(_FLOAT64_VALUES // self.dosages.shape[1], _LEAST_ROWS)
        for first in range(0, len(result), rows):
            genotypes = self.dosages[start + first : min(start + first + rows, stop)]
            np.matmul(genotypes.astype(np.float64), columns, out=result[first : first + rows])
        return result

    def permutation_maxima(self, scans: Sequence[Scan], permutations: Permutations) -> Floats:
        plan = self._plan
        if plan is None:
            return self._dense.permutation_maxima(scans, permutations)
        tiles = len(permutations.tiles)
        r2 = np.empty((len(scans), tiles, TILE))
        shares = min(self.backend.threads, tiles)
        bounds = np.linspace(0, tiles, shares + 1).astype(int)

        def run(task: tuple[int, int]) -> None:
            self.backend.check_stop()
            scan, own = task[0], slice(bounds[task[1]], bounds[task[1] + 1])
            self._scan(plan, scans[scan], permutations.tiles[own], r2[scan, own])

        thread_map(run, product(range(len(scans)), range(shares)), self.backend.threads)
        return r2.reshape(len(scans), -1)[:, : permutations.count]

    def maxima(self, phenotypes: Phenotypes, scale: Floats) -> Floats:
        plan = self._plan
        if plan is None:
            return self._dense.maxima(phenotypes, scale)
        weights = _distinct_scale(plan, 0, scale)
        tiles = self._each_tile(
            plan, phenotypes, lambda table, _: walk.maxima(table, plan.steps, plan.slabs, weights)
        )
        return np.concatenate(tiles)[: phenotypes.count].astype(np.float64) ** 2

    def pairs_above(
        self, phenotypes: Phenotypes, scale: Floats, r2: Floats
    ) -> tuple[Integers, Integers]:
        plan = self._plan
        if plan is None:
            return self._dense.pairs_above(phenotypes, scale, r2)
        weights = _distinct_scale(plan, 0, scale)
        bar = np.concatenate([np.sqrt(r2), np.full(LANES, np.inf)]).astype(np.float32)

        def search(table: Floats, column: int) -> Integers:
            found = np.empty(len(weights) * LANES, dtype=np.int64)
            count = walk.pairs_above(table, plan.steps, plan.slabs, weights, bar[column:], found)
            return np.stack([found[:count] // LANES, found[:count] % LANES + column])

        distinct, columns = np.hstack(self._each_tile(plan, phenotypes, search))
        return share_pairs(plan.stand_in, scale, distinct, columns)

    @lazy
    def _plan(self) -> Plan | None:
        plan = plan_walk(self.dosages)
        if plan is not None:
            self.backend.record("association", "cpu")
        return plan

    @lazy
    def _dense(self) -> Block:
        from megabase.kernels.association.reference import DenseBlock

        return DenseBlock(self.dosages, self.backend)

    def _scan(self, plan: Plan, scan: Scan, orders: Integers, r2: Floats) -> None:
        weights = _distinct_scale(plan, scan.start, scan.scale)
        first, stop = np.searchsorted(plan.distinct, [scan.start, scan.stop])
        # Earlier variants that the window repeats or builds on are computed from the samples.
        needed = np.union1d(
            plan.parents[first : min(first + LOOKBACK, stop)], np.flatnonzero(weights[:first])
        )
        entry = needed[(needed >= 0) & (needed < first)]
        basis = scan.full_basis()
        onto, back = walk.panels(basis), walk.panels(-basis.T)
        walk.permutation_maxima(
            _table(plan),
            aligned_zeros((len(onto) * walk.PANEL_ROWS, LANES)),
            scan.values.astype(np.float32),
            orders,
            onto,
            back,
            direct_steps(self.dosages, plan, entry),
            weights[entry],
            plan.steps,
            plan.slabs,
            int(first),
            weights[first:stop],
            r2,
        )

    def _each_tile(
        self, plan: Plan, phenotypes: Phenotypes, reduce: Callable[[Floats, int], Result]
    ) -> list[Result]:
        samples, count = phenotypes.columns.shape

        def run(columns: Integers) -> list[Result]:
            table, results = _table(plan), []
            for column in columns:
                self.backend.check_stop()
                tile = phenotypes.columns[:, column : column + LANES]
                table[:samples, : tile.shape[1]] = tile
                results.append(reduce(table, int(column)))
            return results

        starts = np.arange(0, count, LANES)
        shares = np.array_split(starts, min(self.backend.threads, len(starts)))
        return [result for share in thread_map(run, shares, len(shares)) for result in share]


def _table(plan: Plan) -> Floats:
    return aligned_zeros((plan.table_rows + walk.PANEL_ROWS, LANES))


def _distinct_scale(plan: Plan, start: int, scale: Floats) -> Floats:
    """Each distinct variant's scale: 0 unless it stands in for a tested variant."""
    weights = np.zeros(len(plan.distinct), dtype=np.float32)
    tested = np.flatnonzero(scale)
    weights[plan.stand_in[start + tested]] = scale[tested]
    return weights

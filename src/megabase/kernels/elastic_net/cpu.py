"""Penalty paths with warm starts and the strong rule (Tibshirani et al. 2012).

Only a working set is iterated on. One product for all outputs then checks every other feature.
"""

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.kernels.elastic_net import loops
from megabase.kernels.elastic_net.interface import COX, FAMILIES, Problem, Solution
from megabase.runtime.backend import Backend

_LEAST_L1_RATIO = 1e-3
_FIRST_ENTRANTS = 200


class _WorkingSet:
    """Coefficients at flat positions in features × outputs, behind the intercepts."""

    def __init__(self, problem: Problem, tolerance: float) -> None:
        response = problem.response
        self.problem, self.tolerance, self.outputs = problem, tolerance, len(response.values)
        self.response = (
            FAMILIES.index(response.family),
            np.array(response.values, np.float64, order="C"),
            np.array(response.weights, np.float64, order="C"),
            np.array(response.events, np.bool_),
            np.argsort(response.values[0], kind="stable"),
        )
        self.variances = response.variances()
        self.positions = np.arange(problem.free * self.outputs)
        self.beta = np.zeros(self.outputs + len(self.positions))
        self.taken = np.zeros(len(problem.features) * self.outputs, np.bool_)
        self.taken[self.positions] = True
        self.gradient = np.zeros(response.values.shape)
        self.columns = np.ones((1, problem.features.shape[1]))
        self.slots, self.filled = np.zeros(len(problem.features), np.int64), 1
        self.descend(np.zeros(self.outputs))

    def _gather(self, rows: Integers) -> Integers:
        """Where these features lie in `columns`, into which each is copied once, as float64."""
        new = np.unique(rows[self.slots[rows] == 0])
        stop = self.filled + len(new)
        if stop > len(self.columns):
            grown = np.empty((min(2 * stop, 1 + len(self.slots)), self.columns.shape[1]))
            grown[: self.filled] = self.columns[: self.filled]
            self.columns = grown
        self.columns[self.filled : stop] = self.problem.features[new]
        self.slots[new], self.filled = np.arange(self.filled, stop), stop
        return self.slots[rows]

    def descend(self, penalty: Floats) -> None:
        problem, count = self.problem, self.outputs
        rows, outputs = np.divmod(self.positions, count)
        slots = np.concatenate([np.zeros(count, np.int64), self._gather(rows)])
        outputs = np.concatenate([np.arange(count), outputs])
        lasso = penalty[outputs] * problem.l1_ratio
        ridge = penalty[outputs] - lasso
        free = count * (1 + problem.free)
        lasso[:free], ridge[:count], ridge[count:free] = 0, 0, problem.free_ridge
        working = (self.columns, slots, outputs, lasso, ridge, self.variances)
        self.converged = loops.descend(
            self.response, working, self.beta, self.gradient, self.tolerance
        )
        self.slopes = problem.features @ self.gradient.T.astype(problem.features.dtype)

    def admit(self, limits: Floats) -> bool:
        """Add the steepest of the coordinates above the limits. Returns whether there were any."""
        new = loops.exceeding(self.slopes, limits, self.taken)
        room = max(_FIRST_ENTRANTS * self.outputs, len(self.positions))
        if len(new) > room:
            excess = (
                np.abs(self.slopes.ravel()[new]) / np.maximum(limits, 1e-30)[new % self.outputs]
            )
            new = np.sort(new[np.argpartition(-excess, room)[:room]])
        self.taken[new] = True
        self.positions = np.concatenate([self.positions, new])
        self.beta = np.concatenate([self.beta, np.zeros(len(new))])
        return len(new) > 0

    def prune(self) -> None:
        kept = self.beta != 0
        kept[: self.outputs * (1 + self.problem.free)] = True
        self.taken[self.positions] = kept[self.outputs :]
        self.positions, self.beta = self.positions[kept[self.outputs :]], self.beta[kept]

    def solution(self) -> Solution:
        rows, at = np.unique(self.positions // self.outputs, return_inverse=True)
        coefficients = np.zeros((len(rows), self.outputs))
        coefficients[at, self.positions % self.outputs] = self.beta[self.outputs :]
        # Cox's likelihood has no intercept; fitting one only improves the Newton steps.
        intercepts = self.beta[: self.outputs] * (self.problem.response.family != COX)
        return Solution(rows, coefficients, intercepts, self.converged)


def largest_penalty(problem: Problem) -> Floats:
    """For each output, the least penalty at which every penalised coefficient is 0."""
    slopes = np.abs(_WorkingSet(problem, 1e-12).slopes[problem.free :])
    steepest = slopes.max(axis=0, initial=1e-12).astype(np.float64)
    if problem.response.family == "multinomial":
        steepest[:] = steepest.max()
    # A little more, so that rounding cannot admit a feature at the first step.
    return np.asarray(1.0001 * steepest / max(problem.l1_ratio, _LEAST_L1_RATIO))


def solve_path(
    problem: Problem, penalties: Floats, tolerance: float, backend: Backend
) -> list[Solution]:
    """The solution at each of the falling penalties (steps × outputs)."""
    working = _WorkingSet(problem, tolerance)
    solutions, previous = [], penalties[0]
    for penalty in penalties:
        backend.check_stop()
        working.admit(problem.l1_ratio * np.maximum(2 * penalty - previous, penalty / 2))
        working.descend(penalty)
        while working.admit(problem.l1_ratio * penalty):
            working.descend(penalty)
        working.prune()
        solutions.append(working.solution())
        previous = penalty
    return solutions

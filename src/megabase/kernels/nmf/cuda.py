"""The Poisson kernel for a GPU: six launches an iteration, replayed from a CUDA graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from megabase.core.arrays import Booleans, Floats
from megabase.core.errors import ResourceError
from megabase.kernels.graphs import Repeater
from megabase.kernels.nmf.cuda_matrices import WIDTHS, DenseMatrix, SparseMatrix, fill, padded
from megabase.kernels.nmf.cuda_programs import CONSTANTS, total_factor, update_factor
from megabase.kernels.nmf.divergence import divergences
from megabase.kernels.nmf.interface import Factors, Matrix, Model, Solver
from megabase.kernels.nmf.reference import TorchSolver
from megabase.kernels.transfers import Lane, upload
from megabase.runtime.backend import Backend

TOLERANCE = 1e-5
_W, _H = 0, 1
_CELLS, _WARPS = 2048, 8
# One program adds up a part from each of these, so a small factor is spread over few of them.
_FEW_PROGRAMS, _MANY_PROGRAMS, _BLOCKS_EACH = 64, 528, 8


class _Fit:
    """A `Solver` for one padded width and kind of model. Lists hold w's tensor, then h's."""

    def __init__(
        self, matrix: DenseMatrix | SparseMatrix, width: int, model: Model, backend: Backend
    ) -> None:
        def zeros(*shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=backend.device)

        self.matrix, self.sign, self.moving = matrix, matrix.sign(model), bool(model.momentum)
        self.state = [zeros(padded(x), width, dtype=torch.float32) for x in matrix.shape[::-1]]
        self.plain = [torch.zeros_like(x) for x in self.state] if self.moving else self.state
        self.shares = [
            x.new_empty((1 + abs(self.sign), matrix.splits(side, width), *x.shape))
            for side, x in enumerate(self.state)
        ]
        for shares, rows in zip(self.shares, matrix.shape[::-1], strict=True):
            shares[:, :, rows:].zero_()  # The sparse kernel leaves the padding out.
        self.model, self.status, self.lambdas = zeros(len(CONSTANTS)), zeros(3), zeros(width)
        self.totals = zeros(2, 3, width)
        self.parts = self.totals.new_empty((_MANY_PROGRAMS, 3, width))
        self.of_both, self.of_h = (Repeater("nmf launches", backend) for _ in range(2))

    def suits(self, width: int, model: Model) -> bool:
        wanted = width, self.matrix.sign(model), bool(model.momentum)
        return wanted == (len(self.lambdas), self.sign, self.moving)

    def load(self, factors: Factors, model: Model) -> None:
        """The arrays may also be tensors on the device."""
        self.count, settled = len(factors.relevance), factors.settled()
        arrays = [factors.w, factors.h, *([settled.w, settled.h] if self.moving else [])]
        for target, array in zip(self.state + self.plain, arrays, strict=False):
            fill(target.zero_()[:, : self.count], array)
        fill(self.model, np.array([getattr(model, name) for name in CONSTANTS], np.float64))
        fill(self.lambdas.fill_(model.b / model.c), factors.relevance)
        self.totals[_W, 0] = self.state[_W].sum(0, dtype=torch.float64)

    def advance(self, iterations: int, tolerance: float) -> tuple[int, float]:
        self._start(tolerance)
        self.of_both.repeat(self._step, iterations)
        change, done, _ = self.status.tolist()
        return int(done), change

    def advance_h(self, iterations: int) -> None:
        self._start(0.0)
        self.of_h.repeat(self._step_h, iterations)

    def relevance(self) -> Floats:
        return self.lambdas[: self.count].cpu().numpy().copy()

    def factors(self) -> Factors:
        w, h = (x.cpu().numpy() for x in self.unpadded(self.state))
        plain = [x.cpu().numpy() for x in self.unpadded(self.plain) if self.moving]
        return Factors(w, h, self.relevance(), *plain)

    def select(self, kept: Booleans) -> Factors:
        """As `factors().select(kept)`, but the arrays stay on the device."""
        columns = upload(np.flatnonzero(kept), self.lambdas.device, torch.int64)
        pairs = (self.state, self.plain) if self.moving else (self.state,)
        arrays: list[Matrix] = [x[:, columns] for pair in pairs for x in self.unpadded(pair)]
        arrays.insert(2, self.lambdas[columns])
        return Factors(*arrays)

    def unpadded(self, pair: list[Tensor]) -> list[Tensor]:
        """Copies, since `load` clears the tensors that they come from."""
        sizes = zip(pair, self.matrix.shape[::-1], strict=True)
        return [x[:rows, : self.count].clone() for x, rows in sizes]

    def _start(self, tolerance: float) -> None:
        for cell, value in zip(self.status, (torch.inf, 0, tolerance), strict=True):
            cell.fill_(value)

    def _step(self) -> None:
        self._total(_H, self._update(_H, self.state[_W]))
        self._total(_W, self._update(_W, self.plain[_H]))

    def _step_h(self) -> None:
        self._update(_H, self.state[_W])

    def _update(self, side: int, other: Tensor) -> int:
        """Returns how many parts of the factor's totals were written."""
        own, shares = self.state[side], self.shares[side]
        self.matrix.terms(side, own, other, self.model, shares)
        blocks = own.numel() // _CELLS
        programs = min(blocks, max(_FEW_PROGRAMS, min(blocks // _BLOCKS_EACH, _MANY_PROGRAMS)))
        tensors = (own, self.plain[side], shares[0], shares[-1], *self._small())
        sizes = (blocks, shares.shape[1], self.sign)
        update_factor[programs,](*tensors, side, *sizes, **self._shape())
        return programs

    def _total(self, side: int, parts: int) -> None:
        total_factor[1,](*self._small(), side, parts, **self._shape())

    def _small(self) -> tuple[Tensor, ...]:
        return self.model, self.status, self.lambdas, self.totals, self.parts

    def _shape(self) -> dict[str, int]:
        width = len(self.lambdas)
        return {"WIDTH": width, "ROWS": _CELLS // width, "num_warps": _WARPS}


class TritonSolver:
    """A `DeviceSolver`. While a fit has more components than the kernels hold, PyTorch runs it.

    Each solver has a lane of its own, so restarts in several threads share the card.
    """

    def __init__(self, values: Matrix, held_out: Matrix | None, backend: Backend) -> None:
        self._values, self._held_out, self._backend = values, held_out, backend
        self._kind = SparseMatrix if sparse.issparse(values) else DenseMatrix
        self._lane = Lane(backend.torch_device())
        self._fit: _Fit | TorchSolver

    def load(self, factors: Factors, model: Model) -> None:
        width = next((x for x in WIDTHS if x >= len(factors.relevance)), None)
        with self._working():
            self._fit = self._suited(getattr(self, "_fit", None), width, model)
            self._fit.load(factors, model)

    def _suited(self, old: object, width: int | None, model: Model) -> _Fit | TorchSolver:
        """The old solver if it will do, so that its matrix and its graph are made only once."""
        inputs, backend = (self._values, self._held_out), self._backend
        if width is None:
            return old if isinstance(old, TorchSolver) else TorchSolver(*inputs, backend)
        backend.record("nmf", "triton")
        if not isinstance(old, _Fit):
            return _Fit(self._kind(*inputs, backend.torch_device()), width, model, backend)
        return old if old.suits(width, model) else _Fit(old.matrix, width, model, backend)

    def advance(self, iterations: int, tolerance: float) -> tuple[int, float]:
        with self._working():
            return self._fit.advance(iterations, tolerance)

    def advance_h(self, iterations: int) -> None:
        with self._working():
            self._fit.advance_h(iterations)

    def relevance(self) -> Floats:
        with self._working():
            return self._fit.relevance()

    def factors(self) -> Factors:
        with self._working():
            return self._fit.factors()

    def keep(self, kept: Booleans, model: Model) -> None:
        with self._working():
            fit = self._fit
            self.load(
                fit.select(kept) if isinstance(fit, _Fit) else fit.factors().select(kept), model
            )

    def divergences(self, model: Model) -> tuple[float, float]:
        if isinstance(self._fit, TorchSolver):
            return divergences(self._values, self._held_out, self.factors().settled(), model)
        with self._working():
            w, h = self._fit.unpadded(self._fit.plain)
            seen, hidden = self._fit.matrix.divergences(w.double(), h, model).tolist()
        return seen, hidden

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with self._lane.entered():
                yield
        except torch.OutOfMemoryError:
            samples, features = self._values.shape
            raise ResourceError(
                f"{self._backend.device} has no room for a fit of {samples:,} × {features:,}. Use "
                "fewer components, --kernels reference (which holds the matrix once, not twice), "
                "or --device cpu."
            ) from None


def self_check(backend: Backend) -> float:
    """The largest relative error of any entry, against float64, over the compiled versions.

    The interpreter is slow and has no versions, so it is given the narrowest only.
    """
    random = np.random.default_rng(0)
    values = random.poisson(random.gamma(0.5, 8, (21, 45))).astype(np.float32)
    held_out = random.random(values.shape) < 0.2
    simple = Model(gaussian=False, l2_w=False, l2_h=True, phi=1.0, b=3.0, c=60.0)
    cases = [
        (values, None, simple),
        (values, held_out, replace(simple, dispersion=0.05, sparsity=0.5, momentum=0.5)),
        (sparse.csr_array(values), sparse.csr_array(held_out), simple),
    ]
    exact, errors = Backend(precision="double", threads=backend.threads), []
    for matrix, mask, model in cases:
        for width in WIDTHS[: 1 if backend.on_cpu else None]:
            w, h = (random.uniform(0.1, 1, (rows, width - 3)) for rows in values.shape[::-1])
            start = Factors(w, h, w.sum(axis=0) / 10)
            solvers = TritonSolver(matrix, mask, backend), TorchSolver(matrix, mask, exact)
            ours, expected = (
                _iterated(x, start, model, 1 if backend.on_cpu else 2) for x in solvers
            )
            errors.append(np.abs(ours / expected - 1).max())
    return float(np.max(errors))


def _iterated(solver: Solver, start: Factors, model: Model, iterations: int) -> Floats:
    """On a GPU the second iteration comes from a graph."""
    solver.load(start, model)
    solver.advance(iterations, 0.0)
    end = solver.factors()
    return np.concatenate([end.w.ravel(), end.h.ravel(), end.relevance])

"""Elastic-net penalty paths of linear, logistic and Cox regression."""

from collections.abc import Sequence

from megabase.core.arrays import Floats
from megabase.kernels.elastic_net.interface import Problem, Response, Solution
from megabase.kernels.spaces import uses_torch
from megabase.runtime.backend import Backend

__all__ = ["Problem", "Response", "Solution", "solve_paths"]


def solve_paths(
    problems: Sequence[Problem], penalties: Sequence[Floats], tolerance: float, backend: Backend
) -> list[list[Solution]]:
    """Each problem's solution at each of its penalties (steps × outputs, falling).

    The problems share their family, outputs and number of steps. `tolerance` bounds the gain in
    the objective, relative to the response's variance, that one more coordinate step would bring.
    """
    backend.record("elastic_net", "reference" if uses_torch(backend) else "cpu")
    if uses_torch(backend):
        from megabase.kernels.elastic_net import reference

        return reference.solve_paths(problems, penalties, tolerance, backend)
    from megabase.kernels.elastic_net import cpu

    return [
        cpu.solve_path(problem, own, tolerance, backend)
        for problem, own in zip(problems, penalties, strict=True)
    ]

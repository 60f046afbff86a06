"""Lloyd's iterations of k-means."""

from collections.abc import Callable
from typing import Any, TypeAlias

from megabase.core.arrays import Integers
from megabase.kernels.spaces import uses_torch
from megabase.runtime.backend import Backend

__all__ = ["Lloyd", "lloyd_for"]

Lloyd: TypeAlias = Callable[[Any, Any, float, int], Integers]
"""(points, starting centres, tolerance, most iterations) to each point's cluster.

The arrays are in the backend's space. It stops once the centres' squared moves add up to no more
than the tolerance. A cluster that empties keeps its centre.
"""


def lloyd_for(backend: Backend) -> Lloyd:
    if uses_torch(backend):
        from megabase.kernels.kmeans import reference

        return reference.lloyd
    from megabase.kernels.kmeans import cpu

    return cpu.lloyd

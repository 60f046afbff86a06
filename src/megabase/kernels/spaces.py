"""Where a computation's arrays live, for code that is the same in NumPy and PyTorch.

Such code is written once. On a CPU it runs in NumPy, which spares PyTorch's import.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from megabase.core.arrays import Array
from megabase.runtime.backend import Backend
from megabase.runtime.threads import limit_threads, thread_map

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Space:
    library: Any
    """numpy or torch."""
    device: Any = None

    def put(self, array: Array, dtype: type = np.float64) -> Any:
        """The array on the device. It may share the argument's memory, so do not write to it."""
        if self.device is None:
            return np.asarray(array, dtype)
        return self.library.as_tensor(np.require(array, dtype, ["C", "W"]), device=self.device)

    def get(self, array: Any) -> Array:
        return np.asarray(array if self.device is None else array.cpu())


def uses_torch(backend: Backend) -> bool:
    return not backend.on_cpu or backend.kernels == "reference"


def space_for(backend: Backend, kernel: str) -> Space:
    """The space that the backend asks for, noted in the run's record under the kernel's name."""
    backend.record(kernel, "reference" if uses_torch(backend) else "cpu")
    if not uses_torch(backend):
        return Space(np)
    import torch

    return Space(torch, backend.torch_device())


def product_type(backend: Backend) -> type:
    """The float type of large products."""
    return np.float32 if backend.precision == "single" else np.float64


def spans(count: int, step: int) -> list[slice]:
    """Slices of at most `step` (and at least 1) that cover `count` items."""
    step = max(step, 1)
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def side_by_side(
    function: Callable[[Item], Result], items: Iterable[Item], backend: Backend
) -> list[Result]:
    """Results in order. On a CPU each thread takes an item, and BLAS gets no threads of its own."""
    listed = list(items)
    if uses_torch(backend) or min(backend.threads, len(listed)) <= 1:
        return [function(item) for item in listed]
    with limit_threads(1):
        return thread_map(function, listed, backend.threads)

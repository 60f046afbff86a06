"""Holding BLAS and PyTorch to a number of threads, and putting them back afterwards."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

_torch_default: list[int] = []


def set_torch_threads(count: int) -> None:
    """Import PyTorch and hold the calling thread's operations to `count` threads."""
    import torch

    current = torch.get_num_threads()
    if not _torch_default:
        _torch_default.append(current)
    if current != count:
        torch.set_num_threads(count)


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Limit the numerical libraries inside the block, PyTorch even if it is imported there."""
    before = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None
    if before is not None:
        set_torch_threads(count)
    try:
        with threadpool_limits(count, user_api="blas"):
            yield
    finally:
        if before is not None or _torch_default:
            sys.modules["torch"].set_num_threads(before or _torch_default[0])


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    """Results in order, from up to `threads` threads; for functions that release the GIL."""
    listed = list(items)
    if threads == 1 or len(listed) <= 1:
        return [function(item) for item in listed]
    with ThreadPoolExecutor(min(threads, len(listed))) as pool:
        return list(pool.map(function, listed))

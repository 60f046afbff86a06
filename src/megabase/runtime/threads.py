"""Holding BLAS, Arrow and PyTorch to a number of threads, and putting them back afterwards."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import TypeVar

import pyarrow as pa
from threadpoolctl import ThreadpoolController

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


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """The search reads the process's memory map, and only an import can add to what it finds."""
    return ThreadpoolController()


class _Limits:
    """The limits in force. Runs in several threads overlap, and the last to end puts all back."""

    def __init__(self) -> None:
        self._lock, self._stack = threading.Lock(), ExitStack()
        self._counts: dict[object, int] = {}

    @contextmanager
    def held(self, count: int) -> Iterator[None]:
        key = object()
        with self._lock:
            self._counts[key] = count
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                del self._counts[key]
                self._apply()

    def _apply(self) -> None:
        self._stack.close()
        if self._counts:
            *_, count = self._counts.values()
            self._stack.enter_context(
                _libraries(len(sys.modules)).limit(limits=count, user_api="blas")
            )
            self._stack.callback(pa.set_cpu_count, pa.cpu_count())
            pa.set_cpu_count(count)
            if "torch" in sys.modules:
                set_torch_threads(count)
        elif _torch_default:
            sys.modules["torch"].set_num_threads(_torch_default.pop())


limit_threads = _Limits().held
"""Limit the numerical libraries inside the block, PyTorch even if it is imported there."""


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    """Results in order, from up to `threads` threads; for functions that release the GIL."""
    listed = list(items)
    if threads == 1 or len(listed) <= 1:
        return [function(item) for item in listed]
    with ThreadPoolExecutor(min(threads, len(listed))) as pool:
        return list(pool.map(function, listed))

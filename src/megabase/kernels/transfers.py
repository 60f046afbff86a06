"""Moving arrays to a device, and living within its memory."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from megabase.core.arrays import Array
from megabase.core.errors import ResourceError

Result = TypeVar("Result")
_PINNED_BYTES = 32 << 20
_of_thread = threading.local()


def upload(array: Array, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A copy on the device. On a GPU it goes through pinned memory, and the host does not wait."""
    if device.type != "cuda":
        return torch.from_numpy(np.array(array, order="C")).to(device, dtype)
    result = torch.empty(array.shape, dtype=dtype, device=device)
    # PyTorch keeps its pinned buffers for good, so a large array goes in pieces.
    rows = max(_PINNED_BYTES * len(array) // max(result.nbytes, 1), 1)
    for first in range(0, len(array), rows):
        piece = array[first : first + rows]
        staged = torch.empty(piece.shape, dtype=dtype, pin_memory=True)
        staged.numpy()[...] = piece
        result[first : first + rows].copy_(staged, non_blocking=True)
    return result


def free_bytes(device: torch.device) -> int | None:
    """Device memory that PyTorch could still use; None where the host's budget is what counts."""
    if device.type != "cuda":
        return None
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


class Lane:
    """One computation's queue on the device. Copies in one lane overlap the products of another."""

    def __init__(self, device: torch.device) -> None:
        # One stream for each thread, because cached memory and workspaces belong to a stream.
        streams: dict[torch.device, torch.cuda.Stream] = vars(_of_thread).setdefault("streams", {})
        if device.type == "cuda" and device not in streams:
            streams[device] = torch.cuda.Stream(device)
        self._stream = streams.get(device)

    @contextmanager
    def entered(self) -> Iterator[None]:
        if self._stream is None:
            yield
        else:
            with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
                yield

    def wait(self) -> None:
        """Needed before another lane may read what this one wrote."""
        if self._stream is not None:
            self._stream.synchronize()

    def attempt(self, work: Callable[[], Result], shrink: Callable[[], bool]) -> Result:
        """`retrying`, in this lane."""
        with self.entered():
            return retrying(work, shrink)


def retrying(work: Callable[[], Result], shrink: Callable[[], bool]) -> Result:
    """Do the work, and again after each `shrink` while the device's memory runs out."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            if not shrink():
                raise ResourceError(
                    "The GPU is out of memory even with the smallest tiles. Free it of other "
                    "work, lower --memory or --threads, or use --device cpu."
                ) from None
        torch.cuda.empty_cache()

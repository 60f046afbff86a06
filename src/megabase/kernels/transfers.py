"""Moving arrays to a device, and living within its memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from megabase.core.arrays import Array
from megabase.core.errors import ResourceError

Result = TypeVar("Result")


def upload(array: Array, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A copy on the device. On a GPU it goes through pinned memory, and the host does not wait."""
    if device.type != "cuda":
        return torch.from_numpy(np.array(array, order="C")).to(device, dtype)
    staged = torch.empty(array.shape, dtype=dtype, pin_memory=True)
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def free_bytes(device: torch.device) -> int | None:
    """Device memory that PyTorch could still use; None where the host's budget is what counts."""
    if device.type != "cuda":
        return None
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


class Lane:
    """One computation's queue on the device. Copies in one lane overlap the products of another."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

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
        """Do the work, and again after each `shrink` while the device's memory runs out."""
        while True:
            try:
                with self.entered():
                    return work()
            except torch.OutOfMemoryError:
                if not shrink():
                    raise ResourceError(
                        "The GPU is out of memory even with the smallest tiles. Free it of other "
                        "work, lower --memory or --threads, or use --device cpu."
                    ) from None
            torch.cuda.empty_cache()

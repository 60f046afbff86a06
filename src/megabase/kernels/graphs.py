"""CUDA graphs, for iterations so short that launching them is most of their time."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from megabase.runtime.backend import Backend

_capturing = threading.Lock()


def on_device(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the thread's current GPU, wherever the tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


class Repeater:
    """Repeats one step, from a CUDA graph if it can be captured and by plain launches if not."""

    def __init__(self, name: str, backend: Backend) -> None:
        self._name, self._backend = name, backend
        self._may_capture = backend.device.startswith("cuda")
        self._graph: torch.cuda.CUDAGraph | None = None

    def repeat(self, step: Callable[[], None], times: int) -> None:
        """`step` must always launch the same work on the same tensors, and allocate nothing."""
        if self._may_capture and times > 1:
            self._may_capture = False
            step()  # Compiles and loads the kernels, which a capture does not allow.
            times -= 1
            try:
                self._graph = _capture(step, self._backend.device)
                self._backend.record(self._name, "CUDA graph")
            except RuntimeError as failure:
                reason = str(failure).strip().partition("\n")[0][:200]
                self._backend.record(self._name, f"one by one, as no graph was captured: {reason}")
        for _ in range(times):
            if self._graph is None:
                step()
            else:
                self._graph.replay()


def _capture(step: Callable[[], None], device: str) -> torch.cuda.CUDAGraph:
    """Record the step without running it, while other threads go on using the GPU."""
    graph = torch.cuda.CUDAGraph()
    with _capturing, torch.cuda.stream(_capture_stream(device)):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
    return graph


@cache
def _capture_stream(device: str) -> torch.cuda.Stream:
    # PyTorch deals streams from one pool for each priority, so no lane can be given this one.
    return torch.cuda.Stream(device, priority=-1)

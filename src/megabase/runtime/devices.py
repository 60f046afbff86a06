"""Finding the device. PyTorch takes a second to import, so a machine without a GPU is spared it."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from megabase.core.errors import ResourceError, plural


def gpu_count() -> int:
    """How many GPUs PyTorch can use."""
    if "torch" not in sys.modules and not _has_gpu_driver():
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def resolve_device(requested: str) -> str:
    """'cpu' or 'cuda:N' for a --device value. A device that is absent is an error."""
    if requested == "cpu":
        return "cpu"
    count = gpu_count()
    if requested == "auto":
        return "cuda:0" if count else "cpu"
    index = int(requested.partition(":")[2] or 0)
    if index >= count:
        raise ResourceError(
            f"--device {requested} was asked for, but PyTorch finds {plural(count, 'GPU')}. "
            "Check the driver and that PyTorch is a CUDA build, or use --device cpu."
        )
    return f"cuda:{index}"


@contextmanager
def true_float32(device: str) -> Iterator[None]:
    """Keep TF32, which some containers switch on for everyone, out of float32 products."""
    if device == "cpu":
        yield
        return
    import torch

    try:
        before = torch.get_float32_matmul_precision()
    except RuntimeError:  # The caller set it by back end, which this function cannot tell.
        before = "high"
    if before != "highest":
        torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        if before != "highest":
            torch.set_float32_matmul_precision(before)


def device_name(device: str) -> str:
    """The model of the processor or card, for the run record."""
    if device != "cpu":
        import torch

        return torch.cuda.get_device_name(device)
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    return next((line.split(":")[1].strip() for line in lines if "model name" in line), "CPU")


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's driver, which PyTorch also calls cuda
    return True

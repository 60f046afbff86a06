"""The gate in front of every Triton kernel.

On its first use on a device, a kernel is run on a small case beside its reference. After a
mismatch, a compile error or an old card, the run goes on with plain PyTorch and says why.
"""

import os
import threading
from importlib import import_module
from importlib.util import find_spec

from megabase.runtime.backend import FALLBACK, Backend

# Each module has `self_check(backend) -> float`, the error on a small case, and its `TOLERANCE`.
TRITON_KERNELS = {
    "association": "megabase.kernels.association.cuda",
    "nmf": "megabase.kernels.nmf.cuda",
    "panda": "megabase.kernels.panda.cuda",
}
_OLDEST_CARD = (8, 0)
_obstacles: dict[tuple[str, str], str | None] = {}
_checking = threading.Lock()


def is_interpreted() -> bool:
    """Whether Triton's interpreter runs the kernels on the CPU, which is how they are tested."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def use_triton(kernel: str, backend: Backend) -> bool:
    """Whether to take the kernel's Triton version. A fallback is recorded with its reason."""
    wanted = backend.kernels == "auto" and backend.precision == "single"
    if not wanted or (backend.on_cpu and not is_interpreted()):
        return False
    reason = obstacle(kernel, backend.device)
    if reason is not None:
        backend.record(kernel, f"{FALLBACK}{reason}")
    return reason is None


def obstacle(kernel: str, device: str) -> str | None:
    """Why the kernel's Triton version cannot be used on the device; None if it can."""
    with _checking:
        if (kernel, device) not in _obstacles:
            _obstacles[kernel, device] = _find_obstacle(kernel, device)
        return _obstacles[kernel, device]


def _find_obstacle(kernel: str, device: str) -> str | None:
    import torch

    if find_spec("triton") is None:
        return "Triton is not installed"
    if device != "cpu" and (card := torch.cuda.get_device_capability(device)) < _OLDEST_CARD:
        return f"the card has compute capability {card[0]}.{card[1]}, and the kernels need 8.0"
    try:
        module = import_module(TRITON_KERNELS[kernel])
        error = module.self_check(Backend(device, threads=torch.get_num_threads()))
    except Exception as failure:  # noqa: BLE001 - a compiler or driver can raise anything
        lines = str(failure).strip().splitlines() or [""]
        return f"its check failed with {type(failure).__name__}: {lines[-1][:200]}"
    if not error <= module.TOLERANCE:
        return (
            f"it differs from its reference by {error:.1e}, where {module.TOLERANCE:.0e} is allowed"
        )
    return None

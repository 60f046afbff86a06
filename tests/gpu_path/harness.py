"""Three ways to check GPU code without a GPU: interpret it, compile it, run it on fake tensors."""

import atexit
import json
import os
import re
import subprocess
import sys
import tempfile
import traceback
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

from tests.gpu_path.races import register_races

SHARED_MEMORY = {75: 64 << 10, 80: 163 << 10, 86: 99 << 10, 90: 227 << 10}
"""The most that one block may use, by compute capability."""
CARDS = (80, 90)
FAKE_DEVICE = "meta"


def interpreted(function, *arguments):
    """Call a module-level function under Triton's interpreter, and return its result.

    Triton picks the interpreter when it is imported, so the call is made in another process, which
    all calls share. Arguments and result travel as JSON; paths become strings.
    """
    worker = _worker()
    request = [function.__module__, function.__name__, arguments]
    worker.stdin.write(json.dumps(request, default=str) + "\n")
    worker.stdin.flush()
    line = worker.stdout.readline()
    if not line:
        _worker.cache_clear()
        pytest.fail(f"The interpreter's process ended with status {worker.wait()}.")
    result, failure = json.loads(line)
    if failure:
        pytest.fail(failure, pytrace=False)
    return result


@cache
def _worker():
    worker = subprocess.Popen(
        [sys.executable, "-m", "tests.gpu_path.harness"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(worker.communicate)
    return worker


def _serve():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a check prints must not be taken for a reply.
    for line in sys.stdin:
        module, name, arguments = json.loads(line)
        try:
            function = getattr(import_module(module), name)
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.filterwarnings("ignore", module=r"triton\.")
                reply = json.dumps([function(*arguments), None], default=lambda x: x.tolist())
        except (Exception, pytest.fail.Exception):  # noqa: BLE001 - the caller fails with it
            reply = json.dumps([None, traceback.format_exc()])
        print(reply, file=replies, flush=True)


def poisoned():
    """While this holds, `new_empty` gives NaN, so a cell that no kernel wrote shows in results."""
    import torch

    original = torch.Tensor.new_empty

    def new_empty(tensor, *size, **options):
        empty = original(tensor, *size, **options)
        return empty.fill_(torch.nan) if empty.is_floating_point() else empty

    return mock.patch.object(torch.Tensor, "new_empty", new_empty)


@dataclass(frozen=True)
class Compiled:
    name: str
    ptx: str
    shared: int
    """Bytes of shared memory."""
    registers: int
    spilled: int
    """Bytes of a thread's values that found no room in its registers."""

    @property
    def matrix_instructions(self):
        """The distinct tensor-core instructions, such as 'mma.sync.aligned.m16n8k16...f16.f32'."""
        return set(re.findall(r"\b(?:wgmma\.mma_async|mma\.sync)\.\S+", self.ptx))


def compile_kernel(kernel, signature, constants, card, *, attributes=None, **options):
    """Compile for a compute capability such as 90, and fail beyond its shared memory or on a race.

    `signature` maps arguments to types such as '*fp32' and 'i32'; `options` are `num_warps` etc.
    """
    import triton
    from triton import knobs
    from triton.compiler import ASTSource

    types = {name: signature.get(name, "constexpr") for name in kernel.arg_names}
    if card not in CARDS:
        options["ptx_options"] = "--Ofast-compile=max"
    source = ASTSource(kernel, types, constants, attributes)
    binary = triton.compile(source, target=_target(card), options=options)
    shared = binary.metadata.shared
    assert shared <= SHARED_MEMORY[card], f"{binary.name} needs {shared} bytes on sm_{card}"
    ptx, cubin = binary.asm["ptx"], binary.asm["cubin"]
    if "wgmma" in ptx:
        races = register_races(_read_with(knobs.nvidia.nvdisasm.path, "--print-code", cubin))
        assert not races, f"{binary.name} has a register race on sm_{card}: {races[:3]}"
    usage = _read_with(knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin)
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return Compiled(binary.name, ptx, shared, registers, spilled)


def _target(card):
    from triton.backends.compiler import GPUTarget

    return GPUTarget("cuda", card, 32)


@cache  # Many launches come to one version.
def _read_with(tool, option, cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [tool, option, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@dataclass(frozen=True)
class Launch:
    kernel: object
    arguments: tuple
    keywords: dict

    def compile(self, card):
        """What a card would compile for this launch, specialised to its sizes and alignments."""
        from triton.compiler import make_backend
        from triton.runtime.jit import create_function_from_signature

        kernel, backend = self.kernel, make_backend(_target(card))
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        bound = bind(*self.arguments, **self.keywords)
        _, signature, constants, attributes = kernel._pack_args(backend, self.keywords, *bound)
        options = {k: v for k, v in self.keywords.items() if k not in kernel.arg_names}
        return compile_kernel(kernel, signature, constants, card, attributes=attributes, **options)


def compile_for_sm_75(launches):
    """The names of the kernels, of which each is compiled in one version.

    Triton spells out every product for such a card, which is slow, and the gate never uses them.
    """
    first = {launch.kernel: launch for launch in reversed(launches)}.values()
    versions = [launch.compile(75) for launch in first]
    assert not any(version.matrix_instructions for version in versions), "Lower the gate's limit."
    return sorted(version.name for version in versions)


@dataclass(frozen=True)
class _Pointer:
    dtype: object
    offset: int

    def data_ptr(self):
        return self.offset


@contextmanager
def recorded_launches():
    """Yields a list that gets each distinct launch, in place of running it.

    Under `fake_tensors`, an engine can so be driven at full size. A host tensor fails the launch.
    """
    import torch
    from triton.runtime.jit import JITFunction

    launches = []

    def describe(value):
        if not isinstance(value, torch.Tensor):
            return value
        assert value.device.type == FAKE_DEVICE, "A kernel was given a tensor on the host."
        return _Pointer(value.dtype, value.storage_offset() * value.element_size() % 16)

    def record(kernel, *arguments, grid, warmup, **keywords):
        if not callable(grid):
            assert min(grid) > 0 and grid[0] < 2**31 and max(grid[1:], default=1) < 2**16, grid
        named = {name: describe(value) for name, value in keywords.items()}
        launch = Launch(kernel, tuple(map(describe, arguments)), named)
        if launch not in launches:
            launches.append(launch)

    with mock.patch.object(JITFunction, "run", record):
        yield launches


@contextmanager
def fake_tensors(*, uploads=True):
    """Tensors on `FAKE_DEVICE` stand for a GPU's: they have shapes but no values.

    An operation fails if it mixes them with host tensors, or if it would wait for the device: to
    read a value, to learn a shape or to copy to the host. Without `uploads`, so does a copy from
    the host, which also waits. Host tensors stay real.
    """
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    aten = torch.ops.aten
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

    class Strict(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            kwargs = kwargs or {}
            tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
            fake = [x for x in tensors if x.is_meta]
            host = [x for x in tensors if not x.is_meta and x.ndim > 0]
            if operation is aten._to_copy.default:
                to_fake = torch.device(kwargs.get("device") or args[0].device).type == FAKE_DEVICE
                assert to_fake or not fake, "A copy to the host waits for the device."
                assert uploads or fake or not to_fake, "A copy from the host."
            elif operation is aten.copy_.default:
                assert args[0].is_meta or not fake, "A copy to the host waits for the device."
                assert uploads or not (fake and host), "A copy from the host."
            elif fake and operation in (aten.index.Tensor, aten.index_put_.default):
                masks = [x for x in args[1] if x is not None and x.dtype == torch.bool]
                assert not masks, "Indexing by a mask waits for the device."
                assert args[0].is_meta, "A host tensor is indexed by one on the device."
                assert all(x.is_meta or x.ndim == 0 for x in args[2:3]), "Values on the host."
                assert uploads or not host, "Indices are copied from the host."
            elif fake:
                assert not host, f"{operation} mixes devices."
                assert not waiting & set(operation.tags), f"{operation} waits for the device."
            return operation(*args, **kwargs)

    with Strict():
        yield


if __name__ == "__main__":
    _serve()

"""Treating subnormal numbers as zero. Intel's processors are many times slower on them."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from megabase.kernels.compiling import compiled

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# Bits of the MXCSR register: flush results to zero, and read operands as zero.
_FLUSH = 0x8040


def _register(builder: Any, instruction: str, slot: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.x86.sse.{instruction}"
    )
    builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])


def _swap_bits(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slot = cgutils.alloca_once(builder, cgutils.int32_t)
        _register(builder, "stmxcsr", slot)
        before, mask = builder.load(slot), cgutils.int32_t(_FLUSH)
        builder.store(builder.or_(builder.and_(before, builder.not_(mask)), args[0]), slot)
        _register(builder, "ldmxcsr", slot)
        return builder.and_(before, mask)

    return types.int32(types.int32), generate


_swap: Any = intrinsic(_swap_bits)


@compiled
def _set_flushing(bits: int) -> int:
    """Set this thread's two bits, and return what they were."""
    before: int = _swap(bits)
    return before


@contextmanager
def flushed() -> Iterator[None]:
    """Flush in this thread, and then give the caller its own setting back. Only x86 needs it."""
    if not _IS_X86:
        yield
        return
    before = _set_flushing(_FLUSH)
    try:
        yield
    finally:
        _set_flushing(before)

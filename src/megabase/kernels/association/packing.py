"""Hard calls at two bits each, for the trip to the device."""

from typing import NamedTuple

import numpy as np

from megabase.core.arrays import Floats, Integers
from megabase.kernels.compiling import compiled, compiled_sums

CALLS_PER_WORD = 16
FILLED = 3
"""The code of a call that was missing."""


class Packed(NamedTuple):
    words: Integers
    """variants × words, int32; the first sample is in the lowest bits."""
    fills: Floats
    """Each variant's imputed value, and 0 if it has none."""


def pack(dosages: Floats, padded_samples: int) -> Packed | None:
    """None unless each variant holds only 0, 1, 2 and at most one other value."""
    words = np.zeros((len(dosages), padded_samples // CALLS_PER_WORD), dtype=np.uint32)
    fills = np.zeros(len(dosages), dtype=np.float32)
    return Packed(words.view(np.int32), fills) if _pack(dosages, words, fills) else None


@compiled
def _pack(dosages: Floats, words: Integers, fills: Floats) -> bool:
    codes = np.zeros(words.shape[1] * CALLS_PER_WORD, dtype=np.uint32)
    for variant in range(len(dosages)):
        row = dosages[variant]
        if _encode(row, codes):
            for sample in range(len(row)):
                if codes[sample] == FILLED:
                    if fills[variant] != 0 and fills[variant] != row[sample]:
                        return False
                    fills[variant] = row[sample]
        for word in range(words.shape[1]):
            bits = np.uint32(0)
            for call in range(CALLS_PER_WORD):
                bits |= np.uint32(codes[word * CALLS_PER_WORD + call] << np.uint32(2 * call))
            words[variant, word] = bits
    return True


@compiled_sums
def _encode(row: Floats, codes: Integers) -> int:
    filled = 0
    for sample in range(len(row)):
        whole = np.int32(row[sample])
        is_call = np.float32(whole) == row[sample] and 0 <= whole <= 2
        codes[sample] = whole if is_call else FILLED
        filled += not is_call
    return filled

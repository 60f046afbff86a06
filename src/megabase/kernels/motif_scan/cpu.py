"""The motif scan on a CPU, through an index of the sequence.

Each position is filed under the 8 bases that start there, with the 12 on either side packed
beside them in one 64-bit context. A matrix lays its 8 most selective columns over that key, and
visits only the keys from which its threshold can still be reached: about one in a hundred. There,
six lookups of four bases each score the flanks. No hit is lost, since all bounds are upper bounds.
"""

import numpy as np

from megabase.core.arrays import Array, Integers
from megabase.kernels.compiling import compiled, compiled_inline
from megabase.runtime.backend import Backend

_KEY, _FLANK = 8, 12
_CONTEXT = _KEY + 2 * _FLANK
_KEYS = 4**_KEY


def scan(
    bases: Array, scores: Integers, widths: Integers, thresholds: Integers, backend: Backend
) -> Integers:
    index = _index(bases)
    found = np.empty((len(bases), 2), np.int32)
    hits = [np.empty((0, 3), np.int64)]
    for matrix, (width, threshold) in enumerate(zip(widths, thresholds, strict=True)):
        backend.check_stop()
        count = _search(bases, *index, scores[matrix, :width], int(threshold), found)
        hits.append(np.column_stack([np.full(count, matrix), found[:count]]))
    return np.concatenate(hits)


@compiled
def _index(bases: Array) -> tuple[Integers, Integers, Integers]:
    """Where each key's entries begin, and the entries' positions and contexts."""
    contexts = np.empty(len(bases), np.int64)
    ends = np.zeros(_KEYS + 1, np.int64)
    context, ahead = 0, _KEY + _FLANK - 1
    for position in range(-ahead, len(bases)):
        base = bases[position + ahead] & 3 if position + ahead < len(bases) else 0
        context = context << 2 | base
        if position >= 0 and bases[position] < 4:
            contexts[position] = context
            ends[(context >> 2 * _FLANK & _KEYS - 1) + 1] += 1
    begins = np.cumsum(ends)
    ends[:] = begins
    positions, filed = np.empty(begins[-1], np.int32), np.empty(begins[-1], np.int64)
    for position in range(len(bases)):
        if bases[position] < 4:
            key = contexts[position] >> 2 * _FLANK & _KEYS - 1
            positions[ends[key]], filed[ends[key]] = position, contexts[position]
            ends[key] += 1
    return begins, positions, filed


@compiled
def _shortfall_tables(scores: Integers) -> tuple[int, int, Integers]:
    """The key's first column, the best score, and what each byte of a context loses of it."""
    width = len(scores)
    losses = np.empty((width, 4), np.int32)
    best = 0
    for column in range(width):
        top = max(scores[column, 0], scores[column, 1], scores[column, 2], scores[column, 3])
        best += top
        for base in range(4):
            losses[column, base] = top - scores[column, base]
    anchor, most = 0, -1
    for first in range(max(width - _KEY, 0) + 1):
        lost = 0
        for column in range(first, min(first + _KEY, width)):
            for base in range(4):
                lost += losses[column, base]
        if lost > most:
            anchor, most = first, lost
    tables = np.zeros((_CONTEXT // 4, 256), np.int32)
    for place in range(_CONTEXT):
        column = anchor - _FLANK + place
        if 0 <= column < width:
            for byte in range(256):
                tables[place // 4, byte] += losses[column, byte >> 2 * (3 - place % 4) & 3]
    return anchor, best, tables


@compiled
def _search(
    bases: Array,
    begins: Integers,
    positions: Integers,
    contexts: Integers,
    scores: Integers,
    threshold: int,
    found: Integers,
) -> int:
    """Put the starts and scores of one matrix's hits in `found`, and return their number."""
    anchor, best, tables = _shortfall_tables(scores)
    count = 0
    for high in range(256):
        if tables[3, high] > best - threshold:
            continue
        for low in range(256):
            spare = best - threshold - tables[3, high] - tables[4, low]
            if spare < 0:
                continue
            key = high << 8 | low
            for entry in range(np.uint64(begins[key]), np.uint64(begins[key + 1])):
                if _flank_shortfall(tables, contexts[entry]) <= spare:
                    start = positions[entry] - anchor
                    score = _word_score(bases, start, scores, threshold - 1)
                    if score >= threshold:
                        found[count, 0], found[count, 1] = start, score
                        count += 1
    return count


@compiled_inline
def _flank_shortfall(tables: Integers, context: int) -> int:
    total = 0
    for byte in range(_FLANK // 4):
        total += tables[byte, context >> 56 - 8 * byte & 255]
        total += tables[7 - byte, context >> 8 * byte & 255]
    return total


@compiled_inline
def _word_score(bases: Array, start: int, scores: Integers, otherwise: int) -> int:
    """The whole word's score, or `otherwise` if it runs off the end or has an unknown base."""
    if start < 0 or start + len(scores) > len(bases):
        return otherwise
    total = 0
    for column in range(len(scores)):
        if bases[start + column] > 3:
            return otherwise
        total += scores[column, bases[start + column]]
    return total

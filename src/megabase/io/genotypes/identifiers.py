"""Variant IDs: made where they are absent, and made unique where they repeat."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from megabase.core.arrays import Array, Integers
from megabase.io.genotypes.arrow_rows import take_rows

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], dtype=np.uint64)


def fill_absent_ids(variants: pa.Table) -> tuple[pa.Table, int]:
    """Name the variants whose ID is '.' or empty chrom:pos:ref:alt, and count them."""
    absent = pc.is_in(variants["variant_id"], pa.array([".", ""]))
    count = pc.sum(absent).as_py() or 0
    if count:
        parts = [variants[name].cast(pa.string()) for name in ("chrom", "pos", "ref", "alt")]
        made = pc.binary_join_element_wise(*parts, ":")
        variants = with_ids(variants, pc.if_else(absent, made, variants["variant_id"]))
    return variants, count


def with_ids(variants: pa.Table, ids: pa.Array) -> pa.Table:
    """The same variants under other IDs."""
    return variants.set_column(variants.schema.get_field_index("variant_id"), "variant_id", ids)


def hash_ids(ids: pa.StringArray) -> Array:
    """A 64-bit hash of each ID, so that repeats among millions are found without the strings."""
    _, offset_buffer, text_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[ids.offset : ids.offset + len(ids) + 1]
    text = np.frombuffer(text_buffer, np.uint8)[offsets[0] : offsets[-1]]
    padded = np.concatenate([text, np.zeros(8, np.uint8)])
    word_at = np.ndarray(len(text) + 1, "<u8", padded, strides=(1,))
    starts, left = offsets[:-1] - offsets[0], np.diff(offsets)
    hashes = np.zeros(len(ids), np.uint64)
    active = np.arange(len(ids))
    while len(active):
        mixed = (hashes[active] ^ (word_at[starts] & _LOW_BYTES[np.minimum(left, 8)])) * _MIXER
        hashes[active] = mixed ^ (mixed >> np.uint64(32))
        longer = left > 8
        active, starts, left = active[longer], starts[longer] + 8, left[longer] - 8
    return hashes


def rename_repeats(variants: pa.Table, hashes: Array) -> tuple[Integers, pa.Array]:
    """The rows (ascending) whose ID is shared, and a unique ID for each.

    Every holder of a shared ID becomes ID:ref:alt, so that none passes for the original. Those
    that are still alike get #2, #3 ... in order of position.
    """
    ascending = np.sort(hashes)
    shared = ascending[1:][ascending[1:] == ascending[:-1]]
    if len(shared) == 0:
        return np.empty(0, np.int64), pa.array([], pa.string())
    rows = np.flatnonzero(
        shared[np.minimum(np.searchsorted(shared, hashes), len(shared) - 1)] == hashes
    )
    suspects = take_rows(variants, rows).to_pandas()
    suspects["row"] = rows
    repeats = suspects[suspects["variant_id"].duplicated(keep=False)].sort_values(
        ["chrom", "pos", "ref", "alt"], kind="stable"
    )
    wanted = [
        f"{name.removesuffix(f':{ref}:{alt}')}:{ref}:{alt}"
        for name, ref, alt in zip(
            repeats["variant_id"], repeats["ref"], repeats["alt"], strict=True
        )
    ]
    ids = variants["variant_id"]
    may_clash = pc.or_(pc.is_in(ids, pa.array(wanted, pa.string())), pc.match_substring(ids, "#"))
    taken = set(ids.filter(may_clash).to_pylist()) - set(repeats["variant_id"])
    rows = repeats["row"].to_numpy()
    return np.sort(rows), pa.array(_numbered(wanted, taken), pa.string()).take(np.argsort(rows))


def _numbered(names: list[str], taken: set[str]) -> list[str]:
    unique, last_number = [], dict[str, int]()
    for name in names:
        candidate = name
        while candidate in taken:
            last_number[name] = last_number.get(name, 1) + 1
            candidate = f"{name}#{last_number[name]}"
        taken.add(candidate)
        unique.append(candidate)
    return unique

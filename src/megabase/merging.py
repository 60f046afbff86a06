"""Joining the shards of any analysis."""

import os
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, Unpack

import megabase
from megabase.core.errors import require
from megabase.runtime.options import RunOptions
from megabase.runtime.shards import Shards, merging


def merge(shards: Sequence[str | os.PathLike[str]], **options: Unpack[RunOptions]) -> Any:
    """Finish a run from the folders of all its shards, and return that analysis's result.

    The inputs, the analysis's options, the seed and the precision are those of the shards.
    """
    opened = Shards.open([Path(shard) for shard in shards])
    record = opened.records[0]
    inputs = {name: entry["path"] for name, entry in record["inputs"].items()}
    require(None not in inputs.values(), "These shards were run on data in memory, not on files.")
    analysis = attrgetter(record["command"].replace(" ", "."))(megabase)
    settings = {**options, "seed": record["seed"], "precision": record["precision"]}
    token = merging.set(opened)
    try:
        return analysis(**inputs, **record["parameters"], **settings)
    finally:
        merging.reset(token)

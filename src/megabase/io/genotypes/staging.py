"""What a format's reader hands over, and the names of the files staged from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from megabase.core.errors import InputError, examples, plural

Encoding = Literal["plink calls", "plink dosages", "blocks"]

MANIFEST_FILE = "manifest.json"
VARIANTS_FILE = "variants.arrow"
LOCATIONS_FILE = "locations.bin"
VARIANT_SCHEMA = pa.schema(
    [
        ("variant_id", pa.string()),
        ("chrom", pa.string()),
        ("pos", pa.int64()),
        ("ref", pa.string()),
        ("alt", pa.string()),
    ]
)
# Where a variant's values lie: the record of the genotype file, and which ALT allele (from 1).
LOCATED_SCHEMA = pa.schema([*VARIANT_SCHEMA, ("record", pa.uint32()), ("allele", pa.uint8())])
LOCATION_TYPE = np.dtype([("record", "<u4"), ("allele", "u1")])


@dataclass
class Staging:
    """The folder that a reader fills, and the notices to give whenever that folder is used."""

    folder: Path
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Staged:
    """What a reader found out besides the variants."""

    samples: list[str]
    encoding: Encoding


def check_samples(samples: Sequence[str], source: object) -> None:
    """Refuse a sample list that is empty or cannot be joined by ID."""
    if not samples:
        raise InputError(f"{source} names no samples. Give a file that holds genotypes.")
    repeated = [name for name, count in Counter(samples).items() if count > 1]
    if repeated:
        raise InputError(
            f"{source} repeats {plural(len(repeated), 'sample ID')}: {examples(repeated)}. "
            "Samples are joined by ID, so rename or remove the repeats "
            "(plink2 --update-ids, bcftools reheader --samples)."
        )

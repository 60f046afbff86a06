"""Gene sets in GMT format, and plain lists of genes."""

import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from megabase.core.errors import require
from megabase.io.splitting import split
from megabase.io.tables import as_path
from megabase.io.text import file_kind, read_lines

GeneSets: TypeAlias = str | os.PathLike[str] | Mapping[str, Iterable[str]]


def read_gene_sets(source: GeneSets) -> dict[str, list[str]]:
    """Each set's distinct genes. A GMT line has a name, a description and the genes, with tabs."""
    if isinstance(source, Mapping):
        return {str(name): list(dict.fromkeys(map(str, genes))) for name, genes in source.items()}
    path = as_path(source, "gene sets")
    require(file_kind(path) == "text", f"{path} is not text. Give a GMT file.")
    sets: dict[str, list[str]] = {}
    for number, line in read_lines(path):
        if not line.strip() or line.startswith("#"):
            continue
        cells = split(line, "\t")
        require(
            len(cells) > 1 and cells[0] != "",
            f"{path}, line {number}: not a gene set. A GMT line has a name, a description and the "
            "genes, separated by tabs.",
        )
        genes = [gene for gene in dict.fromkeys(cells[2:]) if gene]
        require(
            set(sets.setdefault(cells[0], genes)) == set(genes),
            f"{path}, line {number}: another set is already named {cells[0]!r}. Rename one.",
        )
    require(any(sets.values()), f"{path} has no gene sets. Give a GMT file.")
    return sets


def read_gene_list(source: str | os.PathLike[str] | Iterable[str]) -> list[str]:
    """The distinct genes at the start of a file's lines."""
    if isinstance(source, str | os.PathLike):
        path = as_path(source, "gene list")
        require(file_kind(path) == "text", f"{path} is not text. Give one gene on each line.")
        lines = (line.replace(",", "\t") for _, line in read_lines(path))
        source = [split(line, "\t")[0] for line in lines if not line.startswith("#")]
    return [gene for gene in dict.fromkeys(map(str, source)) if gene]

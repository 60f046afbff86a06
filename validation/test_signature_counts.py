"""Channel counts against SigProfilerMatrixGenerator's and SignatureAnalyzer's: exactly equal."""

from itertools import product

import pytest

from megabase import signatures
from megabase.signatures.catalog import collapse, read_counts

WITH_GENOME = product(("mcf10a", "human38"), ("vcf", "maf"), ("sbs96", "sbs1536", "dbs78", "id83"))


def check(result, path):
    expected = read_counts(path).reindex(columns=result.counts.columns, fill_value=0)
    differing = int((result.counts != expected).sum().sum())
    print(f"{path.name}: {result.counts.sum().sum():,} mutations, {differing} counts differ")
    assert differing == 0


@pytest.mark.parametrize(("name", "kind", "channels"), list(WITH_GENOME))
def test_with_a_genome(data, name, kind, channels):
    stem = data / "signatures" / "variants" / name
    result = signatures.count(
        f"{stem}.{kind}.gz", genome=f"{stem}.fa.gz", channels=channels, quiet=True
    )
    check(result, stem.with_name(f"{name}.expected_{channels}.tsv.gz"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tcga_lusc", "sbs96_all"),
        ("tcga_lusc", "sbs96_isolated"),
        ("tcga_lusc", "sbs1536_all"),
        ("luad", "dbs78"),
    ],
)
def test_without_a_genome(data, name, expected):
    folder, (channels, _, rule) = data / "signatures" / "variants", expected.partition("_")
    result = signatures.count(
        folder / f"{name}.maf.gz", channels=channels, isolated=rule == "isolated", quiet=True
    )
    check(result, folder / f"{name}.expected_{expected}.tsv.gz")


def test_pcawgs_composite_collapses_to_its_sbs96(data):
    composite, expected = (
        read_counts(data / "signatures" / f"pcawg_{name}.tsv.gz")
        for name in ("composite1697", "sbs96")
    )
    assert collapse(composite, expected.index).equals(expected)

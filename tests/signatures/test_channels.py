import numpy as np
import pandas as pd
import pytest

from megabase.core.errors import InputError
from megabase.signatures.catalog import collapse, match_catalog, read_catalog, read_counts
from megabase.signatures.channels import DBS78, ID83, SBS96, SBS1536, canonical_channels
from megabase.signatures.opportunities import TRINUCLEOTIDES, genome_weights, read_opportunities

SPELLINGS = {
    "A[C>T]G": ["CTAG", "C>T_at_ACG", "C[G>A]T", "a[c>t]g"],
    "A[T>G]G": ["TGAG", "ACCT", "C[A>C]T"],
    "CA[T>G]GA": ["TGCAGA", "T>G_at_CATGA"],
    "AC>CA": ["AC_CA", "GT>TG"],
    "CG>TT": ["CG_AA"],
    "TA>GT": ["TA_AC"],
    "1:Del:C:0": ["DEL_C_1_0", "Cdel1"],
    "1:Del:T:5": ["DEL_T_1_5+", "Tdel6+"],
    "1:Ins:T:5": ["INS_T_1_5+", "Tins5+"],
    "2:Del:R:1": ["DEL_repeats_2_1", "2del2"],
    "5:Ins:R:0": ["INS_repeats_5+_0", "5+ins0"],
    "5:Del:M:5": ["DEL_MH_5+_5+", "5+delm5+"],
    "INS4": [],
}


def spectra(channels):
    values = np.random.default_rng(0).dirichlet(np.full(len(channels), 0.3), 3).T
    return pd.DataFrame(values, list(channels), ["A", "B", "C"])


@pytest.mark.parametrize("channel", SPELLINGS)
def test_every_spelling(channel):
    for label in (channel, *SPELLINGS[channel]):
        assert canonical_channels([label]) == [channel]


def test_families_have_their_sizes_and_keep_their_names():
    for family, size in ((SBS96, 96), (SBS1536, 1536), (DBS78, 78), (ID83, 83)):
        assert len(family) == size
        assert canonical_channels(family) == list(family)


def test_genes_are_not_channels():
    assert canonical_channels(["TP53", "GATA", "KRAS"]) is None


@pytest.mark.parametrize("label", ["A[C>C]A", "AC>AT", "2:Del:M:3", "Total", "T[G>T]T"])
def test_an_impossible_or_repeated_label_is_named(label):
    with pytest.raises(InputError) as error:
        canonical_channels([*SBS96, label])
    assert label in str(error.value)


@pytest.mark.parametrize(
    ("channels", "split"),
    [
        (SBS96, lambda c: {"Type": c}),
        (SBS96, lambda c: {"Type": c[2:5], "SubType": c[0] + c[2] + c[6]}),
        (SBS96, lambda c: {"Type": c[2:5], "Trinucleotide": c[0] + c[2] + c[6], "Label": c}),
        (DBS78, lambda c: {"Ref": c[:2], "Var": c[3:]}),
        (ID83[:5], lambda c: {"Type": "DEL", "Subtype": "C", "Size": "1", "Repeat": c[-1]}),
    ],
)
def test_download_formats_in_any_order(tmp_path, channels, split):
    expected = spectra(channels)
    table = pd.DataFrame(map(split, channels), expected.index).join(3 * expected)
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "catalog.csv", index=False)
    pd.testing.assert_frame_equal(read_catalog(tmp_path / "catalog.csv"), expected)


@pytest.mark.parametrize(("value", "word"), [(-1, "negative"), (np.nan, "missing")])
def test_bad_counts_are_located(value, word):
    counts = spectra(SBS96)
    counts.loc["A[C>G]T", "B"] = value
    with pytest.raises(InputError, match=rf"A\[C>G\]T.*'B'.*{word}"):
        read_counts(counts)


def test_a_composite_is_matched_in_the_catalogues_channels():
    composite = spectra(SBS1536 + DBS78 + ID83)
    sums = pd.DataFrame(
        {c: composite[[r[1:-1] == c for r in composite.index]].sum() for c in SBS96}
    ).T
    pd.testing.assert_frame_equal(collapse(composite, SBS96), sums)
    for catalog in (sums, composite.loc[list(ID83)]):
        matches = match_catalog(composite, catalog[["C", "A"]], threshold=0.999)
        assert list(matches["match"]) == ["A", "", "C"]
    with pytest.raises(InputError, match="another kind"):
        match_catalog(sums, spectra(DBS78))


def test_opportunities_from_a_genome_and_from_a_table(tmp_path):
    text = "".join(np.random.default_rng(0).choice(list("ACGTN"), 6000))
    (tmp_path / "genome.fa").write_text(f">chr1\n{text}\n")
    (tmp_path / "target.bed").write_text("1\t10\t2000\n1\t1500\t3000\n")
    words = pd.Series([text[i : i + 3] for i in range(len(text) - 2)])
    table = pd.DataFrame({"exome": words[9:2999].value_counts(), "genome": words.value_counts()})
    table = table[~table.index.str.contains("N")]
    found = read_opportunities(genome=tmp_path / "genome.fa", regions=tmp_path / "target.bed")
    assert list(found.index) == TRINUCLEOTIDES
    np.testing.assert_array_equal(found, read_opportunities(table))
    shares = table.loc[["ACG", "CGT"]].sum() / table.sum()
    ratio = shares["genome"] / shares["exome"]
    weights = genome_weights(pd.Index(["A[C>T]G", "TA[C>A]GC", "AC>CA"]), found)
    np.testing.assert_allclose(weights, [ratio, ratio, 1])

"""The tables of a colocalisation, from the units' parts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import examples, plural
from megabase.core.notices import note_dropped, notify
from megabase.io.genotypes import GenotypeStore
from megabase.io.gwas.spool import Spool
from megabase.qtl._coloc.harmonising import LEFT_OUT, USED, Fate
from megabase.qtl._coloc.matching import MatchedLocus
from megabase.qtl._coloc.pair_unit import POSTERIORS
from megabase.qtl._coloc.trait import GwasTrait
from megabase.qtl.scan.study import Study
from megabase.runtime.units import Part, join_tables
from megabase.stats.tails import LOG_10, normal_log_p

TEST_COLUMNS = (
    *("phenotype_id", "method", *POSTERIORS, "locus_id", "num_var"),
    *("best_variant", "best_variant_pp", "direction", "qtl_neg_log10_pval", "gwas_neg_log10_pval"),
    *("qtl_cs_id", "gwas_cs_id", "qtl_lead", "gwas_lead", "qtl_overlap", "gwas_overlap"),
    *("p12", "least_p12"),
)
_HARMONISED_COLUMNS = (
    *("line", "gwas_id", "chrom", "pos", "effect_allele", "other_allele", "fate", "locus_id"),
    *("variant_id", "ref", "alt", "beta", "se", "z", "neg_log10_pval", "gwas_af", "af"),
    *("z_expected", "pip", "cs_id"),
)
_LOCUS_COLUMNS = (
    *("locus_id", "chrom", "first", "last", "lead_pos", "lead_neg_log10_pval", "lead_fate"),
    *("num_rows", "num_var", "suspect_signs", "credible_sets", "converged", "phenotypes"),
    *("best_phenotype_id", "best_pp_h4"),
)


def neg_log10_p(z: Floats) -> Floats:
    return np.asarray(np.abs(normal_log_p(z)) / LOG_10)


def _named(store: GenotypeStore, variants: pd.Series) -> pd.DataFrame:
    """The IDs and alleles of variant rows, and NaN for a row that is negative or NaN."""
    known = variants[variants >= 0]
    return store.variants(known.to_numpy(np.int64)).set_axis(known.index).reindex(variants.index)


def tests_table(study: Study, parts: Sequence[Part], loci: Sequence[MatchedLocus]) -> pd.DataFrame:
    """With the columns of coloc.tsv, and the numbers `phenotype`, `gwas_locus` and `variant`."""
    numbers = ["gwas_locus", "phenotype"]
    rows = join_tables(parts, "tests").reindex(columns=[*numbers, "gwas_size", *TEST_COLUMNS])
    rows = rows.sort_values([*numbers, "method", "qtl_cs_id", "gwas_cs_id"], ignore_index=True)
    rows["variant"] = rows["best_variant"]
    for name in ("best_variant", "qtl_lead", "gwas_lead"):
        rows[name] = _named(study.genotypes.store, rows[name])["variant_id"]
    rows["phenotype_id"] = study.phenotypes.index[rows["phenotype"].to_numpy(np.int64)]
    rows["locus_id"] = [loci[number].locus.name for number in rows["gwas_locus"]]
    rows["gwas_neg_log10_pval"] = neg_log10_p(rows["gwas_size"].to_numpy(np.float64))
    whole = dict.fromkeys(("qtl_cs_id", "gwas_cs_id", "direction"), "Int64")
    return study.with_gene_names(rows.astype(whole))


def harmonised_pieces(
    store: GenotypeStore, trait: GwasTrait, loci: Sequence[MatchedLocus], parts: Sequence[Part]
) -> Iterator[pd.DataFrame]:
    """harmonised.tsv, a locus at a time. Effects and frequencies are those of the ALT allele."""
    if not loci:
        yield pd.DataFrame(columns=list(_HARMONISED_COLUMNS))
    for locus, part in zip(loci, parts, strict=True):
        rows = part.table("rows")
        turn = rows["turn"].where(rows["turn"] != 0).astype(float)
        z = rows["z"] * turn * (1 if trait.is_signed else np.nan)
        yield (
            _described(rows)
            .join(_named(store, rows["variant"])[["variant_id", "ref", "alt"]])
            .assign(locus_id=locus.locus.name, z=z, cs_id=rows["cs_id"].astype("Int64"))
            .assign(
                beta=z * rows["se"], gwas_af=rows["eaf"].where(turn > 0, 1 + rows["eaf"] * turn)
            )
            .loc[:, list(_HARMONISED_COLUMNS)]
        )


def outside_pieces(spool: Spool, loci: Sequence[MatchedLocus]) -> Iterator[pd.DataFrame]:
    """The rest of harmonised.tsv."""
    for chunk in spool.outside([own.locus.keys for own in loci]):
        rows = _described(spool.labelled(chunk)).assign(fate=Fate.OUTSIDE_LOCI.value)
        yield rows.drop(columns="z").reindex(columns=list(_HARMONISED_COLUMNS))


def read_harmonised(path: Path) -> pd.DataFrame:
    texts = ("gwas_id", "chrom", "effect_allele", "other_allele", "variant_id", "ref", "alt")
    types = dict.fromkeys((*texts, "locus_id"), "str") | {"cs_id": "Int64"}
    return pd.read_csv(path, sep="\t", dtype=types, keep_default_na=False, na_values=["NA"])


def _described(rows: pd.DataFrame) -> pd.DataFrame:
    texts = rows[["id", "effect_allele", "other_allele"]].rename(columns={"id": "gwas_id"})
    return rows.assign(**texts.where(texts != ""), neg_log10_pval=neg_log10_p(rows["z"].to_numpy()))


def loci_table(
    loci: Sequence[MatchedLocus], parts: Sequence[Part], tests: pd.DataFrame
) -> tuple[pd.DataFrame, Counter[str]]:
    """A row for each locus, and how many of their variants have each fate."""
    described, fates = [], Counter[str]()
    by_locus = dict(iter(tests.dropna(subset="pp_h4").groupby("gwas_locus")))
    for matched, part in zip(loci, parts, strict=True):
        rows, locus = part.table("rows"), matched.locus
        fates.update(counts := Counter(rows["fate"]))
        lead, own = rows.loc[rows["z"].abs().idxmax()], by_locus.get(locus.number, tests[:0])
        best = own.loc[own["pp_h4"].idxmax(), ["phenotype_id", "pp_h4"]] if len(own) else [None] * 2
        described.append(
            (
                *(locus.name, matched.chrom, locus.first, locus.last),
                *(lead["pos"], float(neg_log10_p(lead["z"])), lead["fate"], len(rows)),
                *(sum(counts[fate] for fate in USED), counts[Fate.SUSPECT_SIGN]),
                *(len(part.values("sets")), part.values("fit")["converged"]),
                *(own["phenotype"].nunique(), *best),
            )
        )
    return pd.DataFrame(described, columns=list(_LOCUS_COLUMNS)), fates


def mention_findings(loci: pd.DataFrame, fates: Counter[str], keeps_suspects: bool) -> None:
    """Tell what was left out, and at which loci the results need care."""
    for fate, reason in LEFT_OUT.items():
        note_dropped("GWAS variant", reason, [], count=fates[fate])
    if count := fates[Fate.UNKNOWN_STRAND]:
        notify(f"SuSiE leaves out {plural(count, 'A/T or C/G variant')} of unknown strand.")
    if count := fates[Fate.SUSPECT_SIGN]:
        notify(
            f"Neighbours in LD contradict the sign of {plural(count, 'variant')}, at "
            f"{examples(loci.loc[loci['suspect_signs'] > 0, 'locus_id'])}: see suspect_sign in "
            "harmonised.tsv. "
            + ("This creates false credible sets." if keeps_suspects else "SuSiE leaves such out.")
        )
    tested = loci[loci["phenotypes"] > 0]
    if len(lost := tested.loc[~tested["lead_fate"].isin(USED), "locus_id"]):
        notify(
            f"The GWAS's strongest variant cannot be used at {examples(lost)} (see lead_fate in "
            "loci.tsv). Unless a close proxy can, the results there are not reliable."
        )
    if len(unsettled := loci.loc[~loci["converged"].astype(bool), "locus_id"]):
        notify(
            f"SuSiE did not converge on the GWAS at {examples(unsettled)}. Its LD is probably not "
            "the study's: rely on the single-signal result there."
        )

"""Each locus's rows, matched to the study's variants and staged; and the check of the build."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from megabase.core.errors import examples, plural, require
from megabase.core.notices import notify
from megabase.io.genotypes import Genotypes
from megabase.io.gwas.spool import Spool
from megabase.io.ids import match_chromosomes
from megabase.qtl._coloc.harmonising import USED, Fate, match_variants
from megabase.qtl._coloc.loci import GwasLocus
from megabase.qtl._coloc.trait import GwasTrait
from megabase.qtl.scan.loci import rows_between
from megabase.runtime.units import Part

_LOCI_AT_ONCE = 16
# By chance about 1% of positions coincide, and on one build most do.
_LEAST_SHARE, _LEAST_COMPARED = 0.1, 20


@dataclass(frozen=True)
class MatchedLocus:
    locus: GwasLocus
    chrom: str
    """As the genotypes spell it, if they have it."""
    rows: int
    comparable: int
    """The fewer of the GWAS's and the study's variants, on the stretch that both cover."""
    at_position: int
    shifted: int
    """How many rows lie one base before a variant."""
    found: int
    """The study's variants that some row names, used or not."""
    used: int
    duplicates: int
    lacks_size: bool

    @property
    def is_foreign(self) -> bool:
        return self.comparable >= _LEAST_COMPARED and self.found < _LEAST_SHARE * self.comparable


def match_loci(
    spool: Spool, loci: Sequence[GwasLocus], genotypes: Genotypes, trait: GwasTrait, staged: Part
) -> list[MatchedLocus]:
    """Save each locus's table in `staged`, under its number."""
    spelt = match_chromosomes(spool.chromosomes, genotypes.chromosomes)
    require(
        bool(spelt),
        f"No chromosome is in both {spool.name} ({examples(spool.chromosomes)}) and the genotypes "
        f"({examples(genotypes.chromosomes)}). Name them alike.",
    )
    staged.folder.mkdir(exist_ok=True)
    matched = []
    for locus, given in _rows_of(spool, loci):
        chrom = spelt.get(locus.chrom, locus.chrom)
        start, stop = rows_between(genotypes, chrom, *given["pos"].iloc[[0, -1]]).tolist()
        variants = genotypes.store.variants(slice(start, stop)).set_axis(range(start, stop))
        rows = trait.with_sample_size(match_variants(given, variants, trait.usable(given)))
        staged.save_table(str(locus.number), rows)
        ours, theirs = variants["pos"].to_numpy(), rows["pos"].unique()
        covered = (theirs >= ours.min(initial=locus.last + 1)) & (theirs <= ours.max(initial=0))
        used = rows[rows["fate"].isin(USED)]
        matched.append(
            MatchedLocus(
                locus,
                chrom,
                len(rows),
                min(len(ours), int(covered.sum())),
                at_position=int(np.isin(theirs, ours).sum()),
                shifted=int(np.isin(theirs + 1, ours).sum()),
                found=rows.loc[rows["variant"] >= 0, "variant"].nunique(),
                used=len(used),
                duplicates=int((rows["fate"] == Fate.DUPLICATE).sum()),
                lacks_size=bool((used["se"].isna() & used["n"].isna()).any()),
            )
        )
    _check(spool.name, matched, set(spelt.values()))
    return matched


def _rows_of(spool: Spool, loci: Sequence[GwasLocus]) -> Iterator[tuple[GwasLocus, pd.DataFrame]]:
    """A file in no order is passed over once for several loci."""
    for first in range(0, len(loci), _LOCI_AT_ONCE):
        some = loci[first : first + _LOCI_AT_ONCE]
        rows = spool.within([locus.keys for locus in some])
        keys = rows["key"].to_numpy()
        order = np.argsort(keys, kind="stable")
        for locus in some:
            start, stop = np.searchsorted(keys[order], np.add(locus.keys, (0, 1)))
            yield locus, spool.labelled(rows.take(order[start:stop]))


def _check(name: str, loci: Sequence[MatchedLocus], genotyped: set[str]) -> None:
    def total(field: str) -> int:
        return sum(getattr(locus, field) for locus in loci)

    found, comparable = total("found"), total("comparable")
    if not any(locus.chrom in genotyped for locus in loci):
        if loci:
            notify(f"No locus of {name} lies on a chromosome of the genotypes.")
        return
    way_out = (
        "The two are probably on different genome builds, such as GRCh37 and GRCh38. Lift the GWAS "
        "over to the build of the genotypes, or take its harmonised file from the GWAS Catalog."
    )
    if total("shifted") > max(3 * total("at_position"), _LEAST_SHARE * comparable):
        way_out = "Its positions seem to count from 0, and not from 1. Add 1 to them."
    elif total("at_position") > comparable / 2:
        way_out = "The positions agree, but the alleles do not. Check --gwas-columns."
    require(
        found > 0 and (comparable < _LEAST_COMPARED or found >= _LEAST_SHARE * comparable),
        f"Only {found:,} of the {plural(total('rows'), 'variant')} in the loci of {name} match "
        f"the genotypes. {way_out}",
    )
    require(
        2 * total("used") > found or 2 * total("duplicates") < found,
        f"{name} lists most variants more than once, with different results. If it holds several "
        "traits or models, keep the rows of one.",
    )
    require(
        not total("lacks_size"),
        f"{name} has no standard errors, so they must come from its sample size. Give --gwas-n, "
        "and --gwas-cases for a case-control study.",
    )
    if foreign := [locus.locus.name for locus in loci if locus.is_foreign]:
        notify(
            f"Under {_LEAST_SHARE:.0%} of the variants match at {examples(foreign)}. Do not trust "
            "the results there, and check the genome builds."
        )

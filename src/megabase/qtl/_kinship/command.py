"""The genetic relationship matrix of a cohort, and its related pairs."""

from dataclasses import dataclass
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import examples, plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Option
from megabase.io.genotypes import GenotypeStore, open_genotypes
from megabase.io.tables.kinship import KINSHIP
from megabase.kernels import shared_alleles as shared
from megabase.kernels.dosage_summary import impute, summarise, tally_dosages
from megabase.kernels.spaces import product_type, space_for, spans
from megabase.qtl._kinship.report import kinship_page
from megabase.qtl.options import (
    Filters,
    GenotypeField,
    GenotypesInput,
    Keep,
    Maf,
    MinCallRate,
    MinInfo,
    Regions,
    StarAlleles,
)
from megabase.qtl.results import KinshipResult
from megabase.qtl.scan.quality import screen_variants
from megabase.qtl.scan.region import MAF_SLACK
from megabase.qtl.scan.relatives import autosomes
from megabase.qtl.scan.selection import Reach, Selection
from megabase.qtl.scan.units import FEW_PRODUCTS
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.backend import Backend
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run
from megabase.runtime.units import Needs, Part, StagedArray

RELATED = "related.tsv"
_VARIANTS_AT_ONCE = 2048
# Each unit stores its sums for all pairs, so large cohorts have few units.
_MOST_UNITS, _LEAST_UNIT_VARIANTS, _STORED_BYTES, _BYTES_PER_ENTRY = 32, 1 << 15, 4 << 30, 18
_DECIMALS = 6
# KING's bounds lie midway, on a log scale, between the degrees' 1/2, 1/4, 1/8 and 1/16.
_DEGREES = {"duplicate": 2**-1.5, "first": 2**-2.5, "second": 2**-3.5, "third": 2**-4.5}
_FEW_CHROMOSOMES, _FEW_VARIANTS = 3, 5000


@dataclass(frozen=True)
class KinshipUnit:
    store: GenotypeStore
    samples: StagedArray
    rows: StagedArray
    share: slice
    maf: float

    @property
    def name(self) -> str:
        return f"variants-{self.share.start:010d}"

    @property
    def size(self) -> int:
        return int(self.share.stop - self.share.start)

    def run(self, backend: Backend, part: Part) -> None:
        samples, rows = self.samples.read(), self.rows.load()[self.share]
        space, kind, used = space_for(backend, "kinship"), product_type(backend), 0
        products, counts = space.put(np.zeros((len(samples),) * 2)), shared.no_counts(len(samples))
        for some in spans(len(rows), _VARIANTS_AT_ONCE):
            backend.check_stop()
            dosages = self.store.read_rows(rows[some], samples)
            summary = summarise(tally := tally_dosages(dosages), len(samples))
            is_common = np.minimum(summary.af, 1 - summary.af) >= self.maf - MAF_SLACK
            kept = np.flatnonzero(is_common & (summary.sum_of_squares > 1e-9))
            dosages, af, used = dosages[kept], summary.af[kept, None], used + len(kept)
            shared.add_counts(dosages, counts, backend)
            impute(dosages, tally[:, kept])
            scaled: Floats = dosages.astype(kind, copy=False)
            scaled -= (2 * af).astype(kind)
            scaled *= ((2 * af * (1 - af)) ** -0.5).astype(kind)
            on_device = space.put(scaled, kind)
            products += on_device.T @ on_device
        part.save_array("products", space.get(products))
        part.save_array("counts", counts)
        part.save_values("used", used)


@analysis("qtl kinship", scales=True)
def kinship(
    genotypes: GenotypesInput,
    *,
    region: Annotated[
        Regions, Option("Only the variants here: CHR or CHR:FIRST-LAST. May be repeated.")
    ] = None,
    keep: Keep = None,
    maf: Annotated[Maf, Option("Lowest minor allele frequency to use.")] = 0.01,
    min_kinship: Annotated[float, Option(above=0, most=0.5)] = 0.0884,
    filters: Filters = None,
    min_info: MinInfo = None,
    min_call_rate: MinCallRate = None,
    star_alleles: StarAlleles = None,
    genotype_field: GenotypeField = "auto",
    **options: Unpack[RunOptions],
) -> KinshipResult:
    """Compute the kinship matrix for --model mixed, and list related pairs.

    The matrix is the mean product of the autosomes' standardised genotypes: about 1 on the diagonal
    and 0.5 for siblings. The pairs are found by KING-robust, which ancestry does not mislead.

    Args:
        min_kinship: Lowest kinship coefficient to list. Siblings have 0.25; the default reaches
            the second degree, and 0.0442 the third.

    Returns:
        Samples by samples in `matrix`, and a row for each related pair in `related`.

    Warning:
        Give variants from the whole genome. Over one chromosome, strangers can look related.

    References:
        Yang et al. (2011), American Journal of Human Genetics 88:76. Manichaikul et al. (2010),
        Bioinformatics 26:2867.

    Example:
        >>> matrix = megabase.qtl.kinship("cohort.pgen").matrix
    """
    with start_run([KINSHIP, RELATED]) as run:
        selection = Selection.of(run, Reach(region_of_variants=True))
        with run.timed("Reading"):
            opened = open_genotypes(
                genotypes,
                scratch=run.scratch / "genotypes",
                field=genotype_field,
                stretches=selection.stretches(None),
            )
        require(len(opened) > 0, "The genotypes have no variant in --region. Check its name.")
        everyone = np.arange(len(opened.samples))
        samples = everyone if selection.keep is None else selection.samples(opened.samples)
        require((n := len(samples)) > 1, "A kinship needs at least two samples. Give more.")
        run.require_memory(64 * n * n, "Holding the kinship", "choose samples with --keep")
        is_open, chromosomes = ~screen_variants(run, opened, samples), autosomes(opened)
        rows = np.concatenate([own.start + np.flatnonzero(is_open[own]) for own in chromosomes])
        note_dropped("variant", "not on an autosome", [], count=int(is_open.sum()) - len(rows))
        run.keep_small_on_cpu(n * n * len(rows), below=FEW_PRODUCTS)
        most = int(np.clip(_STORED_BYTES // (_BYTES_PER_ENTRY * n * n), 1, _MOST_UNITS))
        staged = run.stage("samples", samples), run.stage("rows", rows)
        units = [
            KinshipUnit(opened.store, *staged, share, maf)
            for share in spans(len(rows), max(-(-len(rows) // most), _LEAST_UNIT_VARIANTS))
        ]
        needs = Needs((8 + _BYTES_PER_ENTRY) * n * n + 24 * n * _VARIANTS_AT_ONCE)
        products, counts, used = np.zeros((n, n)), shared.no_counts(n), 0
        for part in run.map("Comparing samples", units, needs):
            products += part.array("products")
            counts += part.array("counts")
            used += part.values("used")
        require(used > 0, f"No variant varies with a frequency of {maf:g} or more. Lower --maf.")
        note_dropped("variant", f"too rare for --maf {maf:g}", [], count=len(rows) - used)
        if len(chromosomes) < _FEW_CHROMOSOMES or used < _FEW_VARIANTS:
            notify(
                f"The kinship rests on {plural(used, 'variant')} of "
                f"{plural(len(chromosomes), 'chromosome')}, so strangers can look related, and a "
                "scan of those chromosomes loses power. Give variants from the whole genome."
            )
        ids = pd.Index(opened.samples, name="sample_id")[samples]
        products = np.round(products / used, _DECIMALS, out=products)
        if not products.diagonal().all():
            blank = ids[products.diagonal() == 0]
            notify(f"No calls for {examples(blank)}, which the matrix takes as unrelated to all.")
            np.fill_diagonal(products, np.where(ids.isin(blank), 1, products.diagonal()))
        matrix = pd.DataFrame(products, ids, ids.rename(None), copy=False)
        related = _related(matrix, counts, min_kinship)
        run.write_table(KINSHIP, matrix, index=True)
        run.write_table(RELATED, related)
        run.summarise(samples=n, variants=len(opened), variants_used=used, pairs=len(related))
        say(f"{plural(len(related), 'related pair')} among {plural(n, 'sample')}.")
        write_report(run, lambda: kinship_page(run, matrix, related))
        return KinshipResult(matrix, related, run.record)


def _related(matrix: pd.DataFrame, counts: Integers, least: float) -> pd.DataFrame:
    """By KING-robust, over the variants that both samples have."""
    single = counts[:, shared.LATER_HETEROZYGOUS], counts[:, shared.EARLIER_HETEROZYGOUS]
    differences = 4.0 * counts[:, shared.OPPOSITE] + single[0] + single[1]
    heterozygous = counts[:, shared.BOTH_HETEROZYGOUS] + np.minimum(*single)
    # Inbred lines have no heterozygous calls, and can then only be told to be the same.
    coefficients: Floats = 0.5 - differences / (4 * np.maximum(heterozygous, 0.25))
    pairs = np.flatnonzero(coefficients >= least)
    compared = counts[pairs, : shared.OPPOSITE].sum(axis=1)
    pairs, compared = pairs[compared > 0], compared[compared > 0]
    later = ((1 + np.sqrt(1 + 8 * pairs)) / 2).astype(np.int64)
    earlier, found = pairs - later * (later - 1) // 2, coefficients[pairs]
    table = pd.DataFrame(
        {
            "sample_1": matrix.index[earlier],
            "sample_2": matrix.index[later],
            "kinship": found.round(_DECIMALS),
            "degree": np.select([found > own for own in _DEGREES.values()], list(_DEGREES), "more"),
            "ibs0": (counts[pairs, shared.OPPOSITE] / compared).round(_DECIMALS),
            "relationship": matrix.to_numpy()[earlier, later],
            "variants": compared,
        }
    )
    return table.sort_values("kinship", ascending=False, kind="stable", ignore_index=True)

"""Exposures of samples to known signatures."""

from collections.abc import Mapping
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import examples, in_words, plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Input, Option
from megabase.io.tables.table import (
    Source,
)
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run
from megabase.signatures._assign.bootstrap import bootstrap_intervals
from megabase.signatures._assign.candidates import read_candidates, read_types
from megabase.signatures._assign.report import assign_page
from megabase.signatures._assign.selection import (
    Problem,
    fit_cohort,
    to_totals,
    working_bytes,
)
from megabase.signatures.catalog import collapse, read_catalog, read_counts, shared_channels
from megabase.signatures.channels import FAMILY_OF
from megabase.signatures.opportunities import genome_weights, read_opportunities, reweigh
from megabase.signatures.options import (
    FEW_COUNTS,
    CatalogInput,
    CountsInput,
    Dispersion,
    GenomeInput,
    OpportunitiesInput,
    RegionsInput,
)
from megabase.signatures.results import AssignResult

EXPOSURES, FIT, INTERVALS = "exposures.tsv", "fit.tsv", "intervals.tsv"
# Catalogues round small values to 0, which would make one stray mutation impossible.
_BACKGROUND = 1e-5
# Twice as many signatures in a sample as the prior expects.
_MANY = 8


@analysis("signatures assign", scales=True)
def assign(
    matrix: CountsInput,
    *,
    catalog: CatalogInput,
    candidates: Annotated[Source | None, Input()] = None,
    types: Annotated[Source | pd.Series | Mapping[str, str] | None, Input()] = None,
    pool: bool = True,
    dispersion: Annotated[Dispersion | None, Option(most=10)] = None,
    bootstrap: Annotated[int, Option(most=1_000_000)] = 0,
    opportunities: OpportunitiesInput = None,
    genome: GenomeInput = None,
    regions: RegionsInput = None,
    **options: Unpack[RunOptions],
) -> AssignResult:
    """Find which known signatures are in each sample, and how much of each.

    Counts are negative binomial, subsets of signatures are compared by their evidence, and the
    noise and each signature's prevalence are learnt from the cohort (empirical Bayes).

    Args:
        candidates: Offer only these signatures: one name a line, or a table with the columns type
            and signature.
        types: Two columns: sample ID and cancer type. Default: what precedes :: in IDs such as
            Breast::S1, or else one type for all.
        pool: Learn from the other samples. Otherwise each is fitted as if it were alone.
        bootstrap: Replicates for 95% intervals: 0, or at least 20.

    Returns:
        The exposures of signatures × samples, each sample's goodness of fit, and any intervals.

    Warning:
        A process that the catalogue lacks is explained by the wrong signatures; check `fit`. With
        few mutations, flat signatures stand in for each other. With many, a whole catalogue gives
        too many signatures: offer `candidates`.

    References:
        Alexandrov et al. (2020), Nature 578:94, for the catalogue. Kass and Raftery (1995),
        Journal of the American Statistical Association 90:773, for the evidence.

    Example:
        >>> result = megabase.signatures.assign("counts.tsv", catalog="cosmic.txt", bootstrap=100)
    """
    require(bootstrap == 0 or bootstrap >= 20, "--bootstrap must be 0, or at least 20.")
    with start_run([EXPOSURES, FIT, *([INTERVALS] if bootstrap else [])]) as run:
        counts, known = _aligned(read_counts(matrix), read_catalog(catalog))
        kinds = read_types(types, counts.columns)
        allowed = read_candidates(candidates, kinds, known.columns)
        known = known[allowed.columns]
        content = read_opportunities(opportunities, genome=genome, regions=regions)
        if content is not None:
            known = reweigh(known, 1 / genome_weights(known.index, content))
        run.keep_small_on_cpu(counts.size, below=FEW_COUNTS)
        filled = _with_mutations(counts)
        run.require_memory(
            working_bytes(*known.shape) + 64 * counts.size + 96 * allowed.size, "Assigning"
        )
        with run.timed("Assigning"):
            problem, found = fit_cohort(
                counts[filled].to_numpy().T,
                (known.to_numpy().T + _BACKGROUND / len(known)) / (1 + _BACKGROUND),
                allowed.loc[filled].to_numpy(),
                pd.factorize(kinds[filled])[0],
                pool=pool,
                dispersion=dispersion,
                backend=run.backend,
            )
        found = to_totals(found, problem.counts)
        intervals = bootstrap_intervals(run, problem, found, filled, known, bootstrap)
        exposures = pd.DataFrame(found.T, known.columns.rename("signature"), filled)
        exposures = exposures.reindex(columns=counts.columns, fill_value=0.0)
        fit = _goodness(problem, found, filled, kinds)
        run.write_table(EXPOSURES, exposures, index=True)
        run.write_table(FIT, fit)
        if intervals is not None:
            run.write_table(INTERVALS, intervals)
        used = int((exposures > 0).any(axis=1).sum())
        run.summarise(samples=len(fit), signatures=used, median_cosine=fit["cosine"].median())
        say(f"Assigned {plural(used, 'signature')} to {plural(len(filled), 'sample')}.")
        if candidates is None and (usual := fit["signatures"].median()) > _MANY:
            notify(
                f"A typical sample got {usual:.0f} signatures. With many mutations, small errors "
                "in the catalogue are filled with signatures that are not there. Offer only "
                "those known in this kind of cancer with --candidates."
            )
        result = AssignResult(exposures, fit, intervals, run.record)
        write_report(run, lambda: assign_page(result, counts, known))
        return result


def _aligned(counts: pd.DataFrame, catalog: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables in the channels that they share. The signatures sum to 1 over those."""
    channels = shared_channels(counts, catalog)
    require(len(channels) > 2, f"The tables share only the rows {examples(channels)}.")
    for table, name in ((counts, "counts"), (catalog, "catalogue")):
        given = collapse(pd.DataFrame({"given": 1}, table.index), channels)["given"]
        absent = given.index[given == 0]
        if len(absent):
            notify(f"{plural(len(absent), 'channel')} absent from the {name} were taken as 0.")
    ours, theirs = collapse(counts, channels), collapse(catalog, channels)
    if ours.sum().sum() < counts.sum().sum() * (1 - 1e-9):
        kinds = sorted({FAMILY_OF.get(channel, "shared").upper() for channel in channels})
        notify(f"Only the {in_words(kinds)} rows were fitted: the catalogue has no others.")
    totals = theirs.sum()
    note_dropped("signature", "nothing in these channels", totals.index[totals == 0])
    require(bool(totals.any()), "The catalogue has nothing in the channels of the counts.")
    return ours, (theirs / totals).loc[:, totals > 0]


def _with_mutations(counts: pd.DataFrame) -> pd.Index:
    totals = counts.sum()
    require(
        totals.max() > 1.001
        or bool((totals == totals.round()).all() and counts.isin([0, 1]).all(axis=None)),
        "No sample has more than one mutation, so the matrix seems to hold shares. Give counts: "
        "they show how much evidence there is.",
    )
    require(bool(totals.any()), "No sample has any mutation in the catalogue's channels.")
    if not totals.all():
        empty = totals.index[totals == 0]
        notify(
            f"No mutations, so no exposures, in {plural(len(empty), 'sample')}: {examples(empty)}."
        )
    return totals.index[totals > 0]


def _goodness(
    problem: Problem, exposures: Floats, filled: pd.Index, kinds: pd.Series
) -> pd.DataFrame:
    counts, mean = problem.counts, exposures @ problem.signatures
    power = (mean**2).sum(axis=1)
    noise = mean.sum(axis=1) + problem.dispersions * power
    columns = {
        "mutations": counts.sum(axis=1),
        "signatures": (exposures > 0).sum(axis=1),
        "cosine": (counts * mean).sum(axis=1) / np.sqrt(power * (counts**2).sum(axis=1)),
        "expected_cosine": np.sqrt(power / (power + noise)),
        "unexplained": np.abs(counts - mean).sum(axis=1) / (2 * counts.sum(axis=1)),
        "dispersion": problem.dispersions.round(8),
    }
    table = pd.DataFrame(columns, filled).reindex(kinds.index)
    table = table.fillna({"mutations": 0, "signatures": 0}).astype({"signatures": int})
    table.insert(0, "type", kinds)
    return table.rename_axis("sample").reset_index()

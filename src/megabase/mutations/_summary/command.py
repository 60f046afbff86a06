"""Which genes a cohort has mutated, in which samples, and together with which others."""

import os
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Integers
from megabase.core.errors import examples, plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import (
    Column,
    Duplicates,
    Fdr,
    IdPrefix,
    Input,
    Names,
    Option,
    Select,
    as_list,
    listed,
)
from megabase.io.tables.lists import NamesOrFile, given_names, names_among
from megabase.io.tables.samples import as_labels
from megabase.io.tables.table import Source, as_path
from megabase.io.variants.options import AliasesInput, PanelsInput, Status
from megabase.io.variants.panels import panel_files
from megabase.mutations._summary.cohort import Cohort, load_cohort
from megabase.mutations._summary.oncoplot import Oncoplot
from megabase.mutations._summary.report import summary_page
from megabase.mutations._summary.tables import burden_table, gene_table, pair_table
from megabase.mutations._summary.tracks import choose_tracks
from megabase.mutations.results import SummaryResult
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run
from megabase.study.gene_calls import mutation_matrix
from megabase.study.options import Count, SamplesInput
from megabase.study.sheet import column_of

GENES, BURDEN, PAIRS, MATRIX = "genes.tsv", "burden.tsv", "pairs.tsv", "matrix.tsv"
_MOST_GENES = 200
ColumnList = Annotated[Names, Option(metavar="COLUMN,...", record=listed)]


@analysis("mutations summary", without=("device", "precision", "kernels", "seed"))
def summary(
    variants: Annotated[Source, Input()],
    *,
    samples: SamplesInput | None = None,
    sequenced: Annotated[str | os.PathLike[str] | None, Input()] = None,
    panels: PanelsInput = None,
    aliases: AliasesInput = None,
    top: Annotated[int, Option(least=1, most=_MOST_GENES)] = 20,
    only: Annotated[NamesOrFile | None, Option(metavar="NAME,...")] = None,
    tracks: ColumnList = None,
    by: Column | None = None,
    strata: ColumnList = None,
    megabases: Annotated[float | str | None, Option(metavar="X|PANEL=X,...", record=str)] = None,
    min_samples: Count = 1,
    all_calls: bool = False,
    status: Status = None,
    fdr: Fdr = 0.05,
    select: Select = None,
    id_prefix: IdPrefix = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> SummaryResult:
    """Count mutations by gene and by sample, test pairs of genes, and draw an oncoplot.

    A mutation is a somatic call that passes its FILTER and changes a protein or a splice site.

    Args:
        variants: A MAF, or a table with the columns gene, sample and Consequence.
        sequenced: A list of all sequenced samples, so that those without any call count too. A
            sample sheet or one of cBioPortal's case lists serves.
        top: The number of most often mutated genes that are drawn and tested in pairs.
        only: Draw and test these genes instead, or a file of them.
        tracks: Columns of the sheet to draw below the oncoplot. Default: the first four that have
            2 to 10 values.
        by: Group the oncoplot's samples by this column, and show each group's burden.
        strata: Compare samples within these columns' groups, such as cancer types, in the
            burden-matched test of pairs.
        megabases: The sequenced coding length, for mutations per megabase: one number, or one for
            each panel.
        min_samples: Keep in matrix.tsv the genes that are mutated in this many samples.
        all_calls: Count silent, non-coding and filtered calls too.

    Returns:
        The `genes` with their frequencies, each sample's `burden`, the tests of `pairs`, and the
        `matrix` of genes × samples: 1 if mutated, 0 if not, and NaN if not profiled.

    Warning:
        Long genes are often mutated without being drivers. Frequencies are too high if samples
        without calls are unlisted, and too low if panels are not given. Fisher's `pval` finds
        co-occurrence wherever burden varies; `pval_burden` does not. Both take the samples to be
        of different patients, and subtypes make genes exclusive unless they are `strata`.

    References:
        Clopper and Pearson (1934), Biometrika 26:404. Birch (1964), Journal of the Royal
        Statistical Society B 26:313. Benjamini and Hochberg (1995), the same, 57:289. For the
        effect of burden on pairs, Canisius, Martens and Wessels (2016), Genome Biology 17:261.

    Example:
        >>> result = megabase.mutations.summary("cohort.maf", samples="clinical.tsv")
        >>> common = result.genes.query("frequency >= 0.05")
    """
    files = panel_files([as_path(path, "panels") for path in as_list(panels)])
    require(bool(files) or not panels, "--panels holds no gene panels. Give their files.")
    require(
        samples is not None or not (tracks or by or strata),
        "--tracks, --by and --strata name columns of a sample sheet. Give it with --samples.",
    )
    wanted = None if only is None else given_names(only, "--only")
    with start_run([GENES, BURDEN, PAIRS, MATRIX], panels=files or None, only=wanted) as run:
        cohort = load_cohort(
            run, variants, samples=samples, sequenced=sequenced, panel_files=files, aliases=aliases
        )
        shown_tracks, groups = choose_tracks(cohort, tracks, by), _strata(cohort, listed(strata))
        genes, burden = gene_table(cohort), burden_table(cohort, megabases)
        chosen = _chosen(genes, top, wanted)
        is_rare = genes["mutated"].between(1, min_samples - 1)
        reason = f"from {MATRIX} only: mutated in fewer than {min_samples} samples"
        note_dropped("gene", reason, genes.index[is_rare])
        matrix, shown = (
            mutation_matrix(run, cohort.mutations, own, cohort.samples, cohort.panels)
            for own in (genes.index[genes["mutated"] >= min_samples], chosen)
        )
        require(len(matrix) > 0, "No gene is mutated that often. Lower --min-samples.")
        with run.timed("Testing pairs"):
            pairs = pair_table(shown, burden["genes"].to_numpy(), groups, fdr)
        result = SummaryResult(genes.reset_index(), burden, pairs, matrix, run.record)
        for name, table in ((GENES, result.genes), (BURDEN, burden), (PAIRS, pairs)):
            run.write_table(name, table)
        run.write_table(MATRIX, matrix, index=True)
        run.summarise(
            samples=len(burden),
            mutations=len(cohort.mutations),
            mutated_genes=int((genes["mutated"] > 0).sum()),
            median_burden=float(burden["mutations"].median()),
            related_pairs=int((pairs["relation"] != "none").sum()),
        )
        _announce(result, fdr)
        oncoplot = Oncoplot(cohort, shown, shown_tracks, by is not None)
        write_report(run, lambda: summary_page(result, oncoplot))
        return result


def _chosen(genes: pd.DataFrame, top: int, wanted: list[str] | None) -> pd.Index:
    """The genes to draw and test. The top goes by counts, since few samples may be profiled."""
    by_frequency = genes.sort_values("frequency", ascending=False, kind="stable").index
    if wanted is None:
        return by_frequency[by_frequency.isin(genes.index[genes["mutated"] > 0][:top])]
    names = pd.Index(names_among(wanted, genes.index.__contains__))
    is_known = names.isin(genes.index)
    require(
        bool(is_known.any()),
        f"No gene of --only ({examples(names)}) is mutated. The MAF has {examples(genes.index)}.",
    )
    note_dropped("gene", "named by --only, but neither mutated nor on a panel", names[~is_known])
    require(is_known.sum() <= _MOST_GENES, f"--only takes at most {_MOST_GENES} genes.")
    return by_frequency[by_frequency.isin(names)]


def _strata(cohort: Cohort, columns: list[str]) -> Integers:
    """A number for each sample's panel and group. Burden depends on the panel's size."""
    labels = [cohort.panel_names]
    for name in columns:
        labels.append(own := as_labels(cohort.sheet[column_of(cohort.sheet, name)]))
        require(
            own.nunique() <= len(own) / 2,
            f"{name!r} has another value for most samples, so it cannot be in --strata.",
        )
        if own.isna().any():
            notify(f"{plural(own.isna().sum(), 'sample')} without {name!r} form a stratum.")
    codes = np.column_stack([pd.factorize(own)[0] for own in labels])
    return np.asarray(np.unique(codes, axis=0, return_inverse=True)[1].ravel())


def _announce(result: SummaryResult, fdr: float) -> None:
    counts, pairs = result.record["summary"], result.pairs
    leaders = result.genes[result.genes["mutated"] > 0].head(5).itertuples()
    shares = ", ".join(f"{own.gene} {own.frequency:.0%}" for own in leaders)
    say(
        f"{plural(counts['mutations'], 'mutation')} in {plural(counts['samples'], 'sample')}, "
        f"with a median of {counts['median_burden']:g}. Most often: {shares}."
    )
    say(
        f"Co-occurring or exclusive at FDR {fdr:g}: {counts['related_pairs']:,} of "
        f"{plural(len(pairs), 'pair')} among samples of like burden, and "
        f"{(pairs['fdr'] <= fdr).sum():,} by Fisher's test, which ignores burden."
    )

"""Differential expression: linear models with moderated t and F, and voom for counts."""

from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Integers
from megabase.core.errors import InputError, plural, require
from megabase.core.notices import journal, notify, say
from megabase.core.options import Duplicates, Fdr, IdPrefix, Layer, Option, Select, as_list
from megabase.expression._test import libraries
from megabase.expression._test.calls import BED_FILES, write_calls
from megabase.expression._test.libraries import LIBRARY, NORMALISATIONS, TMM, Normalisations
from megabase.expression._test.model import Model, filtered
from megabase.expression._test.report import differential_page
from megabase.expression.results import RESULTS, DifferentialResult
from megabase.expression.single_cells import mention_cells, tests_of_each
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.stats.moderation import Moderated
from megabase.stats.normalisation import tmm_factors
from megabase.study.contrasts import Contrasts, Within, build_contrasts
from megabase.study.design import Confounded, build_design, usable_samples
from megabase.study.gene_sets import IdMap, MaxSize, MinSize
from megabase.study.matrix import Matrix, MatrixSource, checked_counts, mostly_present, with_places
from megabase.study.nearby_genes import GtfInput, with_genes
from megabase.study.options import (
    Coordinates,
    Each,
    Formula,
    MatrixInput,
    MinCount,
    SampleNames,
    SamplesInput,
    Share,
    Strand,
    TranscriptMap,
    Values,
    choices_of,
)
from megabase.study.own_results import mention_exposures
from megabase.study.scale import load_with_scale, logged
from megabase.study.set_tests import SETS, GeneSetsInput, SetMaxMissing, SetMethod, sets_to_test
from megabase.study.sheet import Sheets, column_of, complete_rows, join_sheet
from megabase.study.subjects import Block, block_codes, is_subject, mention_subjects

Tables = dict[str, pd.DataFrame]


@analysis("expression test")
def test(
    matrix: MatrixInput,
    *,
    samples: SamplesInput,
    design: Formula,
    contrast: Contrasts,
    within: Within = None,
    block: Block = None,
    min_log_fc: Annotated[float, Option(least=0)] = 0.0,
    library_size: Annotated[str | None, Option(metavar="COLUMN")] = None,
    gtf: GtfInput = None,
    gene_sets: GeneSetsInput = None,
    set_test: SetMethod = "fry",
    min_size: MinSize = 15,
    max_size: MaxSize = 500,
    set_max_missing: SetMaxMissing = 0.2,
    id_map: IdMap = None,
    values: Values = "auto",
    min_count: MinCount = 10,
    max_missing: Share = 1.0,
    trend: bool = False,
    fdr: Fdr = 0.05,
    each: Each = None,
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    strand: Strand = "unstranded",
    transcript_map: TranscriptMap = None,
    coordinates: Coordinates = "auto",
    sample_names: SampleNames = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> DifferentialResult:
    """Test for differential expression or peaks: moderated t and F, with voom for counts.

    A linear model is fitted to every feature, as in limma. Counts first pass edgeR's filter, and
    get TMM factors and voom's weights. Regions keep their coordinates, and their calls are also
    written as BED files.

    Args:
        design: A formula on the sample sheet, such as '~ batch + group' or '~ ns(time, df=4)'.
        min_log_fc: Test whether the log2 fold change is larger than this, as limma's treat.
        library_size: Scale counts by this column of the sheet, such as all mapped reads, and not
            by TMM. The report compares the two.
        max_missing: Leave out features that lack more than this share of values.
        trend: Let the prior variance depend on the mean, as limma-trend.
        fdr: The false discovery rate at which features are counted and drawn as significant.

    Returns:
        Each feature's effect, p-value and FDR in `table`, the design matrix, the prior, with
        `block` the consensus correlation, and with `gene_sets` their tests in `sets`.

    Warning:
        Samples must be independent given the design: give a repeated donor as `block` or put it in
        the design, and sum the cells of a sample with `pseudobulk`. `block` takes one correlation
        for all features, so between subjects its p-values are too small for features that are more
        personal than most: use `block_means_fdr` there. Check the notice of the values' scale, or
        state `values`.

    References:
        Smyth (2004), Statistical Applications in Genetics and Molecular Biology 3:3. Law et al.
        (2014), Genome Biology 15:R29. Robinson and Oshlack (2010), Genome Biology 11:R25. Chen, Lun
        and Smyth (2016), F1000Research 5:1438. For blocks, Smyth, Michaud and Scott (2005),
        Bioinformatics 21:2067. For a threshold, McCarthy and Smyth (2009), Bioinformatics 25:765.
        For gene sets, Wu et al. (2010), Bioinformatics 26:2176, and Wu and Smyth (2012), Nucleic
        Acids Research 40:e133.

    Example:
        >>> result = megabase.expression.test(
        ...     "counts.tsv", samples="samples.tsv", design="~ batch + group", contrast="group"
        ... )
        >>> hits = result.table.query("fdr <= 0.05")
    """
    wanted = list(dict.fromkeys(as_list(contrast)))
    require(bool(wanted), "Give at least one --contrast.")
    if each is not None:
        return tests_of_each(test, each, wanted)
    with start_run([RESULTS, SETS, NORMALISATIONS, *BED_FILES], contrast=wanted) as run:
        data, sheet, scale = _read(run, matrix, samples)
        data = with_genes(data, gtf)
        model = _plan(run, data, sheet)
        sets = sets_to_test(run, model.contrasts)
        codes = None if block is None else block_codes(sheet[column_of(sheet, block)], model.design)
        run.keep_small_on_cpu(data.values.size)
        normalisations = None
        if scale == "counts":
            data = filtered(data, model.design, min_count)
            model, tables, moderated, normalisations = _test_counts(run, model, data, sheet, codes)
        else:
            model = model.blocked(codes, run.backend)
            tables, moderated = model.test(run.backend, trend=trend, threshold=min_log_fc)
        del data
        if block is None:
            mention_subjects(model.data.values, sheet, model.design, run.backend)
        table = _joined(model, tables)
        run.write_table(RESULTS, table)
        if model.data.positions is not None:
            write_calls(run, tables, fdr)
        estimates = _summarise(run, model, tables, moderated)
        found = model.test_sets(run, sets) if sets else None
        write_report(
            run, lambda: differential_page(run, model, scale, sheet, tables, normalisations, found)
        )
        frame = pd.DataFrame(model.design.matrix, index=sheet.index, columns=model.design.names)
        compared = None if normalisations is None else normalisations.table
        return DifferentialResult(
            table,
            frame,
            record=run.record,
            normalisations=compared,
            sets=found.table if found else None,
            **estimates,
        )


# Imported into a test module, the function would be collected by pytest.
test.__test__ = False  # type: ignore[attr-defined]


def _read(run: Run, matrix: MatrixSource, samples: Sheets) -> tuple[Matrix, pd.DataFrame, str]:
    """Counts or logged values of the usable samples, their rows of the sheet, and the scale."""
    chosen = choices_of(run)
    data, scale = load_with_scale(run, matrix, chosen.values)
    mention_exposures(matrix, data)
    require(
        scale == "counts" or chosen.library_size is None,
        f"--library-size is for counts, and {data.name} was read as {scale}. If it holds reads, "
        "give --values counts.",
    )
    run.require_memory(2 * data.values.nbytes, "Testing")
    own, sheet = join_sheet(run, data.samples, samples, data.name)
    kept = usable_samples(sheet, chosen.design)
    needed = [column_of(sheet, name) for name in (chosen.block, chosen.library_size) if name]
    kept[kept] = complete_rows(sheet[kept], needed)
    data = with_places(data.columns(own[kept]), chosen.coordinates)
    if scale == "counts":
        notify(f"{data.name}: tested with voom.")
        data = checked_counts(data)
    else:
        data = mostly_present(logged(data, scale), chosen.max_missing)
    sheet = sheet.loc[data.samples]
    mention_cells(matrix, data, sheet, is_counted=scale == "counts")
    return data, sheet, scale


def _plan(run: Run, data: Matrix, sheet: pd.DataFrame) -> Model:
    chosen = choices_of(run)
    design = build_design(sheet, chosen.design, chosen.contrast)
    try:
        contrasts = build_contrasts(design, chosen.contrast, chosen.within)
    except Confounded as error:
        for name in filter(is_subject, error.terms):
            advice = f"To compare subjects, give --block {name} in place of that term."
            raise InputError(f"{error} {advice}") from None
        raise
    design.require_replicates()
    if design.rank < len(design.names):
        notify(
            f"The design's {len(design.names)} columns have rank {design.rank}: some terms "
            "repeat others. The contrast does not depend on which are left out."
        )
    for own in contrasts:
        require(
            len(own.parts) == 1 or not chosen.min_log_fc,
            f"--min-log-fc is for one difference, and {own.name} tests {len(own.parts)} at once. "
            "Name two levels, as in COLUMN:LEVEL:BASE.",
        )
    return Model(data, design, contrasts)


def _test_counts(
    run: Run, plan: Model, counts: Matrix, sheet: pd.DataFrame, codes: Integers | None
) -> tuple[Model, Tables, Moderated, Normalisations | None]:
    """Test under the chosen normalisation and, where library sizes are known, under the other."""
    chosen, totals = choices_of(run), counts.values.sum(axis=0)
    used, other = (LIBRARY, TMM) if chosen.library_size else (TMM, LIBRARY)
    column = chosen.library_size and column_of(sheet, chosen.library_size)
    if not column and counts.positions is not None:
        column = libraries.likely_column(sheet)
    sizes = {LIBRARY: libraries.library_sizes(sheet[column], counts)} if column else {}
    sizes[TMM] = totals * tmm_factors(counts.values, run.backend.threads)

    def tested(kind: str) -> tuple[Model, Tables, Moderated]:
        model = plan.of_counts(counts, sizes[kind], codes, run.backend)
        return model, *model.test(run.backend, trend=chosen.trend, threshold=chosen.min_log_fc)

    if not column:
        return *tested(used), None
    with journal(quiet=True):
        others = tested(other)[1]
    model, tables, moderated = tested(used)
    shifts = model.shifts(sizes[TMM] / sizes[LIBRARY], run.backend)
    compared = libraries.compare(tables, others, used, shifts, chosen.fdr)
    run.write_table(NORMALISATIONS, compared)
    tables = {name: libraries.with_other(own, others[name], other) for name, own in tables.items()}
    shares = totals / pd.to_numeric(sheet[column])
    return model, tables, moderated, Normalisations(used, column, shares, others, compared)


def _joined(model: Model, tables: Tables) -> pd.DataFrame:
    parts = []
    for own in model.contrasts:
        labels = {"contrast": own.name} if len(tables) > 1 else {}
        parts.append(
            tables[own.name].assign(**labels, **({"within": own.within} if own.within else {}))
        )
    return pd.concat(parts, ignore_index=True)


def _summarise(run: Run, model: Model, tables: Tables, moderated: Moderated) -> dict[str, float]:
    """Say and record what was found, and return what was estimated from all features."""
    chosen = choices_of(run)
    estimates = {
        "prior_df": moderated.prior_df,
        "prior_variance": float(np.median(moderated.prior_variance)),
    }
    if model.blocks is not None:
        blocks = plural(int(model.blocks.codes.max()) + 1, "block")
        estimates["block_correlation"] = model.blocks.correlation
        notify(
            f"Samples that share a {chosen.block} have a consensus correlation of "
            f"{model.blocks.correlation:.3f}, in {blocks}."
        )
    found = {name: int((own["fdr"] <= chosen.fdr).sum()) for name, own in tables.items()}
    tested, samples = model.data.values.shape
    run.summarise(tested=tested, samples=samples, significant=sum(found.values()), **estimates)
    beyond = f" by a log2 fold change above {chosen.min_log_fc:g}" if chosen.min_log_fc else ""
    for name, count in found.items():
        say(f"{name}: {count:,} of {tested:,} features differ{beyond} at FDR {chosen.fdr:g}.")
        means = tables[name].get("block_means_fdr")
        if means is not None and (kept := int((means <= chosen.fdr).sum())) + count:
            notify(
                f"{name} compares one {chosen.block} with another. There, a shared correlation "
                "makes p-values too small for the features that differ most between them. A test "
                f"of each {chosen.block}'s mean is safer: it makes {plural(kept, 'call')}, against "
                f"{count:,}. See block_means_fdr."
            )
    return estimates

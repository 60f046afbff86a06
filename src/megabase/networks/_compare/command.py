"""Differential edges, differential targeting and their gene sets."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from megabase.core.errors import InputError, plural, require
from megabase.core.files import atomic_write
from megabase.core.notices import notify, say
from megabase.core.options import Duplicates, Fdr, IdPrefix, Input, Option, Select, as_list
from megabase.io.tables.parquet_folder import parquet_stream
from megabase.io.tables.table import Source
from megabase.networks._compare.aggregates import read_pair
from megabase.networks._compare.edges import EdgeResults, edges_of_files, edges_of_table
from megabase.networks._compare.inputs import Cohort, Networks, networks_input, read_cohort
from megabase.networks._compare.model import MOST_IMBALANCE, Model, tested_rows
from megabase.networks._compare.report import Findings, cohort_page, pair_page
from megabase.networks.results import CompareResult
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.study.contrasts import build_contrasts
from megabase.study.design import Design, build_design, usable_samples
from megabase.study.gene_sets import IdMap, MaxSize, MinSize, Sets
from megabase.study.matrix import Matrix
from megabase.study.options import SamplesInput
from megabase.study.set_results import SetResults
from megabase.study.set_tests import SETS, GeneSetsInput, SetMethod, run_set_tests, sets_to_test
from megabase.study.sheet import join_sheet

EDGES, ALL_EDGES, TARGETING = "edges.tsv", "edges.parquet", "targeting.tsv"
_FEW_DF = 6


@analysis("networks compare", scales=True, without=("device", "precision", "kernels"))
def compare(
    networks: Annotated[Networks, Input(repeats=True, named=False, record=networks_input)],
    *,
    samples: SamplesInput | None = None,
    design: Annotated[str | None, Option(metavar="FORMULA")] = None,
    contrast: Annotated[str | None, Option(metavar="TERM")] = None,
    within: Annotated[str | None, Option(metavar="COLUMN=LEVEL")] = None,
    rank_check: Annotated[str, Option(choices=("auto", "always", "never"))] = "auto",
    fdr: Fdr = 0.05,
    top_edges: Annotated[int, Option(least=1, most=100_000_000_000)] = 250_000,
    all_edges: bool = False,
    gene_sets: GeneSetsInput = None,
    set_test: SetMethod = "fry",
    min_size: MinSize = 15,
    max_size: MaxSize = 500,
    id_map: IdMap = None,
    select: Select = None,
    id_prefix: IdPrefix = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> CompareResult:
    """Find the edges, genes, regulators and gene sets whose regulation differs between groups.

    With a network for each sample, a linear model is fitted to every edge and to the targeting of
    every gene and regulator, as in limma. Two aggregate networks get differences only: the second
    minus the first.

    Args:
        networks: The folder of networks lioness, or a table of edges or in-degrees by samples; or
            two results of networks panda, puma or spider.
        design: A formula on the sample sheet, such as '~ batch + group'.
        contrast: What to test: a term of the design, COLUMN:LEVEL:BASE, or a sum of levels such as
            '(KO.drug - KO.veh) - (WT.drug - WT.veh)'.
        within: Test the contrast at one level of another column. The design must have their
            interaction.
        rank_check: Raise each p-value to that of the same test on ranks, which outlying samples
            cannot sway. auto does so for groups more unequal than 1 to 2, where limma's own
            p-values are too small.
        top_edges: Edges to list in edges.tsv. The FDR is over all edges.
        all_edges: Also write every edge's result to edges.parquet.

    Returns:
        The top `edges`, the `targeting` of genes and regulators, and the gene `sets`.

    Warning:
        The networks must come from one run of LIONESS on all groups, and their samples must be
        independent given the design. An edge reflects co-expression, so a gene that only differs in
        its mean can have differential edges too, above all between groups of unequal size.

    References:
        Kuijjer et al. (2019), iScience 14:226. Smyth (2004), Statistical Applications in Genetics
        and Molecular Biology 3:3. Weighill et al. (2021), Frontiers in Genetics 12:649942.
        Benjamini and Hochberg (1995), Journal of the Royal Statistical Society B 57:289.

    Example:
        >>> result = megabase.networks.compare(
        ...     "lioness", samples="samples.tsv", design="~ batch + group", contrast="group"
        ... )
        >>> rewired = result.targeting.query("kind == 'regulator' and fdr <= 0.05")
    """
    sources = as_list(networks)
    require(
        len(sources) in (1, 2),
        f"Give one LIONESS folder or table, or two aggregate networks, not {len(sources)}.",
    )
    if sources[1:]:
        require(
            all(own is None for own in (samples, design, contrast, within, gene_sets, select)),
            "Two aggregate networks have no samples to test, so a sheet, a design and gene sets do "
            "not apply. For p-values, run networks lioness on all samples and give its folder.",
        )
        with start_run([EDGES, ALL_EDGES, TARGETING]) as run:
            return _of_two(run, sources, top_edges, all_edges)
    if samples is None or design is None or contrast is None:
        raise InputError(
            "To compare samples' networks, give --samples, --design and --contrast. To compare "
            "aggregate networks, give two."
        )
    with start_run([EDGES, ALL_EDGES, TARGETING, SETS]) as run:
        with run.timed("Reading"):
            cohort = read_cohort(run, sources[0])
        own, sheet = join_sheet(run, cohort.samples, samples, cohort.name)
        usable = usable_samples(sheet, design)
        own, sheet = own[usable], sheet[usable]
        planned = build_design(sheet, design, [contrast])
        model = _model(planned, contrast, within, rank_check)
        targeting = {kind: matrix.columns(own) for kind, matrix in cohort.targeting.items()}
        sets, found = sets_to_test(run, [model.contrast]), None
        if sets is not None:  # Before the long work, since their genes may match none.
            genes = targeting.get("gene") or targeting["regulator"]
            found = _set_tests(run, sets, genes, planned, model, fdr)
        edges = _edges(run, cohort, own, model, fdr, top_edges)
        table = _targeting(run, targeting, model, edges, fdr)
        with run.timed("Writing"):
            run.write_table(TARGETING, table)
            if found is not None:
                run.write_table(SETS, found.table)
            if edges is not None:
                _write_edges(run, edges.top, edges.pieces if all_edges else None, edges.tested)
                edges = replace(edges, pieces=())  # The result's figures must not hold them all.
        run.summarise(samples=len(sheet), imbalance=model.imbalance, rank_check=model.checks_ranks)
        findings = Findings(sheet, planned, model, targeting, table, edges, found)
        write_report(run, lambda: cohort_page(findings, design, fdr))
        return CompareResult(edges and edges.top, table, found and found.table, run.record)


def _of_two(run: Run, sources: list[Source], top: int, all_edges: bool) -> CompareResult:
    pair = read_pair(run, sources, top)
    notify(
        f"Differences are {pair.names[1]} minus {pair.names[0]}. Two networks give no measure of "
        "chance, so there are no p-values."
    )
    edges, targeting = pair.top(top), pair.targeting()
    run.write_table(TARGETING, targeting)
    _write_edges(run, edges, pair.pieces() if all_edges else None, len(pair.edges))
    run.summarise(edges=len(pair.edges), genes=len(pair.genes))
    write_report(run, lambda: pair_page(pair, edges, targeting))
    return CompareResult(edges, targeting, None, run.record)


def _model(design: Design, contrast: str, within: str | None, rank_check: str) -> Model:
    first, *others = build_contrasts(design, [contrast], within)
    require(
        not others,
        f"--within {within} gives {len(others) + 1} contrasts, and a run tests one. Name its "
        f"level, as in {str(within).partition('=')[0]}={first.within}.",
    )
    model = Model(design.matrix, first, rank_check == "always")
    design.require_replicates()
    if model.df < _FEW_DF:
        notify(
            f"The design leaves {plural(model.df, 'degree')} of freedom. With so few networks, "
            "chance alone may give a significant regulator more often than the FDR says."
        )
    if model.imbalance <= MOST_IMBALANCE or model.checks_ranks:
        return model
    cause = (
        f"{contrast} rests on some samples far more than on others, as with unequal groups. "
        "Network weights have heavy tails, which then make the moderated p-values too small"
    )
    if rank_check == "never":
        notify(f"{cause}: expect false calls, or leave out --rank-check never.")
        return model
    notify(f"{cause}, so each p-value is at least that of the same test on ranks.")
    return replace(model, checks_ranks=True)


def _set_tests(
    run: Run, sets: Sets, genes: Matrix, design: Design, model: Model, fdr: float
) -> SetResults:
    if model.checks_ranks:
        notify("Gene sets are tested on the ranks' normal scores, and their effects are in those.")
        genes = replace(genes, values=model.normal_scores(genes.values, run.backend))
    found = run_set_tests(run, sets, genes, design, [model.contrast], fdr=fdr, file=None)
    table = found.table.rename(columns={"mean_log_fc": "mean_difference"})
    run.summarise(sets_tested=len(table), sets_significant=int((table["fdr"] <= fdr).sum()))
    return replace(found, tables={model.contrast.name: table})


def _edges(
    run: Run, cohort: Cohort, own: np.ndarray, model: Model, fdr: float, top: int
) -> EdgeResults | None:
    is_symmetric = "regulator" not in cohort.targeting
    if cohort.files:
        edges = edges_of_files(run, [cohort.files[at] for at in own], is_symmetric, model, fdr, top)
    elif cohort.edges is not None:
        run.require_memory(8 * cohort.edges.size, f"Testing {cohort.name}")
        edges = edges_of_table(run, cohort.edges.iloc[:, own], is_symmetric, model, fdr, top)
    else:
        return None
    say(f"{edges.significant:,} of {plural(edges.tested, 'edge')} differ at FDR {fdr:g}.")
    run.summarise(edges=edges.tested, significant_edges=edges.significant)
    return edges


def _targeting(
    run: Run, targeting: dict[str, Matrix], model: Model, edges: EdgeResults | None, fdr: float
) -> pd.DataFrame:
    """Genes and regulators have sums of unlike size, so each kind has its own prior and FDR."""
    tables = []
    for kind, matrix in reversed(targeting.items()):
        table = tested_rows(matrix.values, matrix.features.index, model, run.backend)
        table.insert(0, "kind", kind)
        if edges is not None:
            counts = edges.counts[kind].reindex(table["feature"], fill_value=0)
            table[list(counts.columns)] = counts.to_numpy(np.int64)
        found = int((table["fdr"] <= fdr).sum())
        say(f"{found:,} of {plural(len(table), kind)} differ in targeting at FDR {fdr:g}.")
        run.summarise(**{f"{kind}s": len(table), f"significant_{kind}s": found})
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _write_edges(
    run: Run, top: pd.DataFrame, pieces: Iterable[pd.DataFrame] | None, count: int
) -> None:
    run.write_table(EDGES, top)
    if pieces is None:
        if len(top) < count:
            notify(f"{EDGES} lists the top {len(top):,} of {count:,} edges. --all-edges keeps all.")
    elif run.settings.output is not None:
        names = pa.dictionary(pa.int32(), pa.string())
        schema = pa.schema((c, names if at < 2 else pa.float64()) for at, c in enumerate(top))
        with atomic_write(run.path(ALL_EDGES)) as partial, parquet_stream(partial, schema) as file:
            for piece in pieces:
                file.write_table(pa.Table.from_pandas(piece, preserve_index=False).cast(schema))

"""Principal components and clusters of samples or features."""

import re
from collections.abc import Sequence
from typing import Annotated, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from megabase.core.arrays import Floats
from megabase.core.errors import examples, plural, require
from megabase.core.notices import notify, say
from megabase.core.options import Column, Duplicates, IdPrefix, Layer, Option, Select, as_list
from megabase.expression._cluster.partitions import Partitions, partition
from megabase.expression._cluster.points import Points, load_points
from megabase.expression._cluster.report import cluster_page
from megabase.expression.results import ClusterResult
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.record import Record
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.stats.components import Components, components_memory, principal_components
from megabase.stats.survival import kaplan_meier, log_rank
from megabase.study.options import (
    Count,
    MatrixInput,
    SamplesInput,
    Share,
    Strand,
    TranscriptMap,
    Values,
    choices_of,
)
from megabase.study.survival import read_survival

METHODS = ("kmeans", "ward", "complete", "average", "single")
_TABLES = ("clusters", "pca", "variance", "selection", "merges", "survival")
_SHOWN_COMPONENTS, _COMPONENTS_OF_CELLS = 10, 50


@analysis("expression cluster")
def cluster(
    matrices: MatrixInput,
    *,
    method: Annotated[str, Option(choices=METHODS)] = "kmeans",
    clusters: Annotated[int | str | Sequence[int], Option(metavar="K", short="-k")] = "2-8",
    distance: Annotated[str, Option(choices=("euclidean", "correlation"))] = "euclidean",
    axis: Annotated[str, Option(choices=("samples", "features"))] = "samples",
    components: Count | None = None,
    top: Count | None = None,
    scale: bool = False,
    runs: Annotated[Count | None, Option(most=100_000)] = None,
    resamples: Annotated[int, Option(least=0, most=100_000)] = 0,
    samples: SamplesInput | None = None,
    survival: Column | None = None,
    event: Column | None = None,
    max_missing: Share = 0.5,
    values: Annotated[Values | Sequence[str] | None, Option(repeats=True)] = "auto",
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    strand: Strand = "unstranded",
    transcript_map: TranscriptMap = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> ClusterResult:
    """Find principal components and clusters, in one matrix or across omics.

    Args:
        matrices: Features by samples, a folder of count files, h5ad or 10x. Several are omics,
            which are joined with the same weight each.
        method: kmeans, or the linkage of a tree: ward (R's ward.D2), complete,
            average or single.
        clusters: Their number, such as 4, or 2-8 or 2,5 to choose from. In Python, also a list.
        distance: euclidean, or correlation for 1 − Pearson's r. k-means then uses z-scores.
        axis: What to cluster: samples or features.
        components: Cluster on this many principal components. Default: only sparse cells, on 50.
        top: Use each matrix's N most variable features. Default: all, or 2,000 of sparse cells.
        scale: Give every feature a mean of 0 and a variance of 1.
        runs: Restarts of k-means. Default: 10, or 100 for small data.
        resamples: Choose the number of clusters by the consensus of N resamples, such as 100.
        survival: The sample sheet's survival times, for a log-rank test of the clusters. Two
            columns, with a comma, are the time of the event and of the last follow-up.
        event: Its column with 1 for an event and 0 for a censored time.
        max_missing: Leave out features that lack more than this share of values, and fill in the
            others.
        values: What the matrix holds: counts, linear (as TPM), log or standardised (used as they
            are), or auto. Once, or for each matrix.

    Returns:
        Each point's cluster and components, how well each k does, the tree, and the chosen `k`.

    Warning:
        Clusters are found also where there are none, and a test of the same features between them
        is not valid. Log-rank p-values are not corrected for trying several k.

    References:
        Rousseeuw (1987), Journal of Computational and Applied Mathematics 20:53. Monti et al.
        (2003), Machine Learning 52:91.

    Example:
        >>> result = megabase.expression.cluster(["rna.tsv", "protein.tsv"], clusters="2-6")
        >>> labels = result.clusters["cluster"]
    """
    require(
        (survival is None and event is None)
        or (None not in (survival, event) and samples is not None and axis == "samples"),
        "A survival test needs --samples, --survival and --event, and clusters of samples.",
    )
    with start_run(
        [f"{name}.tsv" for name in _TABLES],
        clusters=_counts(clusters),
        values=as_list(values) or ["auto"],
        select=as_list(select),
    ) as run:
        choices = choices_of(run)
        with run.timed("Reading"):
            points = load_points(run, as_list(matrices), samples, choices)
        ids = points.sheet.index.rename(axis.removesuffix("s"))
        outcomes = read_survival(points.sheet, survival, event) if survival and event else None
        choices.clusters = _possible(choices.clusters, len(ids))
        run.keep_small_on_cpu(max(points.values.size, len(ids) ** 2))
        if components is None and sparse.issparse(points.values):
            choices.components = _COMPONENTS_OF_CELLS
        with run.timed("PCA"):
            pca, coordinates = _project(points, choices.components, distance, run)
        with run.timed("Clustering"):
            partitions = partition(coordinates, ids, choices, run)
        result = _result(partitions, pca, outcomes, run.record)
        for name in _TABLES:
            if (table := getattr(result, name)) is not None:
                run.write_table(f"{name}.tsv", table, index=name in ("clusters", "pca"))
        chosen = result.selection[result.selection["k"] == result.k].iloc[0].drop("k")
        run.summarise(points=len(ids), variables=len(points.variables), k=result.k, **chosen)
        say(f"{result.k} clusters of {len(ids):,} {axis}; silhouette {chosen['silhouette']:.2f}.")
        write_report(run, lambda: cluster_page(choices, points, result, partitions.tree, outcomes))
        return result


def _counts(clusters: int | str | Sequence[int]) -> list[int]:
    counts: list[int] = []
    for part in clusters.split(",") if isinstance(clusters, str) else np.ravel(clusters):
        match = re.fullmatch(r"\s*(\d{1,5})(?:-(\d{1,5}))?\s*", str(part))
        counts += range(int(match[1]), int(match[2] or match[1]) + 1) if match else [0]
    require(
        min(counts, default=0) >= 2,
        f"--clusters must be numbers from 2 up, such as 4, 2-8 or 2,5, not {clusters!r}.",
    )
    return sorted(set(counts))


def _possible(counts: list[int], points: int) -> list[int]:
    possible = [count for count in counts if count < points]
    require(bool(possible), f"{plural(points, 'point')} are too few for {counts[0]} clusters.")
    if possible != counts:
        notify(f"With {points} points, tried no more than {possible[-1]} clusters.")
    return possible


def _project(
    points: Points, components: int | None, distance: str, run: Run
) -> tuple[Components, Floats]:
    """The principal components, and the coordinates to cluster on."""
    count = max(components or 0, _SHOWN_COMPONENTS)
    run.require_memory(components_memory(points.values, count), "PCA", "give --top")
    pca = principal_components(points.values, count, seed=run.seed, backend=run.backend)
    require(pca.total_variance > 0, "All points are the same, so there is nothing to cluster.")
    coordinates = points.values if components is None else pca.scores[:, :components]
    if distance == "correlation":
        flat = points.sheet.index[np.ptp(coordinates, axis=1) == 0]
        require(
            len(flat) == 0,
            f"The values of {examples(flat)} are all the same, and so have no correlation. "
            "Leave them out, or give --distance euclidean.",
        )
    return pca, coordinates


def _result(
    partitions: Partitions, pca: Components, outcomes: pd.DataFrame | None, record: Record
) -> ClusterResult:
    k, selection = partitions.best, partitions.selection
    labels = {count: own["cluster"] for count, own in partitions.by_count.items()}
    table = partitions.by_count[k].assign(**{f"k{n}": labels[n] for n in labels if len(labels) > 1})
    names = [f"PC{number + 1}" for number in range(len(pca.variances))]
    shares = pca.variances / pca.total_variance
    variance = pd.DataFrame({"component": names, "variance": pca.variances, "share": shares})
    survival = None
    if outcomes is not None:
        times, events = outcomes["time"].to_numpy(), outcomes["event"].to_numpy()
        tests = {n: log_rank(times, events, labels[n][outcomes.index].to_numpy()) for n in labels}
        selection = selection.assign(
            log_rank_chi_square=[test.chi_square for test in tests.values()],
            log_rank_pval=[test.pval for test in tests.values()],
        )
        survival = _survival(outcomes, labels[k]).assign(expected_events=tests[k].expected)
    scores = pd.DataFrame(pca.scores, index=table.index, columns=names, copy=False)
    merges = None if partitions.tree is None else _merges(partitions.tree)
    return ClusterResult(table, scores, variance, selection, merges, survival, k, record)


def _survival(outcomes: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    rows = []
    for label, own in outcomes.groupby(labels[outcomes.index].to_numpy()):
        times, alive = kaplan_meier(own["time"].to_numpy(), own["event"].to_numpy())
        median = times[alive <= 0.5 + 1e-12][:1]
        rows.append((label, len(own), median[0] if len(median) else np.nan, own["event"].sum()))
    return pd.DataFrame(rows, columns=["cluster", "samples", "median_time", "events"])


def _merges(tree: Floats) -> pd.DataFrame:
    leaves, nodes = len(tree) + 1, tree[:, :2].astype(int)
    nodes.sort(axis=1)
    left, right = np.where(nodes < leaves, -nodes - 1, nodes - leaves + 1).T
    columns = {"step": np.arange(1, leaves), "left": left, "right": right, "height": tree[:, 2]}
    return pd.DataFrame(columns)

"""LIONESS: one network for each sample."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.errors import InputError, require
from megabase.core.options import Duplicates, Layer, Option
from megabase.networks import results
from megabase.networks.inference import write_network
from megabase.networks.leave_one_out import Found, Job, choose_samples
from megabase.networks.options import (
    DEFAULT,
    AccessibilityInput,
    Alpha,
    CheckpointEvery,
    Convention,
    ExpressionInput,
    Fast,
    GtfInput,
    Header,
    KeepInput,
    MaxIter,
    Metric,
    MirnaInput,
    Mode,
    MotifInput,
    Offsets,
    OpenChromatinInput,
    PpiInput,
    PpiScale,
    RegionsInput,
    RemoveMissing,
    SitesInput,
    Tolerance,
    Transpose,
)
from megabase.networks.problem import read_measurements
from megabase.networks.report import lioness_page
from megabase.networks.request import split_arguments
from megabase.networks.results import (
    CONVERGENCE,
    GENE_TARGETING,
    NETWORK_FILES,
    REGULATOR_TARGETING,
    SAMPLE_TABLE,
    SAMPLES,
    LionessResult,
    SampleFiles,
    file_stem,
)
from megabase.networks.sample_fits import SAMPLE_FILE
from megabase.report import write_report
from megabase.runtime.analysis import analysis, current_call
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run

_OUTPUTS = (SAMPLES, SAMPLE_TABLE, GENE_TARGETING, REGULATOR_TARGETING, CONVERGENCE)
_METHODS = ("auto", "panda", "puma", "spider", "coexpression")


@analysis("networks lioness", scales=True)
def lioness(
    expression: ExpressionInput,
    *,
    motif: MotifInput | None = None,
    ppi: PpiInput | None = None,
    ppi_scale: PpiScale = 1.0,
    mirna: MirnaInput | None = None,
    sites: SitesInput | None = None,
    open_chromatin: OpenChromatinInput | None = None,
    regions: RegionsInput | None = None,
    gtf: GtfInput | None = None,
    offsets: Offsets = DEFAULT.offsets,
    accessibility: AccessibilityInput | None = None,
    method: Annotated[str, Option(choices=_METHODS)] = "auto",
    only: Annotated[str | Sequence[str] | None, Option(metavar="NAME,...")] = None,
    keep: KeepInput | None = None,
    targeting_only: bool = False,
    convention: Convention = DEFAULT.convention,
    mode: Mode = DEFAULT.mode,
    remove_missing: RemoveMissing = False,
    alpha: Alpha = DEFAULT.alpha,
    metric: Metric = DEFAULT.metric,
    tolerance: Tolerance = DEFAULT.tolerance,
    max_iter: MaxIter = None,
    fast: Fast = False,
    checkpoint_every: CheckpointEvery = DEFAULT.checkpoint_every,
    header: Header = None,
    transpose: Transpose = False,
    layer: Layer = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> LionessResult:
    """Estimate one network for each sample.

    LIONESS extrapolates from the network of all samples and that of all but one.

    Args:
        expression: Genes by samples, h5ad or 10x, used as it is: log and filter it first.
        method: panda, puma, spider or coexpression; auto goes by the inputs. Give spider to apply
            it to a ready --motif.
        only: The samples whose networks are wanted. All others still count in the background.
        targeting_only: Keep each gene's and regulator's sum of weights, and not the edges.

    Returns:
        Each sample's network, and the targeting of genes and regulators in each sample.

    Warning:
        A sample's network depends on the background, so networks of different runs do not compare,
        and those of one run are not independent. An outlying sample gets extreme edges.

    References:
        Kuijjer et al. (2019), iScience 14:226. For the base methods: Glass et al. (2013), PLoS ONE
        8:e64832. Kuijjer et al. (2020), Bioinformatics 36:4765. Sonawane et al. (2021), npj Systems
        Biology and Applications 7:45.

    Example:
        >>> result = megabase.networks.lioness("expression.tsv", motif="motif.tsv", output="out")
        >>> network = result.networks["S1"]
    """
    arguments = current_call.get().arguments
    base = _base_method(arguments)
    request, fitting = split_arguments(arguments, spider=base == "spider")
    with start_run([*_OUTPUTS, NETWORK_FILES["parquet"]]) as run:
        measured = read_measurements(run, request)
        if measured is None:
            raise InputError("LIONESS needs the expression.")
        chosen = choose_samples(only, measured, "--only")
        job = Job(run, fitting, chosen, not targeting_only, checkpoint_every)
        problem = None
        if request.has_prior:
            problem, found = job.regulation(request, measured)
        else:
            found = job.correlation(measured)
        result = _publish(job, found, [measured.samples[sample] for sample in chosen])
        run.summarise(method=base, background=len(measured.samples), samples=len(chosen))
        write_report(run, lambda: lioness_page(run, problem, result, found.changes, fitting))
        return result


def _base_method(arguments: Mapping[str, Any]) -> str:
    given = {name for name, value in arguments.items() if value is not None}
    fitting = ["panda", "spider"] if "motif" in given else ["coexpression"]
    if given & {"sites", "accessibility"}:
        fitting = ["spider"]
    elif "mirna" in given:
        fitting = ["puma"]
    method: str = arguments["method"]
    require(
        method in ("auto", *fitting),
        f"The inputs are those of --method {fitting[0]}, not {method}. PANDA takes --motif, PUMA "
        "also --mirna, SPIDER --sites or --motif, and co-expression none of them.",
    )
    return fitting[0] if method == "auto" else method


def _publish(job: Job, found: Found, names: list[str]) -> LionessResult:
    run, parts = job.run, found.parts

    def targeting(file: str, noun: str, labels: list[str]) -> pd.DataFrame:
        values = np.column_stack([part.array(f"{noun}s") for part in parts])
        table = results.labelled(values, labels, names, noun)
        run.write_table(file, table, index=True)
        return table

    genes, regulators = targeting(GENE_TARGETING, "gene", found.genes), None
    if found.network is not None:
        regulators = targeting(REGULATOR_TARGETING, "regulator", list(found.network.columns))
        write_network(run, found.network)
        run.write_table(CONVERGENCE, results.convergence_table(list(found.changes)))
    samples = pd.DataFrame(
        [{"sample": n} | p.values("ending") for n, p in zip(names, parts, strict=True)]
    )
    networks: Mapping[str, pd.DataFrame] = {}
    if job.keep_edges:
        files = [f"{file_stem(name)}.parquet" for name in names]
        sources = [part.folder / SAMPLE_FILE for part in parts]
        folder = run.write_folder(SAMPLES, dict(zip(files, sources, strict=True))).absolute()
        networks = SampleFiles({n: folder / f for n, f in zip(names, files, strict=True)})
        if run.settings.output is None:
            networks = dict(networks)
        samples["file"] = [f"{SAMPLES}/{file}" for file in files]
    run.write_table(SAMPLE_TABLE, samples)
    return LionessResult(networks, genes, regulators, found.network, samples, run.record)

"""qtl plot, from the study to the figures and the tables behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.errors import examples, plural, require
from megabase.core.notices import notify, say
from megabase.core.options import Duplicates, Option
from megabase.io.stretches import Stretches
from megabase.qtl._plot.figures import Portrait, genotype_figure, locus_figure
from megabase.qtl.locus_view import LocusView
from megabase.qtl.methods import plot_methods
from megabase.qtl.options import (
    COUNT_MODELS,
    CisField,
    CisInput,
    CisMac,
    CisMaf,
    CisModel,
    CisTransform,
    CisWindow,
    CovariatesInput,
    Coverage,
    Filters,
    GenotypesInput,
    GtfInput,
    Keep,
    KinshipInput,
    LibrarySizesInput,
    MaxEffects,
    MinCallRate,
    MinInfo,
    MinPurity,
    Only,
    PairedInput,
    PhenotypesInput,
    PositionsInput,
    Regions,
    SampleMapInput,
    StarAlleles,
    SusieDf,
)
from megabase.qtl.results import VARIANT_COLUMNS, PlotResult
from megabase.qtl.scan.earlier_cis import EarlierCis
from megabase.qtl.scan.loci import Locus, Skipped, find_loci
from megabase.qtl.scan.model_choice import ModelChoice
from megabase.qtl.scan.models import Model
from megabase.qtl.scan.neighbourhood import Neighbourhood
from megabase.qtl.scan.region import Region
from megabase.qtl.scan.study import Study, load_study
from megabase.qtl.scan.units import SKIPPED, write_skipped
from megabase.qtl.scan.windows import Window, strongest
from megabase.qtl.window_model import SusieOptions, WindowModel, model_bytes
from megabase.report import Page, Plot, Table, write_report
from megabase.report.figure import FIGURES, file_stems, write_figures
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.study.options import Categorical

LEADS, POINTS, SAMPLES = "leads.tsv", "points.tsv", "samples.tsv"
_LEAD_COLUMNS = (
    *("phenotype_id", "variant_id", *VARIANT_COLUMNS, "start_distance", "af", "slope", "slope_se"),
    *("pval_nominal", "neg_log10_pval_nominal", "n"),
)
_IN_REPORT = 10


@analysis("qtl plot", without=("seed",))
def plot(
    genotypes: GenotypesInput,
    phenotypes: PhenotypesInput,
    *,
    only: Only = None,
    region: Regions = None,
    gtf: GtfInput = None,
    variant: Annotated[str | None, Option(metavar="ID")] = None,
    zoom: Annotated[str | None, Option(metavar="N|REGION")] = None,
    cis: CisInput | None = None,
    covariates: CovariatesInput = None,
    categorical: Categorical = None,
    positions: PositionsInput = None,
    keep: Keep = None,
    paired_covariate: PairedInput = None,
    model: CisModel = None,
    kinship: KinshipInput = None,
    sample_map: SampleMapInput = None,
    library_sizes: LibrarySizesInput = None,
    max_effects: MaxEffects = 10,
    coverage: Coverage = 0.95,
    min_purity: MinPurity = 0.5,
    df: SusieDf = "residual",
    window: CisWindow = None,
    maf: CisMaf = None,
    mac: CisMac = None,
    transform: CisTransform = None,
    filters: Filters = None,
    min_info: MinInfo = None,
    min_call_rate: MinCallRate = None,
    star_alleles: StarAlleles = None,
    genotype_field: CisField = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> PlotResult:
    """Draw chosen phenotypes' loci, and the phenotypes by genotype, for a paper.

    A locus is coloured by the study's own LD, and shows the credible sets that finemap gives and
    the genes of --gtf. Only the chosen windows are tested, so no earlier run is needed. The count
    models have no credible sets.

    Args:
        variant: Mark this variant, such as a GWAS's hit, in place of each phenotype's lead.
        zoom: Show only so many bases on each side of the marked variant, or only CHR:FIRST-LAST.

    Returns:
        Each phenotype's marked pair in `leads`, what is drawn in `points` and `samples`, and with
        `output` the figures' paths in `files`.

    Warning:
        The p-values are nominal. A lead is the best of its window, so its effect is overstated.

    References:
        Pruim et al. (2010), Bioinformatics 26:2336. Wang et al. (2020), Journal of the Royal
        Statistical Society B 82:1273.

    Example:
        >>> megabase.qtl.plot("cohort.pgen", "genes.bed", only="TBX1", gtf="genes.gtf", output="a")
    """
    require(
        only is not None or region is not None,
        "Say which phenotypes to draw: give --only NAME,... or --region.",
    )
    shown, earlier = _parsed_zoom(zoom), EarlierCis.open(cis)
    chosen = earlier.parameters(window=window, maf=maf, genotype_field=genotype_field)
    choice = ModelChoice(chosen["model"], kinship, sample_map, library_sizes)
    has_sets = chosen["model"] not in COUNT_MODELS
    with start_run(
        [LEADS, POINTS, SAMPLES, SKIPPED, FIGURES], cis=earlier.as_input, **chosen
    ) as run:
        earlier.warn_of_changes(run)
        study = load_study(
            run,
            genotypes,
            phenotypes,
            positions=positions,
            covariates=covariates,
            paired_covariate=paired_covariate,
            reach=earlier.reach(chosen["window"]),
            matcher=choice.matcher,
        )
        run.keep_small_on_cpu(0)
        study, fitted = choice.prepare(run, study, whitens=True)
        loci, lost = find_loci(study, chosen["window"], earlier.group_ids(None, study))
        if cis is not None:
            earlier.under(fitted).leads(study, loci, by_group=False)  # Refuses other data.
        susie = (
            SusieOptions(max_effects, coverage, min_purity, df == "residual") if has_sets else None
        )
        with run.timed("Fine-mapping"):
            portraits = list(_portraits(run, study, fitted, loci, lost, variant, susie))
        require(
            bool(portraits),
            f"No phenotype can be drawn: {'; '.join(sorted({own.reason for own in lost}))}.",
        )
        portraits = [_zoomed(own, shown) for own in portraits]
        stems = file_stems(_name(own.view) for own in portraits)
        leads, points, samples = _tables(study, portraits, stems)
        for name, table in ((LEADS, leads), (POINTS, points), (SAMPLES, samples)):
            run.write_table(name, table)
        skipped = write_skipped(run, lost)
        plots: dict[str, Plot] = {}
        for stem, own in zip(stems, portraits, strict=True):
            plots[f"{stem}.locus"] = locus_figure(own, study.annotation)
            plots[f"{stem}.genotype"] = genotype_figure(own.view)
        files = write_figures(run, plots)
        run.summarise(drawn=len(leads), figures=len(files))
        say(f"Wrote {plural(len(files), 'figure')} of {plural(len(leads), 'phenotype')}.")
        write_report(run, lambda: _page(run, leads, list(plots.values()), has_sets))
        return PlotResult(leads, points, samples, files, skipped, run.record)


def _portraits(
    run: Run,
    study: Study,
    model: Model,
    loci: Sequence[Locus],
    lost: list[Skipped],
    variant: str | None,
    susie: SusieOptions | None,
) -> Iterator[Portrait]:
    """Each phenotype that can be tested, over its whole window. The others are added to `lost`."""
    wanted = None if variant is None else int(study.genotypes.store.find([variant])[0])
    require(wanted != -1, f"No variant near the chosen phenotypes is {variant!r}. Check --variant.")
    for locus in (replace(own, members=(member,)) for own in loci for member in own.members):
        size = model_bytes(locus.stop - locus.start, len(study.samples))
        needs = model.needs(study.staged, [locus])
        size += needs.unit + needs.shared
        run.require_memory(size, f"Fine-mapping {locus.name}", "lower --window")
        backend = replace(run.backend, memory=run.backend.memory - size)
        neighbourhood = Neighbourhood(study.staged, [locus], backend, model=model)
        for region, own in neighbourhood.regions():
            for window in neighbourhood.observe(region, own)[0]:
                view = LocusView.of(study, region, window, _marked(window, wanted))
                yield _portrait(view, region, window, susie)
        lost += neighbourhood.skipped


def _portrait(
    view: LocusView, region: Region, window: Window, susie: SusieOptions | None
) -> Portrait:
    first, last = view.panel.positions[[0, -1]].tolist()
    margin, places = (last - first) // 100 + 100, np.arange(len(view.variants))
    span = (max(first - margin, 0), last + margin)
    if susie is None:
        return Portrait(view, np.full(len(places), np.nan), {}, span)
    model = WindowModel.of(region, window, region.repeat_labels())
    fit = model.fit(window.response(), susie)
    sets = {one.effect + 1: np.isin(places, one.members) for one in model.credible_sets(fit, susie)}
    return Portrait(view, fit.inclusion_probabilities(), sets, span)


def _marked(window: Window, wanted: int | None) -> int:
    if wanted is not None:
        if wanted - window.start in np.flatnonzero(window.scale):
            return wanted
        notify(f"--variant is not tested for {window.member.name!r}, so its lead is marked.")
    return strongest([window]).variant


def _parsed_zoom(zoom: str | None) -> int | Stretches | None:
    if zoom is None:
        return None
    text = str(zoom).replace(",", "")
    if text.isdecimal() and int(text) > 0:
        return int(text)
    require(
        ":" in text and "-" in text,
        f"--zoom {zoom} is neither a number of bases nor a stretch. Write it like 100000 or "
        "chr1:1000000-1200000.",
    )
    return Stretches.parse(zoom)


def _zoomed(portrait: Portrait, zoom: int | Stretches | None) -> Portrait:
    if zoom is None:
        return portrait
    pair, (low, high) = portrait.view.pair, portrait.span
    if isinstance(zoom, int):
        spans = [(pair["pos"] - zoom, pair["pos"] + zoom)]
    else:
        spans = zoom.on([pair["chrom"]]).get(pair["chrom"], [])
    for first, last in spans:
        if max(first, low) < min(last, high):
            return replace(portrait, span=(max(first, low), min(last, high)))
    notify(f"--zoom misses the window of {examples([pair['phenotype_id']])}, which is shown whole.")
    return portrait


def _name(view: LocusView) -> str:
    return "_".join(dict.fromkeys(filter(None, (view.symbol, view.pair["phenotype_id"]))))


def _tables(study: Study, portraits: Sequence[Portrait], stems: list[str]) -> list[pd.DataFrame]:
    """The marked pairs, every variant of the windows, and every sample of the genotype plots."""
    leads = pd.DataFrame([own.view.pair for own in portraits]).reset_index(drop=True)
    leads = leads[list(_LEAD_COLUMNS)].assign(
        credible_sets=[len(own.sets) for own in portraits], figure=stems
    )
    points, samples, ids = [], [], np.array(study.samples, dtype=object)
    for own in portraits:
        view, name = own.view, own.view.pair["phenotype_id"]
        cs_id = pd.Series(pd.NA, range(len(view.variants)), "Int64")
        for number, members in reversed(own.sets.items()):
            cs_id[members] = number
        variants = study.genotypes.store.variants(view.variants)
        variants.insert(0, "phenotype_id", name)
        drawn = {"neg_log10_pval_nominal": view.panel.neg_log10_p, "r2": view.panel.linkage}
        points.append(variants.assign(**drawn, pip=own.pip, cs_id=cs_id))
        values = {"sample": ids[view.samples], "dosage": view.dosages, "adjusted": view.adjusted}
        samples.append(pd.DataFrame({"phenotype_id": name, **values}))
    joined = (pd.concat(pieces, ignore_index=True) for pieces in (points, samples))
    return [study.with_gene_names(table) for table in (leads, *joined)]


def _page(run: Run, leads: pd.DataFrame, plots: list[Plot], has_sets: bool) -> Page:
    sets = int(leads["credible_sets"].sum())
    shown = [
        "gene_name",
        "phenotype_id",
        "variant_id",
        "af",
        "slope",
        "pval_nominal",
        "credible_sets",
    ]
    caption = f"The first {_IN_REPORT} are shown here, and all are in {FIGURES}/."
    table = Table(
        "The marked pairs", caption if len(leads) > _IN_REPORT else "", leads.filter(shown)
    )
    return Page(
        "Loci and genotypes",
        {
            "phenotypes drawn": len(leads),
            "credible sets": sets,
            "samples": run.record["summary"]["samples"],
        },
        [table, *plots[: 2 * _IN_REPORT]],
        methods=plot_methods(run.record, sets if has_sets else None),
    )

"""The report of megabase epigenome signal."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats, Integers
from megabase.core.errors import in_words, plural
from megabase.epigenome.results import SignalResult
from megabase.io.genome.profiles import Profiles
from megabase.io.genome.tracks import BEDGRAPH, BIGWIG, FRAGMENTS, PEAKS
from megabase.report import Page, Plot, Table, style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS, _HEAT_ROWS, _VARIABLE, _LABELS, _ROWS_LOOKED_AT = 8, 400, 300, 30, 20_000
_STATISTICS = {
    "mean": "the mean over the bases, with 0 for those without a value",
    "sum": "the sum over the bases",
    "max": "the highest value of any base",
    "count": "the number of overlapping intervals",
    "cuts": "the number of fragment ends",
}
_FORMATS = {BIGWIG: "bigWig", BEDGRAPH: "bedGraph", PEAKS: "peak", FRAGMENTS: "fragment"}
_NORMALISED = {
    "auto": "Counts of fragments were scaled to counts per million in the whole sample.",
    "cpm": "Counts were scaled to counts per million in the whole sample.",
    "total": "Samples were scaled to the geometric mean of their genome-wide totals.",
    "tmm": "Samples were scaled by the trimmed mean of M-values (Robinson and Oshlack 2010).",
}


def signal_page(result: SignalResult, *, are_genes: bool) -> Page:
    matrix, profiles, noun = result.matrix, result.profiles, "genes" if are_genes else "regions"
    headlines = {noun: len(matrix), "samples": matrix.shape[1]}
    sections: list[Plot | Table] = []
    if profiles is not None:
        headlines[f"bins of {profiles.bin_size:,} bp"] = profiles.values.shape[2]
        site = "TSS" if are_genes else "summit"
        caption = (
            f"Above, the mean of all {noun}. Below, the {noun} by falling signal over all samples, "
            "with neighbouring rows averaged; colours end at each map's 99th percentile."
        )
        if len(profiles.tracks) > _PANELS:
            caption += f" The first {_PANELS} samples are shown."
        sections.append(
            Plot(f"Around the {site}", caption, lambda f: _maps(f, profiles, site, noun), (10, 6))
        )
    some = logged(matrix.to_numpy()[:: len(matrix) // _ROWS_LOOKED_AT + 1])
    sections.append(
        Plot(
            "Signal in each sample",
            f"Median, quartiles, and the 5th and 95th percentiles of the {noun}.",
            lambda figure: _spreads(figure, some, matrix.columns),
        )
    )
    if min(matrix.shape) > 1:
        sections.append(
            Plot(
                "Correlation between samples",
                "Pearson's r of the logged signal.",
                lambda figure: _correlations(figure, some, matrix.columns),
            )
        )
    if profiles is None and min(matrix.shape) > 1:
        sections.append(
            Plot(
                "The most variable regions",
                f"Up to {_VARIABLE}, by the sample in which they are highest.",
                lambda figure: _variable(figure, some, matrix.columns),
                (10, 4),
            )
        )
    caption = "From samples.tsv. The matrix holds each sample's values times its factor."
    sections.append(Table("Samples", caption, result.samples, 50))
    return Page("Signal", headlines, sections, methods=_methods(result, are_genes=are_genes))


def _methods(result: SignalResult, *, are_genes: bool) -> str:
    options, samples = result.record["parameters"], result.samples
    rows = plural(len(result.matrix), "gene" if are_genes else "region")
    place = f"over {rows}"
    if result.profiles is not None:
        place = (
            f"in bins of {options['bin_size']:,} bases, to {options['window']:,} bases on either "
            f"side of the {'start sites' if are_genes else 'summits or midpoints'} of {rows}"
        )
    noun = "cell group" if "barcodes" in result.record["inputs"] else "track"
    said = [f"The signal of {plural(len(samples), noun)} was measured {place}."]
    for statistic, own in samples.groupby("statistic", sort=False):
        kinds = own.groupby("format", sort=False)["file"].nunique().items()
        files = in_words(plural(count, f"{_FORMATS[str(kind)]} file") for kind, count in kinds)
        said.append(f"From {files} we took {_STATISTICS[str(statistic)]}.")
    is_scaled = (samples["factor"] != 1).any()
    said.append(_NORMALISED[options["normalize"]] if is_scaled else "Values were not rescaled.")
    return " ".join(said)


def logged(values: Floats) -> Floats:
    """log2(1 + x), mirrored for negative values."""
    return np.asarray(np.sign(values) * np.log2(1 + np.abs(values)))


def _maps(figure: "Figure", profiles: Profiles, site: str, noun: str) -> None:
    values, edges = profiles.values[:, :_PANELS], profiles.edges / 1000
    means = values.mean(axis=2, dtype=np.float64)
    order = np.argsort(-(means / np.maximum(np.abs(means).mean(axis=0), 1e-30)).sum(axis=1))
    bands = np.array([values[own].mean(axis=0) for own in _bands(order)])
    grid = figure.subplots(2, values.shape[1], sharex=True, squeeze=False, height_ratios=(1, 3.2))
    for track, (line, heat) in enumerate(grid.T):
        line.plot((edges[1:] + edges[:-1]) / 2, values[:, track].mean(axis=0, dtype=np.float64))
        line.set(title=style.shorten(profiles.tracks[track], 110 // max(len(grid.T), 3)))
        low, high = np.percentile(bands[:, track], [1, 99])
        image = heat.imshow(
            bands[:, track],
            aspect="auto",
            interpolation="nearest",
            extent=(edges[0], edges[-1], len(values), 0),
            vmin=min(low, 0),
            vmax=high if high > min(low, 0) else max(bands[:, track].max(), 1e-9),
        )
        heat.set(xlabel=f"kb from the {site}")
        heat.tick_params(labelleft=track == 0)
        figure.colorbar(image, ax=heat, location="bottom", aspect=12, pad=0.02, label="Signal")
    grid[0, 0].set(ylabel="Mean signal")
    grid[1, 0].set(ylabel=noun.capitalize())


def _bands(order: Integers) -> list[Integers]:
    return list(np.array_split(order, min(len(order), _HEAT_ROWS)))


def _ticks(names: pd.Index) -> tuple[range, list[str]]:
    at = range(0, len(names), -(-len(names) // (_LABELS // 2)))
    return at, [style.shorten(names[place], 18) for place in at]


def _spreads(figure: "Figure", values: Floats, names: pd.Index) -> None:
    axes, at = figure.subplots(), np.arange(len(names))
    least, low, median, high, most = np.percentile(values, [5, 25, 50, 75, 95], axis=0)
    axes.hlines(at, least, most, color=style.BLUE, linewidth=0.8)
    axes.hlines(at, low, high, color=style.BLUE, linewidth=min(6, 120 / len(names)))
    axes.scatter(median, at, color=style.ORANGE, s=14, zorder=3)
    axes.set_yticks(*_ticks(names))
    axes.set(xlabel="log2(1 + signal)", ylim=(len(names) - 0.5, -0.5))


def _correlations(figure: "Figure", values: Floats, names: pd.Index) -> None:
    axes, centred = figure.subplots(), values - values.mean(axis=0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    image = axes.imshow(centred.T @ centred, vmax=1, aspect="auto", interpolation="nearest")
    axes.set_xticks(*_ticks(names), rotation=45, ha="right")
    axes.set_yticks(*_ticks(names))
    figure.colorbar(image, label="r")


def _variable(figure: "Figure", values: Floats, names: pd.Index) -> None:
    top = values[np.argsort(-values.var(axis=1), kind="stable")[:_VARIABLE]]
    top = (top - top.mean(axis=1, keepdims=True))[np.argsort(top.argmax(axis=1), kind="stable")]
    axes, limit = figure.subplots(), max(np.percentile(np.abs(top), 99), 1e-9)
    image = axes.imshow(
        top.T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    axes.set_yticks(*_ticks(names))
    axes.set(xlabel="Regions")
    figure.colorbar(image, label="log2(1 + signal), less the region's mean")

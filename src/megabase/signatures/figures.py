"""The field's usual figures: spectra, exposures of each sample, similarity to a catalogue."""

from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from megabase.report import Plot
from megabase.report.style import BLUE, GREY, distinct_colours, shorten
from megabase.signatures.channels import CHANGES, FAMILIES, FAMILY_OF, context_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The colours of COSMIC's plots, which readers recognise signatures by.
_SBS_COLOURS = ("#03BCEE", "#010101", "#E32926", "#CAC9C9", "#A1CE63", "#EBC6C4")
_DBS_COLOURS = "#03BCEE #0366CC #A1CE63 #016601 #FF9999 #E32926 #FFB266 #FF8001 #CC99FF #4C0199"
_ID_COLOURS = (
    "#FDBE6F #FF8002 #B0DD8B #36A12E #FDCAB5 #FC8A6A #F14432 #BC191A "
    "#D0E1F2 #94C4DF #4A98C9 #1764AB #E2E2EF #B6B6D8 #8683BD #62409B"
)
_COLOURS = {
    "sbs96": _SBS_COLOURS,
    "sbs1536": _SBS_COLOURS,
    "dbs78": _DBS_COLOURS.split(),
    "id83": _ID_COLOURS.split(),
    "id8": ("#36A12E", "#FF8002"),
}
_SAMPLES_NAMED = 60
_MOST_BARS = 1200
_MOST_COLOURS = 19


def spectrum_plot(values: pd.Series, title: str, caption: str = "") -> Plot:
    """One spectrum across the page. A composite gets a row for each family of channels."""
    rows = max(1, len(_families(values)))
    return Plot(title, caption, partial(draw_spectrum, values=values), (10, 0.3 + 1.5 * rows))


def exposures_plot(exposures: pd.DataFrame) -> Plot:
    """Stacked bars, from signatures by samples."""
    caption = "Mutations of each signature, and their shares. Samples are grouped by their largest."
    if exposures.shape[1] > _MOST_BARS:
        caption += f" {_MOST_BARS:,} samples are shown, evenly spaced."
    return Plot("Exposures", caption, partial(draw_exposures, exposures=exposures), (10, 5))


def similarity_plot(cosines: pd.DataFrame) -> Plot:
    """A heat map, from `catalog.similarity`."""
    return Plot(
        "Similarity to the catalogue",
        "The cosine of each signature with each entry. A dot marks the closest.",
        partial(draw_similarity, cosines=cosines),
        (10, min(12, 1.5 + 0.17 * len(cosines))),
    )


def draw_spectrum(figure: "Figure", values: pd.Series) -> None:
    """Bars of one signature or sample, whose index holds COSMIC's names or any other features."""
    families = _families(values)
    if not families:
        largest = values.nlargest(_SAMPLES_NAMED)
        axes = figure.subplots()
        axes.bar(np.arange(len(largest)), largest, color=BLUE)
        axes.set_xticks(range(len(largest)), [shorten(n, 14) for n in largest.index])
        axes.tick_params(axis="x", labelrotation=90, labelsize=6)
        return
    rows = figure.subplots(len(families), squeeze=False)[:, 0]
    for axes, family in zip(rows, families, strict=True):
        _draw_family(axes, family, values)
        axes.set_ylabel("Share" if values.sum() <= 1.01 else "Mutations")


def _families(values: pd.Series) -> list[str]:
    present = {FAMILY_OF.get(row) for row in values.index}
    return [family for family in FAMILIES if family in present]


def _draw_family(axes: "Axes", family: str, values: pd.Series) -> None:
    channels = list(FAMILIES[family])
    if family == "sbs1536":  # Each trinucleotide's 16 contexts side by side, under one label.
        channels.sort(key=lambda name: (CHANGES.index(name[3:6]), name[1], name[7]))
    heights = values.reindex(channels, fill_value=0).to_numpy()
    groups, ticks = zip(*(_group_and_tick(family, channel) for channel in channels), strict=True)
    start = 0
    for (group, members), colour in zip(groupby(groups), _COLOURS[family], strict=True):
        end = start + len(list(members))
        width = 1.0 if family == "sbs1536" else 0.7
        _bars(
            axes, np.arange(start, end), 0 * heights[start:end], heights[start:end], width, colour
        )
        band: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.fill_between([start - 0.4, end - 0.6], 1.02, 1.08, color=colour, lw=0, **band)
        size = 6 if family == "id83" else 8
        axes.text((start + end - 1) / 2, 1.1, group, ha="center", va="bottom", size=size, **band)
        start = end
    step = 16 if family == "sbs1536" else 1
    # Plain texts, since a hundred tick objects take longer than the rest of the figure.
    for position in range(0, len(channels), step):
        axes.text(
            position + (step - 1) / 2, -0.03, ticks[position], size=5.5, family="monospace",
            rotation=0 if family.startswith("id") else 90, ha="center", va="top",
            transform=axes.get_xaxis_transform(), in_layout=position == 0,
        )  # fmt: skip
    axes.set(xticks=[], xlim=(-1, len(channels)), ylim=(0, 1.05 * heights.max() or 1))


def _group_and_tick(family: str, channel: str) -> tuple[str, str]:
    if context := context_of(channel):
        return channel.partition("[")[2][:3], context if len(context) == 3 else context[1:4]
    if family == "dbs78":
        return f"{channel[:2]}>NN", channel[3:]
    if family == "id8":
        return channel[:3], channel[3:].replace("4", "4+")
    size, event, kind, count = channel.split(":")
    length = size.replace("5", "5+")
    group = {"R": f"{event} {length}", "M": f"MH\n{length}"}.get(kind, f"{event} {kind}")
    return group, f"{int(count) + (event == 'Del' and kind != 'M')}{'+' if count == '5' else ''}"


def _bars(
    axes: "Axes", at: Any, low: Any, high: Any, width: float, colour: Any, **style: Any
) -> None:
    """Bars as one polygon, which draws far faster than a patch for each."""
    edges = np.repeat(at, 4) + np.tile([-1, -1, 1, 1], len(at)) * width / 2
    tops = np.column_stack([low, high, high, low]).ravel()
    axes.fill_between(edges, np.repeat(low, 4), tops, color=colour, lw=0, **style)


def draw_exposures(figure: "Figure", exposures: pd.DataFrame) -> None:
    totals = exposures.sum(axis=1).sort_values(ascending=False, kind="stable")
    shown = exposures.loc[totals.index[: max(1, int((totals > 0).sum()))]]
    colours = distinct_colours(min(len(shown), _MOST_COLOURS))
    if len(shown) > _MOST_COLOURS:
        rest = shown.iloc[_MOST_COLOURS - 1 :]
        shown = shown.iloc[: _MOST_COLOURS - 1].copy()
        shown.loc[f"{len(rest)} others"] = rest.sum()
        colours[-1] = GREY
    values = shown.to_numpy()
    order = np.lexsort((-values.sum(axis=0), values.argmax(axis=0)))
    order = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_BARS)).astype(int)]
    values, at = values[:, order], np.arange(len(order))
    burden = values.sum(axis=0)
    top, bottom = figure.subplots(2, sharex=True)
    width = 0.85 if len(at) <= _SAMPLES_NAMED else 1.0
    for axes, heights in ((top, values), (bottom, values / np.where(burden > 0, burden, 1))):
        for name, own, high, colour in zip(
            shown.index, heights, heights.cumsum(0), colours, strict=True
        ):
            _bars(axes, at, high - own, high, width, colour, label=f" {shorten(name, 20)}")
    # A few hypermutated tumours would flatten all the others.
    ceiling = min(burden.max(), 3 * np.quantile(burden, 0.9)) or burden.max() or 1
    top.set(
        ylabel="Mutations" + (" (cut off)" if ceiling < burden.max() else ""), ylim=(0, ceiling)
    )
    bottom.set(ylabel="Share", ylim=(0, 1), xlim=(-0.5, max(len(at), 8) - 0.5), xticks=[])
    if len(at) <= _SAMPLES_NAMED:
        bottom.set_xticks(at, [shorten(n, 18) for n in shown.columns[order]], rotation=90, size=6)
    else:
        bottom.set_xlabel("Samples")
    figure.legend(*top.get_legend_handles_labels(), loc="outside right upper", fontsize=7)


def draw_similarity(figure: "Figure", cosines: pd.DataFrame) -> None:
    axes = figure.subplots()
    image = axes.imshow(cosines, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    axes.scatter(cosines.to_numpy().argmax(axis=1), range(len(cosines)), s=6, color="black")
    labels = [shorten(name, 14) for name in cosines.columns]
    axes.set_xticks(range(len(labels)), labels, rotation=90, size=6)
    axes.set_yticks(range(len(cosines)), [shorten(name, 20) for name in cosines.index], size=7)
    figure.colorbar(image, label="Cosine", pad=0.01)

"""A figure, as an image for a page, as a file for a paper or on the user's own axes."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from megabase.core.errors import InputError, MegabaseError
from megabase.core.files import atomic_write
from megabase.core.notices import notify, without_warnings
from megabase.core.progress import progress
from megabase.report import style
from megabase.runtime.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

FIGURES = "figures"
PRINT_DPI = 400
_LONGEST_STEM, _MOST_VECTOR_MARKS = 100, 3000
# Text stays text, and a file has neither a date nor random IDs.
_EDITABLE = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "megabase"}
_METADATA = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


@dataclass(frozen=True)
class Plot:
    """A figure. `draw` fills an empty Matplotlib figure of `size` inches; 10 spans the page."""

    title: str
    caption: str
    draw: Callable[["Figure"], None]
    size: tuple[float, float] = (4.8, 3.4)


def render(plot: Plot, kinds: Sequence[tuple[str, int]]) -> list[bytes] | None:
    """The plot in each format (png, pdf or svg) and resolution; None, with a notice, on failure."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    images = []
    try:
        with _styled():
            layout = ConstrainedLayoutEngine()
            figure = Figure(figsize=plot.size, dpi=kinds[0][1], layout=layout)
            FigureCanvasAgg(figure)
            _fill(figure, plot)
            # One layout holds for every format. savefig would draw the figure once more for each.
            if figure.axes:
                layout.execute(figure)
            figure.set_layout_engine(None)
            for kind, dpi in kinds:
                figure.savefig(
                    image := io.BytesIO(), format=kind, dpi=dpi, metadata=_METADATA[kind]
                )
                images.append(image.getvalue())
    except Exception as error:  # noqa: BLE001 - one figure must not cost the others
        notify(f"The figure '{plot.title}' could not be drawn ({cause_of(error)}).")
        return None
    return images


def draw_on(plot: Plot, place: "Axes | Figure | SubFigure | None") -> "Figure":
    """Draw on the user's axes or figure, or on a new figure of pyplot's. Returns the figure."""
    from matplotlib.axes import Axes

    with _styled():
        if place is None:
            from matplotlib import pyplot

            place = pyplot.figure(figsize=plot.size, layout="constrained")
        figure = cast("Figure", place.get_figure(root=True))
        _fill(_AxesAsFigure(place) if isinstance(place, Axes) else place, plot)
        if isinstance(place, Axes):
            _plain_tick_labels(place)
    return figure


def write_figures(run: Run, plots: Mapping[str, Plot]) -> list[Path]:
    """Save plots in the run's output `FIGURES`, by the stems of their files."""
    folder, kind, written = run.path(FIGURES), run.settings.figure_format, []
    if run.settings.output is not None:
        with run.timed("Figures"), progress("Drawing", len(plots)) as advance:
            for stem, plot in plots.items():
                if images := render(plot, [(kind, PRINT_DPI)]):
                    written.append(folder / f"{stem}.{kind}")
                    write_bytes(written[-1], images[0])
                advance(1)
    return written


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as partial:
        partial.write_bytes(content)


def file_stems(names: Iterable[str]) -> list[str]:
    """Users' names as names of files that any system takes, and tells apart."""
    stems: dict[str, str] = {}
    for name in names:
        stem = plain = re.sub(r"[^\w.+-]|^[.-]", "_", name, flags=re.ASCII)[:_LONGEST_STEM]
        number = 1
        while stem.casefold() in stems:
            stem = f"{plain}_{(number := number + 1)}"
        stems[stem.casefold()] = stem
    return list(stems.values())


@contextmanager
def _styled() -> Iterator[None]:
    import matplotlib

    settings: Any = {**style.SETTINGS, "axes.prop_cycle": f"cycler(color={list(style.PALETTE)})"}
    # In this order, since the first also keeps threads from overlapping in the second.
    with without_warnings("Glyph .* missing"), matplotlib.rc_context(settings | _EDITABLE):
        yield


class _AxesAsFigure:
    """Gives a plot of one panel the user's axes, and any other a subfigure in their place."""

    def __init__(self, axes: "Axes") -> None:
        self._given = axes
        self._figure: Any = None

    @property
    def axes(self) -> list["Axes"]:
        return [self._given] if self._figure is self._given.figure else self._divided().axes

    def subplots(self, *shape: int, **layout: Any) -> Any:
        if shape or layout or self._figure is not None:
            return self._divided().subplots(*shape, **layout)
        self._figure = self._given.figure
        return self._given

    def legend(self, *keys: Any, loc: str, **layout: Any) -> Any:
        """Beside the user's axes, since the edge of their figure belongs to all its panels."""
        if self._figure is not self._given.figure:
            return self._divided().legend(*keys, loc=loc, **layout)
        is_right = loc.startswith("outside right")
        loc, anchor = ("upper left", (1, 1)) if is_right else ("lower center", (0.5, 1.03))
        place: dict[str, Any] = {"loc": loc, "bbox_to_anchor": anchor}
        return self._given.legend(*keys, **place | layout)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._divided(), name)

    def _divided(self) -> Any:
        if self._figure is None:
            cell, figure = self._given.get_subplotspec(), self._given.figure
            if cell is None:
                raise InputError("This figure has several panels. Give it a subplot or a figure.")
            self._given.remove()
            self._figure = figure.add_subfigure(cell)
        return self._figure


def _fill(figure: Any, plot: Plot) -> None:
    plot.draw(figure)
    _plain_log_labels(figure)
    _rasterise_dense(figure)


def _plain_tick_labels(axes: "Axes") -> None:
    """The first ticks of the user's axes are older than our style, and take $ for mathematics."""
    from matplotlib.ticker import FixedLocator

    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_locator(), FixedLocator):
            for tick in axis.get_major_ticks():
                tick.label1.set_parse_math(False)
                tick.label2.set_parse_math(False)


def _rasterise_dense(figure: "Figure") -> None:
    """Thousands of marks make a vector file that editors cannot open. Text stays text."""
    for axes in figure.axes:
        dotted = [line for line in axes.lines if line.get_linestyle() == "None"]
        count = sum(len(line.get_path()) for line in dotted)
        for own in axes.collections:
            values = own.get_array()
            count += max(
                np.shape(own.get_offsets())[0], len(own.get_paths()), np.size(cast(Any, values))
            )
        if count > _MOST_VECTOR_MARKS:
            for marks in (*dotted, *axes.collections):
                marks.set_rasterized(True)


def _plain_log_labels(figure: "Figure") -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() in ("log", "symlog"):
                axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
                axis.set_minor_formatter(NullFormatter())
            low, high = sorted(axis.get_view_interval())
            if axis.get_scale() == "log" and high < 100 * low:
                # Powers of ten alone could leave a single label, or none.
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, MegabaseError) else repr(error)

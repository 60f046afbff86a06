"""A report's figures, as files and on the user's own axes."""

import json
import pickle
from dataclasses import dataclass
from typing import Unpack
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from megabase import InputError
from megabase.report import Page, Plot, Result, Scatter, write_report
from megabase.report.figure import draw_on, render
from megabase.report.scatter import lay_out
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run

SVG = "{http://www.w3.org/2000/svg}"


@dataclass(frozen=True)
class Drawn(Result):
    points: int


@analysis("drawing")
def drawing(*, points: int = 5, title: str = "Cloud", **options: Unpack[RunOptions]):
    """Draw.

    References:
        Tukey (1977), Exploratory
        Data Analysis.
    """
    x, y = np.random.default_rng(0).normal(size=(2, points))

    def cloud(figure):
        axes = figure.subplots()
        axes.scatter(x, y)
        axes.set_xlabel("$cost$ <b>")

    def panels(figure):
        for axes in figure.subplots(1, 2):
            axes.plot(x)

    frame, groups = pd.DataFrame({"PC1": x, "PC2": y}), pd.DataFrame({"side": x > 0})
    sections = [Plot(title, "", cloud), Plot(title, "", panels), Scatter("PCA", "", frame, groups)]
    with start_run([]) as run:
        result = Drawn(points)
        write_report(run, lambda: Page("", {}, sections, methods="Points <were> drawn."))
        return result


def files(folder):
    return sorted(path.name for path in (folder / "figures").iterdir())


def test_each_figure_is_a_pdf_that_the_page_links_and_the_record_lists(tmp_path):
    drawing(title="../A/b", output=tmp_path)
    assert files(tmp_path) == ["a_b.pdf", "a_b_2.pdf", "pca.pdf"]
    page = (tmp_path / "report.html").read_text()
    listed = json.loads((tmp_path / "run.json").read_text())["files"]
    for name in files(tmp_path):
        content = (tmp_path / "figures" / name).read_bytes()
        assert content.startswith(b"%PDF") and b"/FontFile2" in content and b"Type3" not in content
        assert f'href="figures/{name}"' in page and f"figures/{name}" in listed
    assert "Points &lt;were&gt; drawn. The analysis was run with megabase" in page
    assert "Tukey (1977), Exploratory Data Analysis." in page


@pytest.mark.parametrize(("points", "images"), [(50, 0), (5000, 1)])
def test_text_stays_text_and_only_dense_points_are_rasterised(tmp_path, points, images):
    drawing(points=points, figure_format="svg", output=tmp_path)
    for name, label in (("cloud", "$cost$ <b>"), ("pca", "side")):
        drawn = ElementTree.parse(tmp_path / "figures" / f"{name}.svg")
        assert label in [text.text for text in drawn.iter(f"{SVG}text")]
        assert len(list(drawn.iter(f"{SVG}image"))) == images


def test_a_new_run_replaces_its_own_figures_and_never_the_users(tmp_path):
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures" / "pca.svg").write_text("mine")
    drawing(figure_format="svg", output=tmp_path)
    assert "figures/pca.svg was not written" in (tmp_path / "report.html").read_text()
    drawing(title="Other", figure_format="svg", output=tmp_path, overwrite=True)
    assert files(tmp_path) == ["other.svg", "other_2.svg", "pca.svg"]
    assert (tmp_path / "figures" / "pca.svg").read_text() == "mine"


def test_a_result_draws_on_the_users_axes():
    result, figure = drawing(), Figure(layout="constrained")
    left, right = figure.subplots(1, 2)
    assert list(result.figures) == ["cloud", "cloud_2", "pca"]
    assert result.plot("cloud", left) is figure and result.plot("cloud_2", right) is figure
    assert len(left.collections[0].get_offsets()) == 5
    figure.draw_without_rendering()
    panels = [axes for axes in figure.axes if axes.lines]
    assert len(panels) == 2 and right not in figure.axes
    assert all(axes.get_window_extent().x0 > left.get_window_extent().x1 for axes in panels)
    with pytest.raises(InputError, match="must be one of cloud, cloud_2, pca"):
        result.plot("volcano")


def test_a_figures_legend_stays_with_the_users_axes():
    def draw(figure):
        figure.subplots().plot([0, 1], label="line")
        figure.legend(ncols=2, loc="outside upper center")

    left, _ = Figure().subplots(1, 2)
    assert not draw_on(Plot("", "", draw), left).legends
    assert [text.get_text() for text in left.get_legend().texts] == ["line"]


def test_a_result_without_figures_says_why_and_can_still_be_pickled():
    for result in (drawing(report=False), pickle.loads(pickle.dumps(drawing()))):
        assert result == Drawn(5)
        with pytest.raises(InputError, match="has no figures"):
            result.plot("cloud")


def test_large_ticks_of_a_scatter_are_short():
    points = pd.DataFrame({"x": [-40_000, 60_000], "y": [0, 9000]})
    laid_out = lay_out(Scatter("", "", points))
    assert [text for _, text in laid_out["x_ticks"]][:3] == ["-40k", "-20k", "0"]
    assert laid_out["y_ticks"][-1][1] == "9000"


@pytest.mark.parametrize("setting", ["figure.autolayout", "figure.constrained_layout.use"])
def test_a_layout_of_the_users_own_settings_changes_no_figure(setting):
    plot = Plot("Map", "", lambda figure: figure.colorbar(figure.subplots().imshow(np.eye(3))))
    usual = render(plot, [("png", 50)])
    with matplotlib.rc_context({setting: True}):
        assert usual and render(plot, [("png", 50)]) == usual

"""The report of `pseudobulk`."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from megabase.core.arrays import Array, Floats
from megabase.core.errors import in_words, plural
from megabase.expression.results import CELLS
from megabase.report import Page, Plot, Scatter, Table
from megabase.report.scatter import sample_pca
from megabase.report.style import shorten
from megabase.runtime.run import Run
from megabase.study.options import choices_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PCA_GENES, _PCA_GROUPS, _LEVELS_DRAWN = 1000, 3000, 40


def pseudobulk_page(run: Run, sums: Array, sheet: pd.DataFrame, by: list[str]) -> Page:
    """`by` names the sheet's columns that made the samples."""
    shown = np.sort(np.random.default_rng(run.seed).permutation(len(sheet))[:_PCA_GROUPS])
    top = np.argsort(-sums.sum(axis=1), kind="stable")[:_PCA_GENES]
    totals = sheet["total"].to_numpy()[shown].clip(1)
    points = np.log1p(sums[np.ix_(top, shown)] * (np.median(totals) / totals)).T
    main = min(by, key=lambda label: _spread_within(points, sheet[label].iloc[shown]))
    colours = sheet[list(dict.fromkeys([main, *sheet]))].iloc[shown]
    sections: list[Plot | Table | Scatter] = [
        Plot(
            "Cells in a sample",
            "Samples of few cells are noisy.",
            partial(_draw_cells, cells=sheet[CELLS], groups=sheet[main]),
            (4.8, 3.9),
        ),
        *sample_pca(run, "Samples", points, colours, "gene", chosen="most abundant"),
        Table("Smallest samples", "By cells.", sheet.sort_values(CELLS).reset_index()),
    ]
    headlines = {**run.record["summary"], "median cells": sheet[CELLS].median()}
    return Page("Pseudobulk", headlines, sections, methods=_methods(run, sheet[CELLS], by))


def _spread_within(points: Floats, label: pd.Series) -> float:
    """The variance that a label leaves. It is least for that which parts the samples most."""
    groups = pd.DataFrame(points).groupby(label.to_numpy())
    freedom = len(points) - groups.ngroups
    left = points - groups.transform("mean").to_numpy()
    return float((left**2).sum() / freedom) if freedom else np.inf


def _methods(run: Run, cells: pd.Series, by: list[str]) -> str:
    choices = choices_of(run)
    labels = by[0] if len(by) == 1 else f"combination of {in_words(by)}"
    selected = f" with {' and '.join(choices.select)}" if choices.select else ""
    return (
        f"The raw counts of {plural(run.record['summary']['genes'], 'gene')} in single cells"
        f"{selected} were summed for each {labels}. Cells that lacked a label were left out, as "
        f"were samples of fewer than {plural(choices.min_cells, 'cell')}. That gave "
        f"{plural(len(cells), 'pseudobulk sample')} from {plural(int(cells.sum()), 'cell')}, with "
        f"a median of {cells.median():,g} cells (range {cells.min():,} to {cells.max():,})."
    )


def _draw_cells(figure: "Figure", cells: pd.Series, groups: pd.Series) -> None:
    axes = figure.subplots()
    if groups.nunique() > _LEVELS_DRAWN:
        axes.hist(cells, bins=40)
        axes.set(xlabel="Cells", ylabel="Samples")
        return
    codes, levels = pd.factorize(groups, sort=True)
    axes.scatter(cells, codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(codes)), s=9)
    names = [shorten(own, 22) for own in levels]
    axes.set_yticks(range(len(levels)), names, size=min(9, 220 / len(levels)))
    axes.set(xscale="log", xlabel="Cells", ylabel=groups.name, ylim=(len(levels) - 0.5, -0.5))

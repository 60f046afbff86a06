"""Contrasts beyond one term: sums of levels, joint tests, and effects within a level.

They are differences between the means that the model gives to groups, so they do not depend on
how the design is coded. A factor that interacts with the groups is averaged over, level by level.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Annotated

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import InputError, examples, in_words, require
from megabase.core.notices import note_dropped, notify
from megabase.core.options import Option
from megabase.io.tables.samples import as_labels
from megabase.kernels.spaces import spans
from megabase.stats.linear_models import design_basis, is_estimable
from megabase.study.design import (
    Confounded,
    Contrast,
    Design,
    build_contrast,
    compared_levels,
    levels_named,
    require_estimable,
    terms_named,
)
from megabase.study.level_sums import Cell, LevelSums

Contrasts = Annotated[
    str | Sequence[str],
    Option(
        "What to test: a term of the design, COLUMN:LEVEL:BASE, or a sum of levels such as "
        "'(KO.drug - KO.veh) - (WT.drug - WT.veh)'. Commas join several into one F test, and "
        "'NAME = ...' names it. May be repeated.",
        metavar="TERM",
        repeats=True,
    ),
]
Within = Annotated[
    str | None,
    Option(
        "Test each contrast at every level of this column, or at COLUMN=A,B, from one fit. The "
        "design must have their interaction.",
        metavar="COLUMN",
    ),
]

_VALUES_AT_ONCE, _MOST_CELLS, _MOST_LEVELS = 1 << 22, 10_000, 100
_LABEL = re.compile(r"\s*([^\W\d][\w .-]*?)\s*=(?!=)(.+)", re.DOTALL)


def build_contrasts(
    design: Design, texts: Sequence[str], within: str | None = None
) -> list[Contrast]:
    """A contrast for each text or, `within` a column, for each text at each of its levels."""
    if within is None:
        contrasts = [_contrast(design, text, frozenset()) for text in texts]
    else:
        column, levels = _levels_within(design, within)
        contrasts = [own for text in texts for own in _at_levels(design, text, column, levels)]
    names = pd.Index([own.name for own in contrasts])
    require(names.is_unique, f"Two contrasts are named {examples(names[names.duplicated()])}.")
    return contrasts


def _levels_within(design: Design, within: str) -> tuple[str, list[str]]:
    name, _, wanted = (part.strip() for part in within.partition("="))
    column = _variable(design, name)
    if column is None:
        raise InputError(
            f"--within {name} is not in the design. Cross it with the tested term, as in "
            f"'~ {name} * treatment', or fit each of its levels apart with --each."
        )
    levels = _levels(design, column)
    chosen = [wanted] if wanted in levels else [own.strip() for own in wanted.split(",") if own]
    require(
        set(chosen) <= set(levels),
        f"--within {within}: the samples' levels of {column} are {examples(levels, 12)}.",
    )
    require(
        len(chosen or levels) <= _MOST_LEVELS,
        f"--within {column} has {len(levels):,} values. Name those wanted, as {column}=A,B.",
    )
    return column, list(dict.fromkeys(chosen)) or levels


def _at_levels(design: Design, text: str, column: str, levels: list[str]) -> list[Contrast]:
    found, failures = [], {}
    for level in levels:
        try:
            own = _contrast(design, text, frozenset([(column, level)]))
            found.append(replace(own, name=f"{own.name} within {column}={level}", within=level))
        except Confounded as error:
            failures[level] = error
    if not found:
        raise failures[levels[0]]
    note_dropped("level", f"of {column}: its samples do not determine {text}", failures)
    return found


def _contrast(design: Design, text: str, fixed: Cell) -> Contrast:
    name = text
    if not _is_plain(design, text) and (labelled := _LABEL.fullmatch(text)):
        name, text = labelled[1], labelled[2].strip()
    pieces = [text] if _is_plain(design, text) else _pieces(design, text)
    found = [_piece(design, piece, fixed) for piece in pieces]
    if len(found) == 1:
        return replace(found[0], name=name)
    weights = np.vstack([own.weights for own in found])
    parts = [
        re.sub(r"\s", "", own.name if len(own.parts) == 1 else f"{own.name}:{part}")
        for own in found
        for part in own.parts
    ]
    # A difference that follows from those before it adds nothing to the hypothesis.
    in_basis, kept = weights @ design_basis(design.matrix)[1], list[int]()
    in_basis /= np.linalg.norm(in_basis, axis=1, keepdims=True)
    for row in range(len(weights)):
        if np.linalg.matrix_rank(in_basis[[*kept, row]], tol=1e-8) > len(kept):
            kept.append(row)
        else:
            notify(f"{name}: {parts[row]} follows from the others, so it is tested with them.")
    return Contrast(name, weights[kept], [parts[row] for row in kept])


def _is_plain(design: Design, text: str) -> bool:
    """Whether the whole text is a term or COLUMN:LEVEL:BASE, whatever characters its names have."""
    if terms_named(design, text) or _variable(design, text):
        return True
    if (named := levels_named(text, design.sheet)) is not None:
        with suppress(InputError):
            return bool(compared_levels(as_labels(design.sheet[named[0]]), named[1]))
    return False


def _pieces(design: Design, text: str) -> list[str]:
    """The text, cut at commas that are in no bracket and no level."""
    masked = _level_sums(design).cell.sub(lambda match: "x" * len(match[0]), text)
    depths = np.cumsum([(character == "(") - (character == ")") for character in masked])
    cuts = [at for at, character in enumerate(masked) if character in ",;" and not depths[at]]
    ends = zip([-1, *cuts], [*cuts, len(text)], strict=True)
    return [piece for first, last in ends if (piece := text[first + 1 : last].strip())] or [text]


def _piece(design: Design, text: str, fixed: Cell) -> Contrast:
    if not _is_plain(design, text) and re.search(r"[-/]", text) and not _is_misspelt(design, text):
        sums = _level_sums(design).weights(text)
        return _of_cells(design, text, [sums], [text], fixed)
    named = levels_named(text, design.sheet)
    terms = terms_named(design, named[0] if named else text)
    column = _variable(design, named[0] if named else text)
    if not fixed or not (terms or column):
        contrast = build_contrast(design, text)
        if others := _crossed_with(design, design.terms[terms[0]].variables):
            notify(f"For the effect of {text} at each level, give --within {others[0]}.")
        return contrast
    if column is not None and column in design.factors:
        pairs = compared_levels(as_labels(design.sheet[column]), named and named[1])
        rows = [_difference(column, *pair) for pair in pairs]
        return _of_cells(design, text, rows, ["+".join(level) for level, _ in pairs], fixed)
    require(named is None, f"{column} has no levels in this design. Write factor({column}) in it.")
    return _term_within(design, text, terms[0] if terms else None, fixed)


def _is_misspelt(design: Design, text: str) -> bool:
    """Whether it has the form COLUMN:LEVEL:BASE, and only its levels hold a hyphen."""
    named = levels_named(text, design.sheet)
    return named is not None and named[1].count(":") == 1 and f"{named[0]}:" not in named[1]


def _difference(column: str, level: list[str], base: list[str]) -> dict[Cell, float]:
    return {
        frozenset([(column, own)]): level.count(own) / len(level) - base.count(own) / len(base)
        for own in (*level, *base)
    }


def _of_cells(
    design: Design, text: str, rows: Sequence[Mapping[Cell, float]], parts: list[str], fixed: Cell
) -> Contrast:
    cells = list(dict.fromkeys(cell for row in rows for cell in row))
    tested = frozenset(column for cell in cells for column, _ in cell)
    averaged = _averaged_over(design, text, tested, fixed)
    groups = [dict(cell | fixed) for cell in cells]
    means = np.array([_rows_at(design, group, averaged).mean(axis=0) for group in groups])
    weights = np.array([[row.get(cell, 0) for cell in cells] for row in rows]) @ means
    weights[np.abs(weights) < 1e-11 * np.abs(means).max(axis=0).clip(1)] = 0
    require(
        bool(weights.any(axis=1).all()),
        f"--contrast {text!r} is 0 in this design, whatever the data. To compare effects, the "
        f"design needs their interaction: '~ {' * '.join(sorted(tested))}'.",
    )
    contrast = Contrast(text, weights, parts)
    if not is_estimable(design.matrix, weights).all():
        labels = design.sheet.apply(as_labels)
        for group in groups:
            if not labels[list(group)].eq(pd.Series(group)).all(axis=1).any():
                levels = in_words(f"{name} {group[name]!r}" for name in sorted(group))
                raise Confounded(
                    f"--contrast {text!r} needs samples with {levels}. There are none."
                )
    require_estimable(design, text, contrast)
    return contrast


def _term_within(design: Design, text: str, name: str | None, fixed: Cell) -> Contrast:
    """A slope, a curve or an interaction at one level: its columns, and those crossed with it."""
    if name is None:
        column = str(_variable(design, text))
        tested, own, parts = frozenset([column]), design.sheet[[column]].to_numpy(float), [column]
    else:
        term = design.terms[name]
        tested, own = term.variables, design.matrix[:, term.columns]
        parts = [design.names[at] for at in term.columns]
    rows = _rows_at(design, dict(fixed), _averaged_over(design, text, tested, fixed))
    level = {column for column, _ in fixed}
    columns = [
        at
        for other, term in design.terms.items()
        if tested <= term.variables <= tested | level | design.factors
        and (term.variables != tested or other == name)
        for at in term.columns
    ]
    weights = np.zeros((len(parts), len(design.names)))
    weights[:, columns] = np.linalg.lstsq(own, rows[:, columns])[0]
    require(
        np.allclose(own @ weights[:, columns], rows[:, columns], atol=1e-8 * np.abs(own).max()),
        f"{text} enters the design in more than one form, so --within cannot tell which is meant. "
        "Write it once, with ns() for a curve.",
    )
    weights[np.abs(weights) < 1e-11] = 0
    contrast = Contrast(text, weights, parts)
    require_estimable(design, text, contrast)
    return contrast


def _averaged_over(design: Design, text: str, tested: frozenset[str], fixed: Cell) -> list[str]:
    """The other factors that the tested variables interact with."""
    crossed = {
        name for term in design.terms.values() if term.variables & tested for name in term.variables
    } - tested
    for column, _ in fixed:
        require(column not in tested, f"--within {column} is what {text} tests. Name another.")
        require(
            column in crossed,
            f"In this design {text} is the same at every level of {column}. For --within, write "
            f"'~ {column} * {min(tested)}'.",
        )
        crossed.remove(column)
    for name in sorted(crossed):
        how = "the mean over the levels" if name in design.factors else None
        if how or tested <= design.factors:
            notify(f"{text} is {how or 'taken at the mean'} of {name}.")
        else:
            notify(f"{text} is the effect where {name} is 0.")
    return sorted(crossed & design.factors)


def _rows_at(design: Design, group: Mapping[str, str], averaged: Sequence[str]) -> Floats:
    """The design as it would be with every sample in the group, averaged over other factors."""
    sheet, rows_for = design.sheet, design.rows_for
    choices = {name: _levels(design, name) for name in averaged}
    choices |= {name: [level] for name, level in group.items()}
    if (
        rows_for is None
        or np.prod([len(own) for own in choices.values()], dtype=float) > _MOST_CELLS
    ):
        raise InputError("The design has too many interactions for this contrast. Remove some.")
    # As the sheet has them, which may be as numbers.
    values = [
        sheet[name].set_axis(as_labels(sheet[name])).drop_duplicates().loc[own].tolist()
        for name, own in choices.items()
    ]
    copies = [dict(zip(choices, own, strict=True)) for own in product(*values)]
    total = np.zeros(design.matrix.shape)
    for part in spans(len(copies), _VALUES_AT_ONCE // design.matrix.size):
        rows = rows_for(pd.concat([sheet.assign(**own) for own in copies[part]]))
        total += rows.reshape(-1, *total.shape).sum(axis=0)
    return total / len(copies)


def _crossed_with(design: Design, variables: frozenset[str]) -> list[str]:
    wider = (term.variables for term in design.terms.values() if variables < term.variables)
    return sorted((frozenset().union(*wider) - variables) & design.factors)


def _variable(design: Design, name: str) -> str | None:
    name = name.strip().strip("`")
    alike = [own for own in design.sheet if own.casefold() == name.casefold()]
    return name if name in alike else next(iter(alike), None)


def _levels(design: Design, column: str) -> list[str]:
    return list(as_labels(design.sheet[column].drop_duplicates().sort_values()))


def _level_sums(design: Design) -> LevelSums:
    return LevelSums({own: _levels(design, own) for own in design.sheet if own in design.factors})

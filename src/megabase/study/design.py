"""Design matrices from a formula and a sample sheet, and contrasts on them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from megabase.core.arrays import Booleans, Floats
from megabase.core.errors import InputError, examples, import_library, in_words, plural, require
from megabase.core.notices import notify, without_warnings
from megabase.io.tables.samples import as_labels
from megabase.stats.linear_models import design_basis, is_estimable
from megabase.stats.smoothing import natural_splines
from megabase.study.covariates import looks_like_codes
from megabase.study.formulas import SafeFormula, parse_formula
from megabase.study.sheet import column_of, complete_rows


@dataclass(frozen=True)
class Term:
    columns: list[int]
    variables: frozenset[str]
    is_factor: bool
    """Whether it is one categorical variable alone."""


@dataclass(frozen=True)
class Design:
    matrix: Floats
    """Samples × columns. Columns may be redundant."""
    names: list[str]
    terms: dict[str, Term]
    sheet: pd.DataFrame
    factors: frozenset[str] = frozenset()
    """The variables that enter as categories."""
    rows_for: Callable[[pd.DataFrame], Floats] | None = None
    """Gives the design's rows for copies of `sheet`, one below the other, with other values."""

    @property
    def rank(self) -> int:
        return int(design_basis(self.matrix)[0].shape[1])

    @property
    def smallest_group(self) -> float:
        """Its size, as the inverse of the highest leverage."""
        return float(1 / (design_basis(self.matrix)[0] ** 2).sum(axis=1).max())

    def require_replicates(self) -> None:
        samples, rank = len(self.matrix), self.rank
        require(
            samples > rank,
            f"The design has {plural(rank, 'coefficient')} for {plural(samples, 'sample')}, which "
            "leaves nothing to estimate the variance from. Remove terms or add replicates.",
        )


@dataclass(frozen=True)
class Contrast:
    name: str
    weights: Floats
    """Rows of weights on the design's columns: one for a t-test, more for an F-test."""
    parts: list[str]
    """What each row estimates."""
    within: str | None = None
    """The level of another variable at which it is taken."""


class Confounded(InputError):
    """A contrast that the design does not determine."""

    def __init__(self, message: str, terms: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.terms = terms


def usable_samples(sheet: pd.DataFrame, formula: str) -> Booleans:
    """Which samples have every variable of the formula."""
    safe = parse_formula(formula, partial(column_of, sheet))
    return complete_rows(sheet, list(safe.columns.values()))


def build_design(sheet: pd.DataFrame, formula: str, contrasts: Sequence[str] = ()) -> Design:
    """The design of a formula as R writes it, for samples that have all its variables.

    Text columns are factors with sorted levels, and so is a column whose levels a contrast names.
    """
    require(
        not formula.rpartition("~")[0].strip(),
        f"--design {formula!r} has something before the ~. Write it like '~ batch + group'.",
    )
    safe = parse_formula(formula, partial(column_of, sheet))
    data = sheet[list(safe.columns.values())].copy()
    for text in contrasts:
        if (named := levels_named(text, data)) is not None:
            data[named[0]] = as_labels(data[named[0]])
    for column, values in data.items():
        require(
            values.nunique() > 1,
            f"All samples have the same {column}, {examples(as_labels(values)[:1])}. "
            "Remove it from the design.",
        )
    model = _evaluate(formula, safe, data)
    terms = {}
    for term, columns in model.model_spec.term_indices.items():
        variables = safe.columns_in(term)
        is_factor = len(term.factors) == 1 and term.factors[0] in model.model_spec.factor_contrasts
        terms[safe.spelt(term)] = Term(list(columns), variables, is_factor and len(variables) == 1)
    matrix = np.asarray(model, dtype=np.float64)
    require(
        matrix.size > 0 and bool(np.isfinite(matrix).all()),
        f"--design {formula!r} has no terms, or gives infinite or missing values. Change it.",
    )
    for name in terms.keys() & set(data.columns):
        if looks_like_codes(data[name]):
            notify(f"{name} enters as a number. For groups, write factor({name}).")
    names = [safe.spelt(name) for name in model.model_spec.column_names]
    factors = frozenset().union(*map(safe.columns_in, model.model_spec.factor_contrasts))
    rows_for = partial(_rows_for, formula, safe, data, matrix)
    return Design(matrix, names, terms, data, factors, rows_for)


def _rows_for(
    formula: str, safe: SafeFormula, data: pd.DataFrame, matrix: Floats, copies: pd.DataFrame
) -> Floats:
    # Below the real samples, so that factors have all their levels.
    rows = np.asarray(_evaluate(formula, safe, pd.concat([data, copies]), len(data)), np.float64)
    top = rows[: len(data)]
    # Transforms such as scale and poly now centre and scale anew, which a linear map undoes.
    back = np.eye(top.shape[1]) + np.linalg.lstsq(top, matrix - top)[0]
    require(
        np.allclose(top @ back, matrix, atol=1e-8 * np.abs(matrix).max()),
        f"--design {formula!r} has a transform that depends on all samples at once, and cannot be "
        "used with this contrast. Use ns() for a curve, or put the result in the sample sheet.",
    )
    return np.asarray(rows[len(data) :] @ back)


def _evaluate(formula: str, safe: SafeFormula, data: pd.DataFrame, real: int | None = None) -> Any:
    """formulaic's matrix. `data` has the formula's columns, and its first `real` rows set knots."""
    formulaic = import_library("formulaic", "A design formula")
    factors = {column: "category" for column, kind in data.dtypes.items() if kind.kind != "f"}
    table = data.astype(factors).set_axis(list(safe.columns), axis=1).reset_index(drop=True)
    context = {
        "ns": partial(_natural_splines, real),
        "factor": lambda x: as_labels(x).astype("category"),
    }
    advice = "Write it like '~ batch + group'."
    try:
        with without_warnings(), np.errstate(all="ignore"):
            model = formulaic.model_matrix(
                safe.text, table, context=context | safe.strings, na_action="raise"
            )
    except Exception as error:  # Odd arguments make the transforms fail in many ways.
        cause = safe.spelt(error).partition("\n")[0]
        raise InputError(f"--design {formula!r} cannot be used: {cause} {advice}") from error
    require(
        isinstance(model, formulaic.ModelMatrix),
        f"--design {formula!r} has several parts. {advice}",
    )
    require(
        not any(
            factor.expr in safe.strings
            for term in model.model_spec.terms
            for factor in term.factors
        ),
        f"--design {formula!r} has text in quotes as a term. Put backticks round a column's name.",
    )
    return model


def _natural_splines(real: int | None, x: pd.Series, df: int = 3) -> dict[int, Floats]:
    require(1 <= df < x.nunique(), f"ns() takes df from 1 to {x.nunique() - 1} for these samples.")
    values = x.to_numpy(np.float64)
    return dict(enumerate(natural_splines(values, df, values[:real]).T, 1))


def levels_named(text: str, sheet: pd.DataFrame) -> tuple[str, str] | None:
    """The column and the rest of 'column:LEVEL:BASE'; None for a term, such as 'a:b:c'."""
    parts = text.split(":")
    if len(parts) < 3 or all(part in sheet for part in parts):
        return None
    found = [column for column in sheet if column.casefold() == parts[0].casefold()]
    return (found[0], ":".join(parts[1:])) if found else None


def build_contrast(design: Design, text: str) -> Contrast:
    """The contrast for 'TERM' or 'COLUMN:LEVEL:BASE'. 'A+B' is the mean of two levels."""
    named = levels_named(text, design.sheet)
    name, term = _find_term(design, text if named is None else named[0])
    if term.is_factor:
        contrast = _between_levels(design, text, term, None if named is None else named[1])
    else:
        require(named is None, f"{name} has no levels in this design. Write --contrast {name!r}.")
        weights = np.eye(len(design.names))[term.columns]
        contrast = Contrast(text, weights, [design.names[column] for column in term.columns])
    require_estimable(design, name, contrast)
    if crossed := [n for n, other in design.terms.items() if term.variables < other.variables]:
        notify(
            f"The design has {crossed[0]}, so {text} is the effect where the other variable is at "
            "its first level, or at 0."
        )
    return contrast


def terms_named(design: Design, text: str) -> list[str]:
    """The terms that the text could mean, however it is spaced, cased or ordered."""

    def key(name: str) -> list[str]:
        return sorted(re.sub(r"[\s`]", "", name).casefold().split(":"))

    terms = {name: term for name, term in design.terms.items() if term.variables}
    return [name for name in terms if key(name) == key(text)] or [
        name for name, term in terms.items() if key(":".join(term.variables)) == key(text)
    ]


def _find_term(design: Design, text: str) -> tuple[str, Term]:
    found = terms_named(design, text)
    terms = [name for name, term in design.terms.items() if term.variables]
    require(
        len(found) == 1,
        f"--contrast {text!r} names {'several terms' if found else 'no term'} of the design. Give "
        f"one of {examples(terms, 12)}, or COLUMN:LEVEL:BASE.",
    )
    return found[0], design.terms[found[0]]


def _between_levels(design: Design, text: str, term: Term, wanted: str | None) -> Contrast:
    (column,) = term.variables
    labels = as_labels(design.sheet[column])

    def coding(chosen: Iterable[str]) -> Floats:
        weights, rows = np.zeros(len(design.names)), [(labels == c).argmax() for c in chosen]
        weights[term.columns] = design.matrix[rows][:, term.columns].mean(0)
        return weights

    pairs = compared_levels(labels, wanted)
    weights = np.array([coding(level) - coding(base) for level, base in pairs])
    return Contrast(text, weights, ["+".join(level) for level, _ in pairs])


def compared_levels(labels: pd.Series, wanted: str | None) -> list[tuple[list[str], list[str]]]:
    """The two sides of 'LEVEL:BASE', or else each level with the first."""
    column, levels = str(labels.name), sorted(set(labels))
    pairs = [([level], levels[:1]) for level in levels[1:]]
    if wanted is not None:
        pairs = [_two_sides(wanted, levels, column)]
    elif len(levels) == 2:
        notify(f"{column}: {levels[1]} against {levels[0]}. Positive is higher in {levels[1]}.")
    for level in dict.fromkeys(level for pair in pairs for side in pair for level in side):
        if (size := int((labels == level).sum())) <= 2:
            notify(f"{column} {level!r} has only {size} of the samples, so its mean is uncertain.")
    return pairs


def _two_sides(text: str, levels: list[str], column: str) -> tuple[list[str], list[str]]:
    for colon in re.finditer(":", text):  # A level may hold a colon or a plus itself.
        sides = text[: colon.start()], text[colon.end() :]
        level, base = ([side] if side in levels else side.split("+") for side in sides)
        if {*level, *base} <= set(levels) and set(level) != set(base):
            return level, base
    raise InputError(
        f"--contrast {column}:{text} must name two different levels of {column}. "
        f"The samples have {examples(levels, 12)}."
    )


def require_estimable(design: Design, name: str, contrast: Contrast) -> None:
    """Refuse a contrast of the term `name`, with the terms without which it could be estimated."""
    if is_estimable(design.matrix, contrast.weights).all():
        return
    found = []
    for other, term in design.terms.items():
        rest = np.delete(np.arange(len(design.names)), term.columns)
        is_candidate = (
            other != name and term.variables and not contrast.weights[:, term.columns].any()
        )
        if is_candidate and is_estimable(design.matrix[:, rest], contrast.weights[:, rest]).all():
            found.append(other)
    raise Confounded(
        f"{name} is confounded with {in_words(found) or 'the other terms'}, so their effects "
        "cannot be told apart. Remove a term from the design, or add samples that mix them.",
        found,
    )

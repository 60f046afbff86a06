"""Tests from plain tables of effects and errors, or of z-scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from megabase.core.arrays import Integers
from megabase.core.errors import InputError, examples, plural, require
from megabase.core.notices import note_dropped, notify
from megabase.io.ids import match_ids
from megabase.io.tables.lists import is_heading, read_list
from megabase.io.tables.matrix import read_matrix
from megabase.io.tables.table import Source, describe
from megabase.qtl._compare.evidence import Evidence, Tests
from megabase.stats.fdr import benjamini_hochberg
from megabase.stats.tails import normal_log_p

_MOST_CONDITIONS = 500


class Tables(NamedTuple):
    """One set of tests, and how its flags start."""

    beta: Source | None
    se: Source | None
    z: Source | None
    prefix: str = "--"

    @property
    def is_given(self) -> bool:
        return any(own is not None for own in self[:3])

    def read(self, conditions: Sequence[str] | None = None) -> tuple[list[str], Tests]:
        main, start = self.beta if self.z is None else self.z, self.prefix
        if main is None or not (self.beta is None) == (self.se is None) == (self.z is not None):
            raise InputError(f"Give {start}beta with {start}se, or {start}z alone.")
        name, beta = describe(main, "effects"), read_matrix(main, what="effects")
        require(
            2 <= beta.shape[1] <= _MOST_CONDITIONS,
            f"{name} has {plural(beta.shape[1], 'column')} of numbers. It needs a row for each "
            f"test, and a column for each of 2 to {_MOST_CONDITIONS} conditions.",
        )
        if conditions is not None:
            beta = beta.iloc[:, _same(conditions, beta.columns, "condition", "the effects", name)]
        se = np.ones(beta.shape)
        if self.se is not None:
            other, errors = describe(self.se, "errors"), read_matrix(self.se, what="errors")
            columns = _same(beta.columns, errors.columns, "condition", name, other)
            se = errors.to_numpy()[_same(beta.index, errors.index, "test", name, other)][:, columns]
            require(
                not (se < 0).any(),
                f"{other} has a negative error for {examples(beta.index[(se < 0).any(axis=1)])}. "
                f"Check that {start}beta and {start}se are not exchanged.",
            )
        known = beta.notna().to_numpy() & (se > 0)
        lost = beta.notna().to_numpy() & ~known
        reason = f"an error that is zero or missing, in {name}"
        note_dropped("effect", reason, beta.index[lost.any(axis=1)], count=int(lost.sum()))
        empty = beta.columns[~known.any(axis=0)]
        require(
            empty.empty, f"{name} has no usable value for {examples(empty)}. Remove the column."
        )
        note_dropped("test", f"no value in {name}", beta.index[~known.any(axis=1)])
        values, se = (np.where(known, own, np.nan) for own in (beta.to_numpy(), se))
        tests = Tests(pd.DataFrame({"id": beta.index}), values, se, normal_log_p(values / se))
        return list(beta.columns), tests.take(np.flatnonzero(known.any(axis=1)))


def _same(ours: Sequence[str], theirs: Sequence[str], noun: str, name: str, other: str) -> Integers:
    """Where `theirs` has each of `ours`. It may hold no others."""
    odd = sorted(set(ours) ^ set(theirs))
    require(
        not odd,
        f"{name} and {other} differ in {plural(len(odd), noun)}: {examples(odd)}. "
        "Give both the same, with NA where a value is missing.",
    )
    return np.asarray(pd.Index(theirs).get_indexer(ours))


def _listed(source: Source, tests: Tests, what: str) -> Integers:
    ids = list(dict.fromkeys(row[0] for row in read_list(source, what=what)))
    known, name = list(tests.labels["id"]), describe(source, what)
    ids = ids[1:] if ids and is_heading(ids[0]) and ids[0] not in known else ids
    found, rows = match_ids(
        ids, known, noun="test", left_name=name, right_name="the effects", report=False
    )
    note_dropped("test", f"in {name} but without effects", np.delete(ids, found))
    return np.sort(rows)


def evidence_from_tables(
    tables: Tables,
    apart: Tables,
    strong: Source | None,
    random: Source | None,
    *,
    random_tests: int,
    fdr: float,
    discovery_pval: float,
    seed: int,
) -> Evidence:
    """`apart` holds the random tests, where they have tables of their own."""
    require(
        random is None or not apart.is_given,
        "Give the random tests once: as a list with --random, or as tables of their own.",
    )
    conditions, every = tables.read()
    shown = every if strong is None else every.take(_listed(strong, every, "strong tests"))
    is_strong = np.ones(len(shown), bool)
    if strong is None and not apart.is_given:
        least = np.exp(np.nanmin(every.log_p, axis=1)) * (~np.isnan(every.beta)).sum(axis=1)
        is_strong = benjamini_hochberg(np.minimum(least, 1)) <= fdr
        notify(f"Took {plural(int(is_strong.sum()), 'test')} as strong, at FDR {fdr:g}.")
    if apart.is_given:
        sample = apart.read(conditions)[1]
    elif random is not None:
        sample = every.take(_listed(random, every, "random tests"))
    else:
        drawn = np.random.default_rng(seed).permutation(len(every))[:random_tests]
        sample = every.take(np.sort(drawn))
        notify(
            f"Took {plural(len(sample), 'row')} as the random tests. If the table holds only "
            "selected tests, the lfsr are too small: add --random-beta and --random-se, or "
            "--random-z."
        )
    found = [(shown, np.flatnonzero(own <= np.log(discovery_pval))) for own in shown.log_p.T]
    return Evidence(conditions, shown, is_strong, sample, found)

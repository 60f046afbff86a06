"""Which of a file's first rows are titles, which is the header, and where the data start."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from megabase.core.errors import InputError, examples, plural
from megabase.core.notices import notify
from megabase.io.cells import commonest, trimmed
from megabase.io.numbers import MISSING_NUMBER, is_number, mostly_numbers

Row = tuple[int, list[str]]
# Given the first row and some rows below it, says whether the first is a header.
HeaderTest = Callable[[list[str], Sequence[list[str]]], bool]

_ID_LABEL = re.compile(
    r"(sample|subject|donor|patient|individual|participant|gene|feature|phenotype|probe|"
    r"transcript|variant|covariate|variable|genotype)?(id|name|symbol)?s?|[fi]id|chr|chrom(osome)?"
)
_COLUMNS_LOOKED_AT = 200


@dataclass(frozen=True)
class Top:
    """The header, if any, the number of columns, and the position of the first data row."""

    names: list[str] | None
    width: int
    first_data: int


def simplified(name: object) -> str:
    """A column name without its case, its leading '#' and the marks between its words."""
    return re.sub(r"[\s_.\-]", "", str(name).lstrip("#").casefold())


def is_id_label(name: object) -> bool:
    """Whether this is what people call a column of IDs: 'gene_id', 'Sample', '#IID' or nothing."""
    label = simplified(name)
    return label != "s" and _ID_LABEL.fullmatch(label) is not None


def words_over_numbers(first: list[str], below: Sequence[list[str]]) -> bool | None:
    """Whether the row has words where the rows below have numbers; None if they have none."""
    words = [
        not is_number(cell)
        for column, cell in enumerate(first[:_COLUMNS_LOOKED_AT])
        if column
        and cell not in MISSING_NUMBER
        and mostly_numbers(row[column] for row in below if column < len(row))
    ]
    return 2 * sum(words) >= len(words) if words else None


def looks_like_header(first: list[str], below: Sequence[list[str]]) -> bool:
    """Whether the row names the columns below it."""
    return is_id_label(first[0]) or bool(words_over_numbers(first, below))


def find_top(rows: Sequence[Row], name: str, header: bool | HeaderTest) -> Top:
    """Find the header among a file's first rows, which may start with comments and titles."""
    start = next((i for i, (_, cells) in enumerate(rows) if not cells[0].startswith("#")), None)
    if start is None:
        raise InputError(f"{name} has no rows of data, only lines that start with '#'. Check it.")
    body = [cells for _, cells in rows[start:] if not cells[0].startswith("#")]
    if header is not False and start and _is_commented_header(rows[start - 1][1], body):
        names = trimmed(rows[start - 1][1])
        return Top(names, len(names), start)
    first = _after_titles(rows, start, name, header is True)
    cells = rows[first][1]
    below = [cells for _, cells in rows[first + 1 :] if not cells[0].startswith("#")]
    names = trimmed(cells)
    usual = commonest([len(row) for row in below or [cells]])
    filled = max(len(trimmed(row)) for row in below or [cells])
    if header is not False and len(cells) < usual and filled == len(names) + 1:
        return Top(["", *names], filled, first + 1)  # R names no column of row names.
    if header if isinstance(header, bool) else header(names, below):
        width = max(len(names), min(filled, len(cells)))
        return Top(cells[:width], width, first + 1)
    return Top(None, min(max(filled, len(names)), usual), first)


def _is_commented_header(cells: list[str], body: list[list[str]]) -> bool:
    names = trimmed(cells)
    if names[0].startswith("##") or len(names) < 2 or names[0] == "#":
        return False
    if not len(trimmed(body[0])) <= len(names) <= len(body[0]):
        return False
    if names[0].startswith("# ") and not is_id_label(names[0]):
        return False
    return not looks_like_header(body[0], body[1:])


def _after_titles(rows: Sequence[Row], start: int, name: str, has_header: bool) -> int:
    """The position of the table's first row. Skipped titles are reported."""
    kept = [i for i in range(start, len(rows)) if not rows[i][1][0].startswith("#")]
    body = [rows[i][1] for i in kept]
    usual = commonest([len(cells) for cells in body])
    filled = commonest([len(trimmed(cells)) for cells in body])
    if max(len(trimmed(cells)) for cells in body) == 1:
        return start
    if len(trimmed(body[0])) >= max(filled, 2) and is_id_label(body[0][0]):
        return start

    def is_full(cells: list[str]) -> bool:
        return max(filled, 2) <= len(trimmed(cells)) <= usual

    first = next((i for i, cells in enumerate(body) if is_full(cells)), 0)
    if first == 0:
        return start
    if not looks_like_header(body[first], body[first + 1 :]):
        above = body[first - 1]
        count = len(trimmed(above))
        is_prose = count == 1 and " " in above[0]
        is_apart = count == 1 and rows[kept[first]][0] > rows[kept[first - 1]][0] + 1
        if len(above) < usual and count == filled - 1 and not (is_prose or is_apart):
            first -= 1
        elif len(above) == usual and not (is_prose or is_apart):
            # Rows that end in empty cells belong to the table.
            while first and len(body[first - 1]) == usual and " " not in body[first - 1][0]:
                first -= 1
            first = min(first, body.index(above))
        elif count > 1 or (
            has_header
            and words_over_numbers(body[first], body[first + 1 :]) is False
            and not (is_prose or is_apart)
        ):
            raise InputError(
                f"{name}, line {rows[kept[first - 1]][0]}: {plural(count, 'cell')}, but the rows "
                f"below have {usual:,}. Give every column a name, or put '#' before a title."
            )
    if first:
        titles = [" ".join(trimmed(cells)) for cells in body[:first]]
        notify(f"{name}: skipped {plural(first, 'title line')}: {examples(titles)}")
    return kept[first]

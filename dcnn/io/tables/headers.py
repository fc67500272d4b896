"""Find the header among a table's first records, and any rows of units below it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dcnn.core.errors import InputError
from dcnn.io.groups import folded
from dcnn.io.tables.numbers import BLANKS

HEAD = 400  # records that are looked at
_HEADER_WITHIN = 100  # records
_MOST_UNITS = 3  # rows
_VALUE = re.compile(r"[<>≤≥ ]*[-+−]?[.,]?\d[-+\d.,:/ eETZ]*")  # a number, a date or a time
_LOGGERS = ("TOA5", "TOACI1")  # a Campbell logger's first line describes the logger

Record = Sequence[str]


class Header(NamedTuple):
    place: int  # among the records
    units: int  # how many of the next records describe the columns
    score: tuple[int, int]  # to compare ways of splitting the lines


def find_header(records: Sequence[Record], index: Sequence[str], gaps: Collection[str]) -> Header:
    """The record that names the most of the `index` columns; else the first that is as wide as
    the data and is not parted from them."""
    wanted, head = set(map(folded, index)), records[:_HEADER_WITHIN]
    named = [(len(wanted.intersection(map(folded, own))), _count(own)) for own in head]
    lengths = Counter(len(own) for own in records[len(records) // 2 :] if _count(own))
    width, rows = lengths.most_common(1)[0] if lengths else (0, 0)
    if (best := max(named, default=(0, 0)))[0]:
        place, score = named.index(best), best
    else:
        place, score = _above_the_data(records, width), (0, rows * (width > 1) * 10**6 + width)
    return Header(place, _units(records[place + 1 :], gaps), score)


def _count(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record)


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell.strip()))


def _numeric(records: Sequence[Record]) -> list[int]:
    """The columns that mostly hold values."""
    votes = Counter[int]()
    for record in records[len(records) // 2 :][:50]:
        for k, cell in enumerate(record):
            votes[k] += 1 if _is_value(cell) else -(folded(cell) not in BLANKS)
    return [k for k, vote in votes.items() if vote > 0]


def _above_the_data(records: Sequence[Record], width: int) -> int:
    numeric, head = _numeric(records), records[:_HEADER_WITHIN]
    used = max((_count(own) for own in records if len(own) == width), default=0)
    start, is_parted = None, True
    for place, record in enumerate(head):
        values = sum(_is_value(cell) for k, cell in enumerate(record) if k in numeric)
        is_wide = abs(len(record) - width) <= 1 and 2 * _count(record) > used - (width == 2)
        # pandas and R leave the name of the row labels blank, but a title has only a first cell.
        is_wide &= width < 2 or bool(_count(record[1:]))
        if is_wide and 2 * values > len(numeric):
            return place if start is None else start
        if is_wide and is_parted and record[0] not in _LOGGERS and not _is_comment(head, place):
            start, is_parted = place, False
        is_parted |= not _count(record)
    return start or 0


def _is_comment(records: Sequence[Record], place: int) -> bool:
    """The last line of comments may be the header, as NumPy writes it."""
    after = records[place + 1 :][:1]
    return records[place][0].startswith("#") and not any(map(_is_value, *after or [[]]))


def _units(records: Sequence[Record], gaps: Collection[str]) -> int:
    """The first rows count as units while they have words where the others have values."""
    numeric, no_words = _numeric(records), {*BLANKS, *map(folded, gaps)}
    for count, record in enumerate(records[: _MOST_UNITS + 1]):
        cells = {k: cell.strip() for k, cell in enumerate(record) if folded(cell) not in no_words}
        words = [k for k, cell in cells.items() if k in numeric and not _is_value(cell)]
        values = [cell for k, cell in cells.items() if k in numeric and k not in words]
        # A word that comes again among the data marks a gap, and so does one beside a label.
        later = records[_MOST_UNITS + 1 :]
        is_data = any(own[k : k + 1] and own[k].strip() == cells[k] for own in later for k in cells)
        is_data |= any(re.search(r"\d", cell) for k, cell in cells.items() if k not in numeric)
        if not words or set(values) - {"1"} or is_data:
            return count
    return 0


def check_header(path: str, names: Record, header: Header, index: Sequence[str]) -> None:
    shown = ", ".join(names)[:300]
    if not _count(names):
        raise InputError(f"{path} is empty. Export the table again.")
    if index and not header.score[0]:
        raise InputError(
            f"{path} has none of the columns {', '.join(index)}. Name the columns that identify a "
            f"row with --index COLUMN,... Its header seems to be: {shown}"
        )
    cells = [cell.strip() for cell in names if folded(cell) not in BLANKS]
    is_labelled = not names[0].strip() or all(map(str.isdigit, cells))
    if not index and all(map(_is_value, cells)) and not is_labelled:
        raise InputError(
            f"{path} starts with the values {shown}. Add a line that names the columns."
        )

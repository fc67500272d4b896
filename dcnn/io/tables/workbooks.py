"""One sheet of an .xlsx workbook, in and out. It is held in memory."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any
from zipfile import BadZipFile

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.engine.files import Place
from dcnn.io.tables.headers import HEAD, check_header, find_header
from dcnn.io.tables.sheets import Records, Sheet, opened


def of_workbook(path: str, index: Sequence[str], options: Options) -> Sheet:
    title, rows = _chosen(path, _read(path), options.sheet)
    texts = [["" if cell is None else str(cell) for cell in row] for row in rows[:HEAD]]
    header = find_header(texts, index, options.na_values)
    check_header(path, texts[header.place], header, index)
    start = header.place + 1 + header.units
    frame = pd.DataFrame(rows[start:], range(start + 1, len(rows) + 1), dtype=object)
    frame = frame.dropna(how="all").convert_dtypes()
    for place, times in frame.select_dtypes("datetime").items():
        frame[place] = times.dt.round("100ms")  # they are stored as fractions of a day
    return Sheet(
        path,
        tuple(texts[header.place]),
        lambda: iter([frame] if len(frame) else []),
        str(Place.of(path)),
        title=title,
        above=rows[: header.place],
        units=rows[header.place + 1 : start],
    )


def _read(path: str) -> dict[str, Records]:
    """The values that formulas last had, by sheet."""
    with opened(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of styles and other things that are not read
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (BadZipFile, KeyError, ValueError) as error:
            raise InputError(f"Cannot read {path} ({error}). Is it a whole workbook?") from None
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly
        return {sheet.title: _even(list(sheet.values)) for sheet in book.worksheets}


def _even(rows: list[Sequence[Any]]) -> Records:
    width = max((k + 1 for row in rows for k, c in enumerate(row) if c is not None), default=0)
    return tuple((*row, *[None] * width)[:width] for row in rows)


def _chosen(path: str, sheets: dict[str, Records], asked: str | None) -> tuple[str, Records]:
    def is_table(rows: Records) -> bool:
        return sum(any(isinstance(cell, int | float) for cell in row) for row in rows[:HEAD]) > 2

    if asked is None:
        titles = [title for title, rows in sheets.items() if is_table(rows)]
        titles = titles or [title for title, rows in sheets.items() if any(rows)][:1]
    else:
        titles = [title for title in sheets if title.casefold() == asked.casefold()]
    if len(titles) != 1:
        raise InputError(
            f"{path} has the sheets {', '.join(titles or sheets)}. Name one that holds a table "
            "with --sheet NAME."
        )
    return titles[0], sheets[titles[0]]


def write_workbook(top: Records, batches: Iterable[pd.DataFrame], path: str, title: str) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(title)

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        if hasattr(value, "isoformat") and getattr(value, "tzinfo", None) is None:
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        text.data_type = "s"  # text that starts with = is no formula
        return text

    rows = (batch.to_numpy(object, na_value=None) for batch in batches)
    for row in chain(top, *rows):
        sheet.append(list(map(cell, row)))
    book.save(path)

"""Open each table in its own format, and settle what identifies its rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.io import formats
from dcnn.io.groups import Group, folded
from dcnn.io.tables.delimited import of_tensor, of_text
from dcnn.io.tables.indexing import with_index
from dcnn.io.tables.parquet import of_parquet
from dcnn.io.tables.sheets import ROW, ROW_NUMBER, TIME, Sheet, of_frame


def open_sheet(name: str, item: Any, index: Sequence[str], options: Options) -> Sheet:
    if not isinstance(item, str):
        sheet = of_frame(name, pd.DataFrame(item), tuple(index))
    elif formats.is_parquet(item):
        sheet = of_parquet(item, index)
    elif formats.suffix(item) == ".tns":
        sheet = of_tensor(item, index)
    elif formats.suffix(item) in formats.WORKBOOKS:
        from dcnn.io.tables.workbooks import of_workbook  # openpyxl is slow to import

        sheet = of_workbook(item, index, options)
    else:
        sheet = of_text(item, index, options)
    names = pd.Index([column.strip() for column in sheet.columns if column.strip()])
    if not names.is_unique:
        raise InputError(f"{name} has two columns {names[names.duplicated()][0]!r}. Rename one.")
    return sheet


def are_unnamed(index: Sequence[str], known: Sequence[Group]) -> bool:
    """Whether a model's index is one that dcnn named, so that new tables may lack its column."""
    return bool(known) and tuple(index) in ((ROW,), (TIME,), (ROW_NUMBER,))


def open_sheets(
    items: Sequence[tuple[str, Any]],
    options: Options,
    note: Callable[[str], None],
    known: Sequence[Group],
) -> list[Sheet]:
    index = () if are_unnamed(options.index, known) else options.index
    sheets = [
        open_sheet(name, item, index if isinstance(item, str) else options.index, options)
        for name, item in items
    ]
    for sheet in (sheet for sheet in sheets if sheet.units):
        note(f"{sheet.name} has {len(sheet.units)} row(s) of units under its header.")
    if index:
        _check_index(sheets, () if known else index)
        return sheets
    if options.index:
        return [replace(sheet, index=tuple(options.index)) for sheet in sheets]
    # Among several tables, DataFrames are matched by their own labels.
    sheets = [
        s if s.frame is not None and sheets[1:] else with_index(s, options, note) for s in sheets
    ]
    if len(sheets) > 1 and (bare := [s for s in sheets if s.has_row_numbers and s.frame is None]):
        raise InputError(
            f"Nothing shows which rows of {bare[0].name} go with those of the other tables. "
            "Name the columns that identify a row with --index COLUMN,..."
        )
    spellings = {folded(name): name for sheet in reversed(sheets) for name in sheet.index}
    return [replace(s, index=tuple(spellings[folded(n)] for n in s.index)) for s in sheets]


def _check_index(sheets: list[Sheet], index: Sequence[str]) -> None:
    for name in index:
        if all(sheet.place(name) is None for sheet in sheets):
            raise InputError(
                f"--index names {name!r}, but the columns of {sheets[0].name} are: "
                f"{', '.join(sheets[0].columns[:40])}."
            )

"""Without `--index`, decide what identifies a table's rows."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pandas as pd

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.io.groups import folded
from dcnn.io.tables import numbers
from dcnn.io.tables.axes import CALENDAR_PARTS, calendar_parts
from dcnn.io.tables.dates import parse_dates
from dcnn.io.tables.keys import Key, KeyReader, cleaned, refuse_totals
from dcnn.io.tables.sheets import ROW, ROW_NUMBER, TIME, Sheet, as_text, of_frame


def with_index(sheet: Sheet, options: Options, note: Callable[[str], None]) -> Sheet:
    """The first columns if they are times, the first if it holds unique labels, or else the rows.

    A DataFrame has labels of its own, so only unique times replace its row numbers.
    """
    is_frame = sheet.frame is not None
    if (sheet.index and not sheet.has_row_numbers) or not sheet.columns:
        return sheet
    keys = _first_keys(sheet, options)
    names = list(calendar_parts(keys).values()) or list(keys)[:1]
    is_timed = len(names) > 1 or any(keys[name].labels.dtype.kind == "M" for name in names)
    if is_timed and is_frame:
        is_timed = pd.MultiIndex.from_arrays([keys[name].codes for name in names]).is_unique
    if is_timed or (names and not is_frame and _are_labels(sheet, keys[names[0]])):
        index = tuple(name or (TIME if is_timed else ROW) for name in names)
        note(
            f"The rows of {sheet.name} are identified by {', '.join(index)}; --index changes that."
        )
        own = sheet if sheet.frame is None else of_frame(sheet.name, sheet.frame, index)
        return replace(own, index=index, is_guessed=True)
    if is_frame:
        return sheet
    note(f"The rows of {sheet.name} are taken in their order; --index would identify them.")
    is_taken = sheet.place(ROW) is not None or not sheet.columns[0].strip()
    return replace(sheet, index=(ROW_NUMBER if is_taken else ROW,))


def _first_keys(sheet: Sheet, options: Options) -> dict[str, Key]:
    """The first column, and those after it that may complete a time."""
    words = (*CALENDAR_PARTS, TIME, "date")
    count = 1 + len(list(takewhile(lambda name: folded(name) in words, sheet.columns[1:])))
    asked = {sheet.place(name) for name in (*options.var, *options.predictor, *options.exclude)}
    first = next(sheet.batches(), None)
    if first is None or 0 in asked or len(sheet.columns) < 2 or not _is_plain(first[0].dropna()):
        return {}
    name, cells = sheet.columns[0].strip(), first[0].dropna()
    texts = cleaned(pd.Index(cells[:1000].unique()))
    if not len(texts := texts[texts != ""]) or (
        cells.dtype.kind == "f" and folded(name) not in words
    ):
        return {}
    readers, keys = [KeyReader(sheet, place) for place in range(count)], {}
    # Faults in a file's times are reported. In any other column, they show that it is no index.
    is_timed = sheet.frame is None and (cells.dtype.kind == "M" or _are_dates(texts, name, options))
    with suppress(*() if is_timed else (InputError,)):
        for batch in sheet.batches():
            for reader in readers:
                reader.add(batch[reader.place])
        for reader in readers:
            keys[sheet.columns[reader.place].strip()] = reader.key(options.date_format)
    if not keys and sheet.frame is None:
        refuse_totals(pd.Index(deque(sheet.batches(), 1)[0][0]), sheet.name)
    return keys


def _are_dates(texts: pd.Index, name: str, options: Options) -> bool:
    try:
        return parse_dates(texts, name, options.date_format) is not None
    except InputError:  # they are, and reading all of them will show whether the doubt remains
        return True


def _is_plain(cells: pd.Series) -> bool:
    return not len(cells) or (
        pd.api.types.is_scalar(own := cells.iloc[0]) and not isinstance(own, bytes)
    )


def _are_labels(sheet: Sheet, key: Key) -> bool:
    """Unique text, or consecutive whole numbers that have a name: others only count the rows."""
    kind = key.labels.dtype.kind
    if key.labels.nunique() < len(key.codes) or kind == "f":
        return False
    if kind == "m" or (kind == "i" and not sheet.columns[0].strip()):
        return kind == "m"
    text = as_text(key.labels)
    values, is_word = numbers.parse(text, sheet.decimal, numbers.BLANKS)
    if is_word.mean() > 0.5 or numbers.has_leading_zero(text):
        return True
    return bool(np.all(np.diff(np.sort(values)) == 1))

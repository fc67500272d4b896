"""One index column: its labels, and how to spell a new one in the column's own way."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dcnn.core.errors import InputError
from dcnn.core.records import Array
from dcnn.io.tables import numbers
from dcnn.io.tables.dates import is_zoned, parse_dates, serial_dates
from dcnn.io.tables.sheets import Sheet, as_text

# Such labels are names even when they are numbers: 1001 is no neighbour of 1002.
IDENTIFIER = re.compile(
    r"(^|[_ .])(id|code|key|subject|patient|participant|person|user|customer|sample|item|station"
    r"|site|sensor|zip|postcode|row)s?($|[_ .])|(subject|patient|user|item|movie|sample)id$"
)
_TOTALS = ("total", "totals", "grand total", "sum", "average")
_CLOCK = r"\d{1,2}:\d\d(:\d\d)?"
_FEW_LABELS = 1000


@dataclass(frozen=True)
class Key:
    place: int  # among the columns
    labels: pd.Index  # text, numbers, times or times of day; two cells may mean the same one
    codes: Array  # per row, its place among `labels`
    spell: Callable[[pd.Index], pd.Index]
    zone: Any = None  # if the times say where they are; the labels are then in UTC


class KeyReader:
    """Collects an index column, batch by batch."""

    def __init__(self, sheet: Sheet, place: int) -> None:
        self._sheet, self.place, self._name = sheet, place, sheet.columns[place].strip()
        self._parts: list[tuple[Array, pd.Index]] = []

    def add(self, cells: pd.Series) -> None:
        codes, distinct = pd.factorize(cells)
        is_blank = codes < 0
        if distinct.dtype.kind not in "iu":
            is_blank |= np.append(distinct.astype(str).str.strip() == "", True)[codes]
        if is_blank.any():
            raise InputError(
                f"{self._sheet.where(cells.index[is_blank.argmax()])} has no {self._name}, which "
                "--index needs in every row. Fill it in, or delete the row."
            )
        self._parts.append((codes.astype(np.int32), distinct))

    def cells(self) -> tuple[Array, pd.Index]:
        """Per row a code, and the distinct cells that the codes stand for."""
        first, *others = (distinct for _, distinct in self._parts)
        renumbered, distinct = pd.factorize(first.append(others))
        starts = np.cumsum([0, *(len(own) for _, own in self._parts)])
        codes = [renumbered[start + own] for start, (own, _) in zip(starts, self._parts)]
        return np.concatenate(codes, dtype=np.int32), distinct

    def key(self, date_format: str | None) -> Key:
        codes, cells = self.cells()
        refuse_totals(cells, self._sheet.name)
        try:
            labels, spell = self._read(cells, date_format)
        except InputError as error:
            raise InputError(f"{self._sheet.name}: {error}") from None
        zone = getattr(cells[0], "tz", None) or ("UTC" if is_zoned(str(cells[0]).strip()) else None)
        return Key(self.place, labels, codes, spell, zone)

    def _read(self, cells: pd.Index, date_format: str | None) -> tuple[pd.Index, Callable]:
        if cells.dtype.kind == "M":
            zone = getattr(cells[0], "tz", None)
            times = pd.to_datetime(cells.astype(object), utc=True).tz_localize(None)
            return times, lambda new: new.tz_localize("UTC").tz_convert(zone)
        if cells.dtype.kind == "m":
            return pd.to_timedelta(cells.astype(object)), lambda new: new
        texts, decimal = cleaned(cells), self._sheet.decimal
        if not self._sheet.is_tensor and (dates := parse_dates(texts, self._name, date_format)):
            return dates
        if texts.str.fullmatch(_CLOCK).all():
            spelling = "%H:%M:%S" if texts[0].count(":") == 2 else "%H:%M"
            clock = pd.to_timedelta(texts.where(texts.str.count(":") == 2, texts + ":00"))
            return clock, lambda new: (pd.Timestamp(0) + new).strftime(spelling)
        values = numbers.parse(as_text(texts), decimal, ())[0]
        if np.isfinite(values).all() and not self._are_names(texts):
            if not self._sheet.is_tensor and (dates := serial_dates(values, self._name)):
                return dates[0], lambda new: dates[1](new).str.replace(".", decimal)
            labels = pd.Index(values if (values % 1).any() else values.astype(np.int64))
            digits = texts.str.len().min() if texts.str.match(r"0\d").any() else 0
            return labels, lambda new: new.astype(str).str.zfill(digits).str.replace(".", decimal)
        self._refuse_strays(texts, values)
        return texts, lambda new: new.astype(str)

    def _are_names(self, texts: pd.Index) -> bool:
        if self._sheet.is_tensor:
            return False
        is_code = texts.str.fullmatch(r"0\d{2,}|\d{16,}").any()
        return bool(is_code or IDENTIFIER.search(self._name.lower()))

    def _refuse_strays(self, texts: pd.Index, values: Array) -> None:
        is_word = ~np.isfinite(values)
        if self._sheet.is_tensor or (is_word.mean() < 0.2 and not self._are_names(texts)):
            raise InputError(
                f"the index column {self._name!r} holds numbers, but also "
                f"{texts[is_word.argmax()]!r}. Correct it, or delete its row."
            )
        if len(texts) >= _FEW_LABELS:  # among many codes, case may matter
            return
        names = texts.unique()
        alike = names.str.normalize("NFKC").str.casefold().str.rstrip(".")
        twins = names[alike.duplicated(keep=False) & (alike.str.len() > 2)]
        if len(twins):
            pair = names[alike == alike[names.get_loc(twins[0])]]
            raise InputError(
                f"{self._name!r} has both {pair[0]!r} and {pair[1]!r}. "
                "Spell them alike if they are one, and further apart if they are two."
            )


def refuse_totals(labels: pd.Index, source: str) -> None:
    if len(labels) > 3 and str(labels[-1]).casefold().strip(": ") in _TOTALS:
        raise InputError(f"{source}: the row {labels[-1]!r} sums up the others. Delete it.")


def cleaned(cells: pd.Index) -> pd.Index:
    """Labels as text, without what a spreadsheet or another system adds to them."""
    if cells.dtype.kind in "iu":
        return pd.Index(pa.array(cells).cast(pa.string()).to_pandas(), str)
    texts = cells.astype(str).str.strip().str.normalize("NFC")
    return texts.str.replace(r"^(\d+)\.0$", r"\1", regex=True)

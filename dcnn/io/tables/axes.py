"""From index columns to dimensions. Calendar columns together are one time axis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dcnn.core.errors import InputError
from dcnn.core.records import Array
from dcnn.io.tables.keys import Key
from dcnn.io.tables.sheets import TIME

_PARTS = {
    "year": ("year", "yr", "yyyy"),
    "month": ("month", "mon", "mo", "mm"),
    "day": ("day", "dy", "dd"),
    "day_of_year": ("doy", "dayofyear", "day_of_year", "yday"),
    "hour": ("hour", "hr", "hh"),
    "minute": ("minute", "min", "mn"),
    "second": ("second", "sec", "ss"),
}
CALENDAR_PARTS = {name: part for part, names in _PARTS.items() for name in names}
_CLOCK = {"hour": ("h", 24), "minute": ("min", 59), "second": ("s", 60)}  # unit, largest


@dataclass(frozen=True)
class Axis:
    labels: pd.Index  # distinct
    codes: Array  # per row, its place among `labels`
    spell: Callable[[pd.Index], dict[int, pd.Index]]  # labels as cells, by the place of the column
    zone: Any = None  # of times whose labels are in UTC

    def on(self, labels: pd.Index) -> Axis:
        """The same rows, numbered among more labels."""
        if labels.equals(self.labels):  # to look up text, pandas copies it into Python objects
            return self
        codes = labels.get_indexer(self.labels).astype(np.int32)[self.codes]
        return replace(self, labels=labels, codes=codes)


def axes_of(keys: Mapping[str, Key], source: str) -> dict[str, Axis]:
    """By dimension. Labels are sorted, so the order of the rows does not change a result."""
    parts, axes = calendar_parts(keys), {}
    for name, key in keys.items():
        if name not in parts.values():
            axes[name] = _plain_axis(key)
        elif name == next(own for own in keys if own in parts.values()):
            dim = TIME if TIME in parts.values() or TIME not in keys else name
            axes[dim] = _time_axis({part: keys[own] for part, own in parts.items()}, source)
    return axes


def _plain_axis(key: Key) -> Axis:
    places, labels = pd.factorize(key.labels, sort=True)
    codes = places.astype(np.int32)[key.codes]
    return Axis(labels, codes, lambda new: {key.place: key.spell(new)}, key.zone)


def calendar_parts(keys: Mapping[str, Key]) -> dict[str, str]:
    """The columns that together spell a time, by the part that each one plays."""
    found: dict[str, str] = {}
    for name, key in keys.items():
        kind, part = key.labels.dtype.kind, CALENDAR_PARTS.get(name.lower())
        if kind == "M" and (key.labels == key.labels.normalize()).all():
            found.setdefault("date", name)
        elif kind == "m":
            found.setdefault("clock", name)
        elif part in _CLOCK and kind in ("if" if part == "hour" else "i"):  # 0.5 is half past
            if key.labels.max() <= _CLOCK[part][1]:
                found.setdefault(part, name)
        elif part and kind == "i":
            found.setdefault(part, name)
    for day in (["date"], ["year", "month", "day"], ["year", "day_of_year"]):
        if set(day) <= set(found):
            clock = ["clock"] if "clock" in found else list(_CLOCK) if "hour" in found else []
            parts = {part: found[part] for part in (*day, *clock) if part in found}
            return parts if len(parts) > 1 else {}
    is_monthly = {"year", "month"} <= set(found)
    return {part: found[part] for part in ("year", "month")} if is_monthly else {}


def _time_axis(keys: dict[str, Key], source: str) -> Axis:
    rows, distinct = pd.MultiIndex.from_arrays([key.codes for key in keys.values()]).factorize()
    parts = {
        part: key.labels[distinct.get_level_values(level)]
        for level, (part, key) in enumerate(keys.items())
    }
    times = parts["date"] if "date" in parts else _days(parts, source)
    for part, values in parts.items():
        if part == "clock" or part in _CLOCK:
            unit = _CLOCK[part][0] if part in _CLOCK else None
            times = times + (pd.to_timedelta(values, unit).round("s") if unit else values)
    places, labels = pd.factorize(times, sort=True)
    counts_to_24 = "hour" in parts and parts["hour"].max() == 24
    has_fractions = "hour" in parts and parts["hour"].dtype.kind == "f"

    def spell(new: pd.Index) -> dict[int, pd.Index]:
        is_evening = counts_to_24 & ((new == new.normalize()) if has_fractions else new.hour == 0)
        new = new - is_evening * np.timedelta64(1, "D")
        cells = {"date": new.normalize(), "clock": new - new.normalize()}
        hours = cells["clock"] / pd.Timedelta(hours=1) if has_fractions else new.hour
        cells |= {part: getattr(new, part) for part in _PARTS} | {"hour": hours + 24 * is_evening}
        return {key.place: key.spell(cells[part]) for part, key in keys.items()}

    return Axis(labels, places.astype(np.int32)[rows], spell)


def _days(parts: dict[str, pd.Index], source: str) -> pd.DatetimeIndex:
    fields = {part: np.asarray(parts.get(part, 1)) for part in ("year", "month", "day")}
    years = fields["year"]  # two digits are read as strptime reads them
    fields["year"] = years + np.select([years < 69, years < 100], [2000, 1900])
    days = pd.DatetimeIndex(pd.to_datetime(pd.DataFrame(fields), errors="coerce"))
    if days.hasnans:
        stated = ", ".join(f"{part} {own[days.isna().argmax()]}" for part, own in parts.items())
        raise InputError(f"{source} has a row with {stated}, which is no date. Correct it.")
    return days + pd.to_timedelta(np.asarray(parts.get("day_of_year", [1] * len(days))) - 1, "D")

"""Read dates however they are spelt, but never guess between day and month."""

import re
from collections.abc import Callable
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd

from dcnn.core.errors import InputError
from dcnn.core.records import Array

Spell = Callable[[pd.Index], pd.Index]

_ORDERS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y")
_NAMED = (
    "%d %b %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d%b%Y",
    "%b %d, %Y",
    "%b %d %Y",
    "%b %Y",
    "%Y-%b-%d",
)
_DAYS = (
    *(order.replace("-", mark) for order in _ORDERS for mark in "-/"),
    *("%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y-%m", "%Y/%m"),
    *_NAMED,
    *(named.replace("%b", "%B") for named in _NAMED),
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_TIMES = ("", *map("".join, product((" ", "T", ", "), _CLOCKS, ("", "Z", "%z", " %z", " UTC"))))
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DATE_NAME = re.compile(r"date|time|^day$")
_DATE_LIKE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}([ T]\d|$)")
_ZONED = r":\d\d(?:\.\d+)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"


_MIDNIGHT = r"([ T])24(:00(?::00(?:\.0+)?)?(?: ?(?:Z|UTC|[-+][\d:]+))?)$|^(\d{8})24(0*)$"
_SERIAL_DAYS = (20_000, 60_000)  # 1954 to 2064
_SERIAL_START = pd.Timestamp("1899-12-30")
_DAY = pd.Timedelta(days=1)


def are_compact(numbers: Array, name: str) -> bool:
    """Whether whole numbers spell times, as 202006010030 does."""
    ends = [f"{end:.0f}" for end in (numbers.min(), numbers.max())]
    return all(_spellings(text, name) for text in ends)


def serial_dates(numbers: Array, name: str) -> tuple[pd.DatetimeIndex, Spell] | None:
    """Of a spreadsheet's counts of days. Their fractions are rounded, and so are the times."""
    low, high = _SERIAL_DAYS
    is_named = re.search(r"date|(^|[_ .])time(stamp)?$", name.lower())
    if not (is_named and low < numbers.min() <= numbers.max() < high):
        return None
    times = _SERIAL_START + pd.to_timedelta(numbers, "D")
    is_near = abs(times - times.round("min")).max() < pd.Timedelta(seconds=5)
    times = times.round("min" if is_near and times.round("min").is_unique else "s").as_unit("us")
    return times, lambda new: pd.Index([f"{day:.11g}" for day in (new - _SERIAL_START) / _DAY])


def _spellings(text: str, name: str) -> list[str]:
    if len(text) < 6 or not re.search(r"\d\d", text):
        return []
    if text.isdigit():
        is_date = _DATE_NAME.search(name.lower()) and text.startswith(("18", "19", "20", "21"))
        formats = [_COMPACT[len(text)]] if is_date and len(text) in _COMPACT else []
    else:
        day = re.sub(r"(T|,? )\d{1,2}:.*", "", text)
        formats = [own + time for own in _DAYS if _fits(day, own) for time in _TIMES]
    return [own for own in formats if _fits(text, own)]


def _fits(text: str, spelling: str) -> bool:
    try:
        return bool(datetime.strptime(text, spelling))
    except ValueError:
        return False


def parse_dates(
    texts: pd.Index, name: str, given: str | None = None
) -> tuple[pd.DatetimeIndex, Spell] | None:
    """Times, in UTC if they have offsets, and how to spell others. None if they are not dates."""
    early = texts.str.replace(_MIDNIGHT, r"\1\g<3>00\2\4", regex=True) if _has_24(texts) else texts
    if not (found := _parse(early, name, given)):
        return None
    (times, spelling), is_24 = found, np.asarray(early != texts)

    def spell(new: pd.Index) -> pd.Index:
        own = new.tz_localize("UTC")
        evenings = (own - _DAY).strftime(spelling.replace("%H", "24"))
        return own.strftime(spelling).where(~(is_24.any() & (own == own.normalize())), evenings)

    return times + is_24 * _DAY.to_timedelta64(), spell


def _has_24(texts: pd.Index) -> bool:
    return bool(texts.str.contains(r"[ T]24:00|^\d{8}240*$").any())


def is_zoned(text: str) -> bool:
    return bool(re.search(_ZONED, text))


def _parse(texts: pd.Index, name: str, given: str | None) -> tuple[pd.DatetimeIndex, str] | None:
    samples = [texts[0], texts[texts.str.len().argmax()], texts[-1]]
    spellings = [given] if given and any(_fits(text, given) for text in samples) else []
    spellings = spellings or list(dict.fromkeys(s for t in samples for s in _spellings(t, name)))
    is_named = bool(_DATE_NAME.search(name.lower()))
    if not spellings and not (is_named and _DATE_LIKE.match(samples[0])):
        return None
    readings = {own: _read(texts, own) for own in spellings}
    if not given and all(own.startswith("%Y-%m-%d") for own in spellings):
        readings = {[*(spellings or ["%Y-%m-%d"])][-1]: _read(texts, "ISO8601")}
    whole = {own: times for own, times in readings.items() if times.notna().all()}
    if not whole:
        best = max(readings.values(), key=lambda times: times.notna().sum(), default=None)
        if not is_named and best is not None and best.isna().mean() > 0.1:
            return None  # codes, some of which happen to look like dates
        raise InputError(
            f"{name!r} holds dates, but {texts[0 if best is None else best.isna().argmax()]!r} "
            "is none, or is spelt unlike the others. Correct it, or give --date-format."
        )
    _refuse_doubt(texts, name, whole)
    spelling, times = next(iter(whole.items()))
    return times, spelling


def _read(texts: pd.Index, spelling: str) -> pd.DatetimeIndex:
    times = pd.to_datetime(texts, format=spelling, errors="coerce", utc=True)
    return times.tz_localize(None)


def _refuse_doubt(texts: pd.Index, name: str, readings: dict[str, pd.DatetimeIndex]) -> None:
    (first, times), *others = readings.items()
    for second, other in others:
        if (differs := times != other).any():
            raise InputError(
                f"In {name!r}, {texts[differs.argmax()]!r} could be day first or month first. "
                f"Pass --date-format '{first}' or --date-format '{second}'."
            )
    if 0 < (has_zone := texts.str.contains(_ZONED)).sum() < len(texts):
        raise InputError(
            f"In {name!r}, {texts[has_zone.argmax()]!r} has a time zone and "
            f"{texts[has_zone.argmin()]!r} has none. Give all times one, or none."
        )

"""Find labels that a person typed, or another file spelt, among a dimension's own."""

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.records import Array
from dcnn.io.axes import calendar, snapped


def plain(index: pd.Index) -> pd.Index:
    """Labels that a file can hold: times that have a zone are given in UTC."""
    labels = (index.tz_convert(None) if getattr(index, "tz", None) else index).to_numpy()
    return pd.Index(labels, labels.dtype, tupleize_cols=False)  # or text would be copied


def find(index: pd.Index | None, length: int, labels: Array) -> Array:
    """The place of each label, or -1. Without an index, labels are places counted from 0."""
    index = pd.RangeIndex(length) if index is None else index
    codes, distinct = pd.factorize(pd.Index(labels), use_na_sentinel=False)
    return index.get_indexer(_like(distinct, index))[codes]


def _like(labels: pd.Index, index: pd.Index) -> pd.Index:
    if isinstance(index, xr.CFTimeIndex):
        return pd.Index([_in_calendar(label, index) for label in labels], object)
    if index.dtype.kind == "M":
        times = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=True)
        return times.tz_convert(getattr(index, "tz", None))
    if index.dtype.kind == "m":
        return pd.to_timedelta(labels, errors="coerce")
    if calendar(index) == "numbers":
        labels = pd.Index(pd.to_numeric(labels, errors="coerce"))
    return snapped(labels, index)


def _in_calendar(label: object, index: xr.CFTimeIndex) -> object:
    if isinstance(label, index.date_type):
        return label
    try:
        return xr.date_range(str(label), periods=1, calendar=index.calendar, use_cftime=True)[0]
    except ValueError:
        return np.nan

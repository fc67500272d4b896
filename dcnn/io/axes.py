"""What coordinates say about a dimension: its order, its spacing, and whether it is horizontal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.problem import Clock
from dcnn.core.records import Array
from dcnn.io.arrays.trees import leaf

_YEAR = 365.2425  # days
_YEARS = {"noleap": 365.0, "all_leap": 366.0, "360_day": 360.0}
_HORIZONTAL_NAMES = {"lat", "latitude", "lon", "long", "longitude", "rlat", "rlon", "x", "y"}
_HORIZONTAL_STANDARDS = (
    "latitude",
    "longitude",
    "projection_x_coordinate",
    "projection_y_coordinate",
)


def is_time(index: pd.Index) -> bool:
    return isinstance(index, xr.CFTimeIndex | pd.DatetimeIndex)


def calendar(index: pd.Index) -> str:
    """The kind of the labels, in words."""
    if isinstance(index, xr.CFTimeIndex):
        return f"the {index.calendar} calendar"
    kinds = {"M": "the standard calendar", "m": "durations"} | dict.fromkeys("fiu", "numbers")
    zone = f" in {index.tz}" if getattr(index, "tz", None) else ""
    return kinds.get(index.dtype.kind, "text") + zone


def is_named(dataset: xr.Dataset, dim: str) -> bool:
    return dim in dataset.indexes and calendar(dataset.indexes[dim]) == "text"


def snapped(index: pd.Index, to: pd.Index) -> pd.Index:
    """`index` in the terms of `to`, where the two spell the same labels differently.

    IDs may be whole numbers in one and text in the other, and floats may differ in precision.
    """
    if index.dtype.kind in "iu" and calendar(to) == "text":
        return index.astype(str)
    if index.dtype == to.dtype or {index.dtype.kind, to.dtype.kind} != {"f"}:
        return index
    rounded = to.astype(np.float32)
    if not rounded.is_unique:
        return index
    places = rounded.get_indexer(index.astype(np.float32))
    return pd.Index(np.where(places >= 0, to.to_numpy()[places], index.to_numpy()))


def _numbers(dataset: xr.Dataset, dim: str, start: Any = None) -> tuple[Array | None, bool]:
    """The labels as numbers, if they are any kind of number, and whether those are seconds."""
    if dim not in dataset.indexes:
        return np.arange(dataset.sizes[dim], dtype=float), False
    index = dataset.indexes[dim]
    if is_time(index) or index.dtype.kind == "m":
        start = index[0] if start is None else start
        return np.asarray(pd.to_timedelta(index - start).total_seconds(), float), True
    return (np.asarray(index, float) if index.dtype.kind in "fiu" else None), False


def sorting(dataset: xr.Dataset, dim: str) -> Array | None:
    """The order that makes times rise, and numbers rise or fall. None if they do, or cannot."""
    numbers, is_time = _numbers(dataset, dim)
    if numbers is None or np.isnan(numbers).any():
        return None
    steps = np.diff(numbers)
    return None if np.all(steps > 0) or (np.all(steps < 0) and not is_time) else np.argsort(numbers)


def clock(dataset: xr.Dataset, dims: Sequence[str]) -> Clock | None:
    """Of the longest of these dimensions whose labels are times. Those must be sorted."""
    timed = [
        d
        for d in dims
        if d in dataset.indexes and is_time(dataset.indexes[d]) and not dataset.indexes[d].hasnans
    ]
    if not timed:
        return None
    index = dataset.indexes[dim := max(timed, key=dataset.sizes.__getitem__)]
    if isinstance(index, xr.CFTimeIndex):
        return Clock(dims.index(dim), index.asi8 / 864e8, _YEARS.get(index.calendar, _YEAR))
    local = index.tz_localize(None)  # people keep to the clock on the wall, but it may run back
    local = (
        local
        if local.is_monotonic_increasing
        else index.tz_convert(None) + (local[0] - index.tz_convert(None)[0])
    )
    return Clock(
        dims.index(dim), np.asarray((local - pd.Timestamp(0)) / pd.Timedelta(days=1)), _YEAR
    )


def positions(dataset: xr.Dataset, dim: str, ruler: xr.Dataset | None = None) -> Array | None:
    """Rising positions in units of the usual step, or None if the labels are not in order.

    With a `ruler` of sorted labels, they are on its scale.
    """
    numbers, _ = _numbers(dataset, dim, None if ruler is None else ruler.get_index(dim)[0])
    marks = numbers if ruler is None else _numbers(ruler, dim)[0]
    if numbers is None or marks is None or len(marks) < 2:
        return None
    step = (
        np.median(np.diff(marks))
        * np.sign(np.diff(marks)[0])
        * np.sign(numbers[-1] - numbers[0] or 1)
    )
    if not np.all((steps := np.diff(numbers) / step) > 0):
        return None
    # Rounded labels are not uneven spacing, and no two rows are too close to tell apart.
    steps = np.where(np.abs(steps - 1) < 0.01, 1, np.maximum(steps, 0.01))
    return np.append(0.0, np.cumsum(steps)) + (numbers[0] - marks[0]) / step


def gap_in_steps(dataset: xr.Dataset, dim: str, length: Any) -> float:
    """A `--max-gap` length, given as a number of steps or as a duration such as 6h."""
    if dim not in dataset.dims:
        known = ", ".join(map(str, dataset.dims))
        raise InputError(f"--max-gap names {dim!r}, but the dimensions are: {known}.")
    numbers, is_time = _numbers(dataset, dim)
    numbers = None if numbers is None else np.sort(numbers)
    try:
        steps = float(length)
    except TypeError, ValueError:
        steps = np.nan
        if is_time and numbers is not None and len(numbers) > 1:
            duration = pd.to_timedelta(length, errors="coerce")
            if pd.notna(duration):
                steps = duration.total_seconds() / np.median(np.abs(np.diff(numbers)))
    if not 0 <= steps < np.inf:
        raise InputError(
            f"--max-gap {dim}={length} is no length. Give a number of steps, "
            "or a duration such as 6h if the dimension's labels are times."
        )
    return steps


def _is_horizontal(name: object) -> bool:
    return leaf(name).lower() in _HORIZONTAL_NAMES


def map_axes(array: xr.DataArray) -> tuple[int, ...]:
    """The axes of the map that the variable lies on, or none."""
    horizontal = {dim for dim in array.dims if _is_horizontal(dim)}
    for name, coordinate in array.coords.items():
        attrs = coordinate.attrs
        if (coordinate.dims == (name,) or coordinate.ndim == 2) and (
            attrs.get("axis") in ("X", "Y")
            or str(attrs.get("standard_name")).endswith(_HORIZONTAL_STANDARDS)
            or str(attrs.get("units")).startswith(("degrees_", "degree_north", "degree_east"))
            or _is_horizontal(name)
        ):
            horizontal |= set(coordinate.dims)
    axes = tuple(axis for axis, dim in enumerate(array.dims) if dim in horizontal)
    return axes if len(axes) == 2 else ()

"""Time axes: find the steps that are absent, and insert them."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.records import Array
from dcnn.io.arrays.packing import default_fill, is_too_long
from dcnn.io.axes import is_time

MOST_GROWTH = 100  # times the steps that an axis has
_REGULAR = 0.6  # share of the steps that must be the usual one


def absent_steps(times: pd.Index) -> tuple[int, pd.Timedelta | None]:
    """How many steps an otherwise regular axis lacks, and its step."""
    if len(times) < 4:
        return 0, None
    ordered = times.sort_values()
    steps = pd.to_timedelta(ordered[1:].to_numpy() - ordered[:-1].to_numpy())
    if not steps.min() > pd.Timedelta(0):
        return 0, None
    multiples = np.asarray(steps / steps.min())
    if np.mean(multiples == 1) < _REGULAR or (multiples % 1).any():
        return 0, None
    return int(multiples.sum()) - len(steps), steps.min()


def note_absent(dim: Hashable, times: pd.Index, note: Callable[[str], None]) -> None:
    count, step = absent_steps(times)
    if count and step is not None:
        freq = f"{step.days}D" if step == pd.Timedelta(days=step.days) else _alias(step)
        note(
            f"{count:,} of the regular steps of {dim!r} {'is' if count == 1 else 'are'} absent. "
            f"--freq {freq} would insert and fill them."
        )


def _alias(step: pd.Timedelta) -> str:
    offset = pd.tseries.frequencies.to_offset(step)
    return f"{offset.n}{offset.rule_code}"


def regular(dim: Hashable, times: pd.Index, freq: str) -> pd.Index:
    """Every step from the first of `times` to the last."""
    first, last = times.min(), times.max()
    calendar: dict[str, Any] = {}
    if isinstance(times, xr.CFTimeIndex):
        calendar = {"calendar": times.calendar, "use_cftime": True}
    try:
        start = xr.date_range(first, periods=2, freq=freq, **calendar)
        count = (last - first) / (start[1] - start[0])
    except ValueError, ZeroDivisionError:
        count = -1
    if not count >= 0:
        raise InputError(f"--freq {freq} is no time step. Give one such as 10min, 1h, 1D or MS.")
    if count > MOST_GROWTH * len(times):
        raise InputError(
            f"--freq {freq} would make {count:,.0f} steps of the {len(times):,} that {dim!r} has; "
            f"the limit is {MOST_GROWTH} times as many. Give a longer step."
        )
    steps = xr.date_range(first, last, freq=freq, **calendar)
    if len(off := times[~times.isin(steps)]):
        raise InputError(
            f"{dim!r} has the time {off[0]}, which is not a whole number of --freq {freq} steps "
            f"from {first}. Give a step that fits, or round the times."
        )
    return steps if calendar else steps.astype(times.dtype)


def time_dims(dataset: xr.Dataset) -> list[Hashable]:
    return [dim for dim, index in dataset.indexes.items() if dim in dataset.dims and is_time(index)]


def with_all_steps(dataset: xr.Dataset, dim: Hashable, freq: str) -> xr.Dataset:
    times = dataset.indexes[dim]
    steps = regular(dim, times, freq)
    if len(steps) == len(times):
        return dataset
    steps = steps[::-1] if times.is_monotonic_decreasing else steps
    full = reindexed(dataset, dim, steps)
    full[dim].encoding = {k: v for k, v in dataset[dim].encoding.items() if k != "dtype"}
    if (name := dataset[dim].encoding.get("bounds")) in dataset.variables:
        bounds = dataset[name].transpose(dim, ...)
        places = steps.get_indexer(times)
        ends = [_ends(steps, freq, places, own) for own in bounds.values.T]
        encoding = {k: v for k, v in bounds.encoding.items() if k != "dtype"}
        full = full.assign_coords({name: (bounds.dims, np.stack(ends, 1), bounds.attrs, encoding)})
    return full


def _ends(steps: pd.Index, freq: str, places: Array, known: Array) -> Array:
    """One bound of every step. Months differ in length, so it may follow the step's neighbour."""
    anchors = [(steps.shift(k, freq) if k else steps).to_numpy() for k in (0, 1, -1)]

    def misfit(anchor: Array) -> tuple[float, float]:
        offsets = pd.to_timedelta(known - anchor[places]).total_seconds()
        return np.ptp(offsets), abs(offsets[0])

    anchor = min(anchors, key=misfit)
    ends = anchor + (known[0] - anchor[places[0]])
    ends[places] = known
    return ends


def reindexed(dataset: xr.Dataset, dim: Hashable, labels: pd.Index) -> xr.Dataset:
    """On more labels, such that flags, IDs and text, which have no NaN, can still be written."""
    dataset, fills = dataset.copy(), {}
    for name, variable in dataset.variables.items():
        if name != dim and dim in variable.dims:
            fills[name] = _blank(variable)
    return dataset.reindex({dim: labels}, fill_value=fills)


def _blank(variable: xr.Variable) -> Any:
    """What stands in a new row. A variable that had no mark for a gap is given one."""
    kind, attrs, encoding = variable.dtype.kind, variable.attrs, variable.encoding
    if kind in "bUSTV" or _is_text(variable):
        return "" if kind == "O" else np.zeros((), variable.dtype)[()]
    marks = ("_FillValue", "missing_value")
    if stated := [attrs[key] for key in marks if key in attrs]:
        return np.ravel(stated[0])[0]
    if is_too_long(variable):
        return attrs.setdefault("_FillValue", default_fill(variable.dtype))
    stored = np.dtype(encoding.get("dtype", float))
    if kind in "fiu" and stored.kind in "iu" and not set(marks) & set(encoding):
        encoding["_FillValue"] = default_fill(stored, "_Unsigned" in encoding)
    elif kind in "MO" and not set(marks) & set(encoding):
        encoding.pop("dtype", None)
    return xr.core.dtypes.NA


def _is_text(variable: xr.Variable) -> bool:
    if variable.dtype.kind != "O" or not variable.size:
        return False
    return isinstance(variable[(0,) * variable.ndim].values.item(), str)

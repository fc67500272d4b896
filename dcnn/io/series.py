"""Join files that hold the same variables at different times."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.io.arrays.packing import (
    CODING,
    LIMITS,
    MISSING,
    UNWRITTEN,
    decoded,
    unpacked_attrs,
    without_invalid,
)
from dcnn.io.axes import calendar, is_time
from dcnn.io.steps import time_dims

_STORAGE = (*CODING, MISSING, UNWRITTEN, "dtype", "units", "calendar")


def along_time(files: Mapping[str, xr.Dataset]) -> tuple[xr.Dataset, str]:
    """One data set in the order of time, from data sets by the names of their files; and the
    dimension of that time."""
    timed = {name: _with_time(name, dataset) for name, dataset in files.items()}
    first, (dim, model) = next(iter(timed.items()))
    for name, (own, dataset) in timed.items():
        if own != dim or _clock(dataset, dim) != _clock(model, dim):
            raise InputError(
                f"{first} has {_clock(model, dim)} in {dim!r}, but {name} has "
                f"{_clock(dataset, own)} in {own!r}. Give all files one kind of time."
            )
    _refuse_other_units(files)
    parts = sorted((part for _, part in timed.values()), key=lambda p: p.indexes[dim].min())
    try:
        joined = xr.concat(
            _stored_alike(parts),
            dim,
            data_vars="minimal",
            coords="minimal",
            compat="equals",
            join="exact",
            combine_attrs="drop_conflicts",
        )
    except ValueError as error:
        raise InputError(
            f"{first} and the files like it differ in more than their times "
            f"({str(error).splitlines()[0]}). Put them on one grid, or give them one by one."
        ) from None
    is_sorted = joined.indexes[dim].is_monotonic_increasing
    return joined if is_sorted else joined.sortby(dim), str(dim)


def _refuse_other_units(files: Mapping[str, xr.Dataset]) -> None:
    known: dict[Hashable, tuple[str, str]] = {}
    for file, dataset in files.items():
        for name, variable in dataset.variables.items():
            if units := " ".join(str(variable.attrs.get("units", "")).split()):
                first, own = known.setdefault(name, (file, units))
                if own != units:
                    raise InputError(
                        f"{name!r} is in {own} in {first}, but in {units} in {file}. "
                        "Convert it to one unit, and spell that alike in all files."
                    )


def _clock(dataset: xr.Dataset, dim: Hashable) -> str:
    units = dataset[dim].attrs.get("units")  # left there only if the times were not decoded
    return calendar(dataset.indexes[dim]) + (f" ({units})" if units else "")


def _with_time(name: str, dataset: xr.Dataset) -> tuple[Hashable, xr.Dataset]:
    if dims := time_dims(dataset) or [d for d in dataset.indexes if "time" in str(d).lower()]:
        return dims[0], dataset
    scalars = [key for key, variable in dataset.variables.items() if not variable.ndim]
    for key in sorted(scalars, key=lambda key: key != "time"):
        if is_time(dataset[key].expand_dims("_").to_index()):
            return key, dataset.set_coords(key).expand_dims(key)
    start = pd.to_datetime(str(dataset.attrs.get("time_coverage_start")), "coerce", utc=True)
    if pd.isna(start) or dataset.sizes.get("time", 1) > 1:
        raise InputError(
            f"{name} has the same variables as another input, but no time to join them along. "
            "Give it a time coordinate or a time_coverage_start, or rename its variables."
        )
    dataset = dataset if "time" in dataset.dims else dataset.expand_dims("time")
    return "time", dataset.assign_coords(time=[start.tz_localize(None).as_unit("ns")])


def _storage(variable: xr.Variable) -> str:
    limits = {key: value for key, value in variable.attrs.items() if key in (*LIMITS, *CODING)}
    return repr([limits, *map(variable.encoding.get, _STORAGE)])


def _stored_alike(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """Where files pack a variable differently, no one file's packing may speak for all."""
    parts = [part.copy() for part in parts]
    for name in parts[0].variables:
        users = [part for part in parts if name in part.variables]
        if len({_storage(part.variables[name]) for part in users}) == 1:
            continue
        for part in users:
            array, variable = decoded(part[name]), part.variables[name]
            if name in part.data_vars and array.dtype.kind in "fiu":
                dtype = np.result_type(array.dtype, np.float32)
                variable.data = without_invalid(array, array.data.astype(dtype))
                variable.attrs = unpacked_attrs(array, dtype)
            kept = {k: v for k, v in variable.encoding.items() if k not in _STORAGE}
            variable.encoding = kept | {UNWRITTEN: []}
    return parts

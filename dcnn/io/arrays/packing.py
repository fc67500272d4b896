"""What a variable's attributes say of its stored numbers: their units, and which are gaps.

The rules are those of netCDF4-python.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.grid import halve_to_fit
from dcnn.engine.fetching import fetched

PACKING = ("scale_factor", "add_offset")
CODING = (*PACKING, "_FillValue", "missing_value", "_Unsigned")
LIMITS = ("valid_range", "valid_min", "valid_max")
EXACT = 2**53  # floats hold every whole number below this
_PROBE = 2**20  # cells
# Keys in a variable's encoding, which no output keeps.
UNWRITTEN = "unwritten_values"  # what the format leaves in cells that were never written
MISSING = "missing_values"  # all that `missing_value` listed
DOUBTED = "zero_is_doubted"  # a stored 0 may be a value, or a cell that was never written


def default_fill(dtype: np.dtype, is_unsigned: bool = False) -> Any:
    from netCDF4 import default_fillvals  # slow to import

    fill = default_fillvals.get(dtype.str[1:], np.nan)
    return dtype.type(-1 if is_unsigned and dtype.kind == "i" else fill)


def netcdf_default(dtype: np.dtype, coding: Mapping[Any, Any]) -> list[Any]:
    """What netCDF leaves in unwritten cells. Bytes are too few to spare one unasked."""
    is_unsigned = str(coding.get("_Unsigned")).lower() == "true" and dtype.kind == "i"
    has_none = coding.get("_FillValue") is not None or is_unsigned or dtype.itemsize == 1
    return [] if has_none else [default_fill(dtype)]


def _unwritten(dtype: np.dtype, coding: Mapping[Any, Any]) -> list[Any]:
    """Also of a variable that the user opened."""
    is_netcdf = "source" in coding and "compressors" not in coding
    return coding.get(UNWRITTEN, netcdf_default(dtype, coding) if is_netcdf else [])


def unpacked(variable: xr.Variable) -> xr.Variable:
    """Lazily decoded, if its attributes show that it is not yet."""
    is_plain = variable.dtype.kind not in "fiu" or hasattr(variable._data, "nnz")
    if is_plain or not set(CODING) & set(variable.attrs):
        return variable
    own = variable.to_base_variable()
    own.encoding = {key: value for key, value in own.encoding.items() if key not in own.attrs}
    own.encoding[UNWRITTEN] = _unwritten(own.dtype, own.encoding | own.attrs)
    if str(own.attrs.pop("_Unsigned", "")).lower() == "true" and own.dtype.kind == "i":
        own.attrs["_Unsigned"] = "true"
    if isinstance(text := own.attrs.get("missing_value"), str):
        own.attrs["missing_value"] = pd.to_numeric(text, errors="coerce")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)  # of several fill values
        own = xr.conventions.decode_cf_variable("", own, decode_times=False, decode_timedelta=False)
    return with_one_fill(own)


def with_one_fill(variable: xr.Variable) -> xr.Variable:
    """xarray reads several values that stand for a gap, but writes only one."""
    if (listed := variable.encoding.get("missing_value")) is None:
        return variable
    own, listed = variable.copy(deep=False), np.ravel(listed)
    fill = own.encoding.get("_FillValue")
    fill = listed[0] if fill is None else fill
    own.encoding = {MISSING: listed} | own.encoding | {"missing_value": fill, "_FillValue": fill}
    return own


def decoded(array: xr.DataArray) -> xr.DataArray:
    variable = unpacked(array.variable)
    return array if variable is array.variable else _as_array(variable, array.name)


def _as_array(variable: xr.Variable, name: Any = None) -> xr.DataArray:
    array = xr.DataArray(variable, name=name)
    array.encoding = variable.encoding
    return array


def as_unsigned(stored: Any, encoding: dict[Any, Any]) -> Any:
    """The number that a signed one stands for under `_Unsigned`."""
    if encoding.get("_Unsigned") != "true" or np.asarray(stored).dtype.kind != "i":
        return stored
    return np.asarray(stored).astype(f"u{np.dtype(encoding['dtype']).itemsize}")[()]


def in_units(array: xr.DataArray, stored: Any) -> float:
    """A stored number of a decoded array, like its values."""
    scale, offset = (np.ravel(array.encoding.get(k, own))[0] for k, own in zip(PACKING, (1, 0)))
    return float(as_unsigned(stored, array.encoding)) * float(scale) + float(offset)


def _storage(array: xr.DataArray) -> np.dtype:
    return np.dtype(array.encoding.get("dtype", array.dtype))


def _limits(array: xr.DataArray) -> dict[str, Any]:
    """Short integers on floats were read from a file whose packing is lost, as by `where`."""

    def is_packed(limit: Any) -> bool:
        return np.asarray(limit).dtype.kind in "iu" and np.asarray(limit).itemsize < 8

    is_lost = array.dtype.kind == "f" and "dtype" not in array.encoding
    stated = {key: array.attrs[key] for key in LIMITS if key in array.attrs}
    return {key: limit for key, limit in stated.items() if not (is_lost and is_packed(limit))}


def valid_range(array: xr.DataArray) -> tuple[float, float]:
    """The CF limits in the units of the decoded values."""
    limits = _limits(array := decoded(array))
    stated = limits.get("valid_range", (limits.get("valid_min"), limits.get("valid_max")))
    ends = (-np.inf, np.inf)[:: int(np.sign(in_units(array, 1) - in_units(array, 0))) or 1]

    def end(limit: Any, open_: float) -> float:
        if limit is None:
            return open_
        # Some files state floats for packed integers, and mean the unpacked values.
        is_unpacked = _storage(array).kind in "iu" and np.asarray(limit).dtype.kind == "f"
        return float(limit) if is_unpacked else in_units(array, limit)

    try:
        low, high = sorted(map(end, stated, ends))
    except TypeError, ValueError:
        raise InputError(
            f"The valid range of {array.name!r} is {stated!r}, not two numbers. "
            "Correct or delete that attribute."
        ) from None
    return low, high


def _slack(array: xr.DataArray, value: float) -> float:
    """Unpacking rounds, which must not move a value past a limit, or off a code."""
    if not set(PACKING) & set(array.encoding):
        return 0.0
    rounding = 3 * np.finfo(np.result_type(array.dtype, np.float32)).eps
    rounding *= abs(value) + abs(in_units(array, 0))
    step = abs(in_units(array, 1) - in_units(array, 0))
    return float(min(rounding, step / 2) if _storage(array).kind in "iu" else rounding)


def _widened_range(array: xr.DataArray) -> tuple[float, float]:
    low, high = valid_range(array)
    return low - _slack(array, low), high + _slack(array, high)


def unpacked_attrs(array: xr.DataArray, dtype: np.dtype) -> dict[str, Any]:
    """The attributes, with the CF limits restated for values that are stored as they are."""
    array = decoded(array)
    attrs, stated = dict(array.attrs), _limits(array)
    if set(PACKING) & set(array.encoding) or _storage(array) != dtype:
        with np.errstate(over="ignore"):
            low, high = ends = np.array(_widened_range(array), dtype)
        stated = {k: own for k, own in zip(LIMITS, (ends, low, high)) if k in stated}
        if in_units(array, 1) < in_units(array, 0) and "valid_range" not in stated:
            stated = {k: own for k, own in zip(LIMITS[1:], ends) if np.isfinite(own)}
    return {k: own for k, own in attrs.items() if k not in LIMITS} | stated


def _codes(array: xr.DataArray) -> list[Any]:
    """The stored values that stand for gaps, but for `_FillValue`, which xarray knows well."""
    encoding, storage = array.encoding, _storage(array)
    fill = encoding.get("_FillValue")
    listed = list(np.ravel(encoding.get(MISSING, encoding.get("missing_value", ()))))
    codes = [c for c in listed if c != fill or np.asarray(c).dtype != storage or c < 0]
    codes += _unwritten(storage, encoding)
    return [code for code in codes if code is not None and code == code]


def is_code(array: xr.DataArray, values: Any, stored: Any) -> Any:
    value = in_units(array, stored)
    with np.errstate(over="ignore"):
        code = values.dtype.type(value)
    return abs(values - code) <= slack if (slack := _slack(array, value)) else values == code


def without_invalid(array: xr.DataArray, values: Any) -> Any:
    """A decoded array's `values`, with NaN where its own attributes say that they are missing."""
    if valid_range(array) != (-np.inf, np.inf):
        low, high = _widened_range(array)
        values = blanked(values, (values < low) | (values > high))
    for code in _codes(array):
        values = blanked(values, is_code(array, values, code))
    return values


def is_too_long(variable: xr.Variable) -> bool:
    """Whether it holds whole numbers that floats would round, by its first cells."""
    is_long = variable.dtype.kind in "iu" and variable.dtype.itemsize == 8
    if not (is_long and variable.size) or hasattr(variable._data, "nnz"):
        return False
    some = variable[tuple(map(slice, halve_to_fit(variable.shape, _PROBE)))].to_base_variable()
    array = _as_array(unpacked(some.copy(data=fetched(some.data))))
    return bool(np.any(np.abs(without_invalid(array, array.values.astype(float))) >= EXACT))


def blanked(values: Any, is_gap: Any) -> Any:
    return np.where(is_gap, values.dtype.type(np.nan), values)

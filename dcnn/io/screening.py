"""Turn what is no observation into a gap: sentinels, and values of poor quality."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.core.records import Array
from dcnn.io.arrays.packing import DOUBTED, blanked, decoded, is_code

_NO_SENTINELS = "none"  # as a value of --na-values
_NINES = np.array([99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999])
_HUGE = np.array([32767, 1e20, 1e30, 1e34, 1e35, 1e36, 1e37, 1e38, 3.4028235e38])
_SENTINELS = np.concatenate([_NINES, -_NINES, _HUGE, -_HUGE, [-99, -8888, -32768, 65535]])
_UNWRITTEN_FLOAT = 9.969209968386869e36  # netCDF's, which outlives the trace of the file


def where_valid(array: xr.DataArray, values: Any, dataset: xr.Dataset, options: Options) -> Any:
    """The array's `values`, with NaN where a `--valid-where` condition fails."""
    for condition in options.conditions:
        judge = dataset.get(condition.name)
        if judge is not None and set(judge.dims) <= set(array.dims):
            holds = condition.holds(decoded(judge).variable)
            values = blanked(values, ~holds.set_dims(array.dims).data)
    return values


def without_sentinels(values: Any, name: str, na_values: Sequence[str]) -> Any:
    """Blank the `--na-values`. A Dask array is checked for other sentinels as it is read."""
    return _by_block(partial(_screen, name=name, na_values=tuple(na_values)), values)


def without_unwritten(array: xr.DataArray, values: Any, na_values: Sequence[str]) -> Any:
    """Where only the user knows whether a stored 0 is a value."""
    if DOUBTED not in array.encoding or _NO_SENTINELS in na_values:
        return values
    is_zero = is_code(array, values, 0)
    if 0 not in pd.to_numeric(na_values, errors="coerce"):
        is_zero = _by_block(partial(_refuse_zeros, name=str(array.name)), is_zero)
    return blanked(values, is_zero)


def _refuse_zeros(is_zero: Array, name: str) -> Array:
    if is_zero.any():
        raise InputError(
            f"{name!r} holds zeros, and 0 is also its zarr fill value, which marks cells that were "
            "never written. If the zeros are real, pass --na-values=none; if gaps, --na-values=0."
        )
    return is_zero


def _by_block(change: Callable[[Array], Array], values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return change(values)
    return values.map_blocks(change, meta=np.empty((0,) * values.ndim, values.dtype))


def _screen(values: Array, name: str, na_values: tuple[str, ...]) -> Array:
    numbers = pd.to_numeric(na_values, errors="coerce") if na_values else ()
    for number in numbers:
        values = blanked(values, _equal(values, number))
    ends = _ends(values)
    if _equal(ends[1], _UNWRITTEN_FLOAT):
        values = blanked(values, values == ends[1])
        ends = _ends(values)
    for end in ends if _NO_SENTINELS not in na_values else ():
        if _equal(end, _SENTINELS).any() and _stands_apart(end, values):
            raise InputError(
                f"{name!r} holds {end:.7g}, far from its other values, which looks like a code for "
                f"a gap. If it is, pass --na-values={end:.7g}; if it is real, --na-values=none."
            )
    return values


def _ends(values: Array) -> list[float]:
    return [float(pick.reduce(values, None, initial=np.nan)) for pick in (np.fmin, np.fmax)]


def _equal(values: Any, number: Any) -> Any:
    """At float32 precision, in which -999.9 is not what a person types."""
    return np.isclose(values, number, rtol=2e-7, atol=0)


def _stands_apart(end: float, values: Array) -> bool:
    others = values[np.isfinite(values) & (values != end)]
    if len(others) < 3:
        return False
    nearest = others.min() if end < 0 else others.max()
    if _equal(float(nearest), _SENTINELS).any() and _stands_apart(nearest, others):
        return True
    return bool(abs(end - nearest) > max(3 * abs(nearest - np.median(others)), 1e-3 * abs(end)))

"""What the settings and an array's metadata say of its values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from dcnn.core.cells import along
from dcnn.core.options import Options
from dcnn.core.problem import FREE, Rules
from dcnn.core.records import Array
from dcnn.core.scaling import Warp
from dcnn.io.arrays.packing import valid_range
from dcnn.io.groups import ASKED, COLUMN_DIM, COLUMNS, folded

_TURNS = dict.fromkeys(("degree", "degrees", "deg", "°", "degree_true", "degrees_true"), 360.0)
_TURNS |= dict.fromkeys(("radian", "radians", "rad"), 2 * np.pi)
_DIRECTIONS = (
    "_from_direction",
    "_to_direction",
    "azimuth_angle",
    "platform_course",
    "platform_orientation",
)
_WARPS = {"none": Warp.NONE, "sqrt": Warp.SQRT, "log": Warp.LOG, "angle": Warp.NONE}


def rules_of(array: xr.DataArray, options: Options, is_asked: bool) -> Rules:
    """With the array's own axes. A table's settings go by its columns."""
    dim = array.encoding.get(COLUMN_DIM)
    names = list(map(str, array[dim].values)) if dim else [str(array.name)]

    def table(values: list[Any]) -> Array:
        return along(np.array(values), array.ndim - 1, array.ndim)

    def settings(by_name: Mapping[str, Any]) -> list[Any]:
        loosely = (
            {folded(name): own for name, own in by_name.items()}
            if COLUMNS in array.encoding
            else {}
        )
        return [by_name.get(name, loosely.get(folded(name))) for name in names]

    transforms, (low, high) = settings(options.transform), valid_range(array)
    bounds = [own or (low, high) for own in settings(options.bounds)]
    stated = _stated_turn(array) * (options.radius is None)
    turn = np.where(
        table([own == "angle" for own in transforms]),
        np.where(stated, stated, 360.0),
        stated * table([own is None for own in transforms]),
    )
    return Rules(
        table([max(own[0], low) for own in bounds]),
        table([min(own[1], high) for own in bounds]),
        table([_WARPS.get(own, FREE) for own in transforms]),
        turn,
        table([is_asked and (not dim or name in array.encoding[ASKED]) for name in names]),
    )


def _stated_turn(array: xr.DataArray) -> Array:
    """A full circle in the array's units if it is an angle, or in those of its slices; else 0."""
    is_direction = str(array.attrs.get("standard_name")).endswith(_DIRECTIONS)
    turn = _TURNS.get(str(array.attrs.get("units")).lower(), 360.0 * is_direction)
    for axis, dim in enumerate(array.dims):
        units = array.coords.get(f"{dim}_units", array.coords.get("units"))
        own = units.values if units is not None and units.dims == (dim,) else ()
        if any(turns := [_TURNS.get(str(unit).lower(), 0.0) for unit in own]):
            return along(np.array(turns), axis, array.ndim)
    return np.full((1,) * array.ndim, turn)

"""A model's file: the labelled factors, and beside them its state as arrays and JSON."""

import json
from typing import Any

import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.records import flatten, unflatten
from dcnn.io import formats, placing
from dcnn.io.arrays import stores
from dcnn.io.arrays.encoding import encode
from dcnn.model.migration import from_format_1

FORMAT = 2
_READERS: dict[int, Any] = {1: from_format_1, FORMAT: unflatten}
_VERSION, _TREE, _PREFIX = "dcnn_model_format", "dcnn_model", "dcnn_"


def escaped(name: str) -> str:
    """A name from a netCDF group, such that it can stand in the root."""
    return name.replace("/", "%2F")


def save(factors: xr.Dataset, state: tuple[Any, ...], path: str, overwrite: bool) -> None:
    placing.check_place(path, (), overwrite)
    names = map(str, {*factors.variables, *factors.dims})
    factors = factors.rename({name: escaped(name) for name in names if "/" in name})
    placing.check_storable(factors, path)
    tree, arrays = flatten(state)
    dataset = factors.assign_attrs({_VERSION: FORMAT, _TREE: json.dumps(tree)}).assign(
        {
            _PREFIX + key: ([f"{_PREFIX}axis{k}_{n}" for k, n in enumerate(array.shape)], array)
            for key, array in arrays.items()
        }
    )
    if formats.suffix(path) == ".zarr":
        return placing.write_arrays(encode(dataset), path)
    with placing.replacing(path) as draft:
        dataset.to_netcdf(draft, engine="netcdf4")


def load(path: str) -> tuple[xr.Dataset, Any]:
    with stores.open_store(path) as stored:
        if _VERSION not in stored.attrs:
            raise InputError(f"{path} is no dcnn model. `dcnn complete --model PATH` makes one.")
        if (read := _READERS.get(stored.attrs[_VERSION])) is None:
            raise InputError(
                f"{path} is a model of format {stored.attrs[_VERSION]}, and this release reads "
                f"formats up to {FORMAT}. Upgrade dcnn."
            )
        stored.load()
    arrays = {str(name).removeprefix(_PREFIX): array.values for name, array in stored.items()}
    try:
        return stored, read(json.loads(stored.attrs[_TREE]), arrays)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The model {path} is damaged ({error!r}). Restore a copy.") from None

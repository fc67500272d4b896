"""Put the labels back on: the filled variables, each with its error bars and flags."""

from typing import Any

import numpy as np
import xarray as xr

from dcnn.ensemble.filling import Flag
from dcnn.io.describing import SUFFIXES
from dcnn.io.groups import LISTED
from dcnn.io.screening import unpacked_attrs

_LINKS = ("coordinates", "grid_mapping", "bounds", "cell_measures")


def labelled(original: xr.DataArray, arrays: list[Any]) -> dict[str, xr.Variable]:
    """`NAME`, `NAME_std` and `NAME_filled`, by those names."""
    name, dims = str(original.name), original.dims
    attrs = unpacked_attrs(original, arrays[0].dtype)
    extras = [name + suffix for suffix in SUFFIXES]
    attrs["ancillary_variables"] = " ".join(
        [*attrs.get("ancillary_variables", "").split(), *extras]
    )
    # Packing is dropped with the rest of the encoding: a fill could overflow it.
    links = {key: original.encoding[key] for key in _LINKS if key in original.encoding}
    std_attrs = {"long_name": f"standard deviation of the filled values of {name}"}
    std_attrs |= {"units": attrs["units"]} if "units" in attrs else {}
    flag_attrs = {
        "long_name": f"whether {name} was observed or filled",
        "flag_values": np.array(list(Flag), np.int8),
        "flag_meanings": " ".join(flag.name.lower() for flag in Flag),
    }
    described = zip([name, *extras], arrays, (attrs, std_attrs, flag_attrs))
    return {key: xr.Variable(dims, data, own, dict(links)) for key, data, own in described}


def with_fills(dataset: xr.Dataset, arrays: dict[str, list[Any]]) -> xr.Dataset:
    """`dataset`, with the three arrays of each variable in its place."""
    variables: dict[str, xr.Variable] = {}
    for name, own in arrays.items():
        variables |= labelled(dataset[name], own)
    scaffolding = {array.encoding.get(LISTED) for array in dataset.data_vars.values()}
    return dataset.assign(variables).drop_vars(scaffolding & set(dataset.coords))

"""Put the labels back on: the filled variables, each with its error bars and flags."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from dcnn.ensemble.filling import Flag
from dcnn.ensemble.quantiles import Quantile
from dcnn.io.arrays.encoding import ALL_LINKS, FILLED
from dcnn.io.arrays.packing import decoded, unpacked_attrs
from dcnn.io.arrays.trees import leaf
from dcnn.io.describing import SUFFIXES
from dcnn.io.groups import LISTED
from dcnn.io.quantiles import applied

ADDED = "suffixes"  # a key in the encoding of a filled variable
_PLACES = ("coordinates", "grid_mapping", "geometry", "mesh", "location")  # where the cells lie


def labelled(
    original: xr.DataArray, arrays: list[Any], quantiles: Mapping[str, Quantile]
) -> dict[str, xr.Variable]:
    """`NAME`, `NAME_std`, `NAME_filled` and the quantiles, by name. Without gaps, the first of
    the `arrays` is None."""
    name, dims, (values, std, flags) = str(original.name), original.dims, arrays
    links = {key: own for key, own in original.encoding.items() if key in ALL_LINKS}
    main = original.variable.copy(deep=False)
    if values is not None:  # its packing is dropped: a fill could overflow that
        has_mark = "missing_value" in {**original.encoding, **original.attrs}
        marks = dict.fromkeys(("missing_value", "_FillValue") * has_mark, values.dtype.type(np.nan))
        encoding = {**links, **marks, FILLED: True}
        main = xr.Variable(dims, values, unpacked_attrs(original, values.dtype), encoding)
    main.encoding = main.encoding | {ADDED: (*SUFFIXES, *quantiles)}
    extras = [leaf(name) + suffix for suffix in suffixes_of(main)]
    ancillary = str(main.attrs.get("ancillary_variables", "")).split()
    main.attrs["ancillary_variables"] = " ".join([*ancillary, *extras])
    places = {key: own for key, own in main.attrs.items() if key in _PLACES}
    links = {key: own for key, own in links.items() if key in _PLACES}
    units = {"units": main.attrs["units"]} if "units" in main.attrs else {}
    std_attrs = {"long_name": f"standard deviation of the filled values of {name}"} | units
    flag_attrs: dict[str, Any] = {
        "long_name": f"whether {name} was observed or filled",
        "flag_values": np.array(list(Flag), np.int8),
        "flag_meanings": " ".join(flag.name.lower() for flag in Flag),
    }
    added = [(std, std_attrs), (flags, flag_attrs)]
    for suffix, own in quantiles.items():
        data = decoded(original).data if values is None else applied(own, values, std)
        added.append((data, {"long_name": f"0.{suffix[2:]} quantile of {name}"} | units))
    return {name: main} | {
        name + suffix: xr.Variable(dims, data, attrs | places, dict(links))
        for suffix, (data, attrs) in zip(suffixes_of(main), added)
    }


def suffixes_of(array: xr.DataArray | xr.Variable) -> tuple[str, ...]:
    """Of the arrays that stand beside a filled one."""
    return array.encoding[ADDED]


def with_fills(
    dataset: xr.Dataset,
    arrays: dict[str, list[Any]],
    quantiles: Mapping[str, Mapping[str, Quantile]],
) -> xr.Dataset:
    """`dataset`, with the arrays of each variable in its place."""
    variables: dict[str, xr.Variable] = {}
    for name, own in arrays.items():
        variables |= labelled(dataset[name], own, quantiles[name])
    scaffolding = {array.encoding.get(LISTED) for array in dataset.data_vars.values()}
    return dataset.assign(variables).drop_vars(scaffolding & set(dataset.coords))

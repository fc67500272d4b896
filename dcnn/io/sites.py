"""Where the rows of a dimension lie on the globe, as stations do."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.records import Array
from dcnn.io.arrays.packing import decoded
from dcnn.io.arrays.trees import leaf
from dcnn.io.axes import is_time, snapped
from dcnn.io.groups import SITES

LATITUDES, LONGITUDES = ("lat", "latitude"), ("lon", "longitude")
_KINDS = ((LATITUDES, "north"), (LONGITUDES, "east"))
_FEWEST_SITES = 4


class Located(NamedTuple):
    dim: str
    degrees: Array  # (rows, 2): latitudes and longitudes, with NaN where they are unknown


def located(dataset: xr.Dataset, name: str) -> Located | None:
    """From an array's coordinates, or from what the tables said."""
    for dim in map(str, dataset[name].dims):
        index = dataset.get_index(dim)
        said: pd.DataFrame | None = dataset[name].encoding.get(SITES, {}).get(dim)
        if said is not None:
            degrees = said.set_axis(snapped(said.index, index)).reindex(index).to_numpy()
        elif all(names := [_coordinate(dataset, dim, *own) for own in _KINDS]):
            degrees = np.transpose([decoded(dataset[own]).astype(float) for own in names])
        else:
            continue
        known = degrees[(np.abs(degrees) <= [90, 360]).all(axis=1)]
        if not is_time(index) and len(known) >= _FEWEST_SITES and np.ptp(known, axis=0).any():
            return Located(dim, np.where(np.abs(degrees) <= [90, 360], degrees, np.nan))
    return None


def sites_of(tables: Iterable[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """What several tables say of each dimension. The first word on a label holds."""
    said: dict[str, list[pd.DataFrame]] = {}
    for dim, frame in (item for own in tables for item in own.items()):
        said.setdefault(dim, []).append(frame)
    return {dim: pd.concat(own).groupby(level=0, sort=False).first() for dim, own in said.items()}


def _coordinate(
    dataset: xr.Dataset, dim: str, names: tuple[str, ...], side: str
) -> Hashable | None:
    for name, own in dataset.variables.items():
        is_named = leaf(name).lower() in names or own.attrs.get("standard_name") == names[-1]
        is_named |= own.attrs.get("units") in (f"degrees_{side}", f"degree_{side}")
        if is_named and own.dims == (dim,) and own.dtype.kind in "fiu":
            return name
    return None

"""Ways to choose the observed cells to hide."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.data.holdout import like_gaps
from dcnn.io.reading import open_inputs

WAYS = ("gaps", "random", "fibres", "blocks")


def hidden_cells(
    array: xr.DataArray,
    variable: Variable,
    hide: str,
    share: float,
    along: str | None,
    block: Mapping[str, int],
    random: np.random.Generator,
) -> Array:
    observed = ~np.isnan(array.values)
    if hide == "gaps":
        return like_gaps(variable, observed, share, random)
    sides = dict.fromkeys(array.dims, 1)
    if hide == "fibres":
        dim = along if along in array.dims else array.dims[-1]
        sides[dim] = array.sizes[dim]
    elif hide == "blocks":
        usual = {} if block else {dim: max(min(8, n // 4), 1) for dim, n in array.sizes.items()}
        sides |= usual | {dim: side for dim, side in block.items() if dim in sides}
    tiles = [np.arange(n) // sides[dim] for dim, n in array.sizes.items()]
    is_hidden = random.random([tile[-1] + 1 for tile in tiles]) < share
    return is_hidden[np.ix_(*tiles)] & observed


def masked_cells(array: xr.DataArray, mask: Any) -> Array:
    """By the user's mask: a Dataset with one per variable, or a single array for all."""
    masks = open_inputs(mask)[0].dataset
    if array.name in masks:
        own = masks[array.name]
    elif len(masks.data_vars) == 1 and isinstance(mask, xr.DataArray):
        own = next(iter(masks.data_vars.values()))
    else:
        return np.zeros(array.shape, bool)
    if not set(own.dims) <= set(array.dims):
        return np.zeros(array.shape, bool)
    if not np.isin(own.fillna(0), (0, 1)).all():
        raise InputError(f"The mask of {array.name!r} must hold only 0 and 1, or False and True.")
    try:
        own = own.fillna(0).astype(bool).reindex_like(array, fill_value=False)
    except ValueError as error:
        raise InputError(f"The mask does not match {array.name!r}: {error}") from None
    return own.variable.set_dims(array.sizes).values & ~np.isnan(array.values)

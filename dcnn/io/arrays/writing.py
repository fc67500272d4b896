"""Write a result. Its fills are stored as zarr, and it appears in its place whole or not at all."""

import os
import tempfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec

from dcnn.core.errors import InputError
from dcnn.core.grid import Box
from dcnn.core.records import Array
from dcnn.engine import fetching
from dcnn.engine.files import Place
from dcnn.ensemble.filling import Flag, Tile
from dcnn.io import formats, publishing
from dcnn.io.arrays.encoding import FILLED
from dcnn.io.arrays.trees import Tree

FORMAT = 1
_QUICK = BloscCodec(cname="lz4", shuffle="bitshuffle")
_MEANINGS = " ".join(flag.name.lower() for flag in Flag)


def check_destination(output: str, inputs: Collection[str], overwrite: bool) -> None:
    place = Place.of(output)
    if not place.path.lower().endswith(formats.ARRAYS):
        raise InputError(f"Cannot tell the format of {output}. End its name in .zarr or .nc.")
    publishing.check_vacant(output, inputs, overwrite)
    is_other = place.is_folder() and not any((place / n).exists() for n in publishing.ZARR_ROOTS)
    if is_other and place.files() and publishing.reservation(output) is None:
        raise InputError(f"{output} is a folder but no zarr store. Choose another name.")


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():  # about text labels and consolidation, which xarray reads well
        warnings.filterwarnings("ignore", ".*(Zarr V3 specification|Zarr format 3 specification)")
        yield


def start_store(tree: Tree, path: str, pending: Collection[str], output: str) -> None:
    """Write all but the values of the `pending` variables, which tasks then store by chunk.

    For a netCDF `output`, which gets the others straight from the input, write only those.
    """
    if _is_netcdf(output):
        bare = {
            name: xr.Variable(v.dims, v.data)
            for name, v in tree.variables.items()
            if name in pending
        }
        tree = Tree(bare, {group: {} for group in tree.groups})
    tree = replace(
        tree, variables={n: _for_zarr(v, n in pending) for n, v in _stamped(tree).items()}
    )
    options: dict[str, Any] = {"consolidated": False, "zarr_format": 3, "compute": False}
    with _quietly():
        for group in sorted(tree.groups):
            dataset = xr.Dataset(tree.own(group), attrs=tree.groups[group])
            dataset.to_zarr(path, group=group or None, mode="a" if group else "w", **options)
        lazy = {n: v.data for n, v in tree.variables.items() if v.chunks and n not in pending}
        targets = [zarr.open_array(path, path=name, mode="r+") for name in lazy]
        fetching.store(list(lazy.values()), targets)
    publishing.sync_all(Place.of(path))


def _is_netcdf(output: str) -> bool:
    return output.lower().endswith(formats.NETCDF)


def _stamped(tree: Tree) -> dict[str, xr.Variable]:
    variables = {name: variable.copy(deep=False) for name, variable in tree.variables.items()}
    for name, flags in variables.items():
        if name.endswith("_filled") and flags.attrs.get("flag_meanings") == _MEANINGS:
            flags.attrs["dcnn_format"] = FORMAT
    return variables


def _for_zarr(variable: xr.Variable, is_pending: bool) -> xr.Variable:
    variable.encoding = {"compressors": _QUICK} if is_pending else {}
    if variable.dtype.kind not in "fiu":  # xarray knows no mark for a gap in these
        variable.attrs.pop("_FillValue", None)
    elif "_FillValue" in variable.attrs:
        variable.encoding["fill_value"] = variable.attrs["_FillValue"]
    else:
        variable.encoding["_FillValue"] = None
    if variable.chunks:
        variable.data = variable.data.rechunk(variable.data.chunksize)
    return variable


def store_chunk(place: Place, box: Box, values: Array, has_fills: bool) -> None:
    array = zarr.open_array(str(place), mode="r+", zarr_format=3)
    # Looking whether a chunk is empty takes zarr a third of its time.
    array.with_config({"write_empty_chunks": has_fills})[box] = values
    index = [str(side.start // step) for side, step in zip(box, array.chunks)]
    # The checkpoint is about to vouch for this chunk, and a lost one would read as gaps.
    (place / "/".join(["c", *index])).sync()


def count_flags(tile: Tile) -> Array:
    return np.array([np.count_nonzero(tile.flags == flag.value) for flag in Flag])


def publish(tree: Tree, store: str, pending: Collection[str], output: str) -> None:
    """Move or convert a finished store to `output`. What was there goes only afterwards."""
    place, variables = Place.of(store), _stamped(tree)
    for name in pending:
        variables[name].data = da.from_zarr(store, component=name)
    ranges = _actual_ranges(variables)
    if not _is_netcdf(output):
        with _quietly():
            for name, ends in ranges.items():
                zarr.open_array(store, path=name, mode="r+").attrs["actual_range"] = ends.tolist()
            zarr.consolidate_metadata(store)
        publishing.put_in_place(place, Place.of(output))
        return
    from dcnn.io.arrays.netcdf import write_netcdf  # netCDF4 is slow to import

    for name, ends in ranges.items():
        variables[name].attrs["actual_range"] = ends
    beside = os.path.dirname(place.path) if place.is_local else None  # HDF5 needs a disk
    with tempfile.TemporaryDirectory(prefix="dcnn-", dir=beside) as scratch:
        write_netcdf(replace(tree, variables=variables), f"{scratch}/result.nc")
        publishing.put_in_place(Place.of(f"{scratch}/result.nc"), Place.of(output))


def _actual_ranges(variables: dict[str, xr.Variable]) -> dict[str, Array]:
    """Of the filled variables that state theirs, as a fill may lie beyond it."""
    return {
        name: np.array([fetching.fetched(end.data, "threads") for end in (own.min(), own.max())])
        for name, own in variables.items()
        if FILLED in own.encoding and "actual_range" in own.attrs
    }

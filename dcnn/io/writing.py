"""Write a result. It is built as zarr beside its place, and appears there whole or not at all."""

import os
import tempfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec

from dcnn.core.errors import InputError, RunError
from dcnn.core.grid import Box
from dcnn.core.records import Array
from dcnn.engine.files import Place
from dcnn.ensemble.filling import Flag, Tile
from dcnn.io import publishing

FORMAT = 1
_MEANINGS = " ".join(flag.name.lower() for flag in Flag)
_NETCDF = (".nc", ".nc4", ".cdf")
_DEFLATE = {"zlib": True, "complevel": 1, "shuffle": True}
_PORTABLE = (
    *("units", "calendar", "dtype", "_FillValue", "missing_value", "scale_factor", "add_offset"),
    *("coordinates", "grid_mapping", "bounds", "cell_measures"),
)


def check_destination(output: str, inputs: Collection[str], overwrite: bool) -> None:
    place = Place.of(output)
    if not place.path.lower().endswith((".zarr", *_NETCDF)):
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


def _portable(dataset: xr.Dataset) -> xr.Dataset:
    """Without the codecs and chunks of the file that it came from, which may not fit another."""
    dataset = dataset.copy()
    for name, variable in dataset.variables.items():
        encoding = {key: variable.encoding[key] for key in _PORTABLE if key in variable.encoding}
        if variable.dtype.kind in "OUST" and "units" not in encoding:
            encoding.pop("dtype", None)
        if name in dataset.coords and variable.dtype.kind == "f":
            encoding.setdefault("_FillValue", None)
        variable.encoding = encoding
        if variable.chunks:
            variable.data = variable.data.rechunk(variable.data.chunksize)
    return dataset


def start_store(dataset: xr.Dataset, path: str, pending: Collection[str]) -> None:
    """Write all but the values of the `pending` variables, which tasks then store by chunk."""
    dataset = _portable(dataset)
    for name in pending:
        dataset[name].encoding["compressors"] = BloscCodec(cname="lz4", shuffle="bitshuffle")
    for key, flags in dataset.data_vars.items():
        if str(key).endswith("_filled") and flags.attrs.get("flag_meanings") == _MEANINGS:
            flags.attrs["dcnn_format"] = FORMAT
    options: dict[str, Any] = {"consolidated": False, "zarr_format": 3}
    with _quietly():
        dataset.to_zarr(path, mode="w", compute=False, **options)
        lazy = [name for name, v in dataset.variables.items() if v.chunks and name not in pending]
        if lazy:
            rest = xr.Dataset({name: dataset.variables[name] for name in lazy})
            rest.to_zarr(path, mode="r+", compute=False, **options).compute(scheduler="threads")
    publishing.sync_all(Place.of(path))


def store_tile(arrays: list[Place], box: Box, tile: Tile) -> Array:
    """Store one chunk of each of a variable's three arrays. Returns the count of each flag."""
    counts = count_flags(tile)
    for place, values in zip(arrays, tile):
        array = zarr.open_array(str(place), mode="r+", zarr_format=3)
        # Looking whether a chunk is empty takes zarr a third of its time.
        array.with_config({"write_empty_chunks": bool(counts[Flag.FILLED])})[box] = values
        index = [str(side.start // step) for side, step in zip(box, array.chunks)]
        # The checkpoint is about to vouch for this chunk, and a lost one would read as gaps.
        (place / "/".join(["c", *index])).sync()
    return counts


def count_flags(tile: Tile) -> Array:
    return np.array([np.count_nonzero(tile.flags == flag.value) for flag in Flag])


def publish(store: str, output: str) -> None:
    """Move or convert a finished store to `output`. What was there goes only afterwards."""
    place = Place.of(store)
    if not output.lower().endswith(_NETCDF):
        with _quietly():
            zarr.consolidate_metadata(store)
        publishing.put_in_place(place, Place.of(output))
        return
    beside = os.path.dirname(place.path) if place.is_local else None  # HDF5 needs a disk
    with tempfile.TemporaryDirectory(prefix="dcnn-", dir=beside) as scratch:
        _convert(store, f"{scratch}/result.nc")
        publishing.put_in_place(Place.of(f"{scratch}/result.nc"), Place.of(output))


def _convert(store: str, file: str) -> None:
    # Times stay numbers, so that units which no calendar has ("months since") survive too.
    decoding: dict[str, Any] = {"decode_coords": "all", "decode_times": False}
    with _quietly(), xr.open_zarr(store, consolidated=False, **decoding) as stored:
        dataset = _portable(stored)
        for variable in dataset.variables.values():
            if variable.chunks and variable.size and variable.dtype.kind in "fiu":
                variable.encoding |= _DEFLATE | {"chunksizes": variable.data.chunksize}
        try:
            write = dataset.to_netcdf(file, engine="netcdf4", compute=False)
            write.compute(scheduler="synchronous")
        except RuntimeError as error:  # all that netCDF4 says of a full disk is "HDF error"
            raise RunError(
                f"Cannot write {file} ({error}). Is the disk full? The same command again resumes."
            ) from error

"""Write any file whole or not at all, and never in the place of an input."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.engine.files import Place
from dcnn.io import formats, publishing
from dcnn.io.arrays import writing
from dcnn.io.arrays.trees import ROOT, Tree, described, home


def check_place(path: str, inputs: Collection[str], overwrite: bool) -> None:
    if formats.suffix(path) in formats.ARRAYS:
        return writing.check_destination(path, inputs, overwrite)
    if Place.of(path).is_folder():
        raise InputError(f"{path} is a folder. Choose another name.")
    publishing.check_vacant(path, inputs, overwrite)


def check_storable(dataset: xr.Dataset, path: str, groups: Collection[str] = ()) -> None:
    """Refuse what xarray holds in memory but cannot put into a file of this format."""
    for dim, index in dataset.indexes.items():
        if isinstance(index, pd.MultiIndex) or isinstance(next(iter(index), None), tuple):
            raise InputError(f"{path} cannot hold the stacked {dim!r}. Use Dataset.reset_index.")
        if getattr(index, "tz", None):
            raise InputError(f"{path} cannot hold the time zone of {dim!r}. Convert it to UTC.")
    names = (*dataset.variables, *dataset.dims)
    if slashed := [name for name in names if home(name) not in (ROOT, *groups)]:
        raise InputError(f"{path} cannot hold the name {slashed[0]!r}. Rename it without the /.")
    attrs = [dataset.attrs, *(variable.attrs for variable in dataset.variables.values())]
    is_netcdf = formats.suffix(path) != ".zarr"
    for name, variable in dataset.variables.items():
        if "vlen_name" in described(variable) and not is_netcdf:
            raise InputError(f"zarr cannot hold {name!r}, whose cells vary in length. Write .nc.")
        if variable.dtype.kind == "c" and is_netcdf:
            raise InputError(f"netCDF cannot hold the complex numbers of {name!r}. Write .zarr.")
    for key, value in (item for own in attrs if is_netcdf for item in own.items()):
        if value is None or isinstance(value, bool | dict):
            raise InputError(
                f"netCDF cannot hold the attribute {key}={value!r}. Write .zarr, or make it text."
            )


def _scratch(path: str) -> tempfile.TemporaryDirectory[str]:
    place = Place.of(path)
    beside = os.path.dirname(place.path) if place.is_local else None
    return tempfile.TemporaryDirectory(".dcnn", ".", beside)


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """A local path to write to, which becomes `path` if nothing goes wrong."""
    with _scratch(path) as scratch:
        draft = os.path.join(scratch, os.path.basename(path))
        yield draft
        publishing.put_in_place(Place.of(draft), Place.of(path))


def write_arrays(tree: Tree, path: str) -> None:
    with _scratch(path) as scratch:
        writing.start_store(tree, f"{scratch}/result.zarr", (), path)
        writing.publish(tree, f"{scratch}/result.zarr", (), path)

"""Find and open one netCDF file or zarr store, on a disk or in an object store."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from dcnn.core.errors import InputError, RunError
from dcnn.core.records import Array
from dcnn.engine.files import Place
from dcnn.io.arrays.packing import DOUBTED, PACKING, UNWRITTEN, netcdf_default
from dcnn.io.arrays.trees import ROOT, Tree, described, joined

_RAW: dict[str, Any] = dict.fromkeys(  # `open_groups` ignores decode_cf=False
    [
        *("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"),
        *("concat_characters", "create_default_indexes"),
    ],
    False,
)
_UNDECODABLE = (RuntimeError, ValueError, EOFError, gzip.BadGzipFile, zlib.error)


def open_store(path: str) -> xr.Dataset:
    """The root group, as xarray decodes it."""

    def opened(place: Place) -> xr.Dataset:
        if place.is_store():
            return xr.open_dataset(str(place), engine="zarr", **_listing(place))
        if place.is_local:
            return xr.open_dataset(place.path, engine="netcdf4")
        return xr.open_dataset(place.fs.open(place.path))

    return _explained(path, opened)


def open_tree(path: str) -> Tree:
    def opened(place: Place) -> Tree:
        if place.is_store():
            return _zarr(place)
        return _netcdf(place) if place.is_local else _remote_netcdf(place)

    tree = _explained(path, opened)
    for name, variable in tree.variables.items():
        if variable.dtype.kind in "fiu":  # xarray gives vectors of numbers the type of those
            is_ragged = "vlen" in described(variable)
            dtype = np.dtype(object if is_ragged else variable.dtype.newbyteorder("="))
            reader = _Reader(variable.copy(deep=False), dtype, f"{name!r} in {path}")
            variable.data = indexing.LazilyIndexedArray(reader)
    return tree


def _explained[T](path: str, opened: Callable[[Place], T]) -> T:
    place = Place.of(path)
    try:
        if not (place.is_web and place.is_store()):
            place.fs.info(place.path)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except Exception as error:  # each object store has errors of its own
        raise InputError(f"Cannot reach {path} ({error}). Check your access to it.") from None
    try:
        return opened(place)
    except Exception as error:
        raise InputError(
            f"Cannot read {path} as netCDF or zarr ({error}). Is it whole, and in such a format?"
        ) from error


def _netcdf(place: Place) -> Tree:
    store, groups, dims = xr.backends.NetCDF4DataStore.open(place.path), {}, {}
    for group in _walk(store.ds):
        path = group.path.strip("/")
        own = xr.open_dataset(store.get_child_store(path) if path else store, **_RAW)
        for name, variable in own.variables.items():
            _describe(variable, group.variables[name])
        groups[path], dims[path] = own, group.dimensions
    return joined(groups, dims)


def _walk(group: Any) -> Iterator[Any]:
    yield group
    for child in group.groups.values():
        yield from _walk(child)


def _describe(variable: xr.Variable, stored: Any) -> None:
    """Add what xarray leaves out."""
    kind, encoding = type(stored.datatype).__name__, variable.encoding
    if kind == "VLType" and stored.dtype is not str:
        names = {"vlen": stored.dtype, "vlen_name": stored.datatype.name}
        encoding["dtype"] = np.dtype(object, metadata=names)
    elif kind == "CompoundType":
        encoding["dtype"] = np.dtype(stored.dtype, metadata={"compound_name": stored.datatype.name})
    elif variable.dtype.kind in "fiu":
        encoding[UNWRITTEN] = netcdf_default(variable.dtype, variable.attrs)
    if "least_significant_digit" in encoding:
        variable.attrs["least_significant_digit"] = encoding.pop("least_significant_digit")


def _remote_netcdf(place: Place) -> Tree:
    file = place.fs.open(place.path)
    if place.fs.cat_file(place.path, 0, 3) == b"CDF":
        tree = joined({ROOT: xr.open_dataset(file, engine="scipy", **_RAW)}, {})
    else:
        groups = xr.open_groups(file, engine="h5netcdf", **_RAW)
        tree = joined({path.strip("/"): own for path, own in groups.items()}, {})
    for variable in tree.variables.values():
        if variable.dtype.kind in "fiu":
            variable.encoding[UNWRITTEN] = netcdf_default(variable.dtype, variable.attrs)
    return tree


def _listing(place: Place) -> dict[str, Any]:
    """Consolidated metadata and remembered listings go stale, but the web has only the former."""
    fresh = {} if place.is_local else {"storage_options": {"use_listings_cache": False}}
    return {"consolidated": None if place.is_web else False} | fresh


def _zarr(place: Place) -> Tree:
    import zarr

    listing = _listing(place)
    options = {"storage_options": listing.get("storage_options")}
    root = zarr.open_group(
        str(place), mode="r", use_consolidated=listing["consolidated"], **options
    )
    groups = xr.open_groups(str(place), engine="zarr", **listing, **_RAW)
    tree = joined({path.strip("/"): own for path, own in groups.items()}, {})
    for name, variable in tree.variables.items():
        if variable.dtype.kind in "fiu":
            _note_fill(variable, root[name], not place.is_web)
    variables = dict(sorted(tree.variables.items()))  # zarr lists them as they arrive
    return replace(tree, variables=variables)


def _note_fill(variable: xr.Variable, stored: Any, can_list: bool) -> None:
    """Absent chunks read as zarr's fill value. Its default, 0, is a value too."""
    fill, is_old = stored.fill_value, stored.metadata.zarr_format == 2
    variable.encoding[UNWRITTEN] = [fill] if fill else []
    if fill != 0 or (not is_old and variable.attrs.get("_FillValue") == 0):
        return
    if is_old:  # there xarray takes it for the mark of a gap
        variable.attrs.pop("_FillValue", None)
    # Plain whole numbers have that default from xarray too, which stores no chunk of zeros.
    is_count = variable.dtype.kind != "f" and not set(PACKING) & set(variable.attrs)
    if is_old or not (is_count or (can_list and stored.nchunks_initialized >= stored.nchunks)):
        variable.encoding[DOUBTED] = True


class _Reader(BackendArray):
    """A stored variable whose failures, on whichever worker, name the file and the way out."""

    def __init__(self, variable: xr.Variable, dtype: np.dtype, label: str) -> None:
        self._variable, self._label = variable, label
        self.shape, self.dtype = variable.shape, dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        try:
            return self._variable[key].values.astype(self.dtype, copy=False)
        except _UNDECODABLE as error:
            raise InputError(
                f"The values of {self._label} are damaged ({error}). Restore the file from a copy."
            ) from error
        except Exception as error:
            raise RunError(
                f"Reading {self._label} failed ({error!r}). "
                "Once it can be read, the same command again resumes."
            ) from error

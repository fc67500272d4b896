"""Write a netCDF-4 file with exactly the given types, values and attributes."""

from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK
from xarray.coding.strings import CharacterArrayCoder

from dcnn.core.errors import RunError
from dcnn.engine.fetching import store
from dcnn.io.arrays.packing import default_fill
from dcnn.io.arrays.trees import Tree, described, home, leaf

_DEFLATE: dict[str, Any] = {"compression": "zlib", "complevel": 1, "shuffle": True}


def write_netcdf(tree: Tree, path: str) -> None:
    try:
        with netCDF4.Dataset(path, "w") as file:
            groups = {own: file.createGroup(own) if own else file for own in sorted(tree.groups)}
            for own, attrs in tree.groups.items():
                groups[own].setncatts(attrs)
            variables = {name: _storable(variable) for name, variable in tree.variables.items()}
            sizes = {str(d): n for own in variables.values() for d, n in own.sizes.items()}
            dims = {
                dim: groups[home(dim)].createDimension(
                    leaf(dim), size * (dim not in tree.unlimited)
                )
                for dim, size in (tree.sizes | sizes).items()
            }
            arrays, targets = [], []
            for name, variable in variables.items():
                target = _created(groups[home(name)], leaf(name), variable, dims)
                if variable.chunks:
                    arrays.append(variable.data)
                    targets.append(target)
                elif variable.size:
                    target[tuple(map(slice, variable.shape)) or ...] = variable.values
            # Under the lock of xarray's readers, as the library allows only one thread.
            store(arrays, targets, NETCDF4_PYTHON_LOCK)
    except RuntimeError as error:  # all that netCDF4 says of a full disk is "HDF error"
        if not str(error).startswith("NetCDF"):
            raise
        raise RunError(
            f"Cannot write {path} ({error}). Is the disk full? The same command again resumes."
        ) from error


def _storable(variable: xr.Variable) -> xr.Variable:
    """In a type that netCDF has."""
    if variable.dtype.kind == "S" and variable.dtype.itemsize > 1:
        return CharacterArrayCoder().encode(variable)
    if variable.dtype.kind == "b":
        return xr.Variable(
            variable.dims, variable.data.astype("i1"), variable.attrs | {"dtype": "bool"}
        )
    if variable.dtype.kind in "UT":
        return variable.copy(data=variable.values.astype(object))
    return variable.copy(data=variable.data.astype("f4")) if variable.dtype == "f2" else variable


def _created(group: Any, name: str, variable: xr.Variable, dims: dict[str, Any]) -> Any:
    attrs, storage = dict(variable.attrs), dict[str, Any]()
    fill = attrs.pop("_FillValue", None)
    if variable.chunks and variable.size and variable.dtype.kind in "fiu":
        storage = _DEFLATE | {"chunksizes": variable.data.chunksize}
    own = [dims[str(dim)] for dim in variable.dims]
    target = group.createVariable(name, _type(group, variable), own, fill_value=fill, **storage)
    target.set_auto_maskandscale(False)
    target.set_auto_chartostring(False)
    target.setncatts(attrs)
    if isinstance(target.datatype, netCDF4.EnumType):
        # So that it takes the gaps, which have no name.
        gaps = {"": default_fill(variable.dtype), " ": fill or 0}
        target.datatype.enum_dict = {**target.datatype.enum_dict, **gaps}
    return target


def _type(group: Any, variable: xr.Variable) -> Any:
    dtype, own = variable.dtype.newbyteorder("="), described(variable)
    if dtype.names:
        return _compound(group, dtype, own.get("compound_name"))
    if name := own.get("vlen_name"):
        return _known(group, "vltypes", name) or group.createVLType(own["vlen"], name)
    if (name := own.get("enum_name")) and dtype.kind in "iu":
        return _known(group, "enumtypes", name) or group.createEnumType(dtype, name, own["enum"])
    return str if dtype.kind == "O" else dtype


def _compound(group: Any, dtype: np.dtype, name: str | None) -> Any:
    for field in (own for own in dtype.names or () if dtype[own].base.names):
        _compound(group, dtype[field].base, f"{name}_{field}")
    name = name or f"compound{len(group.cmptypes)}"
    return _known(group, "cmptypes", name) or group.createCompoundType(dtype, name)


def _known(group: Any, kind: str, name: str) -> Any:
    return (
        None
        if group is None
        else getattr(group, kind).get(name) or _known(group.parent, kind, name)
    )

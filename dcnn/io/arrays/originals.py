"""An input as it is stored, from which an output copies whatever was not filled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.array.core import normalize_chunks

from dcnn.core.records import Array
from dcnn.io.arrays.packing import default_fill
from dcnn.io.arrays.trees import Tree, described

_CHUNK_BYTES = 2**25


@dataclass(frozen=True)
class Original:
    tree: Tree
    labels: dict[str, pd.Index]  # decoded, by dimension

    @classmethod
    def joined(cls, parts: Sequence[Original], dim: str) -> Original:
        """Of files along `dim`, with those of its variables that all files store alike."""
        first, variables = parts[0], {}
        if not all(dim in part.labels for part in parts):
            return first
        for name, own in first.tree.variables.items():
            pieces = [part.tree.variables.get(name) for part in parts]
            if dim not in own.dims:
                variables[name] = own
            elif len(set(map(_storage, pieces))) == 1:
                own_pieces = [chunked(part.tree.variables[name]) for part in parts]
                variables[name] = xr.Variable.concat(own_pieces, dim)
        times = first.labels[dim].append([part.labels[dim] for part in parts[1:]])
        return cls(replace(first.tree, variables=variables), first.labels | {dim: times})

    def stored(self, name: str, dataset: xr.Dataset, may_pad: bool) -> xr.Variable | None:
        """A variable of `dataset` undecoded, on the labels that it has there."""
        own, stored = dataset.variables[name], self.tree.variables.get(name)
        if stored is None or own.dims != stored.dims[: own.ndim]:  # text has one more
            return None
        stored = chunked(stored).copy(deep=False)
        for dim, labels in self.labels.items():
            if dim in own.dims and not labels.equals(wanted := dataset.get_index(dim)):
                places = labels.get_indexer(wanted)
                if np.sum(places >= 0) < len(labels) or (places.min() < 0 and not may_pad):
                    return None
                stored = _placed(stored, dim, places)
        return stored if own.shape == stored.shape[: own.ndim] else None


def _storage(variable: xr.Variable | None) -> str:
    return "" if variable is None else repr([variable.dims, variable.dtype, variable.attrs])


def _placed(variable: xr.Variable, dim: str, places: Array) -> xr.Variable:
    """With gaps where `places` is -1."""
    variable = variable.to_base_variable().isel({dim: places})
    if places.min() >= 0:
        return variable
    is_new = xr.Variable(dim, places < 0).set_dims(variable.dims).values
    blank = np.zeros((), variable.dtype)
    blank[()] = _gap(variable)
    return variable.copy(data=np.where(is_new, blank, variable.data))


def _gap(variable: xr.Variable) -> Any:
    """Numbers that had no mark for a gap are given one."""
    attrs, dtype = variable.attrs, variable.dtype
    if "vlen" in described(variable):
        return np.zeros(0, described(variable)["vlen"])
    if dtype.kind not in "fiu":
        return attrs.get("_FillValue", "" if dtype.kind in "OT" else np.zeros((), dtype))
    if "missing_value" in attrs and "_FillValue" not in attrs:
        return np.ravel(attrs["missing_value"])[0]
    fill = default_fill(dtype, "_Unsigned" in attrs)
    if "_FillValue" not in attrs and dtype.itemsize == 1:  # any byte may be in use
        free = np.setdiff1d(np.arange(256).astype(dtype), np.asarray(np.unique(variable.data)))
        fill = fill if fill in free or not len(free) else free[-1]
    return attrs.setdefault("_FillValue", fill)


def chunked(variable: xr.Variable) -> xr.Variable:
    """Numbers that are still on disk, as a Dask array that follows the file's own chunks."""
    is_on_disk = variable.chunks is None and not variable._in_memory
    is_numeric = variable.dtype.kind in "fiu" and variable.size and variable.ndim
    is_plain = len(set(variable.dims)) == variable.ndim and not hasattr(variable._data, "nnz")
    if not (is_on_disk and is_numeric and is_plain):
        return variable
    shape, encoding = variable.shape, variable.encoding
    stored = encoding.get("chunksizes") or encoding.get("chunks") or ()
    own = np.minimum(stored if len(stored) == len(shape) else (1, *shape[1:]), shape).tolist()
    chunks = normalize_chunks("auto", shape, _CHUNK_BYTES, variable.dtype, tuple(own))
    return variable.chunk(dict(zip(variable.dims, chunks)))

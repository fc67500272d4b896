"""CF's ragged arrays (chapter 9.3), which list all stations' series along one dimension."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.records import Array
from dcnn.io.arrays.packing import unpacked
from dcnn.io.arrays.trees import counts_time, found, home
from dcnn.io.groups import DENSE_WITHIN, LISTED, MOST_DENSE_CELLS


@dataclass(frozen=True)
class Ragged:
    listed: xr.Dataset  # as it was opened
    dim: str  # along which the samples are listed
    labels: dict[str, pd.Index]  # of the stations, and of the steps of their series
    samples: Array  # those that belong to a station
    places: Array  # (2, samples) among the labels

    @classmethod
    def of(cls, dataset: xr.Dataset, name: str) -> Ragged | None:
        if not (membership := _membership(dataset, name)):
            return None
        dim, station_dim, samples, stations = membership
        count = dataset.sizes[station_dim]
        step_dim, steps, labels = _steps(dataset, dim, samples, stations, count)
        if count * len(labels) > max(MOST_DENSE_CELLS, DENSE_WITHIN * len(samples)):
            raise InputError(
                f"{name} would be {count:,} series of {len(labels):,} steps, and the limit for "
                f"ragged arrays is {MOST_DENSE_CELLS:,} cells. Give the longest series on their "
                "own."
            )
        both = {station_dim: _names(dataset, station_dim), step_dim: labels}
        return cls(dataset, dim, both, samples, np.array([stations, steps]))

    def spread(self) -> xr.Dataset:
        """With its numbers as station × time, in memory."""
        dataset, dims, rows = self.listed, list(self.labels), f"{self.dim}_listed"
        variables = {}
        for name, array in dataset.data_vars.items():
            is_numeric = array.dims[:1] == (self.dim,) and array.dtype.kind in "fiu"
            if is_numeric and name not in dims and "instance_dimension" not in array.attrs:
                own = unpacked(array.variable)
                encoding = {"dtype": own.dtype} | own.encoding | {LISTED: rows}
                values = self._dense(own.values)
                variables[name] = xr.Variable([*dims, *own.dims[1:]], values, own.attrs, encoding)
        coords = self.labels | {rows: (dims, self._dense(np.ones(dataset.sizes[self.dim], "f4")))}
        rest = dataset.drop_dims(self.dim).drop_vars(dims, errors="ignore")
        return rest.assign_coords(coords).assign(variables)

    def _dense(self, values: Array) -> Array:
        shape = (*map(len, self.labels.values()), *values.shape[1:])
        dense = np.full(shape, np.nan, np.result_type(values.dtype, np.float32))
        dense[*self.places] = values[self.samples]
        return dense

    def gathered(self, spread: xr.Dataset, names: Sequence[str], unused: int) -> xr.Dataset:
        """The listed data with the variables `names`. Flags outside any series are `unused`."""
        variables = {}
        for name in names:
            own = spread.variables[name]
            if own.dims[:2] == tuple(self.labels):
                shape = (self.listed.sizes[self.dim], *own.shape[2:])
                values = np.full(shape, np.nan if own.dtype.kind == "f" else unused, own.dtype)
                if name in self.listed:
                    values[:] = unpacked(self.listed.variables[name]).values
                values[self.samples] = own.values[*self.places]
                own = xr.Variable([self.dim, *own.dims[2:]], values, own.attrs, own.encoding)
            variables[name] = own
        return self.listed.assign(variables)


def _membership(dataset: xr.Dataset, source: str) -> tuple[str, str, Array, Array] | None:
    """The dimensions of the samples and of the stations; the samples, and the station of each."""
    for key in ("sample_dimension", "instance_dimension"):
        for name, variable in dataset.variables.items():
            other = found(str(variable.attrs.get(key)), home(name), dataset.dims)
            if not other or variable.ndim != 1:
                continue
            own, numbers = str(variable.dims[0]), unpacked(variable).values
            numbers = np.where(numbers >= 0, numbers, -1).astype(np.int64)
            if key == "sample_dimension" and numbers.clip(0).sum() <= dataset.sizes[other]:
                stations = np.repeat(np.arange(len(numbers)), numbers.clip(0))
                return other, own, np.arange(len(stations)), stations
            if key == "instance_dimension" and numbers.max(initial=0) < dataset.sizes[other]:
                return own, other, np.flatnonzero(numbers >= 0), numbers[numbers >= 0]
            raise InputError(f"{name!r} in {source} points past the end of {other!r}. Correct it.")
    return None


def _names(dataset: xr.Dataset, dim: str) -> pd.Index:
    """As text, since a station is no neighbour of the next in the file."""
    for name, variable in dataset.variables.items():
        if variable.dims == (dim,) and ("cf_role" in variable.attrs or name == dim):
            names = [
                n.decode("latin-1") if isinstance(n, bytes) else str(n) for n in variable.values
            ]
            if len(set(names)) == len(names):
                return pd.Index(names, object)
    return pd.Index(np.arange(dataset.sizes[dim]).astype(str), object)


def _steps(
    dataset: xr.Dataset, dim: str, samples: Array, stations: Array, count: int
) -> tuple[str, Array, pd.Index]:
    """The times or depths if the series share them, and else each series' steps in their order."""
    along = {
        str(name): variable
        for name, variable in dataset.variables.items()
        if variable.dims == (dim,)
        and (
            counts_time(variable.encoding | variable.attrs)
            or variable.dtype.kind == "M"
            or variable.attrs.get("axis") == "Z"
            or "positive" in variable.attrs
        )
    }
    steps = np.arange(len(samples))
    if along:
        name = min(along, key=lambda n: (along[n].dtype.kind not in "MO", n not in dataset.coords))
        steps, labels = pd.factorize(along[name].values[samples], sort=True)
        is_distinct = len(np.unique(stations * len(labels) + steps)) == len(steps)
        if is_distinct and steps.min() >= 0 and count * len(labels) <= DENSE_WITHIN * len(steps):
            return name, steps, xr.Variable(name, labels).to_index()
    steps = pd.Series(steps).groupby(stations).rank(method="first").to_numpy(int) - 1
    return f"{dim}_step", steps, pd.RangeIndex(steps.max(initial=0) + 1)

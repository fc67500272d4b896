"""From rows to arrays: dense where the rows nearly fill their grid, and else a list of cells."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.records import Array
from dcnn.io.groups import (
    ASKED,
    COLUMN_DIM,
    COLUMNS,
    DENSE_WITHIN,
    LISTED,
    MOST_DENSE_CELLS,
    ROW_NUMBERS,
    Group,
    folded,
    listed_twice,
)
from dcnn.io.tables.rows import distinct_rows
from dcnn.io.tables.table import Table


def stacked(tables: Sequence[Table]) -> Table:
    """Tables with the same columns, one below the other."""
    first, axes = tables[0], {}
    if len(tables) == 1:
        return first
    for dim, axis in first.axes.items():
        distinct = {id(own := table.axes[dim].labels): own for table in tables}
        labels = reduce(pd.Index.union, distinct.values())
        codes = np.concatenate([table.axes[dim].on(labels).codes for table in tables])
        axes[dim] = replace(axis, labels=labels, codes=codes)
    values = {name: np.concatenate([t.values[name] for t in tables]) for name in first.values}
    return replace(first, axes=axes, values=values)


def as_dataset(table: Table) -> xr.Dataset:
    places, which = distinct_rows(table.codes)
    dims, shape = list(table.axes), [len(axis.labels) for axis in table.axes.values()]
    limit = min(DENSE_WITHIN * len(which), MOST_DENSE_CELLS // len(table.values))
    is_dense = prod(shape) <= limit and not table.sheet.is_tensor
    coords: dict[str, Any] = {dim: _plain(axis.labels) for dim, axis in table.axes.items()}
    encoding: dict[str, Any] = {COLUMNS: frozenset(map(folded, table.sheet.columns))}
    if table.sheet.has_row_numbers and dims == list(table.sheet.index):
        encoding[ROW_NUMBERS] = dims[0]
    if is_dense:
        encoding[LISTED] = f"{table.groups[0].name}_rows"
        coords[encoding[LISTED]] = (
            dims,
            _dense(places, np.ones((places.shape[1], 1)), shape)[..., 0],
        )
    variables = {}
    for group in table.groups:
        block = np.stack([_per_place(table, name, which) for name in group.columns], axis=1)
        if is_dense:
            data = _dense(places, block, shape)
            data = data if group.dim else data[..., 0]
        else:
            data = _listed(places, block, shape, group)
        columns = {
            COLUMN_DIM: group.dim,
            ASKED: frozenset(table.filled_columns) & set(group.columns),
        }
        own = [*dims, group.dim] if group.dim else dims
        variables[group.name] = xr.Variable(own, data, encoding=encoding | columns)
        if group.dim:
            coords[group.dim] = np.array(group.columns, object)
    return xr.Dataset(variables, coords)


def _plain(labels: pd.Index) -> Array:
    return labels.to_numpy() if labels.dtype.kind in "fiuMm" else labels.to_numpy(object)


def _per_place(table: Table, column: str, which: Array) -> Array:
    """One value for each distinct row. A cell may be listed twice only to say the same."""
    merged = np.full(which.max() + 1, np.nan)
    values = table.values.get(column, np.full(len(which), np.nan))
    is_seen = ~np.isnan(values)
    merged[which[is_seen]] = values[is_seen]
    if (clashes := is_seen & (merged[which] != values)).any():
        row = clashes.argmax()
        cell = {dim: axis.labels[axis.codes[row]] for dim, axis in table.axes.items()}
        raise listed_twice(table.sheet.name, column, cell, values[row], merged[which[row]])
    return merged


def _dense(places: Array, block: Array, shape: list[int]) -> Array:
    data = np.full((*shape, block.shape[1]), np.nan)
    data[*places] = block
    return data


def _listed(places: Array, block: Array, shape: list[int], group: Group) -> Any:
    import sparse

    cells = group.cells(places, block, shape)
    return sparse.COO(cells.index, cells.values, cells.shape, False, sorted=True, fill_value=np.nan)

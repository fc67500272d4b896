"""Choose the layout: from types, labels and values, so that no name and no order moves a fill.

Arrays with the same dimensions are stacked, like the columns of a table. Time comes first and is
sorted, longer dimensions precede shorter ones, and quantities come last.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dcnn.core.cells import Cells
from dcnn.core.grid import halve_to_fit
from dcnn.core.options import Options
from dcnn.core.records import Array
from dcnn.data.tiling import SHORT
from dcnn.engine.fetching import fetched
from dcnn.io import axes
from dcnn.io.groups import COLUMN_DIM
from dcnn.io.layout import Layout, Member, stacked
from dcnn.io.sites import located
from dcnn.kernels.blocks import listed, places_of

_PROBE = 2**21  # cells that are read to put arrays or quantities in order


def arrange(
    dataset: xr.Dataset, values: Mapping[str, Any], options: Options
) -> tuple[Layout, dict[str, list[str]]]:
    """The layout, and the members of each variable. `values` are arrays or `Cells`, by name."""
    # The paper's norms and given radii treat each array as it is.
    may_stack = options.norm == "auto" and options.radius is None
    stacks: dict[Any, list[str]] = {}
    for name in values if options.norm in ("ccp-2", "ccp-3") else sorted(values):
        is_alone = isinstance(values[name], Cells) or not may_stack
        stacks.setdefault(name if is_alone else frozenset(dataset[name].dims), []).append(name)
    dims = {str(dim) for name in values for dim in dataset[name].dims}
    layout = Layout(
        {}, {d: order for d in sorted(dims) if (order := axes.sorting(dataset, d)) is not None}
    )
    groups = []
    for names in stacks.values():
        last = None if names[1:] else quantity_dim(dataset, names[0], values)
        own = sorted(map(str, dataset[names[0]].dims), key=lambda d: (d == last, _rank(dataset, d)))
        layout.members.update(members(dataset, names, own))
        if names[1:] or last:
            order = _by_content([layout.arranged(name, values[name]) for name in names])
            names = [names[place] for place in order] if names[1:] else names
            layout.members.update(members(dataset, names, own))
            layout = replace(layout, orders=layout.orders | ({last: order} if last else {}))
        groups.append(names)
    if options.norm not in ("ccp-2", "ccp-3"):  # to these, it matters which variable is first
        groups = _in_order(dataset, layout, groups, values)
    return layout, {names[0]: names for names in groups}


def members(dataset: xr.Dataset, names: list[str], dims: list[str]) -> dict[str, Member]:
    """Of one variable, whose axes are `dims` and then, if there are several members, theirs."""
    own = {name: tuple(map(str, dataset[name].dims)) for name in names}
    return {
        name: Member(
            own[name], names[0], tuple(map(dims.index, own[name])), place if names[1:] else None
        )
        for place, name in enumerate(names)
    }


def quantity_dim(dataset: xr.Dataset, name: str, values: Mapping[str, Any]) -> str | None:
    """A table's columns or, like them, a short list of names that no other array has."""
    array = dataset[name]
    if dim := array.encoding.get(COLUMN_DIM):
        return dim
    dim = max(map(str, array.dims), key=lambda dim: _rank(dataset, dim))
    is_named = axes.is_named(dataset, dim) and dim not in (located(dataset, name) or ())[:1]
    is_own = sum(dim in dataset[other].dims for other in values) == 1
    return (
        dim if is_named and is_own and array.ndim > 1 and 1 < dataset.sizes[dim] <= SHORT else None
    )


def _rank(dataset: xr.Dataset, dim: str) -> tuple[bool, int, str, str]:
    index = dataset.indexes.get(dim)
    label = "" if index is None or axes.calendar(index) == "text" else str(index.min())
    return index is None or not axes.is_time(index), -dataset.sizes[dim], label, dim


def _in_order(
    dataset: xr.Dataset, layout: Layout, groups: list[list[str]], values: Mapping[str, Any]
) -> list[list[str]]:
    def shape(names: list[str]) -> list[int]:
        return [-dataset[names[0]].size, -len(names), *sorted(dataset[names[0]].shape)]

    def content(names: list[str]) -> list[float]:
        if sum(shape(other) == shape(names) for other in groups) == 1:
            return []
        cells = _probe([layout.arranged(names[0], values[names[0]])])
        return _signatures(replace(cells, shape=(*cells.shape, 1)), np.zeros(len(cells), int))[
            :, 0
        ].tolist()

    return sorted(groups, key=lambda names: (shape(names), content(names)))


def _by_content(parts: list[Any]) -> Array:
    """An order of several arrays or, of one, of the rows of its last axis."""
    cells = _probe(parts)
    return np.lexsort(_signatures(cells, cells.index[-1])[::-1])


def _probe(parts: list[Any]) -> Cells:
    """The observed cells of a box in the middle, which is whole along the last axis."""
    if isinstance(cells := parts[0], Cells):
        return cells.select(~np.isnan(cells.values))
    shape = parts[0].shape if parts[1:] else parts[0].shape[:-1]
    sides = halve_to_fit(shape, max(_PROBE // (len(parts) if parts[1:] else parts[0].shape[-1]), 1))
    box = tuple(slice((n - side) // 2, (n + side) // 2) for n, side in zip(shape, sides))
    values = fetched(stacked([part[box] for part in parts]))
    return listed(np.ascontiguousarray(values), places_of(values == values))


def _signatures(cells: Cells, groups: Array) -> Array:
    """(keys, groups): where each has its values and, whatever their units, its high ones."""
    count = cells.shape[-1]
    places = sum(
        rows * np.sqrt(2.0 + axis) for axis, rows in enumerate(cells.index[: len(cells.shape) - 1])
    )
    sizes, totals = (np.bincount(groups, own, count) for own in (None, cells.values))
    is_high = cells.values > (totals / np.maximum(sizes, 1))[groups]
    scatter = np.floor(1000 * (np.asarray(places) * 0.618 % 1)) + np.zeros(len(cells))
    return np.array(
        [-sizes, *(np.bincount(groups, own, count) for own in (scatter, scatter * is_high)), totals]
    )

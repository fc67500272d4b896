"""Line new data up with a model: which rows it knows, and which variables it can add."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.moving import Move
from dcnn.core.records import Array
from dcnn.io import axes
from dcnn.io.describing import sorted_labels
from dcnn.io.groups import ROW_NUMBERS
from dcnn.io.layout import Layout, Member
from dcnn.io.lookup import find
from dcnn.io.sites import located
from dcnn.model.fitted import Fitted


def conform(
    model: Fitted, dataset: xr.Dataset, along: str | None
) -> tuple[xr.Dataset, Layout, Move]:
    """The data, with the variables that it lacks added as gaps wherever they have new rows; its
    layout; and the move from the model's rows to its own."""
    members, known = model.layout.members, model.layout.ranks
    present = [name for name in members if name in dataset]
    _check_variables(model, dataset, present)
    used = {str(dim) for name in present for dim in dataset[name].dims}
    if along is not None and along not in used:
        raise InputError(f"--along must be one of {', '.join(sorted(used))}, not {along!r}.")
    places = {dim: _places(model, dataset, dim, along) for dim in sorted(used)}
    new = {dim for dim in used if (places[dim] < 0).any()}
    _check_new(model, new, [dim for dim in used if dim not in model.labels.indexes])
    for name, member in members.items():
        if name not in present and new.intersection(member.dims) and not model.is_table(name):
            lacking = {
                d: model.labels[d] for d in member.dims if d in model.labels and d not in used
            }
            shape = [
                dataset.sizes[d] if d in used else model.main.problem.lengths[d]
                for d in member.dims
            ]
            dataset = dataset.assign_coords(lacking).assign(
                {name: (member.dims, np.broadcast_to(np.nan, shape))}
            )

    places = {
        dim: np.append(known[dim], -1)[own] if dim in known else own for dim, own in places.items()
    }
    orders = {dim: order for dim, order in model.layout.orders.items() if dim not in used}
    for dim, own in places.items():
        order = axes.sorting(dataset, dim) if dim in new else np.argsort(own)
        if order is not None and (np.diff(order) < 0).any():
            orders[dim], places[dim] = order, own[order]
    layout = Layout(
        {name: _as_in(dataset, name, member) for name, member in members.items()}, orders
    )
    labels, ruler = sorted_labels(dataset, layout), sorted_labels(model.labels, model.layout)
    # Without labels, or with the row numbers that pandas gives, new rows could lie anywhere.
    unplaced = {
        d
        for d in new
        if d not in ruler.dims or d not in dataset.indexes or _counts_rows(dataset, d)
    }
    positions = {d: axes.positions(labels, d, None if d in unplaced else ruler) for d in new}
    positions = {
        d: np.arange(float(len(places[d]))) if at is None else at for d, at in positions.items()
    }
    clocks = {dim: clock.days for dim in new if (clock := axes.clock(labels, [dim]))}
    sites = filter(None, (located(dataset, name) for name in members if name in dataset))
    degrees = {dim: own[orders.get(dim, ...)] for dim, own in sites if dim in new}
    return dataset, layout, Move(places, positions, clocks, frozenset(unplaced), degrees)


def _as_in(dataset: xr.Dataset, name: str, member: Member) -> Member:
    """With its axes in the order that the data have them."""
    dims = tuple(map(str, dataset[name].dims)) if name in dataset else member.dims
    return replace(member, dims=dims, axes=tuple(member.axes[member.dims.index(d)] for d in dims))


def _counts_rows(dataset: xr.Dataset, dim: str) -> bool:
    return any(array.encoding.get(ROW_NUMBERS) == dim for array in dataset.values())


def _check_variables(model: Fitted, dataset: xr.Dataset, present: list[str]) -> None:
    if not present:
        names = ", ".join(sorted(model.layout.members))
        raise InputError(
            f"The input has none of the model's variables ({names}). "
            "Give it the names that the model was fitted to."
        )
    for name in present:
        if set(dataset[name].dims) != set(dims := model.layout.members[name].dims):
            raise InputError(
                f"{name!r} has the dimensions {', '.join(map(str, dataset[name].dims))}, but in "
                f"the model it has {', '.join(dims)}. Give it the same ones, even for one row."
            )


def _places(model: Fitted, dataset: xr.Dataset, dim: str, along: str | None) -> Array:
    length, known = dataset.sizes[dim], model.main.problem.lengths[dim]
    if dim == along or _counts_rows(dataset, dim):
        return np.full(length, -1)
    if dim in dataset.indexes and dim in model.labels.indexes:
        return find(model.labels.indexes[dim], known, dataset.indexes[dim].to_numpy())
    return np.arange(length) if length == known else np.full(length, -1)


def _check_new(model: Fitted, new: set[str], unlabelled: Collection[str]) -> None:
    if not new and unlabelled:
        raise InputError(
            f"Without labels, nothing shows which of {', '.join(sorted(unlabelled))} is new. "
            "Name it with --along DIM."
        )
    for name, member in model.layout.members.items():
        if len(both := sorted(new.intersection(member.dims))) > 1:
            raise InputError(
                f"{name!r} has new labels of both {both[0]!r} and {both[1]!r}, and fold-in holds "
                "all dimensions fixed but one. Drop the new labels of one, or fit again."
            )

"""How the user's arrays lie in the problem, which is the same however they were laid out."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.problem import Rules, Variable
from dcnn.core.records import Array, record


@record
class Member:
    """One of the user's arrays."""

    dims: tuple[str, ...]  # in its own order
    variable: str
    axes: tuple[int, ...]  # of the variable, for each of `dims`
    place: int | None  # along the variable's last axis, if it is stacked there with others


@record
class Layout:
    members: dict[str, Member]
    orders: dict[str, Array]  # per reordered dimension, the user's row at each of the problem's

    @cached_property
    def ranks(self) -> dict[str, Array]:
        """The inverse of `orders`."""
        return {dim: np.argsort(order).astype(np.int32) for dim, order in self.orders.items()}

    def arranged(self, name: str, values: Any) -> Any:
        """An array or `Cells` of a member, with its axes and rows in the problem's order."""
        member = self.members[name]
        turn = np.argsort(member.axes).tolist()
        if isinstance(values, Cells):
            index = self.index(name, values.index)[: len(turn)]
            return Cells(index, values.values, tuple(values.shape[axis] for axis in turn))
        for axis, dim in enumerate(member.dims):
            if dim in self.orders and values.shape[axis] > 1:
                values = values[(slice(None),) * axis + (self.orders[dim],)]
        return values.transpose(turn)

    def index(self, name: str, index: Array) -> Array:
        """Cells of a member, as cells of its variable."""
        member = self.members[name]
        if member.place is None and list(member.axes) == sorted(member.axes) and not self.orders:
            return index
        rows = [
            self.ranks[d][own] if d in self.orders else own for d, own in zip(member.dims, index)
        ]
        rows = [rows[axis] for axis in np.argsort(member.axes)]
        return np.array(
            rows + [np.full(index.shape[1], member.place)] * (member.place is not None), np.int32
        )

    def cells(self, name: str, cells: Cells) -> tuple[Array, Cells]:
        """Which cells of its variable are a member's, and those as its own."""
        member = self.members[name]
        is_own = (
            np.ones(len(cells), bool) if member.place is None else cells.index[-1] == member.place
        )
        own = cells.select(is_own)
        rows = [
            self.orders[d][own.index[k]] if d in self.orders else own.index[k]
            for d, k in zip(member.dims, member.axes)
        ]
        return is_own, Cells(
            np.array(rows, np.int32), own.values, tuple(cells.shape[k] for k in member.axes)
        )

    def table(self, name: str, table: Array) -> Array:
        """A table of its variable, as one of a member."""
        member = self.members[name]
        if member.place is not None:
            table = table[..., min(member.place, table.shape[-1] - 1)]
        table = table.transpose(member.axes)
        for axis, dim in enumerate(member.dims):
            if dim in self.orders and table.shape[axis] > 1:
                table = table.take(self.ranks[dim], axis)
        return table

    def variable(self, name: str, variable: Variable) -> Variable:
        """A member as a variable of its own, as the user laid it out."""
        member = self.members[name]
        plain = Variable.plain(
            name, {d: variable.shape[k] for d, k in zip(member.dims, member.axes)}
        )
        return replace(
            plain,
            positions=tuple(
                None if d in self.orders else variable.positions[k]
                for d, k in zip(member.dims, member.axes)
            ),
            rules=Rules(*(self.table(name, own) for own in vars(variable.rules).values())),
            domain=None if variable.domain is None else self.table(name, variable.domain),
        )


def stacked(parts: list[Any]) -> Any:
    """Arranged arrays, or tables, of several members along a new last axis."""
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.stack(np.broadcast_arrays(*parts), axis=-1)
    import dask.array as da

    return da.stack(parts, axis=-1)

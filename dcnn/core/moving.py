"""Move what has been learnt onto other rows: fewer, more, or the same in another order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.problem import Variable
from dcnn.core.records import Array

_NOWHERE = np.full((1, 2), np.nan)


@dataclass(frozen=True)
class Move:
    """Dimensions that it does not name stay as they are. A new row is like the typical one."""

    places: Mapping[str, Array | slice]  # where each row was before, or -1 if it is new
    # Of the rows, if those are not simply taken along: their positions, and their clock's days.
    positions: Mapping[str, Array | None] = field(default_factory=dict)
    days: Mapping[str, Array] = field(default_factory=dict)
    unplaced: frozenset[str] = frozenset()  # nothing says where their new rows lie among the old
    degrees: Mapping[str, Array] = field(default_factory=dict)  # of rows that are sites
    _done: dict[int, tuple[Any, Any]] = field(default_factory=dict)

    def once[T](self, shared: Any, move: Callable[[], T]) -> T:
        """`move()`, but one result for an object that several owners share."""
        if id(shared) not in self._done:
            self._done[id(shared)] = shared, move()
        return self._done[id(shared)][1]

    def variable(self, variable: Variable) -> Variable:
        if clock := variable.clock:
            dim = variable.dims[clock.axis]
            days = self.days[dim] if dim in self.days else clock.days[self._of(dim)]
            clock = replace(clock, days=days)
        if sites := variable.sites:
            dim = variable.dims[sites.axis]
            known = self.rows(dim, sites.degrees, lambda: _NOWHERE)
            sites = replace(sites, degrees=self.degrees.get(dim, known))
        return replace(
            variable,
            sites=sites,
            shape=tuple(len(self.old_rows(d, n)) for d, n in zip(variable.dims, variable.shape)),
            positions=tuple(map(self._positions, variable.dims, variable.positions)),
            rules=self.tables(variable.rules, variable),
            clock=clock,
            domain=None if variable.domain is None else self.table(variable.domain, variable.dims),
        )

    def old_rows(self, dim: str, length: int) -> Array | range:
        places = self._of(dim)
        return range(length)[places] if isinstance(places, slice) else places

    def keeps(self, dim: str, length: int) -> bool:
        """Whether the dimension has the same rows as before, in the same order."""
        return np.array_equal(self.old_rows(dim, length), range(length))

    def rows(self, dim: str, rows: Array, new: Callable[[], Array]) -> Array:
        """`new` gives the one row that stands for all new ones."""
        places = self._of(dim)
        if isinstance(places, slice) or places.min(initial=0) >= 0:
            return rows[places]
        if places.max() < 0:  # then they need take no memory
            return np.broadcast_to(new().astype(rows.dtype), (len(places), *rows.shape[1:]))
        return np.concatenate([rows, new()])[places]

    def table(self, table: Array, dims: tuple[str, ...]) -> Array:
        for axis, dim in enumerate(dims):
            if table.shape[axis] > 1:
                table = self._typical(dim, table.swapaxes(0, axis)).swapaxes(0, axis)
        return table

    def cells(self, cells: Cells, dims: tuple[str, ...]) -> Cells:
        """Those that lie in rows which stay."""
        index, shape = [], []
        for dim, rows, length in zip(dims, cells.index, cells.shape):
            old, places = (
                np.asarray(self.old_rows(dim, length), int),
                np.full(length + 1, -1, np.int32),
            )
            places[old] = np.arange(len(old))
            index.append(places[rows])
            shape.append(len(old))
        moved = Cells(np.array(index), cells.values, tuple(shape))
        return moved.select(moved.index.min(axis=0) >= 0)

    def tables[T](self, record: T, variable: Variable) -> T:
        """A record that is all tables."""
        parts = vars(record)
        return type(record)(**{key: self.table(own, variable.dims) for key, own in parts.items()})

    def _of(self, dim: str) -> Array | slice:
        return self.places.get(dim, slice(None))

    def _positions(self, dim: str, before: Array | None) -> Array | None:
        if before is None:
            return None
        return self.positions[dim] if dim in self.positions else before[self._of(dim)]

    def _typical(self, dim: str, rows: Array) -> Array:
        typical = len(rows) - 1 if rows.dtype == bool else len(rows) // 2
        return self.rows(dim, rows, lambda: np.sort(rows, axis=0)[[typical]])

"""What is to be filled, with the labels taken off.

A *table* is an array with a variable's number of axes, and length 1 along those on which it does
not depend.
"""

from math import prod

import numpy as np

from dcnn.core.records import Array, record

FREE = -1  # in place of a transform: validation chooses


@record
class Clock:
    """An axis whose labels are times."""

    axis: int
    days: Array  # per row, since the start of 1970
    year: float  # in days, which depends on the calendar


@record
class Sites:
    """An axis whose rows lie at places on the globe."""

    axis: int
    degrees: Array  # (rows, 2): latitudes and longitudes, or NaN


@record
class Rules:
    """What the user or the metadata say of a variable's values, as tables."""

    lowest: Array
    highest: Array
    transform: Array  # a `Warp`, or `FREE`
    turn: Array  # a full circle in the data's units, or 0 if the values are no angles
    is_asked: Array  # False for what only informs the others

    @classmethod
    def none(cls, order: int) -> Rules:
        return cls(*(np.full((1,) * order, own) for own in (-np.inf, np.inf, FREE, 0.0, True)))


@record
class Variable:
    members: tuple[str, ...]  # the user's arrays; several lie along the last axis
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    # Per axis, positions in units of the usual step, or None if its rows have no order.
    positions: tuple[Array | None, ...]
    rules: Rules
    has_quantities: bool = False  # the last axis lists different things, as columns do
    named_axes: tuple[int, ...] = ()  # whose labels are text
    clock: Clock | None = None
    map_axes: tuple[int, ...] = ()
    domain: Array | None = None  # table: False where a cell does not exist
    infers_domain: bool = False
    max_gaps: tuple[tuple[int, float], ...] = ()  # (axis, longest gap to fill, in steps)
    sites: Sites | None = None

    @classmethod
    def plain(cls, name: str, sizes: dict[str, int]) -> Variable:
        """One of which nothing is known but its shape."""
        order = len(sizes)
        return cls((name,), tuple(sizes), tuple(sizes.values()), (None,) * order, Rules.none(order))

    @property
    def name(self) -> str:
        return self.members[0]

    @property
    def order(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def ordered_axes(self) -> list[int]:
        return [k for k, at in enumerate(self.positions) if at is not None and len(at) > 1]

    @property
    def quantity_axes(self) -> list[int]:
        return [self.order - 1] * self.has_quantities

    @property
    def series_axis(self) -> int | None:
        """Along which the values are series: time, or else the longest ordered axis off the map."""
        if self.clock:
            return self.clock.axis
        placed = (*self.map_axes, self.sites and self.sites.axis)
        others = [axis for axis in self.ordered_axes if axis not in placed]
        return max(others, key=self.shape.__getitem__, default=None)

    def along(self, axis: int) -> Array:
        """The positions of an axis, or the numbers of its rows."""
        positions = self.positions[axis]
        return np.arange(self.shape[axis]) if positions is None else positions

    def table_shape(self, axes: list[int] | tuple[int, ...]) -> tuple[int, ...]:
        return tuple(n if axis in axes else 1 for axis, n in enumerate(self.shape))


@record
class Problem:
    """Variables that are coupled wherever they share a dimension's name."""

    variables: tuple[Variable, ...]

    def __getitem__(self, name: str) -> Variable:
        return self.variables[self.names.index(name)]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)

    @property
    def lengths(self) -> dict[str, int]:
        return {dim: n for v in self.variables for dim, n in zip(v.dims, v.shape)}

    @property
    def positions(self) -> dict[str, Array | None]:
        """A dimension is ordered if it is so in any variable."""
        ordered = {v.dims[k]: v.positions[k] for v in self.variables for k in v.ordered_axes}
        return {dim: ordered.get(dim) for dim in self.lengths}

    @property
    def sizes(self) -> Array:
        return np.array([float(variable.size) for variable in self.variables])

    def rounds(self) -> list[dict[str, list[int]]]:
        """Dimensions, each with the variables that have it, grouped so that one pass serves
        a group: no variable has two dimensions in the same one."""
        users = {
            dim: [v for v, variable in enumerate(self.variables) if dim in variable.dims]
            for dim in self.lengths
        }
        rounds: list[dict[str, list[int]]] = []
        for dim in sorted(users, key=lambda dim: -len(users[dim])):
            for group in rounds:
                if all(set(users[dim]).isdisjoint(taken) for taken in group.values()):
                    group[dim] = users[dim]
                    break
            else:
                rounds.append({dim: users[dim]})
        return rounds

"""A box of values as the compiled loops take it: series on a lattice of up to three axes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dcnn.core.grid import Box, extent
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.kernels.neighbours import Pyramid

MOST_AXES = 3
# By the number of axes: how many neighbours, how many from one direction, and the blocks searched.
_SEARCH = {
    1: (12, 6, 13),
    2: (20, 3, 37),
    3: (28, 2, 57),
}


@dataclass(frozen=True)
class Lattice:
    variable: Variable
    box: Box
    axes: tuple[int, ...]  # of the variable, the longest first

    def fold(self, array: Array) -> Array:
        """A copy with the shape (series, n0, n1, n2)."""
        turned = np.broadcast_to(array, extent(self.box)).transpose(self._order)
        return np.array(turned, order="C").reshape(-1, *map(len, self.positions))

    def unfold(self, folded: Array) -> Array:
        shape = [extent(self.box)[axis] for axis in self._order]
        return folded.reshape(shape).transpose(np.argsort(self._order))

    def per_series(self, table: Array) -> Array:
        """Of a table that does not depend on the lattice's axes."""
        shape = [1 if axis in self.axes else n for axis, n in enumerate(extent(self.box))]
        return np.broadcast_to(table, shape).reshape(-1)

    @cached_property
    def positions(self) -> tuple[Array, ...]:
        found = []
        for axis in self.axes:
            side, at = self.box[axis], self.variable.positions[axis]
            found.append(np.array(range(side.start, side.stop) if at is None else at[side], float))
        return (*found, *[np.zeros(1)] * (MOST_AXES - len(found)))

    def pyramid(self, steps: Array) -> Pyramid:
        """`steps` says how far a step along each axis takes the values. Blocks stay near cubes."""
        neighbours, per_direction, searched = _SEARCH[len(self.axes)]
        shape, shifts = np.array(list(map(len, self.positions))), [np.zeros(MOST_AXES, int)]
        while (is_open := 2 ** shifts[-1] < shape).any():
            sides = steps * 2 ** shifts[-1]
            shifts.append(shifts[-1] + (is_open & (sides < 1.5 * sides[is_open].min())))
        shapes = (shape - 1 >> np.array(shifts)) + 1
        reach = [searched // 2 // len(self.axes) ** 2 + 2] * len(self.axes) + [0] * MOST_AXES
        offsets = np.mgrid[*(slice(-n, n + 1) for n in reach[:MOST_AXES])].reshape(MOST_AXES, -1).T
        entries = np.c_[offsets, (np.sign(offsets) + 1) @ [9, 3, 1]]
        stencils = []
        for shift, blocks in zip(shifts, shapes):
            distances = np.linalg.norm(offsets * steps * 2**shift, axis=1)
            distances[(np.abs(offsets) >= blocks).any(axis=1)] = np.inf
            stencils.append(entries[np.argsort(distances, kind="stable")[:searched]])
        starts = np.cumsum([0, *shapes.prod(axis=1)])
        return Pyramid(
            np.array(shifts), shapes, starts, np.array(stencils), per_direction, neighbours
        )

    @property
    def _order(self) -> list[int]:
        return [*(k for k in range(len(self.box)) if k not in self.axes), *self.axes]

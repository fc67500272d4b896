"""A box of values as the compiled loops take it: series on a lattice of up to three axes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dcnn.core.grid import Box, extent
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.kernels.neighbours import Pyramid

MOST_AXES = 3


class Search(NamedTuple):
    neighbours: int
    per_direction: int  # the most that one direction may give
    blocks: int  # that are searched on each level
    sparsity: int = 1  # it serves the lattices with at least so many cells to a point


# By the number of axes. The few points of a coarse lattice decide the inside of a gap, and can
# afford many neighbours. The finest only adds detail.
FILLING = {
    1: (Search(12, 6, 13),),
    2: (Search(160, 32, 500, 64), Search(48, 8, 150, 16), Search(20, 3, 37)),
    3: (Search(56, 4, 57, 4), Search(16, 2, 27)),
}
LEARNING = {1: Search(12, 6, 13), 2: Search(20, 3, 37), 3: Search(28, 2, 27)}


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

    def pyramid(self, steps: Array, search: Search) -> Pyramid:
        """`steps` says how far a step along each axis takes the values. Blocks stay near cubes."""
        shape, shifts = np.array(list(map(len, self.positions))), [np.zeros(MOST_AXES, int)]
        while (is_open := 2 ** shifts[-1] < shape).any():
            sides = steps * 2 ** shifts[-1]
            shifts.append(shifts[-1] + (is_open & (sides < 1.5 * sides[is_open].min())))
        shapes = (shape - 1 >> np.array(shifts)) + 1
        reach = [round(search.blocks ** (1 / len(self.axes)))] * len(self.axes) + [0] * MOST_AXES
        offsets = np.mgrid[*(slice(-n, n + 1) for n in reach[:MOST_AXES])].reshape(MOST_AXES, -1).T
        directions, stencils = (np.sign(offsets) + 1) @ [9, 3, 1], []
        for shift, blocks in zip(shifts, shapes):
            distances = np.linalg.norm(offsets * steps * 2**shift, axis=1)
            distances[(np.abs(offsets) >= blocks).any(axis=1)] = np.inf
            stencils.append(np.argsort(distances, kind="stable")[: search.blocks])
        borders = np.abs(offsets[stencils]).max(axis=1)
        shapes = shapes + 2 * borders
        strides = np.c_[shapes[:, 1] * shapes[:, 2], shapes[:, 2], np.ones(len(shapes), int)]
        starts = np.cumsum([0, *shapes.prod(axis=1)])
        return Pyramid(
            np.array(shifts),
            np.c_[strides[:, :2], starts[:-1] + np.sum(borders * strides, axis=1)],
            np.dstack([np.sum(offsets[stencils] * strides[:, None], axis=2), directions[stencils]]),
            int(starts[-1]),
            search.per_direction,
            search.neighbours,
            int(np.searchsorted(2 ** np.sum(shifts, axis=1), search.sparsity)),
        )

    def ends(self, index: Array) -> Array:
        """(3, 2): along each axis, the range of the places of some cells."""
        ends = np.tile([0, 1], (MOST_AXES, 1))
        for place, axis in enumerate(self.axes):
            ends[place] += np.array([index[axis].min(), index[axis].max()]) - self.box[axis].start
        return ends

    @property
    def _order(self) -> list[int]:
        return [*(k for k in range(len(self.box)) if k not in self.axes), *self.axes]

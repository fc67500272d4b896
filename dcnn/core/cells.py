"""Lists of cells, and the two ways to say where: a box or a list of positions."""

from collections.abc import Sequence
from math import prod

import numpy as np

from dcnn.core.grid import Box, extent
from dcnn.core.records import Array, record

# A box, or an (order, cells) array of positions. Results have the box's shape, or are flat.
Where = Box | Array


@record
class Cells:
    """Values at listed positions of an array that need never be built."""

    index: Array  # (order, cells), int32
    values: Array
    shape: tuple[int, ...]

    @classmethod
    def joined(cls, parts: Sequence[Cells]) -> Cells:
        index = np.concatenate([part.index for part in parts], axis=1)
        return cls(index, np.concatenate([part.values for part in parts]), parts[0].shape)

    def __len__(self) -> int:
        return len(self.values)

    def select(self, which: Array | slice) -> Cells:
        if isinstance(which, slice):
            return Cells(self.index[:, which], self.values[which], self.shape)
        places = np.flatnonzero(which) if which.dtype == bool else which
        return Cells(self.index.take(places, axis=1), self.values.take(places, axis=0), self.shape)

    def inside(self, box: Box) -> Array:
        tests = [(row >= side.start) & (row < side.stop) for row, side in zip(self.index, box)]
        return np.logical_and.reduce(tests)

    def crop(self, box: Box) -> Cells:
        """The cells in `box`, counted from its corner."""
        inside = self.inside(box)
        part = self if inside.all() else self.select(inside)
        return Cells(part.index - _corner(box), part.values, extent(box))

    def placed(self, box: Box, shape: tuple[int, ...]) -> Cells:
        """The inverse of `crop`."""
        return Cells(self.index + _corner(box), self.values, shape)

    def dense(self) -> Array:
        array = np.full(self.shape, np.nan, self.values.dtype)
        array[*self.index] = self.values
        return array

    def keys(self) -> Array:
        """One value per cell that sorts in C order, however vast the shape."""
        if prod(self.shape) < 2**63:
            return np.ravel_multi_index(tuple(self.index), self.shape)
        return np.ascontiguousarray(self.index.T, ">u4").view(f"S{4 * len(self.shape)}")[:, 0]

    def are_first(self) -> Array:
        """Of sorted cells, those that do not repeat the one before."""
        return np.logical_or.reduce(np.diff(self.index, prepend=-1) != 0)

    def sorted(self) -> Cells:
        keys = self.keys()
        return self if (keys[1:] >= keys[:-1]).all() else self.select(np.argsort(keys, stable=True))


def _corner(box: Box) -> Array:
    return np.array([[side.start] for side in box], np.int32)


def look_up(table: Array, where: Where) -> Array:
    """Read a table that has length 1 along the axes on which it does not depend."""
    if isinstance(where, tuple):
        return table[tuple(side if n > 1 else slice(None) for side, n in zip(where, table.shape))]
    return np.atleast_1d(table[tuple(row if n > 1 else 0 for row, n in zip(where, table.shape))])


def along(vector: Array, axis: int, order: int) -> Array:
    """`vector` as a table that depends on one axis."""
    return vector.reshape([-1 if k == axis else 1 for k in range(order)])

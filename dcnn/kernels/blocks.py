"""The two kinds of block. Both contract their observed cells with one table per axis.

A table has a row per position and any number of columns. Contracting "to an axis" gives, for
each row of that axis and each column, the sum over the row's cells of a value times the product
of the other axes' entries. It takes the tables of `other_axes` only.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from dcnn.core.cells import Cells, Where
from dcnn.core.grid import Box
from dcnn.core.records import Array
from dcnn.kernels import compiled

Tables = Sequence[Array]
# From cells' values, their means and their residuals in standard deviations: working values and
# weights, or None if the values can stand as they are.
Working = Callable[[Array, Array, Array], tuple[Array, Array] | None]
_UNWEIGHTED = np.zeros(0, np.float32)


class Residuals(NamedTuple):
    """What some atoms leave of a block: times a factor per row of each axis, and then capped."""

    atoms: Tables
    scales: Tables | None = None  # of one column
    cap: float = np.inf

    def within(self, box: Box) -> Residuals:
        return Residuals(
            rows_in(self.atoms, box), self.scales and rows_in(self.scales, box), self.cap
        )

    def of(self, values: Array, evaluate: Callable[[Tables], Array]) -> tuple[Array, Array]:
        """The atoms' sum at some cells, and the residuals there."""
        fitted = evaluate(self.atoms)
        left = values - fitted
        if self.scales:
            left *= evaluate(self.scales)
        return fitted, left if self.cap == np.inf else np.clip(left, -self.cap, self.cap, out=left)


class _Aligned:
    """An array from another worker may start at any byte, and NumPy then rounds otherwise."""

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, own in state.items():
            vars(self)[name] = np.require(own, None, "A") if isinstance(own, np.ndarray) else own


@dataclass(frozen=True)
class DenseBlock(_Aligned):
    values: Array  # float32, 0 in the gaps
    mask: Array  # float32, 0 in the gaps: each cell's weight
    is_weighted: bool = False  # if not, every weight is 1

    @classmethod
    def of(cls, raw: Array, centre: float = 0.0, scale: float = 1.0) -> DenseBlock:
        """From an array with NaN in its gaps."""
        flat = np.ascontiguousarray(raw).reshape(-1)
        flat.flags.writeable = False  # as files are read: numba would compile for each kind
        values, mask = compiled.split_gaps(flat, centre, 1 / scale)
        return cls(values.reshape(raw.shape), mask.reshape(raw.shape))

    @property
    def nbytes(self) -> int:
        return 2 * self.values.nbytes

    def moments(self, others: Tables, ends: tuple[int, int], axis: int) -> Array:
        """The mask, the values and their squares, each with its own range of the columns."""
        weighted = self.values * self.mask if self.is_weighted else self.values
        powers = (self.mask, weighted, weighted * self.values)
        parts = zip(powers, zip(*(np.hsplit(table, ends) for table in others), strict=True))
        return np.hstack([_contract(values, tables, axis) for values, tables in parts])

    def minus(self, residuals: Residuals) -> DenseResiduals:
        return DenseResiduals(self._residuals(residuals)[1])

    def reweighted(self, residuals: Residuals, working: Working) -> DenseBlock:
        if (found := working(self.values, *self._residuals(residuals))) is None:
            return self
        return DenseBlock(found[0] * self.mask, found[1] * self.mask, is_weighted=True)

    def _residuals(self, residuals: Residuals) -> tuple[Array, Array]:
        fitted, left = residuals.of(self.values, _evaluate_box)
        left *= self.mask
        return fitted, left


@dataclass(frozen=True)
class DenseResiduals(_Aligned):
    values: Array

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def contract(self, others: Tables, axis: int) -> Array:
        return _contract(self.values, others, axis)


class Runs(NamedTuple):
    """Cells in order of their rows along one axis, so that a row's sums stay in registers."""

    starts: Array  # of each row's run, and the end of the last
    places: Array  # along the other axes
    values: Array


@dataclass(frozen=True)
class SparseBlock:
    """Observed cells, with a copy in runs for each axis that has been asked for."""

    cells: Cells
    _runs: dict[int, Runs] = field(default_factory=dict)
    # If its values and weights are not the cells' own: how to make them for an axis's runs.
    _derive: Callable[[int], tuple[Array, Array]] | None = None
    _derived: dict[int, tuple[Array, Array]] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: Cells) -> SparseBlock:
        return cls(Cells(_narrowed(cells.index, cells.shape), _single(cells.values), cells.shape))

    @staticmethod
    def bytes_per_cell(shape: Sequence[int]) -> int:
        return _index_type(shape).itemsize * len(shape) ** 2 + 4 * (len(shape) + 1)

    @property
    def nbytes(self) -> int:
        return self.bytes_per_cell(self.cells.shape) * len(self.cells)

    def runs(self, axis: int) -> Runs:
        if axis not in self._runs:
            index, values, length = self.cells.index, self.cells.values, self.cells.shape[axis]
            rows = index[axis]
            if axis == 0 and len(index) > 1 and (rows[1:] >= rows[:-1]).all():  # as is usual
                ends = rows.searchsorted(np.arange(length, dtype=rows.dtype), "right")
                self._runs[axis] = Runs(np.append(0, ends), index[1:], values)
            else:
                self._runs[axis] = Runs(*compiled.group_by_row(index, values, axis, length))
        return self._runs[axis]

    def moments(self, others: Tables, ends: tuple[int, int], axis: int) -> Array:
        (starts, index, _), powers = self.runs(axis), _powers(*ends, others[0].shape[1])
        return compiled.contract_runs(
            starts, index, *self._weighted(axis), _singles(others), powers
        )

    def contract(self, others: Tables, axis: int) -> Array:
        return self.moments(others, (0, others[0].shape[1]), axis)

    def minus(self, residuals: Residuals) -> SparseBlock:
        return SparseBlock(self.cells, self._runs, partial(self._left_over, residuals))

    def reweighted(self, residuals: Residuals, working: Working) -> SparseBlock:
        if (first := self._reworked(residuals, working, 0))[1] is _UNWEIGHTED:
            return self
        return SparseBlock(
            self.cells, self._runs, partial(self._reworked, residuals, working), {0: first}
        )

    def _weighted(self, axis: int) -> tuple[Array, Array]:
        if self._derive is None:
            return self.runs(axis).values, _UNWEIGHTED
        if axis not in self._derived:
            self._derived[axis] = self._derive(axis)
        return self._derived[axis]

    def _left_over(self, residuals: Residuals, axis: int) -> tuple[Array, Array]:
        return self._residuals(residuals, axis)[1], self._weighted(axis)[1]

    def _reworked(self, residuals: Residuals, working: Working, axis: int) -> tuple[Array, Array]:
        values = self.runs(axis).values
        return working(values, *self._residuals(residuals, axis)) or (values, _UNWEIGHTED)

    def _residuals(self, residuals: Residuals, axis: int) -> tuple[Array, Array]:
        starts, index, _ = self.runs(axis)

        def evaluate(tables: Tables) -> Array:
            own = _singles(tables)
            return compiled.evaluate_runs(starts, index, own[axis], tuple(other_axes(own, axis)))

        return residuals.of(self._weighted(axis)[0], evaluate)


def _index_type(shape: Sequence[int]) -> np.dtype:
    return np.dtype(np.uint16 if max(shape) <= 2**16 else np.uint32)


def _narrowed(index: Array, shape: Sequence[int]) -> Array:
    return np.ascontiguousarray(index, _index_type(shape))


def rows_in(tables: Tables, box: Box) -> list[Array]:
    return [table[side] for table, side in zip(tables, box)]


def other_axes(tables: Tables, axis: int) -> Tables:
    """All tables but that of `axis`. For a vector, a row of ones stands for the empty product."""
    return [*tables[:axis], *tables[axis + 1 :]] or [
        np.ones_like(tables[0], shape=(1, *tables[0].shape[1:]))
    ]


@cache
def _powers(linear: int, square: int, width: int) -> Array:
    return np.repeat(np.eye(3, dtype=np.float32), np.diff([0, linear, square, width]), axis=1)


def _single(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float32)


def _singles(tables: Tables) -> tuple[Array, ...]:
    return tuple(map(_single, tables))


def places_of(mask: Array) -> Array:
    """The flat positions at which `mask` is true."""
    return compiled.true_places(np.ascontiguousarray(mask).reshape(-1), int(np.count_nonzero(mask)))


def listed(block: Array, flat: Array) -> Cells:
    """The cells of a dense block at flat positions."""
    index = compiled.unravel(flat, np.array(block.shape))
    return Cells(index, block.reshape(-1).take(flat), block.shape)


Block = DenseBlock | SparseBlock


def evaluate(tables: Tables, where: Where) -> Array:
    """The sum over columns of the product of each cell's rows."""
    if isinstance(where, tuple):
        return _evaluate_box(rows_in(tables, where))
    starts, ones = np.array([0, where.shape[1]]), np.ones((1, tables[0].shape[1]), np.float32)
    index = _narrowed(where, [len(table) for table in tables])
    return compiled.evaluate_runs(starts, index, ones, _singles(tables))


def _khatri_rao(tables: Tables, width: int) -> Array:
    """One table for several adjacent axes, taken as one."""
    if not tables:
        return np.ones((1, width), np.float32)
    merged = np.ascontiguousarray(tables[0], np.float32)
    for table in tables[1:]:
        merged = (merged[:, None] * table.astype(np.float32, copy=False)).reshape(-1, width)
    return np.ascontiguousarray(merged)


@cache
def _squarest_split(shape: tuple[int, ...]) -> int:
    """Where to fold a block into a matrix, with no copy and the smallest temporaries."""
    return min(range(len(shape) + 1), key=lambda k: prod(shape[:k]) + prod(shape[k:]))


def _contract(values: Array, others: Tables, axis: int) -> Array:
    split, width = max(_squarest_split(values.shape), 1), others[0].shape[1]
    matrix = values.reshape(prod(values.shape[:split]), -1)
    if axis < split:
        partial, near = matrix @ _khatri_rao(others[split - 1 :], width), others[: split - 1]
    else:
        partial, near = matrix.T @ _khatri_rao(others[:split], width), others[split:]
        axis -= split
    if not near:
        return partial
    before, after = _khatri_rao(near[:axis], width), _khatri_rao(near[axis:], width)
    return compiled.fold_sides(partial.reshape(len(before), -1, len(after), width), before, after)


def _evaluate_box(tables: Tables) -> Array:
    shape, width = tuple(len(table) for table in tables), tables[0].shape[1]
    split = _squarest_split(shape)
    left, right = _khatri_rao(tables[:split], width), _khatri_rao(tables[split:], width).T
    return (left @ right if width > 1 else left * right).reshape(shape)

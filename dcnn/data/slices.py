"""Statistics of a list of cells, slice by slice."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count
from math import gcd, prod

import numpy as np

from dcnn.core.cells import Cells, look_up
from dcnn.core.records import Array

_ENOUGH_CELLS, _ENOUGH_PER_SLICE = 2**15, 2**7


@dataclass(frozen=True)
class Slices:
    """A list of cells, grouped by their positions along some axes."""

    cells: Cells
    shape: tuple[int, ...]  # of a table over the slices

    @classmethod
    def along(cls, cells: Cells, axes: list[int]) -> Slices:
        return cls(cells, tuple(n if k in axes else 1 for k, n in enumerate(cells.shape)))

    @property
    def _is_one(self) -> bool:
        """The usual case, which needs no grouping."""
        return prod(self.shape) == 1

    @property
    def thinning(self) -> slice:
        """Picks cells enough for rough statistics. Its step is prime to the last axis."""
        step = len(self.cells) // (_ENOUGH_CELLS + _ENOUGH_PER_SLICE * prod(self.shape)) + 1
        return slice(None, None, next(n for n in count(step) if gcd(n, self.cells.shape[-1]) == 1))

    @cached_property
    def numbers(self) -> Array:
        table = np.arange(prod(self.shape)).reshape(self.shape)
        return np.broadcast_to(look_up(table, self.cells.index), len(self.cells))

    @cached_property
    def counts(self) -> Array:
        return self.total(np.ones(len(self.cells)))

    def total(self, values: Array) -> Array:
        if self._is_one:
            return np.full(self.shape, values.sum(dtype=np.float64))
        return np.bincount(self.numbers, values, prod(self.shape)).reshape(self.shape)

    def mean(self, values: Array) -> Array:
        return self.total(values) / np.maximum(self.counts, 1)

    def least(self, values: Array) -> Array:
        if self._is_one:
            return np.full(self.shape, values.min(initial=np.inf), np.float64)
        table = np.full(prod(self.shape), np.inf)
        np.minimum.at(table, self.numbers, values.astype(np.float64))
        return table.reshape(self.shape)

    def most(self, values: Array) -> Array:
        return -self.least(-values)

    def quantile(self, values: Array, level: float) -> Array:
        """Of each slice's values that are not NaN; NaN where it has none."""
        is_known = ~np.isnan(values)
        numbers, values = self.numbers[is_known], values[is_known]
        counts = np.bincount(numbers, minlength=prod(self.shape))
        places = np.cumsum(counts) - counts + (level * (counts - 1)).astype(int)
        if self._is_one and len(values):
            return np.full(self.shape, np.partition(values, places[0])[places[0]], np.float64)
        ranked = np.append(values[np.lexsort((values, numbers))], np.nan)
        return ranked[np.where(counts > 0, places, -1)].reshape(self.shape)

    def spread(self, table: Array) -> Array:
        """A table's entry for each cell."""
        if self._is_one:
            return np.broadcast_to(table.reshape(1), len(self.cells))
        return table.reshape(-1)[self.numbers]

    def standardise(self, values: Array) -> tuple[Array, Array, Array]:
        """Each slice's mean and standard deviation, and the values in those terms."""
        mean = self.mean(values)
        centred = values - self.spread(mean)
        deviation = np.sqrt(self.mean(centred**2))
        deviation[deviation <= 1e-12 * np.abs(mean)] = 0
        return mean, deviation, centred / self.spread(np.where(deviation > 0, deviation, np.inf))

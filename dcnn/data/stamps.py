"""Copy real gaps onto observed cells.

A random gap cell serves as a model. Along each axis, its stamp reaches as far as its gap does,
unless chance alone would leave such a gap: there, single cells are the truer copy.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.data.tiling import SHORT
from dcnn.kernels import compiled, gaps
from dcnn.kernels.blocks import places_of

_MODELS = 1000  # so a kind of gap that holds 1% of the cells is still copied
_SCATTERED = 0.15  # of the cells, always: whole slices alone may say nothing about the atoms
_MOST_OF_A_QUANTITY = 1 / 3
_ATTEMPTS = 4  # a stamp may land on gaps


class Copies(NamedTuple):
    """Flat places, an entry per hidden cell."""

    sources: Array
    targets: Array
    stamps: Array  # numbers from 0


@dataclass
class Stamper:
    """Hides cells of one tile."""

    variable: Variable
    observed: Array
    is_gap: Array
    random: np.random.Generator

    def __post_init__(self) -> None:
        self._shape = np.array(self.observed.shape)[:, None]
        self._strides = np.cumprod([1, *self.observed.shape[:0:-1]])[::-1]
        self._free, self._anchors = self.observed.flatten(), places_of(self.observed)
        counts = self.observed.reshape(-1, self.observed.shape[-1])
        counts = counts.sum(axis=0) if self.variable.has_quantities else np.array([counts.size])
        self._has_values, self._room = counts > 0, np.ceil(_MOST_OF_A_QUANTITY * counts).astype(int)
        self._density = len(self._anchors) / self.observed.size
        self._copies: list[Copies] = []
        self._stamps = 0

    def hide(self, usual: int, most: int, fewest_stamps: float) -> Copies:
        """About `usual` cells, or up to `most` if that is what `fewest_stamps` take."""
        quota = credit = usual
        if len(places := places_of(self.is_gap)):
            models = np.array(
                np.unravel_index(self.random.choice(places, _MODELS), self.observed.shape)
            )
            corners, sides, pushes = self._boxes(models, most)
            kinds, which = np.unique(
                np.ravel_multi_index(sides - 1, self.observed.shape), False, True
            )
            volumes = sides.prod(axis=0)
            quota = int(np.clip(fewest_stamps * volumes.mean() / 4, usual, most))
            credit = 0
            for kind in np.argsort(-np.bincount(which, volumes) / np.bincount(which))[: len(kinds)]:
                own = which == kind
                due = round((1 - _SCATTERED) * quota * own.mean())
                credit = max(credit, -due // 2) + due  # one vast stamp must not oust the others
                credit -= self._stamp(corners[:, own], sides[:, own][:, 0], pushes[:, own], credit)
            credit = max(credit, 0) + int(_SCATTERED * usual)
        free = self._anchors[self._free[self._anchors]]
        single = self.random.choice(free, min(credit, len(free) // 2), replace=False)
        self._take(Copies(single, single, np.arange(len(single))))
        return Copies(*map(np.concatenate, zip(*self._copies)))

    def _boxes(self, models: Array, most: int) -> tuple[Array, Array, Array]:
        """(axes, models): the stamps' corners and sides, and how far each must move, if it must."""
        extents = np.array([self._extent(models, axis) for axis in range(len(models))])
        starts, lengths = extents[:, 0], extents[:, 1]
        sides = np.minimum(2 ** np.ceil(np.log2(lengths)).astype(int), self._shape)
        while (is_vast := sides.prod(axis=0) * self._density > max(most, 1)).any():
            sides[sides.argmax(axis=0), np.arange(len(is_vast))] //= 1 + is_vast
        pushes = np.zeros_like(sides)
        if (axis := self.variable.series_axis) is not None:
            # A gap at an end has values on one side only, and so must its copy.
            length, n = lengths[axis], self.observed.shape[axis]
            is_open = (length > 1) & (length <= sides[axis]) & (2 * length < n)
            pushes[axis] = (
                length * is_open * (1 * (starts[axis] == 0) - (starts[axis] + length == n))
            )
            sides[axis] = np.where(pushes[axis], length, sides[axis])
        return np.clip(starts - (sides - lengths) // 2, 0, self._shape - sides), sides, pushes

    def _extent(self, models: Array, axis: int) -> tuple[Array, Array]:
        """Where each model's gap starts along an axis, and its length."""
        variable, n, rows = self.variable, self.observed.shape[axis], models[axis]
        fibres = tuple(0 * row if k == axis else row for k, row in enumerate(models))
        blanks, known = (
            mask.sum(axis, np.int32, keepdims=True)[fibres] for mask in (self.is_gap, self.observed)
        )
        is_empty, lengths = known == 0, np.ones(_MODELS, int)
        usual = np.count_nonzero(self.is_gap) / np.count_nonzero(self.is_gap | self.observed)
        by_chance = 1 + self.random.binomial(blanks + known - 1, usual)
        is_whole = is_empty & self._beyond_chance(1 + is_empty, 1 + (by_chance == blanks + known))
        is_series = axis in variable.map_axes or axis == variable.series_axis
        if n <= SHORT and n < max(self.observed.shape) and not is_series:  # a row's whole pattern
            is_whole |= self._beyond_chance(blanks, by_chance)
        if axis in variable.ordered_axes:
            back, forward = (own[*models] for own in gaps.reach(~self.is_gap, axis))
            back, forward = np.minimum(back, rows + 1), np.minimum(forward, n - rows)
            share = np.where(is_empty, usual, blanks / (blanks + known))
            by_chance = np.minimum(self.random.geometric(1 - share, (2, _MODELS)).sum(0) - 1, n)
            is_run = self._beyond_chance(runs := back + forward - 1, by_chance)
            rows, lengths = np.where(is_run, rows + 1 - back, rows), np.where(is_run, runs, 1)
        return np.where(is_whole, 0, rows), np.where(is_whole, n, lengths)

    def _beyond_chance(self, found: Array, by_chance: Array) -> Array:
        """Marks as many of each size as chance does not account for, by two standard errors."""
        found, by_chance = (np.ceil(2 * np.log2(own)).astype(int) for own in (found, by_chance))
        counts, expected = (np.bincount(own, minlength=64) for own in (found, by_chance))
        excess = (counts - expected - 2 * np.sqrt(2 * expected)) / np.maximum(counts, 1)
        return (found > 0) & (self.random.random(len(found)) < excess[found])

    def _stamp(self, corners: Array, sides: Array, pushes: Array, credit: int) -> int:
        """Stamp until about `credit` cells are hidden. Gives their number."""
        offsets = self._strides @ np.indices(sides.tolist()).reshape(len(sides), -1)
        spent, each = 0, (1 + (len(offsets) - 1) * self._density) / 2
        for _ in range(_ATTEMPTS):
            if spent >= credit:
                break
            count = int(min((credit - spent) / each, self.observed.size / len(offsets))) + 1
            picks = self.random.integers(corners.shape[1], size=count)
            origins, push = corners[:, picks], pushes[:, picks]
            spots = compiled.unravel(self.random.choice(self._anchors, count), self._shape[:, 0])
            spots = spots - self.random.integers(sides[:, None], size=spots.shape)
            spots %= self._shape - sides[:, None] + 1
            if self.variable.has_quantities:  # a column's gaps are tested in that column
                spots[-1] = np.where(self._has_values[origins[-1]], origins[-1], spots[-1])
            spots = np.where(push.any(axis=0), origins + push, spots)
            sources, targets = (
                (self._strides @ own)[:, None] + offsets for own in (origins, spots)
            )
            is_hit = self.is_gap.reshape(-1)[sources] & self._free[targets]
            sizes = is_hit.sum(axis=1)
            is_hit &= (np.cumsum(sizes) - sizes / 2 < credit - spent)[:, None]
            spent += self._take(Copies(sources[is_hit], targets[is_hit], np.nonzero(is_hit)[0]))
        return spent

    def _take(self, copies: Copies) -> int:
        """Hide each target once, as far as its quantity can spare it."""
        sources, targets, stamps = copies
        owners, numbers = np.empty(len(self._free), np.int32), np.arange(len(targets))
        owners[targets] = numbers
        kept = numbers[owners[targets] == numbers]
        quantities = targets[kept] % len(self._room)
        for full in np.flatnonzero(np.bincount(quantities, minlength=len(self._room)) > self._room):
            kept[np.flatnonzero(quantities == full)[self._room[full] :]] = -1
        kept = kept[kept >= 0]
        self._room -= np.bincount(targets[kept] % len(self._room), minlength=len(self._room))
        self._free[targets[kept]] = False
        stamps = np.cumsum(np.diff(stamps[kept], prepend=stamps[kept][:1]) > 0) + self._stamps
        self._stamps = int(stamps.max(initial=self._stamps - 1)) + 1
        self._copies.append(Copies(sources[kept], targets[kept], stamps))
        return len(kept)

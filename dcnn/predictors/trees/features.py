"""What the trees see of a cell. Nothing in it depends on the cell's own value.

A *row* is all the cells at one place of the axes that come before the short, unordered ones: the
columns of a table, or all that a network measures at one time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import cast

import numpy as np

from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.data.tiling import SHORT, whole_axes
from dcnn.kernels import gaps
from dcnn.predictors.calendar import Calendar
from dcnn.predictors.cycles import ticks_of, usual_step
from dcnn.predictors.protocol import Lesson, Predictor, Scene

_PEERS, _CLOSE_PEERS = 16, 5  # the most alike of a row's other cells; the latter in more detail
_SPANS = (7, 49, 343)  # steps, of the running means
_MEMORY = 24  # steps over which a series keeps its offset from its peers
_SWEEPS = 3
_RIDGE, _BULK = 0.02, 5  # the latter in standard deviations
_ABSENT = -1e4  # trees grow faster without NaN
_CHUNK = 2**16  # cells


@record
class Lens:
    usual: Calendar
    guide: Predictor | None  # gives the first guess, if it has too few numbers to know any cell
    axis: int | None  # along which neighbours are most alike
    weights: Array  # (cells of a row, the same): of the others, in each one's regression
    peers: Array  # (cells of a row, peers)

    @classmethod
    def learn(cls, lesson: Lesson, usual: Calendar, guide: Predictor | None) -> Lens:
        variable, first = lesson.variable, lesson.windows[0]
        steps = {axis: gaps.usual_step(first.values, axis) for axis in variable.ordered_axes}
        width = prod(variable.shape[k] for k in _widest_row(variable))
        none = np.zeros((width, width), np.float32)
        lens = cls(usual, guide, min(steps, key=steps.__getitem__, default=None), none, none)
        for _ in range(2):
            view = View(lens, Scene(variable, np.zeros(0, int), first.box, first.values))
            rows = np.clip(view.anomalies[0], -_BULK, _BULK).reshape(-1, width)
            covariance = rows.T @ rows / len(rows)
            variances = covariance.diagonal() + 1e-3
            precision = np.linalg.inv(covariance + np.diag(_RIDGE * variances))
            weights = np.eye(width) - precision / precision.diagonal()
            lens = replace(lens, weights=weights.astype(np.float32))
        likeness = np.abs(covariance) / np.sqrt(variances) - np.diag(np.full(width, np.inf))
        peers = np.argsort(-likeness, axis=1, stable=True)[:, : min(_PEERS, width - 1)]
        return replace(lens, peers=peers)

    def moved(self, move: Move, variable: Variable) -> Lens | None:
        kept = (move.keeps(variable.dims[k], variable.shape[k]) for k in self.row_axes(variable))
        is_placed = all(variable.dims[k] not in move.unplaced for k in variable.ordered_axes)
        is_placed &= move.variable(variable).ordered_axes == variable.ordered_axes
        guide = self.guide and self.guide.moved(move, variable)
        if not (all(kept) and is_placed) or (self.guide and not guide):
            return None
        return replace(self, usual=self.usual.moved(move, variable), guide=guide)

    def row_axes(self, variable: Variable) -> range:
        order, shape = variable.order, variable.shape
        first = max(k for k in range(order + 1) if prod(shape[k:]) == len(self.weights))
        return range(first, order)


def _widest_row(variable: Variable) -> range:
    first, whole = variable.order, set(whole_axes(variable)) - set(variable.ordered_axes)
    while first - 1 in whole and prod(variable.shape[first - 1 :]) <= SHORT:
        first -= 1
    return range(first, variable.order)


@dataclass(frozen=True)
class View:
    """A scene through a lens. Its arrays have the shape of the scene's box."""

    lens: Lens
    scene: Scene

    def chunks(self) -> Iterator[tuple[slice, Array, Array]]:
        """Some of the scene's cells, with their first guess and their (cells, features)."""
        for start in range(0, len(self.scene), _CHUNK):
            cells = self.scene.cells[part := slice(start, start + _CHUNK)]
            own = _Sight(self, replace(self.scene, cells=cells), part)
            features = np.array(list(own.features()), np.float32)
            yield part, own.guess, np.ascontiguousarray(np.fmax(features, _ABSENT).T)

    @property
    def values(self) -> Array:
        return self.scene.window[1]

    @cached_property
    def usual(self) -> Array:
        usual = self.lens.usual.mean(self.scene.variable, self.scene.window[0])
        return np.zeros_like(self.values) + usual

    @cached_property
    def reaches(self) -> dict[int, list[Array]]:
        """By ordered axis: the steps back and forward to an observed cell."""
        observed = self.values == self.values
        return {
            axis: [np.ascontiguousarray(own) for own in gaps.reach(observed, axis)]
            for axis in self.scene.variable.ordered_axes
        }

    @cached_property
    def anomalies(self) -> tuple[Array, Array, Array]:
        """From the usual values: with the gaps filled; as each cell's peers expect them; and the
        surprise of the observed ones. A gap follows its peers, at the offset that its ends had."""
        given, weights, axis = self.values - self.usual, self.lens.weights, self.lens.axis
        is_gap, filled = np.isnan(given), self._joined(given)
        if axis is not None:
            depths = np.minimum(*self.reaches[axis], dtype=np.float32, casting="unsafe")
            memory = np.exp(-np.minimum(depths / _MEMORY, 20))
        for sweep in range(1, _SWEEPS + 1):
            expected = (filled.reshape(-1, len(weights)) @ weights).reshape(given.shape)
            surprises = given - expected
            guess = expected if axis is None else expected + memory * self._joined(surprises)
            filled = np.where(is_gap, guess if sweep == _SWEEPS else (filled + guess) / 2, given)
        return filled, expected, surprises

    @cached_property
    def filled(self) -> Array:
        return self.anomalies[0] + self.usual

    @cached_property
    def guided(self) -> Array:
        """(2, cells of the scene): the guide's belief."""
        assert self.lens.guide is not None
        return np.array(self.lens.guide.predict(self.scene))

    @cached_property
    def running_means(self) -> list[list[Array]]:
        """For each span: of the values, of the surprises, and of the size of those."""
        from scipy.ndimage import uniform_filter1d  # slow to import

        def running(values: Array, span: int) -> Array:
            return uniform_filter1d(np.nan_to_num(values), span, self.lens.axis, "f4", "constant")

        observed, surprises, means = self.values == self.values, self.anomalies[2], []
        parts = (self.values, surprises, np.abs(surprises))
        for span in _SPANS:
            share = running(observed, span)
            share[share < 0.5 / span] = np.nan
            ratios = (np.clip(running(own, span) / share, _ABSENT, -_ABSENT) for own in parts)
            means.append([own.astype(np.float16) for own in ratios])  # they would double the memory
        return means

    @cached_property
    def counts(self) -> Array:
        """Of the observed cells, by row."""
        return (self.values == self.values).reshape(-1, len(self.lens.weights)).sum(axis=1)

    def _joined(self, values: Array) -> Array:
        if (axis := self.lens.axis) is None:
            return np.nan_to_num(values)
        at = self.scene.variable.along(axis)[self.scene.window[0][axis]]
        return gaps.linear_fill(values, axis, at, np.zeros(1, np.float32))


@dataclass(frozen=True)
class _Sight:
    """Of some of a view's cells. Values count from the first guess, as trees cannot subtract."""

    view: View
    scene: Scene
    part: slice  # of the view's cells

    @cached_property
    def guess(self) -> Array:
        view = self.view
        return view.guided[0, self.part] if view.lens.guide else self._at(view.filled)

    def features(self) -> Iterator[Array]:
        view, guess = self.view, self.guess
        yield from (guess, self._at(view.usual) - guess)
        yield self._at(view.anomalies[1]) + self._at(view.usual) - guess
        if view.lens.guide:
            yield from (view.guided[1, self.part], self._at(view.filled) - guess)
        yield from self._place()
        for axis in view.reaches:
            yield from self._ends(axis)
        if view.lens.axis is not None:
            yield from self._series(view.lens.axis)
        yield from self._peers()

    def _place(self) -> Iterator[Array]:
        variable, index = self.scene.variable, self.scene.index
        yield from (variable.along(axis)[index[axis]] for axis in variable.ordered_axes)
        yield from (index[axis] for axis in self.view.lens.row_axes(variable))
        if clock := variable.clock:
            days = clock.days[index[clock.axis]]
            yield from (days % 1, days // 1 % 7, days % clock.year)
        usual, axis = self.view.lens.usual, variable.series_axis
        if usual.period and axis is not None:
            yield ticks_of(variable, axis)[index[axis]] % usual.period

    def _ends(self, axis: int) -> Iterator[Array]:
        """The two nearest observed cells on either side."""
        values, ends = self.view.values, []
        for reach, sign in zip(self.view.reaches[axis], (-1, 1)):
            steps = self._at(reach).astype(int)
            further = steps + 1 + np.nan_to_num(self._at(reach, axis, sign * (steps + 1)))
            near, far = (self._at(values, axis, sign * own.astype(int)) for own in (steps, further))
            yield from (steps, near - self.guess, far - self.guess, near - far)
            ends.append((near, steps))
        yield from (_between(*ends) - self.guess, ends[1][0] - ends[0][0])
        yield np.minimum(ends[0][1], ends[1][1])

    def _series(self, axis: int) -> Iterator[Array]:
        view, (back, forward) = self.view, self._steps
        _, expected, surprises = view.anomalies
        if view.lens.peers.size:
            ends = [(self._at(surprises, axis, own), abs(own)) for own in (back, forward)]
            yield from (ends[0][0], ends[1][0], _between(*ends))
            for steps in (back, -1, 1, forward):
                yield self._at(expected, axis, steps) - self._at(expected)
        for values, *others in view.running_means:
            yield from (self._at(values) - self.guess, *map(self._at, others))
        variable, period = self.scene.variable, view.lens.usual.period
        if period and (time := variable.series_axis) is not None:
            steps = round(period / usual_step(ticks_of(variable, time)))
            yield from (self._at(view.filled, time, own) - self.guess for own in (-steps, steps))

    def _peers(self) -> Iterator[Array]:
        view, axis = self.view, self.view.lens.axis
        rows, places = np.divmod(self.scene.cells, len(view.lens.peers))
        yield view.counts[rows]
        for rank, peers in enumerate(view.lens.peers.T):
            shift = peers[places] - places
            level = self._at(view.filled, shift=shift)
            if axis is None:
                yield from (level, self._at(view.values, shift=shift))
                continue
            yield from (level, self._at(view.anomalies[2], shift=shift))
            if rank < _CLOSE_PEERS:
                offsets = [
                    (self._at(view.values, axis, n) - self._at(view.filled, axis, n, shift), abs(n))
                    for n in self._steps
                ]
                yield self._at(view.values, shift=shift) - self.guess
                yield level + _between(*offsets) - self.guess
                yield from (self._at(view.filled, axis, n, shift) - self.guess for n in (-1, 1))

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        """To the ends of each cell's gap, along the lens's axis."""
        back, forward = (
            self._at(own).astype(int) for own in self.view.reaches[cast(int, self.view.lens.axis)]
        )
        return -back, forward

    def _at(
        self, array: Array, axis: int | None = None, steps: Array | int = 0, shift: Array | int = 0
    ) -> Array:
        """So many `steps` along an axis, and `shift` places along the row. NaN beyond the box."""
        places: Array = self.scene.cells + shift
        if axis is None:
            return array.reshape(-1).take(places)
        rows = self.scene.index[axis] - self.scene.window[0][axis].start + steps
        places = places + steps * prod(array.shape[axis + 1 :])
        found = array.reshape(-1).take(places, mode="clip")
        return np.where((rows >= 0) & (rows < array.shape[axis]), found, np.float32(np.nan))


def _between(first: tuple[Array, Array], last: tuple[Array, Array]) -> Array:
    """On the line between two values, each so many steps away. Either may be NaN."""
    line = first[0] + (last[0] - first[0]) * (first[1] / (first[1] + last[1]))
    return np.where(line == line, line, np.fmax(first[0], last[0]))

"""Kriging between stations, by their real distances. It serves those that never reported too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.grid import Box
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.kernels import gaps
from dcnn.kernels.blocks import places_of
from dcnn.kernels.conditioning import NOWHERE, krige
from dcnn.predictors import calendar
from dcnn.predictors.calendar import Calendar
from dcnn.predictors.process.covariance import Covariance, Terms, learn, quantities_at, sills_of
from dcnn.predictors.protocol import Belief, Candidate, Lesson, Predictor, Scene, Trial

NAME = "kriging between stations"
_SEARCHED = 40  # of the nearest stations
_NOW, _THEN = 12, 3  # of those that reported: at the cell's time, and at each end of its gap
_TERMS, _CHUNK = 4000, 2**13
_NS_TO_LEARN, _NS_PER_CELL = 3e8, 500


@record
class Stations(Predictor):
    usual: Calendar  # the same for all stations, so that their levels are kriged too
    covariance: Covariance  # east, north and in time
    is_local = True

    def predict(self, scene: Scene) -> Belief:
        variable, (box, values) = scene.variable, scene.window
        network = _Network(variable, box, values - self.usual.mean(variable, box))
        sills, said = self.covariance.sills, np.zeros((2, len(scene)), np.float32)
        sills = sills[quantities_at(scene.index, len(sills))].T
        for start in range(0, len(scene), _CHUNK):
            part = slice(start, start + _CHUNK)
            around = network.around(scene.index[:, part], np.zeros(1, bool))
            said[:, part] = krige(*around, self.covariance.matrices, sills[:, part].copy())
        return Belief(said[0] + self.usual.mean(variable, scene.index), said[1])

    def moved(self, move: Move, variable: Variable) -> Self:
        return replace(
            self,
            usual=self.usual.moved(move, variable),
            covariance=self.covariance.moved(move, variable),
        )


def candidates(trial: Trial, joint: Predictor) -> Iterator[Candidate]:
    if trial.variable.sites:
        cost = _NS_TO_LEARN + _NS_PER_CELL * trial.volume
        yield Candidate(NAME, "local", cost, _learn, calendar.NAME)


def _learn(lesson: Lesson, usual: Calendar) -> Stations:
    variable, random, parts = lesson.variable, generator(*lesson.seed, "stations"), []
    assert variable.sites is not None
    shared = tuple(own for own in usual.effects if own.table.shape[variable.sites.axis] == 1)
    usual, count = replace(usual, effects=shared), sills_of(variable)
    for window in lesson.windows:
        anomalies = window.values - usual.mean(variable, window.box)
        places = places_of(anomalies == anomalies)
        places = random.choice(places, min(_TERMS // len(lesson.windows), len(places)), False)
        index = Scene(variable, places, window.box).index
        network = _Network(variable, window.box, anomalies)
        # Half of the cells go without their own series, as a new station does.
        around = network.around(index, random.random(len(places)) < 0.5)
        parts.append((*around, quantities_at(index, count)))
    terms = Terms(*(np.concatenate(own, axis=-1) for own in zip(*parts)))
    return Stations(usual, learn(terms, count, np.array([1 / network.spacing] * 2 + [1])))


@dataclass(frozen=True)
class _Network:
    """The stations of a box."""

    variable: Variable
    box: Box
    values: Array

    def around(self, index: Array, is_new: Array) -> tuple[Array, Array]:
        """The lags and values of cells' neighbours and, last, of the cells. The cells come last."""
        site, time = self._axis, self.variable.series_axis
        here = index - np.array([[side.start] for side in self.box])
        places, strides = np.ravel_multi_index(tuple(here), self.values.shape), self._strides
        near, offsets = (own[here[site]] for own in self._nearest)
        flat, peers = self.values.reshape(-1), (near - here[site][:, None]) * strides[site]

        def reported(steps: Array, count: int) -> tuple[Array, Array, Array]:
            seen = flat[(places + steps * strides[time or 0])[:, None] + peers]
            picks = np.argsort(np.isnan(seen), axis=1, stable=True)[:, :count]
            cells = np.arange(len(picks))[:, None]
            return (
                offsets[cells, picks],
                np.repeat(steps[:, None], picks.shape[1], 1),
                seen[cells, picks],
            )

        def own(steps: Array, seen: Array) -> tuple[Array, Array, Array]:
            return np.zeros((len(steps), 1, 2)), steps[:, None], seen[:, None]

        parts = [reported(0 * places, _NOW)]
        for reach, sign in zip(self._reaches, (-1, 1)):
            rows, last = here[time], self.values.shape[time or 0] - 1
            steps = np.clip(rows + sign, 0, last) - rows
            onward = reach[places + steps * strides[time or 0]]
            is_found = (steps != 0) & (onward < gaps.FAR) & ~is_new
            steps = steps + sign * onward * is_found
            seen = np.where(is_found, flat[places + steps * strides[time or 0]], np.nan)
            lags, times, others = reported(steps, _THEN)
            parts += [own(steps, seen), (lags, times, np.where(times != 0, others, np.nan))]
        parts.append(own(0 * places, np.nan_to_num(flat[places])))
        lags, steps, seen = (np.concatenate(part, axis=1) for part in zip(*parts))
        at = np.zeros(1) if time is None else self.variable.along(time)
        rows = 0 * steps if time is None else index[time][:, None]
        lags, is_absent = np.dstack([lags, at[rows + steps] - at[rows]]), np.isnan(seen)
        lags[..., 0] += NOWHERE * is_absent * np.arange(1, seen.shape[1] + 1)
        return np.ascontiguousarray(lags.transpose(1, 2, 0)), np.nan_to_num(seen.T).astype(
            float, "C"
        )

    @property
    def spacing(self) -> float:
        """How far a station usually is from its third nearest."""
        distances = np.linalg.norm(self._nearest[1][:, :3], axis=2).max(axis=1, initial=0)
        return float(np.median(distances[distances > 0])) if distances.any() else 1.0

    @property
    def _axis(self) -> int:
        assert self.variable.sites is not None
        return self.variable.sites.axis

    @property
    def _strides(self) -> Array:
        return np.cumprod([1, *self.values.shape[:0:-1]])[::-1]

    @cached_property
    def _reaches(self) -> list[Array]:
        axis = self.variable.series_axis
        return (
            []
            if axis is None
            else [own.ravel() for own in gaps.reach(self.values == self.values, axis)]
        )

    @cached_property
    def _nearest(self) -> tuple[Array, Array]:
        """For each station: the nearest others, and their lags east and north, in Earth radii."""
        from scipy.spatial import KDTree  # slow to import

        assert self.variable.sites is not None
        north, east = np.radians(self.variable.sites.degrees[self.box[self._axis]]).T
        is_lost, rows = np.isnan(north + east), np.arange(len(north))
        north, east = np.nan_to_num([north, east])
        ups = np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
        easts = np.c_[-np.sin(east), np.cos(east), 0 * east]
        points = ups * np.where(is_lost, 1e3 * (rows + 1), 1)[:, None]  # far from all others
        near = KDTree(points).query(points, range(1, min(_SEARCHED + 1, len(rows)) + 1))[1]
        near = np.take_along_axis(near, np.argsort(near == rows[:, None], 1, stable=True), 1)[
            :, :-1
        ]
        chords = points[near] - points[:, None]
        sideways = (np.einsum("snk,sk->sn", chords, own) for own in (easts, np.cross(ups, easts)))
        lags = np.linalg.norm(chords, axis=2) * np.exp(1j * np.arctan2(*list(sideways)[::-1]))
        return near, np.dstack([lags.real, lags.imag])

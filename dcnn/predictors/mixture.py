"""Rows as draws from a mixture of Gaussians, which follows clusters and curves that atoms cannot.

A row is a fibre along the last axis. Mixtures are fitted by incremental EM.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.data.tiling import whole_axes
from dcnn.kernels.lanes import LANES
from dcnn.kernels.mixtures import condition
from dcnn.predictors.contest import LEAST_GAIN, Arena, Contest, side_by_side
from dcnn.predictors.protocol import Belief, Lesson, Predictor, Scene, Trial

_SIZES = (LANES, 4 * LANES, 16 * LANES)
_STARTS = 2  # of each size. Their errors differ, so their average is better than either
_PARTS, _SWEEPS, _LAST_SWEEPS = 8, 10, 3
_FEWEST_ROWS = 30  # for each component
_MOST_WORK = 2e10  # components, times rows, times the cube of the columns
_BORROWED = 10  # rows' worth of the usual covariance, in that of each component
_RIDGE = 2e-4
_FARTHEST = 20  # standard deviations, beyond which single precision would fail


@record
class Components:
    """As `dcnn.kernels.mixtures` takes them."""

    log_shares: Array
    means: Array
    covariances: Array

    @classmethod
    def of(cls, shares: Array, means: Array, covariances: Array) -> Self:
        parts = (np.log(shares / shares.sum()), means, covariances)
        grouped = (np.moveaxis(own.reshape(-1, LANES, *own.shape[1:]), 1, -1) for own in parts)
        return cls(*(np.ascontiguousarray(own, np.float32) for own in grouped))

    def filled(self, rows: Array) -> tuple[Array, Array]:
        """And the variances of the fills."""
        return condition(rows, self.log_shares, self.means, self.covariances, np.zeros((0, 0, 0)))

    def sums(self, rows: Array) -> Array:
        sums = np.zeros((self.log_shares.size, *[rows.shape[1] + 1] * 2))
        condition(rows, self.log_shares, self.means, self.covariances, sums)
        return sums


@record
class Mixture(Predictor):
    starts: tuple[Components, ...]
    is_local = True

    def predict(self, scene: Scene) -> Belief:
        _, values = scene.window
        rows, columns = np.divmod(scene.cells, values.shape[-1])
        wanted, rows = np.unique(rows, return_inverse=True)
        own = _rows_of(values)[wanted]
        means, variances = np.array(
            [[part[rows, columns] for part in start.filled(own)] for start in self.starts]
        ).swapaxes(0, 1)
        return Belief(means.mean(axis=0), np.sqrt(variances.mean(axis=0) + means.var(axis=0)))

    def moved(self, move: Move, variable: Variable) -> Self | None:
        return self if move.keeps(variable.dims[-1], variable.shape[-1]) else None

    def refitted(self, trial: Trial) -> Self:
        if not trial.lesson.windows:
            return self
        size = self.starts[0].log_shares.size
        calls = [partial(_settled, own, _LAST_SWEEPS) for own in self.starts]
        starts = side_by_side(trial, f"{name(size)}/final", calls, _some_rows(trial.lesson, size))
        return replace(self, starts=tuple(starts))


def name(size: int) -> str:
    return f"mixture of {size} Gaussians"


SMALLEST = name(_SIZES[0])


def learn(arena: Arena) -> Iterator[tuple[str, Mixture]]:
    """Ever more components, for as long as that helps."""
    lesson = arena.contest.lesson
    if lesson.variable.order - 1 not in whole_axes(lesson.variable):
        return
    for size in _SIZES:
        if len(_some_rows(lesson, size)) < _FEWEST_ROWS * size:
            return
        found = arena.run(name(size), [partial(_fitted, size, k) for k in range(_STARTS)])
        starts, means = zip(*found)
        if arena.contest.gain([np.mean(means, axis=0)]) < LEAST_GAIN:
            return
        yield name(size), Mixture(starts)


def _rows_of(values: Array) -> Array:
    return np.clip(values, -_FARTHEST, _FARTHEST).reshape(-1, values.shape[-1])


def _some_rows(lesson: Lesson, size: int) -> Array:
    """In no order, and no more than so many components can afford or need."""
    rows = np.vstack([_rows_of(own.values[own.core]) for own in lesson.windows])
    places = np.flatnonzero(np.count_nonzero(rows == rows, axis=1) > 1)
    most = min(_MOST_WORK / size / rows.shape[1] ** 3, 10 * _FEWEST_ROWS * size)
    return rows[generator(*lesson.seed, "rows").permutation(places)[: int(most)]]


def _fitted(size: int, attempt: int, contest: Contest) -> tuple[Components, Array]:
    """From broad components around some of the fullest rows."""
    rows, random = _some_rows(contest.lesson, size), generator(*contest.lesson.seed, size, attempt)
    blanks, plain = np.isnan(rows).mean(axis=1), np.nan_to_num(rows)
    centres = plain[np.argsort(blanks + random.random(len(rows)) / 2)[:size]]
    covariance = (plain.T @ plain / len(rows) + np.eye(rows.shape[1]) / 4) / 2
    start = Components.of(np.ones(size), 0.8 * centres, np.tile(covariance, (size, 1, 1)))
    found = _settled(start, _SWEEPS, rows)
    return found, contest.mean_of(Mixture((found,)))


def _settled(components: Components, sweeps: int, rows: Array) -> Components:
    """Each part of the rows renews its own sums in turn, which takes fewer sweeps than EM does."""
    parts = np.array_split(rows, _PARTS)
    sums = [components.sums(part) for part in parts]
    for step in range((sweeps - 1) * _PARTS):
        sums[step % _PARTS] = _likeliest(np.sum(sums, axis=0)).sums(parts[step % _PARTS])
    return _likeliest(np.sum(sums, axis=0))


def _likeliest(sums: Array) -> Components:
    sums = sums + sums.swapaxes(1, 2) - sums * np.eye(sums.shape[1])
    counts = sums[:, -1:, -1:] + 1e-9
    means = sums[:, -1:, :-1] / counts
    scatters = sums[:, :-1, :-1] - counts * means * means.swapaxes(1, 2)
    covariances = (scatters + _BORROWED * scatters.sum(0) / counts.sum()) / (counts + _BORROWED)
    ridge = _RIDGE * np.eye(means.shape[-1]) * np.maximum(covariances, 1)
    return Components.of(counts.ravel() + 1, means[:, 0], covariances + ridge)

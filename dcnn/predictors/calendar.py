"""The usual value: of each series, at that time of the day, the week, the year or another cycle."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import Self

import numpy as np

from dcnn.core.cells import Where, along, look_up
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.data.slices import Slices
from dcnn.data.units import FEWEST_CELLS
from dcnn.predictors.cycles import Shape, Term, calendar_terms, find_bend, find_period, ticks_of
from dcnn.predictors.protocol import Candidate, Lesson, Predictor, Surface, Trial

NAME, ACYCLIC = "usual values", "levels and trends"
_MOST_PERIODS = 8
_SWEEPS = 2
_NS_PER_CELL = 1000


@record
class Effect:
    term: Term
    table: Array  # over the series, with the term's bins along the axis of the series


@record
class Calendar(Surface):
    axis: int | None
    effects: tuple[Effect, ...]
    variances: Array  # table

    def mean(self, variable: Variable, where: Where) -> Array:
        axis = self.axis
        total = np.zeros((1,) * len(where) if isinstance(where, tuple) else 1, np.float32)
        for effect in self.effects:
            if axis is None or effect.term.shape == Shape.LEVEL:
                total = total + look_up(effect.table, where)
                continue
            bins, heights = effect.term.at(ticks_of(variable, axis))
            if isinstance(where, tuple):
                table = look_up(effect.table, (*where[:axis], slice(None), *where[axis + 1 :]))
                table = table.take(bins[where[axis]], axis) if effect.term.bins > 1 else table
            else:
                index = np.array([*where[:axis], bins[where[axis]], *where[axis + 1 :]])
                table = look_up(effect.table, index)
            total = total + table * look_up(along(heights, axis, variable.order), where)
        return total

    def noise(self, variable: Variable, where: Where) -> Array:
        return look_up(self.variances, where)

    @property
    def period(self) -> float | None:
        """Of the cycle that explains most."""
        cycles = [e for e in self.effects if e.term.is_cycle]
        return max(cycles, key=lambda e: np.mean(e.table**2)).term.period if cycles else None

    def moved(self, move: Move, variable: Variable) -> Self:
        dims = tuple("" if axis == self.axis else dim for axis, dim in enumerate(variable.dims))
        is_placed = self.axis is None or variable.dims[self.axis] not in move.unplaced
        effects = tuple(
            replace(effect, table=move.table(effect.table, dims))
            for effect in self.effects
            if is_placed or effect.term.shape == Shape.LEVEL
        )
        return replace(self, effects=effects, variances=move.table(self.variances, variable.dims))

    def refitted(self, trial: Trial) -> Calendar:
        fit = partial(_Backfit(trial.lesson).run, _distinct([own.term for own in self.effects]))
        own = trial.fitter.job.driver.once(
            f"{trial.key}/{NAME if self.period else ACYCLIC}/final", fit
        )
        return replace(own, variances=own.variances * self.variances.mean() / own.variances.mean())


def candidates(trial: Trial, joint: Predictor) -> Iterator[Candidate]:
    yield Candidate(NAME, "bayes", _NS_PER_CELL * trial.volume, _learn)
    # Chance can pass for a cycle, which would leave a smooth series rough for its kriging.
    yield Candidate(ACYCLIC, "local", 0, _without_cycles, NAME)


def _without_cycles(lesson: Lesson, usual: Calendar) -> Calendar | None:
    effects = tuple(own for own in usual.effects if not own.term.is_cycle)
    return replace(usual, effects=effects) if len(effects) < len(usual.effects) else None


def _distinct(terms: list[Term]) -> list[Term]:
    return list({tuple(vars(term).values()): term for term in [Term(Shape.LEVEL), *terms]}.values())


def _learn(lesson: Lesson, base: None) -> Calendar:
    variable, backfit = lesson.variable, _Backfit(lesson)
    if variable.series_axis is None:
        return backfit.run([Term(Shape.LEVEL)])
    axis = variable.series_axis
    terms = [Term(Shape.LEVEL), *calendar_terms(variable, axis)]
    backfit.sweep(terms)
    ticks = ticks_of(variable, axis)[lesson.sample.index[axis]]
    if (bend := find_bend(ticks, backfit.left)) and backfit.sweep([bend]):
        terms.append(bend)
    for _ in range(_MOST_PERIODS):
        if not (period := find_period(variable, axis, replace(lesson.sample, values=backfit.left))):
            break
        if not backfit.sweep(waves := [Term(shape, period) for shape in (Shape.COS, Shape.SIN)]):
            break
        terms += waves
    return backfit.run(
        _distinct([effect.term for effect, _ in backfit.effects.values()]), _SWEEPS - 1
    )


class _Backfit:
    """Fits each term to what the others leave: first for all series, and then for each."""

    def __init__(self, lesson: Lesson) -> None:
        self.variable, self.cells = lesson.variable, lesson.sample
        self.axis, self.left = self.variable.series_axis, lesson.sample.values.astype(np.float64)
        self.effects: dict[tuple, tuple[Effect, Array]] = {}  # each with its flat numbers
        apart = [
            k
            for k, n in enumerate(self.variable.shape)
            if n > 1 and k != self.axis and k not in self.variable.ordered_axes
        ]
        groups = [(), *((axis,) for axis in reversed(apart)), tuple(apart)]
        self.groups = [
            Slices.along(self.cells, list(axes))
            for axes in dict.fromkeys(groups)
            if 2 * prod(self.variable.table_shape(axes)) < len(self.cells) or not axes
        ]
        # Across a map, a term may rise evenly. Kriging would spend a curve on that.
        self.ramps = [
            along(at - at[self.cells.index[k]].mean(), k, self.variable.order)
            for k, at in enumerate(self.variable.positions)
            if at is not None and k in self.variable.ordered_axes and k != self.axis
        ]

    def run(self, terms: list[Term], sweeps: int = _SWEEPS) -> Calendar:
        for _ in range(sweeps):
            self.sweep(terms)
        finest, squares = self.groups[-1], self.left**2
        variances = (finest.total(squares) + FEWEST_CELLS * squares.mean()) / (
            finest.counts + FEWEST_CELLS
        )
        effects = tuple(effect for effect, _ in self.effects.values())
        return Calendar(self.axis, effects, (variances + 1e-12).astype(np.float32))

    def sweep(self, terms: list[Term]) -> bool:
        """Whether any of the terms has an effect."""
        return sum(self._fit(term) for term in terms) > 0

    def _fit(self, term: Term) -> bool:
        has_effect, axis, order = False, self.axis or 0, self.variable.order
        if self.axis is None:
            bins, heights, halves = 0, np.ones(1), np.arange(len(self.cells)) * 0.618 % 1 < 0.5
        else:
            ticks, rows = ticks_of(self.variable, axis), self.cells.index[axis]
            bins, heights, halves = (own[rows] for own in (*term.at(ticks), term.halves(ticks)))
        flat = np.ones((1,) * order)
        ramps = [(self.groups[0], ramp) for ramp in self.ramps if term.bins == 1]
        for series, ramp in [*((own, flat) for own in self.groups), *ramps]:
            count = prod(series.shape) * term.bins
            if 2 * count > len(self.cells):
                continue
            places, own = (
                series.numbers * term.bins + bins,
                heights * look_up(ramp, self.cells.index),
            )
            key = (*vars(term).values(), series.shape, ramp.shape)
            if key in self.effects:
                self.left += self.effects.pop(key)[1][places] * own
            sums, sizes = (
                np.bincount(2 * places + halves, part, 2 * count).reshape(-1, 2).T
                for part in (self.left * own, np.broadcast_to(own**2, len(self.left)))
            )
            if (found := _shrunk(sums, sizes)) is not None:
                self.left -= found[places] * own
                table = term.bridged(found, sizes.sum(axis=0) > 0).reshape(*series.shape, -1)
                table = table[..., 0] if self.axis is None else table.swapaxes(axis, -1)[..., 0]
                self.effects[key] = Effect(term, (table * ramp).astype(np.float32)), found
                has_effect = True
        return has_effect


def _shrunk(sums: Array, sizes: Array) -> Array | None:
    """Effects, as far as two halves of the data agree on them. None if chance would do."""
    if not (both := (sizes > 0).all(axis=0)).any():
        return None
    (first, second), weights = sums[:, both] / sizes[:, both], 1 / (1 / sizes[:, both]).sum(axis=0)
    signal, noise = (
        np.average(first * second, weights=weights),
        np.mean(weights * (first - second) ** 2),
    )
    if signal <= noise / weights.mean() / np.sqrt(len(weights)):
        return None
    return sums.sum(axis=0) / (sizes.sum(axis=0) + noise / signal + 1e-300)

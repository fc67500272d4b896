"""A low-rank fit with the time axis folded into cycles and their slots, as days and hours."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from dcnn.core.cells import Cells, Where
from dcnn.core.fit import Fit
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.core.scaling import Scaling
from dcnn.data.subsets import Subset
from dcnn.data.training import TrainingSet
from dcnn.lowrank import posterior, predict
from dcnn.lowrank.fitting import Fitter, work_of_a_pass
from dcnn.lowrank.folding import with_new_rows
from dcnn.lowrank.validation import Validation
from dcnn.predictors import calendar
from dcnn.predictors.cycles import slots, ticks_of, usual_step
from dcnn.predictors.low_rank import LowRank
from dcnn.predictors.protocol import Candidate, Lesson, Surface, Trial

NAME = "folded low rank"
_FEWEST = 4  # cycles, and slots in one
_NS_PER_WORK = 6


@record
class Fold:
    axis: int
    period: float
    slots: int

    def rows(self, variable: Variable) -> tuple[int, Array, Array]:
        """The first cycle; and each row's cycle, counted from that, and its slot."""
        turns = ticks_of(variable, self.axis) / self.period
        cycles, parts = np.divmod(slots(turns, self.slots), self.slots)
        return int(cycles.min()), cycles - cycles.min(), parts

    def variable(self, variable: Variable) -> Variable:
        """With the cycles in the place of the axis, and the slots last."""
        sizes = dict(zip(variable.dims, variable.shape))
        dim = variable.dims[self.axis]
        sizes |= {dim: int(self.rows(variable)[1].max()) + 1, f"slot of {dim}": self.slots}
        at = [*variable.positions, np.arange(float(self.slots))]
        at[self.axis] = np.arange(float(sizes[dim]))
        plain = Variable.plain(variable.name, sizes)
        return replace(plain, positions=tuple(at), map_axes=variable.map_axes)

    def cells(self, variable: Variable, cells: Cells) -> Cells:
        _, cycles, parts = self.rows(variable)
        index = np.vstack([cells.index, parts[cells.index[self.axis]]], dtype=np.int32)
        index[self.axis] = cycles[index[self.axis]]
        return Cells(index, cells.values, self.variable(variable).shape)

    def fitter(self, trial: Trial) -> Fitter:
        variable, fitter = trial.variable, trial.fitter
        cells = Subset.of(self.variable(variable), self.cells(variable, trial.lesson.sample))
        view = (cells, Scaling.identity(variable.order + 1), None)
        data = TrainingSet.load(
            fitter.job.engine, [view], fitter.job.driver, fitter.data.cells_in_all
        )
        if (validation := fitter.validation) is not None:
            validation = Validation(
                {variable.name: self.cells(variable, validation.cells[variable.name])}
            )
        return Fitter(fitter.job, data, validation)

    def unfolded(self, fit: Fit, variable: Variable) -> Fit:
        """A row of the axis is the product of its cycle's and its slot's."""
        (_, cycles, parts), own = self.rows(variable), posterior.posterior_of(fit)
        dim, slot = variable.dims[self.axis], fit.problem.variables[0].dims[-1]

        def joined(tables: dict[str, Array]) -> dict[str, Array]:
            return {d: tables[d] for d in variable.dims} | {
                dim: tables[dim][cycles] * tables[slot][parts]
            }

        noise = joined(dict(zip(fit.problem.variables[0].dims, own.noise_factors[0])))
        own = replace(own, seconds=joined(own.seconds), noise_factors=(tuple(noise.values()),))
        return Fit(
            replace(fit.problem, variables=(variable,)), joined(fit.factors), fit.weights, own
        )


@record
class Folded(Surface):
    fold: Fold
    first: int  # the cycle of the fit's first row
    fit: Fit
    key: str

    def mean(self, variable: Variable, where: Where) -> Array:
        return predict.mean(self.fold.unfolded(self.fit, variable), variable.name, where)

    def noise(self, variable: Variable, where: Where) -> Array:
        return predict.noise(self.fold.unfolded(self.fit, variable), variable.name, where)

    def doubt(self, variable: Variable, where: Where, mean: Array) -> Array | float:
        return predict.doubt(self.fold.unfolded(self.fit, variable), variable.name, where, mean)

    def moved(self, move: Move, variable: Variable) -> Self | None:
        if (dim := variable.dims[self.fold.axis]) in move.unplaced:
            return None
        first, cycles, _ = self.fold.rows(move.variable(variable))
        places = np.arange(cycles.max() + 1) + first - self.first
        places[(places < 0) | (places >= len(self.fit.factors[dim]))] = -1
        own = Move(
            {**move.places, dim: places}, {**move.positions, dim: np.arange(float(len(places)))}
        )
        return replace(self, first=first, fit=posterior.moved(self.fit, own))

    def refitted(self, trial: Trial) -> Self:
        fit = self.fold.fitter(trial).settle(f"{self.key}/final", self.fit).fit
        return replace(self, fit=posterior.with_noise_of(fit, self.fit)).no_surer_than(self, trial)

    def folded_in(self, trial: Trial, is_new: dict[str, Array]) -> Self:
        dim, cycles = trial.variable.dims[self.fold.axis], self.fold.rows(trial.variable)[1]
        is_new = is_new | {dim: np.bincount(cycles, is_new[dim]) > 0}
        return replace(self, fit=with_new_rows(self.fold.fitter(trial).data, self.fit, is_new))

    @property
    def fits(self) -> list[Fit]:
        return [self.fit]


def candidates(trial: Trial, joint: LowRank) -> Iterator[Candidate]:
    if trial.variable.series_axis is not None and trial.is_whole:
        cost = _NS_PER_WORK * work_of_a_pass(trial.volume, trial.fitter.atom_limit // 2)
        yield Candidate(NAME, "bayes", cost, partial(_learn, trial), calendar.NAME, is_task=False)


def _learn(trial: Trial, lesson: Lesson, usual: calendar.Calendar) -> Folded | None:
    if usual.axis is None or (period := usual.period) is None:
        return None
    ticks = ticks_of(trial.variable, usual.axis)
    fold = Fold(usual.axis, period, round(period / usual_step(ticks)))
    if min(fold.slots, np.ptp(ticks) / period) < _FEWEST or np.ptp(ticks) / period > len(ticks):
        return None
    parts = fold.rows(trial.variable)[2]
    if not np.isin(parts, parts[lesson.sample.index[usual.axis]]).all():
        return None  # no hidden cell could show that it knows nothing of a slot without cells
    fit = fold.fitter(trial).explore(key := f"{trial.key}/{NAME}").fit
    return Folded(fold, fold.rows(trial.variable)[0], fit, key) if fit.atoms else None

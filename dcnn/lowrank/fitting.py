"""Fit some variables together: on the lower rungs with cells hidden, and at last on all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.options import MOST_ATOMS, Options
from dcnn.core.problem import Problem
from dcnn.core.records import Array, record
from dcnn.core.stop import Stop
from dcnn.data.training import TrainingSet
from dcnn.engine.driver import Driver
from dcnn.engine.job import Job
from dcnn.engine.progress import Watcher
from dcnn.engine.scheduler import InProcess
from dcnn.lowrank.frank_wolfe import EXACT, ROUGH, SETTLED, ConvexState, Effort, FrankWolfe
from dcnn.lowrank.growth import Grown, Growth
from dcnn.lowrank.likelihoods import heavy_tailed, working_set
from dcnn.lowrank.norms import Norm
from dcnn.lowrank.path import Path
from dcnn.lowrank.posterior import hopeful, with_posterior
from dcnn.lowrank.relearning import relearnt
from dcnn.lowrank.sharding import Sharded
from dcnn.lowrank.textbook import Textbook
from dcnn.lowrank.validation import Validation
from dcnn.lowrank.weights import Iterate

_WORK_PER_PASS = 6e8  # multiply-adds that the default limit of atoms aims at
_DEFAULT_ATOMS = (32, 64)  # at least and at most
_ROW_MEMORY = 2**30  # bytes for one copy of every row's packed matrix
_CELL_BYTES, _ROW_BYTES = 40, 30  # of a fit under way; the latter per square of its atoms
_SWEEPS = (3, 30)  # at least and at most, for a fit to settle
_WORK_TO_SETTLE = 2e9  # multiply-adds per dimension
_POWER = 0.5  # of the validation errors, for all but the convex fit on its own


def most_atoms(problem: Problem, options: Options, observed: float) -> int:
    """A pass costs the square of the atoms, in time per cell and in memory per row."""
    if options.rank is not None:
        return options.rank
    affordable = np.clip(sqrt(2 * _WORK_PER_PASS / observed), *_DEFAULT_ATOMS)
    wanted = affordable if options.radius is None else MOST_ATOMS
    # An array is a sum of no more atoms than it has fibres along its longest axis.
    fibres = sum(variable.size // max(variable.shape) for variable in problem.variables)
    wanted = min(wanted, fibres) if options.radius is None else wanted
    return max(int(min(wanted, sqrt(_ROW_MEMORY / 4 / sum(problem.lengths.values())))), 1)


def work_of_a_pass(cells: float, atoms: int) -> float:
    """In multiply-adds. Reading a cell costs as much as 8 more atoms would."""
    return cells * (atoms + 8) ** 2 / 2


@record
class Ending:
    """How a fit stopped."""

    stop: Stop | None  # why it took no more atoms; None if it was never meant to
    is_settled: bool = True
    doubted: tuple[str, ...] = ()  # the variables of which the likelihood weighed cells down
    trace: tuple[tuple[float, float], ...] = ()  # of a convex fit: passes and objective


@dataclass(frozen=True)
class Fitter:
    """Fits the variables of `data`. Each fit's states are kept under its own `key`."""

    job: Job
    data: TrainingSet
    validation: Validation | None  # the last rung has none

    def only(self, names: Sequence[str]) -> Fitter:
        return replace(self, data=self.data.only(names))

    @property
    def atom_limit(self) -> int:
        return most_atoms(self.job.problem, self.job.options, self.data.observed.sum())

    @property
    def is_portable(self) -> bool:
        """Whether a fit can run whole on a worker: the driver holds its cells, and they and the
        state of its rows fit beside the worker's other tasks."""
        engine, rows = self.job.engine, sum(self.data.problem.lengths.values())
        need = (
            _CELL_BYTES * self.data.observed.sum() + _ROW_BYTES * rows * (self.atom_limit + 2) ** 2
        )
        return self.data.engine is not engine and need < engine.cache_bytes / engine.threads

    def detached(self, has_cells: bool = True) -> Fitter:
        """For a task, in which it makes its own passes and keeps its own states."""
        job = Job(self.job.problem, self.job.options, InProcess(threads=1), Driver(Watcher()))
        parts = (own if has_cells else replace(own, bundles=[]) for own in self.data.parts)
        data = replace(self.data, engine=job.engine, driver=job.driver, parts=tuple(parts))
        return Fitter(job, data, self.validation)

    def glimpse(self, key: str) -> Grown:
        """From nothing, the atoms that stand above the noise. Some data have no others."""
        assert self.validation is not None
        grown = replace(self._growth(key, 0), is_strict=True, is_shown=True).run(self._nothing())
        return replace(grown, fit=relearnt(self.data, self.validation, grown.fit))

    def explore(self, key: str, attempt: int = 0, is_shown: bool = False) -> Grown:
        """From the convex fit, which sorts out atoms of every strength better."""
        assert self.validation is not None
        data = working_set(self.data, self._nothing(), heavy_tailed)
        validation = replace(self.validation, power=_POWER)
        fit = Fitter(self.job, data, validation).convex(f"{key}/convex", attempt).fit
        start = with_posterior(fit, validation.errors(fit))
        start = hopeful(start, data.observed)
        return replace(self._growth(key, fit.atoms, attempt), is_shown=is_shown).run(start)

    def extend(self, key: str, start: Fit) -> Grown:
        """On the last rung, where the oracle has the last word, unless the rows are in shards."""
        if self.data.cut and self.data.cut.dim in start.factors:
            return replace(self.settle(key, start), stop=Stop.CONVERGED)
        return replace(self._growth(key, start.atoms), is_strict=True).run(start)

    def settle(self, key: str, start: Fit) -> Grown:
        if (cut := self.data.cut) and cut.dim in start.factors:
            return Sharded(key, self.data, cut.dim).settle(start)
        return self._growth(key, start.atoms).settle(start, has_new_cells=self.validation is None)

    def is_no_worse(self, first: Grown, second: Grown) -> bool:
        assert self.validation is not None
        return (first.error or 1) <= (second.error or 1) * (1 + self.validation.slack(first.fit))

    def _nothing(self) -> Fit:
        return with_posterior(Fit.empty(self.data.problem), np.ones(len(self.data.parts)))

    def _growth(self, key: str, atoms: int, attempt: int = 0) -> Growth:
        affordable = _WORK_TO_SETTLE / work_of_a_pass(self.data.observed.sum(), atoms)
        validation = self.validation and replace(self.validation, power=_POWER)
        seed = (self.job.options.seed, attempt, int(self.data.observed.sum()))
        return Growth(
            key,
            self.data,
            heavy_tailed,
            self.atom_limit,
            int(np.clip(affordable, *_SWEEPS)),
            seed,
            validation,
        )

    def convex(self, key: str, attempt: int = 0) -> ConvexState:
        """At the user's radii, or else at the best point of a path."""
        options, data, loop = self.job.options, self.data, self.job.driver.loop
        if options.radius is not None:
            norm = Norm.given(options.norm, options.radius, data.problem.names)
            zero, solver = Iterate.zero(Fit.empty(data.problem), norm, False), self._solver(EXACT)
            return loop(key, partial(solver.start, zero, norm), solver.step)
        assert self.validation is not None
        path = Path(
            replace(self._solver(ROUGH), seed=options.seed + 7919 * attempt),
            self.validation,
            options.norm,
        )
        end = loop(key, path.start, path.step)
        return ConvexState(
            end.best.iterate, end.best.norm, end.steps, end.stop, (), end.best.errors
        )

    def convex_again(self, key: str, before: ConvexState, cells: Array) -> ConvexState:
        """The same problem as on so many `cells`, now on these."""
        if self.job.options.radius is not None:  # from nothing, so that the trace is of one problem
            return self.convex(key)
        norm, solver = before.norm, replace(self._solver(SETTLED), least_noise=before.errors)
        if not norm.is_bounded:  # the noise that a price holds back grows as the root of the cells
            norm = norm.grown(np.sqrt(cells / self.data.observed))
        end = self.job.driver.loop(key, partial(solver.start, before.iterate, norm), solver.step)
        return replace(end, stop=before.stop, trace=())

    def _solver(self, effort: Effort) -> FrankWolfe:
        options = self.job.options
        if options.textbook_steps is not None:
            effort = replace(EXACT, steps=options.textbook_steps, tolerance=-1)
            return Textbook(self.data, self.atom_limit, effort, options.seed)
        skips_noise = options.norm == "auto" and options.radius is None
        return FrankWolfe(self.data, self.atom_limit, effort, options.seed, skips_noise)

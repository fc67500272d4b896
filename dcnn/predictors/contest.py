"""Learners come after the other predictors. They cost more, so they go on only while they gain."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.records import Array
from dcnn.engine.scheduler import Graph, run_each, shared
from dcnn.predictors.protocol import Lesson, Predictor, Trial, beliefs_at

LEAST_GAIN = 0.01  # of the squared error
_CHOICES = 2  # that the tests themselves make for a learner: its weight and its size
_BULK = 0.995  # of the errors. Larger ones count as that, or a few bad readings would decide


@dataclass(frozen=True)
class Contest:
    """What a learner has to beat. Its tasks get a copy."""

    lesson: Lesson
    cells: Cells  # the hidden ones that may choose
    evidence: float  # as how many independent tests they count
    means: list[Array] = field(default_factory=list)  # of the blend and each predictor so far

    def mean_of(self, predictor: Predictor) -> Array:
        return beliefs_at(predictor, self.lesson, self.cells.index).mean

    def gain(self, means: Sequence[Array]) -> float:
        """The share of the squared error that these would take off, beyond what chance would."""
        from scipy.optimize import nnls  # slow to import

        def errors(members: Sequence[Array], weights: Array) -> Array:
            design, truth = np.array(members, float).T, self.cells.values
            return design @ nnls(design * weights[:, None], truth * weights)[0] - truth

        sizes = np.abs(errors(self.means, np.ones(len(self.cells)))) + 1e-30
        weights = np.minimum(np.quantile(sizes, _BULK) / sizes, 1)
        before, after = (
            np.sum((weights * errors(own, weights)) ** 2) + 1e-30
            for own in (self.means, [*self.means, *means])
        )
        return float(1 - after / before) - _CHOICES / self.evidence


@dataclass(frozen=True)
class Arena:
    """The driver's side of a contest."""

    trial: Trial
    contest: Contest
    predictors: Mapping[str, Predictor]  # so far, by name

    def run(self, step: str, calls: Sequence[Callable[[Contest], Any]]) -> list[Any]:
        return side_by_side(self.trial, step, calls, replace(self.contest, means=[]))


def side_by_side[T](
    trial: Trial, step: str, calls: Sequence[Callable[[T], Any]], given: T
) -> list[Any]:
    """Each call's result for `given`, as a task. A run that is resumed does not repeat them."""

    def run() -> list[Any]:
        graph: Graph = {}
        own = shared(graph, "lesson", given).ref()
        return run_each(job.engine, "learner", [(call, own) for call in calls], graph)

    job = trial.fitter.job
    return job.driver.once(f"{trial.key}/{step}", run)


# It yields named predictors. Each has joined the contest by the time it goes on.
Learner = Callable[[Arena], Iterator[tuple[str, Predictor]]]

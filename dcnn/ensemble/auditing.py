"""How well an ensemble does, from the hidden cells that chose nothing."""

from functools import partial

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.records import Array, record
from dcnn.data.slices import Slices
from dcnn.engine.job import Job
from dcnn.engine.scheduler import literal, run_each
from dcnn.ensemble.ensemble import Ensemble, errors_of
from dcnn.ensemble.exam import Exam
from dcnn.kernels.blocks import places_of
from dcnn.predictors.protocol import Belief, Scene, scenes


@record
class Audit:
    """Each array has an entry per cell."""

    cells: Cells
    errors: Array
    deviations: Array
    weights: Array  # with which they stand for the real gaps
    # The real gaps' error bars over theirs. No weights can make up for gaps that are too large
    # to be copied, or for the neighbours that hiding took away.
    stretch: Array
    shares: dict[str, Array]  # per predictor, its weight

    def select(self, which: Array) -> "Audit":
        errors, deviations, weights, stretch = (
            own[which] for own in (self.errors, self.deviations, self.weights, self.stretch)
        )
        shares = {name: own[which] for name, own in self.shares.items()}
        return Audit(self.cells.select(which), errors, deviations, weights, stretch, shares)


def audit(
    job: Job, exam: Exam, ensemble: Ensemble, said: Belief, shares: dict[str, Array]
) -> Audit:
    """`said` and `shares` are of all scored cells."""
    holdout, variable = exam.subject.holdout, ensemble.variable
    which = places_of(holdout.is_audit)
    cells, weights, deviations = (
        holdout.cells.select(which),
        exam.weights(which),
        said.deviation[which],
    )
    mean = ensemble.limits.dried(Scene(variable, cells.index), said.mean[which])
    errors, stretch = errors_of(variable, mean, cells.values, cells.index), np.ones(len(cells))
    if len(cells) and exam.gaps.size and exam.support and exam.support.has_roughness:
        calls = [
            (_deviations, literal(ensemble), literal(own))
            for _, own in scenes(variable, exam.subject.seen, exam.gaps)
        ]
        found = job.driver.once(
            f"audit/{job.number(variable)}", partial(run_each, job.engine, "audit", calls)
        )
        hidden, real = (
            Slices.along(own, variable.quantity_axes) for own in (cells, Cells.joined(found))
        )
        unit = hidden.mean(deviations) + np.finfo(float).tiny  # squares might overflow
        here = hidden.total(weights * (deviations / hidden.spread(unit)) ** 2) / np.maximum(
            hidden.total(weights), 1e-9
        )
        there = real.mean(
            (real.cells.values / real.spread(np.where(hidden.counts, unit, np.inf))) ** 2
        )
        stretch = np.sqrt(hidden.spread(np.where(there * here > 0, there / (here + 1e-300), 1)))
    return Audit(
        cells,
        errors,
        deviations,
        weights,
        stretch,
        {name: own[which] for name, own in shares.items()},
    )


def _deviations(ensemble: Ensemble, scene: Scene) -> Cells:
    return Cells(scene.index, ensemble.fill(scene).deviation, scene.variable.shape)

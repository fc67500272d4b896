"""How well an ensemble does, from the hidden cells that chose nothing."""

from dataclasses import replace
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

    def select(self, which: Array) -> Audit:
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
    cells, weights = holdout.cells.select(which), exam.weights(which)
    mean = ensemble.limits.dried(Scene(variable, cells.index), said.mean[which])
    errors = errors_of(variable, mean, cells.values, cells.index)
    shares = {name: own[which] for name, own in shares.items()}
    found = Audit(cells, errors, said.deviation[which], weights, np.ones(len(cells)), shares)
    if not (len(cells) and len(exam.subject.gaps) and exam.support and exam.support.has_roughness):
        return found
    gaps = scenes(variable, exam.subject.seen, exam.subject.gaps.index)
    calls = [(_deviations, literal(ensemble), literal(scene)) for _, scene in gaps]
    fill = partial(run_each, job.engine, "audit", calls)
    bars = Cells.joined(job.driver.once(f"audit/{job.number(variable)}", fill))
    return replace(found, stretch=_stretch(found, bars, variable.quantity_axes))


def _stretch(found: Audit, bars: Cells, axes: list[int]) -> Array:
    """The squared error grows with the real gaps' squared `bars`, but by no more than they do."""
    hidden, real = Slices.along(found.cells, axes), Slices.along(bars, axes)
    unit = hidden.mean(found.deviations) + np.finfo(float).tiny  # squares might overflow
    here, missed = (
        hidden.total(found.weights * (own / hidden.spread(unit)) ** 2)
        / np.maximum(hidden.total(found.weights), 1e-9)
        for own in (found.deviations, found.errors)
    )
    there = real.mean((bars.values / real.spread(np.where(hidden.counts, unit, np.inf))) ** 2)
    growth = (there - here) / (np.maximum(here, missed) + 1e-300)
    return np.sqrt(hidden.spread(np.where(there * here > 0, 1 + growth, 1)))


def _deviations(ensemble: Ensemble, scene: Scene) -> Cells:
    return Cells(scene.index, ensemble.fill(scene).deviation, scene.variable.shape)

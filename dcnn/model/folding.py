"""Fold-in: a model on new rows, which are learnt from their data while all else is held fixed."""

from dataclasses import replace
from functools import partial

import numpy as np

from dcnn.core.cells import Cells, along
from dcnn.core.moving import Move
from dcnn.core.options import Options
from dcnn.core.problem import Problem, Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling, warp
from dcnn.data.preparing import Prepared, surveyed
from dcnn.data.slices import Slices
from dcnn.data.sources import Dense, Listed
from dcnn.data.training import TrainingSet
from dcnn.data.units import tamed
from dcnn.engine.driver import Driver
from dcnn.engine.job import Job
from dcnn.engine.progress import Watcher
from dcnn.engine.scheduler import InProcess
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.limits import Limits
from dcnn.ensemble.study import BRANCHES, of_branch
from dcnn.lowrank.fitting import Fitter
from dcnn.model.fitted import Fitted
from dcnn.predictors.protocol import Lesson, Predictor, Trial

_FEWEST_CELLS = 5  # from which a new slice takes its own scale


def folded_in(
    model: Fitted, move: Move, sources: dict[str, Dense | Listed], options: Options
) -> tuple[dict[str, Ensemble], dict[str, tuple[Array, Array]]]:
    """The ensembles on the data's rows, and tables of the observed and the existing cells."""
    ensembles = [_unlimited(model, own.moved(move)) for own in model.ensembles.values()]
    problem = Problem(tuple(own.variable for own in ensembles))
    job = Job(problem, options, InProcess(), Driver(Watcher()))
    items = [
        surveyed(job, v, sources.get(v.name) or _nothing(v), v.name) for v in problem.variables
    ]
    is_new = {dim: np.asarray(move.old_rows(dim, n)) < 0 for dim, n in problem.lengths.items()}
    ensembles = [_adapted(own, item, is_new) for own, item in zip(ensembles, items)]
    for branch in (b for b in BRANCHES if any(b in own.branches for own in ensembles)):
        scalings = [
            of_branch({b: own.scaling for b, own in e.branches.items()}, branch) for e in ensembles
        ]
        views = [
            (
                i.cells
                if s.is_known
                else surveyed(job, i.variable, _nothing(i.variable), "").cells,
                s,
                None,
            )
            for i, s in zip(items, scalings)
        ]
        fitter = Fitter(job, TrainingSet.load(job.engine, views, job.driver), None)
        for v, (item, scaling) in enumerate(zip(items, scalings)):
            trial = Trial(branch, item.variable, fitter, partial(_lesson, item, scaling))
            ensembles[v] = ensembles[v].with_predictors(partial(_folded, trial, is_new))
    counts = {item.variable.name: (item.survey.observed, item.existing) for item in items}
    return dict(zip(problem.names, ensembles)), counts


def _folded(trial: Trial, is_new: dict[str, Array], branch: str, predictor: Predictor) -> Predictor:
    return predictor.folded_in(trial, is_new) if branch == trial.key else predictor


def _lesson(item: Prepared, scaling: Scaling) -> Lesson:
    return Lesson(item.variable, [], scaling.scaled(item.lesson()), ())


def _nothing(variable: Variable) -> Listed:
    return Listed(Cells(np.zeros((variable.order, 0), np.int32), np.zeros(0), variable.shape))


def _unlimited(model: Fitted, ensemble: Ensemble) -> Ensemble:
    """Without what limited the fills of the old data alone."""
    variable = ensemble.variable
    domain = None if model.is_table(variable.name) else variable.domain
    return replace(
        ensemble, variable=replace(variable, domain=domain, infers_domain=False, max_gaps=())
    )


def _adapted(ensemble: Ensemble, item: Prepared, is_new: dict[str, Array]) -> Ensemble:
    """With the units of new slices from their data, and limits that those do not break."""
    survey, old, variable = item.survey, ensemble.limits, item.variable
    if not item.cells.observed:  # then only the other variables can place its rows
        has_others = len(ensemble.joint.fit.weights) > 1
        return ensemble.with_predictors(_if_coupled) if has_others else ensemble
    new = Limits.of(variable, survey, survey.least.shape)
    lowest = np.where(survey.least < old.lowest, new.lowest, old.lowest)
    highest = np.where(survey.most > old.highest, new.highest, old.highest)
    branches = {
        name: replace(own, scaling=_rescaled(own.scaling, variable, survey.sample, is_new))
        for name, own in ensemble.branches.items()
    }
    return replace(ensemble, branches=branches, limits=replace(old, lowest=lowest, highest=highest))


def _if_coupled(branch: str, predictor: Predictor) -> Predictor | None:
    return predictor if any(len(fit.weights) > 1 for fit in predictor.fits) else None


def _rescaled(
    scaling: Scaling, variable: Variable, cells: Cells, is_new: dict[str, Array]
) -> Scaling:
    slices, is_own = Slices(cells, scaling.scale.shape), np.zeros(1, bool)
    for axis, dim in enumerate(variable.dims):
        if slices.shape[axis] > 1:
            is_own = is_own | along(is_new[dim], axis, variable.order)
    warped = tamed(
        slices, warp(cells.values, slices.spread(scaling.kind), slices.spread(scaling.knob))
    )
    centre, scale, _ = slices.standardise(warped)
    is_own = is_own & (slices.counts >= _FEWEST_CELLS) & (scale > 0)
    return replace(
        scaling,
        centre=np.where(is_own, centre, scaling.centre),
        scale=np.where(is_own, scale, scaling.scale),
        ceiling=np.maximum(scaling.ceiling, slices.most(warped) + 1),
    )

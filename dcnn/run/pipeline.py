"""The order of the stages, from sources to a filler for each variable."""

from dataclasses import dataclass, replace
from typing import Any

from dcnn.core.errors import InputError
from dcnn.core.fit import Fit
from dcnn.core.problem import Problem
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling
from dcnn.core.stop import Stop
from dcnn.engine.graphs import Source
from dcnn.kernels.filler import Filler
from dcnn.kernels.warming import announcing_compilation
from dcnn.run.choosing import GLANCE, PLAIN, WARPED, View, gather_opinions, study_view
from dcnn.run.excerpts import Excerpt
from dcnn.run.fitting import Fitter
from dcnn.run.job import Job
from dcnn.run.plan import check_rows, most_atoms
from dcnn.run.preparing import Prepared, at_a_glance, prepare, sampled
from dcnn.run.refitting import refit
from dcnn.solve import units
from dcnn.solve.blend import Opinion, build_filler


@dataclass(frozen=True)
class Outcome:
    """One variable's filler, and what it said of the validation cells before it saw them."""

    prepared: Prepared
    filler: Filler
    mean: Array
    deviation: Array


@dataclass(frozen=True)
class Solution:
    outcomes: dict[str, Outcome]  # no entry for a variable without an observed value
    main: Fit  # the fit of all variables together
    scalings: dict[str, Scaling]  # under which `main` was made
    stop: Stop
    extras: dict[str, Any]  # for the summary


def solve(job: Job, sources: dict[str, Source]) -> Solution:
    with announcing_compilation(job.driver.watcher.note):
        return _solve(job, sources)


def _solve(job: Job, sources: dict[str, Source]) -> Solution:
    job.driver.enter("stage", 0, 0.1)
    items = _prepare_all(job, sources)
    problem = Problem(tuple(item.variable for item in items))
    scalings, limits = {}, {}
    for item in items:
        variable, survey = item.variable, item.survey
        if job.options.radius is None:
            slices = units.unit_slices(problem, variable, survey.glance)
            may_warp = job.options.runs("bayes")
            scalings[variable.name] = units.scalings(variable, slices, survey, may_warp)
        else:
            slices = units.Slices.along(survey.glance, [])
            scalings[variable.name] = [units.unscaled(variable, survey)]
        limits[variable.name] = units.limits(variable, slices, survey)

    excerpt = Excerpt.of(items) if job.may_glance else None
    if excerpt is None:
        check_rows(problem, most_atoms(problem, job.options, sum(i.staged.observed for i in items)))
    studied = excerpt.prepared(job) if excerpt else items
    views, verdicts = zip(*_study(job, studied, scalings))
    outcomes = {}
    for name, item in zip(problem.names, studied):
        opinions = [verdict[name] for verdict in verdicts if name in verdict]
        filler, *said = build_filler(item.variable, item.holdout, limits[name], opinions)
        if excerpt:
            item, filler = excerpt.whole_item(item), excerpt.whole_filler(filler)
        outcomes[name] = Outcome(item, filler, *said)
    job.driver.enter("final fit", 0.8, 0.9)
    return _finish(job, list(views), outcomes, excerpt)


def _prepare_all(job: Job, sources: dict[str, Source]) -> list[Prepared]:
    items = []
    for variable in job.problem.variables:
        if item := prepare(job, variable, sources[variable.name]):
            items.append(item)
        else:
            job.note(f"{variable.name} has no observed value, so it passes through unchanged.")
    if not items:
        raise InputError("No variable has an observed value, so there is nothing to learn from.")
    return items


def _study(
    job: Job, items: list[Prepared], scalings: dict[str, list[Scaling]]
) -> list[tuple[View, dict[str, Opinion]]]:
    """The plain view and, if any variable has a second scaling worth trying, the warped one."""
    first = {name: own[0] for name, own in scalings.items()}
    view, fitter, items = _plain_view(job, items, first)
    warped = [
        item
        for item in items
        if len(scalings[item.variable.name]) > 1
        and (item.variable.name not in view.clean or item.variable.turn is not None)
    ]
    views = [(view, gather_opinions(view, fitter, items, (0.3, 0.5 if warped else 0.8)))]
    del fitter  # and with it, its blocks
    if warped:
        second = {name: own[-1] for name, own in scalings.items()}
        view, fitter = study_view(job, WARPED, items, second, (0.5, 0.6), view)
        views.append((view, gather_opinions(view, fitter, warped, (0.6, 0.8))))
    return views


def _plain_view(
    job: Job, items: list[Prepared], scalings: dict[str, Scaling]
) -> tuple[View, Fitter, list[Prepared]]:
    """Exactly low-rank data show all their atoms at a glance, so that is tried first."""
    glanced = [at_a_glance(job, item) for item in items]
    thinned = {item.variable.name for item in glanced if item.sample is not item.staged}
    if thinned and job.may_glance:
        view, fitter = study_view(job, GLANCE, glanced, scalings, (0.1, 0.15))
        if thinned <= view.clean:
            return view, fitter, glanced
    items = [sampled(job, item) for item in items]
    return *study_view(job, PLAIN, items, scalings, (0.15, 0.3)), items


def _finish(
    job: Job, views: list[View], outcomes: dict[str, Outcome], excerpt: Excerpt | None
) -> Solution:
    used = {key: fit for outcome in outcomes.values() for key, fit in outcome.filler.fits.items()}
    # The atoms that users see are the plain view's, unless no variable kept that view.
    leading = views[0] if any(not key.startswith(f"{WARPED}/") for key in used) else views[-1]
    used.update([leading.main])
    items = [outcome.prepared for outcome in outcomes.values()]
    check_rows(job.problem, max(fit.atoms for fit in used.values()))
    final: dict[str, Fit] = {}
    ends = {}
    for view in views:
        if own := {key: fit for key, fit in used.items() if key.startswith(f"{view.name}/")}:
            ends[view.name] = refit(job, items, view, own, excerpt)
            final |= ends[view.name].fits
    for name, outcome in outcomes.items():
        outcomes[name] = replace(outcome, filler=outcome.filler.with_fits(final))
    end = ends[leading.name]
    extras = {"trace": [list(point) for point in end.trace]} if end.trace else {}
    stop = Stop(end.stop or Stop.STEP_LIMIT)
    return Solution(outcomes, final[leading.main[0]], leading.scalings, stop, extras)

"""Give the validation cells, and the cells outside the sample, back to the chosen fits."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.core.stop import Stop
from dcnn.passes.training import TrainingSet
from dcnn.run.choosing import View, training_set
from dcnn.run.excerpts import Excerpt
from dcnn.run.fitting import frank_wolfe
from dcnn.run.job import Job
from dcnn.run.preparing import Prepared
from dcnn.solve.bayes import Bayes, BayesState
from dcnn.solve.frank_wolfe import FROM_SAMPLE, SETTLED, ConvexState
from dcnn.solve.weights import Iterate

_SWEEPS = (2, 30)  # at least and at most
_CLEAN_SWEEPS = 6  # a lone fit may go on until it has settled, which is mostly after one
_WORK = 2e8  # multiply-adds to spend on the further sweeps of one fit


@dataclass(frozen=True)
class Refitted:
    fits: dict[str, Fit]
    stop: Stop | None  # of the convex fit
    trace: tuple[tuple[float, float], ...] = ()


def refit(
    job: Job, items: list[Prepared], view: View, fits: dict[str, Fit], excerpt: Excerpt | None
) -> Refitted:
    data = training_set(job, items, view.scalings, is_final=True)
    shares = view.cells / data.observed
    if not job.options.runs("bayes"):
        state = _solve_again(job, data, view, shares)
        if job.options.radius is None:
            return Refitted(dict.fromkeys(fits, state.fit), view.convex.stop)
        return Refitted(dict.fromkeys(fits, state.fit), state.stop, state.trace)
    refitted = {}
    for key, fit in fits.items():
        if fit.posterior is None:
            refitted[key] = _solve_again(job, data, view, shares).fit
            continue
        own = data.only(fit.problem.names)
        affordable = _WORK / (own.observed.sum() * (fit.atoms + 8) ** 2 / 2)
        is_clean = key == view.main[0] and bool(view.clean)
        sweeps = int(np.clip(affordable, _CLEAN_SWEEPS if is_clean else _SWEEPS[0], _SWEEPS[1]))
        step = Bayes(
            own, sweeps, is_clean, is_final=True, first=excerpt.dim if excerpt else None
        ).step
        refitted[key] = job.driver.loop(f"{key}/final", partial(_start, fit, excerpt), step).fit
    return Refitted(refitted, view.convex.stop)


def _start(fit: Fit, excerpt: Excerpt | None) -> BayesState:
    return BayesState(excerpt.whole_fit(fit) if excerpt else fit)


def _solve_again(job: Job, data: TrainingSet, view: View, shares: Array) -> ConvexState:
    iterate, norm = view.convex.iterate, view.convex.norm
    if job.options.radius is not None:  # from nothing, so that the trace is that of one problem
        iterate = Iterate.zero(Fit.empty(data.problem), norm, has_offsets=False)
    elif not norm.is_bounded:  # the noise that the price holds back grows as the root of the cells
        norm = norm.grown(np.sqrt(shares))
    solver = frank_wolfe(job, data, SETTLED if shares.min() == 1 else FROM_SAMPLE)
    solver = replace(solver, noise=view.convex.noise)
    start = partial(solver.start, iterate, norm)
    return job.driver.loop(f"{view.name}/convex/final", start, solver.step)

"""Tune a baseline as dcnn tunes itself: choose on validation cells, then refit with them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import xarray as xr

from pipelines.paper.cases import Case, Estimate, mse
from pipelines.paper.factorisation import Factorisation, Factors
from pipelines.paper.trace_norms import Norm, Solution, TraceNormProblem

RANKS = (2, 5, 10, 20)
_RIDGES = 100 / 3.0 ** np.arange(8)  # for data of about unit size
_STRENGTHS = 1.5 ** -np.arange(1, 20)  # of the strength that gives zero
_ROUGH, _FINE = 3e-3, 1e-4  # tolerances of a point on the path and of the refit
_PATIENCE = 2
_WORTHWHILE = 0.002  # relative fall in validation error that keeps a path going


@dataclass(frozen=True)
class Candidate:
    estimate: Estimate
    refit: Callable[[xr.Dataset], Estimate]  # the same setting, on more cells


Paths = Callable[[xr.Dataset], Iterable[Iterator[Candidate]]]  # each from strong to weak penalty


def trace_norm_paths(norm: Norm, training: xr.Dataset) -> list[Iterator[Candidate]]:
    def problem_of(data: xr.Dataset) -> TraceNormProblem:
        return TraceNormProblem([array.values for array in data.values()], norm)

    def refit(strength: float, start: Solution, data: xr.Dataset) -> Estimate:
        # The strength must cover the noise's spectral norm, which grows as the sample's root.
        growth = (
            float(data.count().to_dataarray().sum() / training.count().to_dataarray().sum()) ** 0.5
        )
        return dict(zip(data, problem_of(data).solve(strength * growth, start, _FINE).completed))

    def path() -> Iterator[Candidate]:
        problem = problem_of(training)
        solution = problem.zero()
        for strength in (problem.ceiling * _STRENGTHS).tolist():
            solution = problem.solve(strength, solution, _ROUGH)
            estimate = dict(zip(training, solution.completed))
            yield Candidate(estimate, partial(refit, strength, solution))

    return [path()]


def factorisation_paths(training: xr.Dataset) -> list[Iterator[Candidate]]:
    """Each point starts afresh: a component that a strong ridge has killed never returns."""
    problem, random = Factorisation(training), np.random.default_rng(0)

    def refit(ridge: float, start: Factors, data: xr.Dataset) -> Estimate:
        return problem.estimate(Factorisation(data).solve(start, ridge, 1e-4))

    def path(rank: int) -> Iterator[Candidate]:
        for ridge in _RIDGES.tolist():
            factors = problem.solve(problem.start(rank, random), ridge)
            yield Candidate(problem.estimate(factors), partial(refit, ridge, factors))

    return [path(rank) for rank in RANKS]


def tuned(paths: Paths, case: Case, names: Iterable[str]) -> Estimate:
    """Each variable of `names` gets the scaling and the setting that suit it best."""
    names, entries = [name for name in names if name in case.data], []
    for scales in _scalings(case.training):
        scaled = Case(case.data / scales, case.draws, case.fraction)
        for path in paths(scaled.training):
            for errors, candidate in _followed(path, scaled, names):
                errors = {name: errors[name] * float(scales[name]) ** 2 for name in names}
                entries.append((errors, cache(partial(candidate.refit, scaled.known)), scales))
    estimate = {}
    for name in names:
        _, refit, scales = min(entries, key=lambda entry: entry[0][name])
        estimate[name] = refit()[name] * float(scales[name])
    return estimate


def _scalings(training: xr.Dataset) -> list[xr.Dataset]:
    """One scale for all variables, as in the paper, and one for each, as in dcnn."""
    own = (training**2).mean() ** 0.5
    common = xr.ones_like(own) * next(iter(own.values()))
    return [common, own] if len(own) > 1 else [own]


def _followed(
    path: Iterator[Candidate], case: Case, names: list[str]
) -> Iterator[tuple[dict[str, float], Candidate]]:
    """The path's points with their validation errors, until no variable gains any more."""
    training, validation = case.training, case.validation
    untouched = mse(dict.fromkeys(names, np.zeros(())), training)
    best, idle = dict.fromkeys(names, np.inf), 0
    for candidate in path:
        estimate = {name: candidate.estimate[name] for name in names}
        errors, losses = mse(estimate, validation), mse(estimate, training)
        yield errors, candidate
        gains = any(errors[name] < (1 - _WORTHWHILE) * best[name] for name in names)
        is_early = any(losses[name] > 0.5 * untouched[name] for name in names)
        idle = 0 if gains or is_early else idle + 1
        best = {name: min(best[name], errors[name]) for name in names}
        if idle >= _PATIENCE:
            return

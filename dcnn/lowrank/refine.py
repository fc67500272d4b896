"""Refinement: alternating least squares on all atoms, which then get their weights anew."""

from dataclasses import replace

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.problem import Problem
from dcnn.core.records import Array
from dcnn.data.training import Moments, Round, TrainingSet
from dcnn.kernels import packed
from dcnn.lowrank.norms import Norm
from dcnn.lowrank.weights import Iterate, Quadratic, reweigh

_LEAST_DAMPING = 1e-4


def one_round(problem: Problem) -> Round:
    """Each variable under its shortest dimension, for a pass that needs no rows."""
    round_: Round = {}
    for v, variable in enumerate(problem.variables):
        round_.setdefault(variable.dims[int(np.argmin(variable.shape))], []).append(v)
    return round_


def quadratics_of(data: TrainingSet, fit: Fit) -> list[Quadratic]:
    round_ = one_round(fit.problem)
    moments = data.moments(round_, fit)
    rows = {v: fit.factors[dim] for dim, users in round_.items() for v in users}
    return [Quadratic.of(moments[v], rows[v]) for v in sorted(rows)]


def settle(data: TrainingSet, iterate: Iterate, norm: Norm) -> Iterate:
    """One pass: the best weights for the atoms as they are."""
    return reweigh(iterate, norm, quadratics_of(data, iterate.fit))


def refine(
    data: TrainingSet, iterate: Iterate, norm: Norm, sweeps: int, tolerance: float
) -> Iterate:
    """Sweep while the objective falls by `tolerance`. A sweep that raises it is redone, damped."""
    damping = _LEAST_DAMPING
    for _ in range(sweeps if iterate.fit.atoms else 0):
        trial = _sweep(data, iterate, norm, damping)
        gain = iterate.objective - trial.objective
        if gain > 0:
            iterate = trial
        if abs(gain) <= tolerance * iterate.objective or not iterate.fit.atoms:
            break
        damping = max(damping / 3, _LEAST_DAMPING) if gain > 0 else max(damping * 10, 0.01)
    return iterate


def row_system(moments: Moments, weights: Array, seconds: Array) -> tuple[Array, Array]:
    """Each row's normal equations for its atoms: a packed matrix and a right-hand side.

    The offset's entry in a row is fixed at 1, so its cross terms move to the right.
    """
    atoms = len(weights) - 1
    gram = moments.gram * seconds
    return gram, moments.cross[:, :-1] * weights[:-1] - gram[:, packed.length(atoms) : -1]


def _sweep(data: TrainingSet, iterate: Iterate, norm: Norm, damping: float) -> Iterate:
    """An atom's cost is bounded by a ridge on each of its vectors, with the pulls as strengths."""
    fit = replace(
        iterate.fit, factors=dict(iterate.fit.factors), weights=iterate.fit.weights.copy()
    )
    pulls = iterate.pulls.copy()
    latest: dict[int, tuple[Moments, Array]] = {}
    for round_ in fit.problem.rounds():
        moments = data.moments(round_, fit)
        for dim, users in round_.items():
            seconds = packed.outer(fit.weights)
            systems = [row_system(moments[v], fit.weights[v], seconds[v]) for v in users]
            gram, target = (sum(terms[1:], terms[0]) for terms in zip(*systems))
            old = fit.factors[dim][:, :-1]
            drag = damping * packed.diagonal(gram)[:, :-1].mean(axis=0) + 1e-20
            factors = packed.factorise(gram, pulls[users].sum(axis=0) + drag)
            rows = packed.solve(factors, target + drag * old)
            lengths = np.linalg.norm(rows, axis=0)
            rows = np.where(lengths > 0, rows / (lengths + 1e-300), old)
            fit.factors[dim] = np.hstack([rows, np.ones((len(rows), 1))])
            fit.weights[users, :-1] *= lengths
            pulls[users] *= lengths**2
            latest |= {v: (moments[v], fit.factors[dim]) for v in users}
    quadratics = [Quadratic.of(*latest[v]) for v in sorted(latest)]
    return reweigh(replace(iterate, fit=fit), norm, quadratics)

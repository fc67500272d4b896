"""Frank-Wolfe as the paper has it: one atom a step and a line search, with no refinement."""

from dataclasses import dataclass, replace

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.data.training import TrainingSet
from dcnn.lowrank import oracle
from dcnn.lowrank.frank_wolfe import FrankWolfe, with_atoms
from dcnn.lowrank.likelihoods import residuals
from dcnn.lowrank.norms import Norm
from dcnn.lowrank.refine import one_round, quadratics_of
from dcnn.lowrank.weights import Iterate

_STARTS, _SWEEPS, _TOLERANCE = 4, 20, 0.01  # of the oracle


@dataclass(frozen=True)
class Textbook(FrankWolfe):
    def advance(self, iterate: Iterate, norm: Norm, step: int) -> Iterate:
        data, random = self.data, generator(self.seed, "oracle", step)
        left, passes = data.minus(residuals(iterate.fit)), _SWEEPS * len(data.problem.rounds())
        found = oracle.search(left, norm, _STARTS, random, passes, _TOLERANCE)
        balls = range(len(norm.radii))
        best = [int(np.argmax(np.where(found.balls == ball, found.gains, -1))) for ball in balls]
        joined = with_atoms(iterate, found, best)
        here, corner = joined.fit.weights, np.zeros_like(joined.fit.weights)
        new = np.arange(iterate.fit.atoms, joined.fit.atoms)
        corner[:, new] = found.weights[:, best]

        # Along the segment the loss is a parabola, known from its two ends and one slope.
        fall = np.sum(_slopes(left, joined.fit) * (corner - here))
        far = replace(joined.fit, weights=corner).keep(new)
        ends = sum(q.at(w) for q, w in zip(quadratics_of(data, far), far.weights)) / 2
        bend = ends - iterate.objective + fall
        share = float(np.clip(fall / (2 * bend + 1e-300), 0, 1))
        fit = replace(joined.fit, weights=here + share * (corner - here))
        objective = iterate.objective - share * fall + share**2 * bend
        return replace(joined, fit=fit, objective=objective)


def _slopes(residuals: TrainingSet, atoms: Fit) -> Array:
    """(variables, atoms): the residuals, contracted with each of the `atoms`."""
    round_, slopes = one_round(atoms.problem), np.zeros_like(atoms.weights)
    contracted = residuals.correlations(round_, atoms.factors)
    for dim, users in round_.items():
        slopes[users] = [np.sum(contracted[v] * atoms.factors[dim], axis=0) for v in users]
    return slopes

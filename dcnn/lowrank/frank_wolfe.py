"""Frank-Wolfe for one norm and one set of radii: ask the oracle, add atoms, refine, prune."""

from dataclasses import dataclass, replace

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.fit import Fit
from dcnn.core.records import Array, record
from dcnn.core.stop import Stop
from dcnn.data.training import TrainingSet
from dcnn.kernels.lanes import LANES
from dcnn.lowrank import oracle
from dcnn.lowrank.likelihoods import residuals
from dcnn.lowrank.norms import Norm
from dcnn.lowrank.pruning import admission
from dcnn.lowrank.refine import refine, settle
from dcnn.lowrank.weights import Iterate, reweigh


@dataclass(frozen=True)
class Effort:
    """How exactly one step works. Tolerances are relative."""

    oracle_sweeps: int
    oracle_tolerance: float
    margin: float  # by how much an atom's gain must beat its price
    sweeps: int
    tolerance: float
    steps: int


ROUGH = Effort(8, 0.05, 0.05, 4, 5e-3, 1)  # a point on the path, which the next will improve
SETTLED = Effort(10, 0.02, 0.05, 10, 3e-4, 6)  # the point that validation chose
EXACT = Effort(40, 1e-4, 2e-4, 40, 2e-6, 100)  # radii that the user gave


@record
class ConvexState:
    iterate: Iterate
    norm: Norm
    steps: int = 0
    stop: Stop | None = None
    trace: tuple[tuple[float, float], ...] = ()  # passes and objective after each step
    errors: Array | float = 0.0  # per variable, the mean squared error on validation cells

    @property
    def fit(self) -> Fit:
        return self.iterate.fit


@dataclass(frozen=True)
class FrankWolfe:
    data: TrainingSet
    atom_limit: int
    effort: Effort
    seed: int
    skips_noise: bool = False  # it takes no atom that pure noise would give too
    least_noise: Array | float = 0.0  # its variance, which a fit to few cells understates

    def start(self, iterate: Iterate, norm: Norm) -> ConvexState:
        settled = settle(self.data, iterate, norm)
        return ConvexState(settled, norm, trace=((0.0, settled.objective),))

    def step(self, state: ConvexState) -> ConvexState:
        before = self.data.driver.passes
        iterate = self.advance(state.iterate, state.norm, state.steps)
        passes = state.trace[-1][0] + self.data.driver.passes - before
        stop = None
        if (
            state.iterate.objective - iterate.objective
            <= 5 * self.effort.tolerance * iterate.objective
        ):
            stop = Stop.ATOM_LIMIT if iterate.fit.atoms == self.atom_limit else Stop.CONVERGED
        elif state.steps + 1 >= self.effort.steps:
            stop = Stop.STEP_LIMIT
        trace = (*state.trace, (passes, iterate.objective))
        return ConvexState(iterate, state.norm, state.steps + 1, stop, trace=trace)

    def advance(self, iterate: Iterate, norm: Norm, step: int) -> Iterate:
        # Under new radii the oracle would otherwise offer the atoms that the fit has already.
        iterate, effort = reweigh(iterate, norm, iterate.quadratics), self.effort
        if (room := self.atom_limit - iterate.fit.atoms) > 0:
            starts = LANES * (1 + max(iterate.fit.atoms, 2 * len(iterate.losses)) // (LANES + 1))
            random = generator(self.seed, "oracle", step)
            passes = effort.oracle_sweeps * len(iterate.fit.problem.rounds())
            left = self.data.minus(residuals(iterate.fit))
            found = oracle.search(left, norm, starts, random, passes, effort.oracle_tolerance)
            worth = found.gains - (1 + effort.margin) * iterate.prices[found.balls]
            if self.skips_noise:
                noise = np.sqrt(
                    np.maximum(2 * iterate.losses / self.data.observed, self.least_noise)
                )
                least = admission(iterate.fit, self.data.observed / (noise**2 + 1e-30))
                floors = least * oracle.noise_floors(self.data) * noise
                worth *= (np.abs(found.slopes) > floors[:, None]).any(axis=0)
            if chosen := found.distinct(worth, room, iterate.fit):
                iterate = settle(self.data, with_atoms(iterate, found, chosen), norm)
        return refine(self.data, iterate, norm, effort.sweeps, effort.tolerance)


def with_atoms(iterate: Iterate, found: oracle.Candidates, chosen: list[int]) -> Iterate:
    """New atoms, with no weight yet."""
    fit = found.joined(chosen, np.zeros((len(found.weights), len(chosen))), iterate.fit)
    return replace(iterate, fit=fit, balls=np.append(iterate.balls, found.balls[chosen]))

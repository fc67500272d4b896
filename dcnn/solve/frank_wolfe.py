"""Frank-Wolfe for one norm and one set of radii: ask the oracle, add atoms, refine, prune."""

from dataclasses import dataclass, replace

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.fit import Fit
from dcnn.core.records import Array, record
from dcnn.core.stop import Stop
from dcnn.kernels.lanes import LANES
from dcnn.passes.training import TrainingSet
from dcnn.solve import oracle
from dcnn.solve.noise_floor import stands_out
from dcnn.solve.norms import Norm
from dcnn.solve.refine import refine, settle
from dcnn.solve.weights import Iterate, reweigh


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
FROM_SAMPLE = Effort(3, 0.05, 0.05, 2, 3e-4, 1)  # the same, when every pass is dear
EXACT = Effort(40, 1e-4, 2e-4, 40, 2e-6, 100)  # radii that the user gave


@record
class ConvexState:
    iterate: Iterate
    norm: Norm
    steps: int = 0
    stop: Stop | None = None
    noise: Array | None = None  # the validation errors at which the path ended
    trace: tuple[tuple[float, float], ...] = ()  # passes and objective after each step

    @property
    def fit(self) -> Fit:
        return self.iterate.fit


@dataclass(frozen=True)
class FrankWolfe:
    data: TrainingSet
    atom_limit: int
    effort: Effort
    seed: int
    noise: Array | None = None  # per variable, the validation error; see `stands_out`
    cap: float = np.inf  # on the residuals that the oracle sees, in their standard deviations

    def start(self, iterate: Iterate, norm: Norm) -> ConvexState:
        settled = settle(self.data, iterate, norm)
        return ConvexState(settled, norm, trace=((0.0, settled.objective),))

    def step(self, state: ConvexState) -> ConvexState:
        before = self.data.tally.passes
        iterate = self.advance(state.iterate, state.norm, state.steps)
        passes = state.trace[-1][0] + self.data.tally.passes - before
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
            caps = self.cap * np.sqrt(2 * iterate.losses / self.data.observed + 1e-30)
            limits = (effort.oracle_sweeps, effort.oracle_tolerance, caps)
            found = oracle.search(self.data, iterate.fit, norm, starts, random, *limits)
            worth = found.gains - (1 + effort.margin) * iterate.prices[found.balls]
            if self.noise is not None:
                worth *= stands_out(found, iterate, self.data, self.noise)
            if chosen := found.distinct(worth, room, iterate.fit):
                iterate = settle(self.data, with_atoms(iterate, found, chosen), norm)
        return refine(self.data, iterate, norm, effort.sweeps, effort.tolerance)


def with_atoms(iterate: Iterate, found: oracle.Candidates, chosen: list[int]) -> Iterate:
    """Put new atoms first, with no weight yet."""
    fit = found.joined(chosen, np.zeros((len(found.weights), len(chosen))), iterate.fit)
    return replace(iterate, fit=fit, balls=np.concatenate([found.balls[chosen], iterate.balls]))

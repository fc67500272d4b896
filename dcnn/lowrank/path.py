"""The convex fit without a given radius: radii grow until the validation error stops falling."""

from dataclasses import dataclass

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array, record
from dcnn.core.stop import Stop
from dcnn.lowrank.frank_wolfe import FrankWolfe
from dcnn.lowrank.norms import Norm
from dcnn.lowrank.oracle import noise_floors
from dcnn.lowrank.refine import settle
from dcnn.lowrank.validation import Validation
from dcnn.lowrank.weights import Iterate

_MOST_STEPS = 40
_WORTHWHILE = 0.005  # fall in the validation error that keeps the path going
_PATIENCE = 2
_LOWEST_PRICE = 0.2  # of a variable's noise floor: below it, its radius would go slack
_FIRST = 0.2  # radius, over that of one atom that holds all of the variable
_GROWTH = (0.8, 2)  # of a radius in one step, as the next price is only a linear guess
_STRIDE = 0.67  # the share of the price that one step takes off


@record
class PathPoint:
    iterate: Iterate
    norm: Norm
    errors: Array  # per variable, the mean squared error on the validation cells
    error: float  # pooled


@record
class PathState:
    point: PathPoint
    best: PathPoint
    idle: int = 0
    steps: int = 0
    stop: Stop | None = None


@dataclass(frozen=True)
class Path:
    """Each radius follows its own variable's price: the slope that its atoms are left with."""

    solver: FrankWolfe
    validation: Validation
    norm_name: str

    def start(self) -> PathState:
        data = self.solver.data
        norm = Norm.named(self.norm_name, np.ones(len(data.parts)), self.norm_name != "auto")
        iterate = settle(data, Iterate.zero(Fit.empty(data.problem), norm, True), norm)
        # An atom that held all of a variable would have this size, and this slope.
        sizes = np.sqrt(2 * iterate.losses * data.problem.sizes / data.observed) + 1e-3
        slopes = sizes * data.observed / data.problem.sizes
        norm = norm.grown(_FIRST * sizes if norm.is_bounded else 2 / slopes.max())
        point = self._validated(iterate, norm)
        return PathState(point, point)

    def step(self, state: PathState) -> PathState:
        before = state.point
        norm = before.norm.grown(self._growth(before))
        point = self._validated(self.solver.advance(before.iterate, norm, state.steps), norm)
        # Only `auto` keeps atoms of noise out, so only it can give more the benefit of the doubt.
        slack = 0 if norm.is_bounded else self.validation.slack(point.iterate.fit)
        best = point if point.error <= state.best.error * (1 + slack) else state.best
        self.solver.data.driver.show(best.iterate.fit.atoms, best.error)
        # Until the first atom is worth its price, the error cannot fall.
        is_early = not point.iterate.fit.atoms and self._growth(point).max() > 1
        gains = point.error < (1 - _WORTHWHILE) * state.best.error
        idle, stop = 0 if gains or is_early else state.idle + 1, None
        if idle >= _PATIENCE:
            is_full = best.iterate.fit.atoms >= self.solver.atom_limit
            stop = Stop.ATOM_LIMIT if is_full else Stop.VALIDATION
        elif state.steps + 1 >= _MOST_STEPS:
            stop = Stop.STEP_LIMIT
        return PathState(point, best, idle, state.steps + 1, stop)

    def _growth(self, point: PathPoint) -> Array:
        """(balls, variables): the factors that lower each price, but not below the noise."""
        data, iterate, radii = self.solver.data, point.iterate, point.norm.radii
        lowest = _LOWEST_PRICE * noise_floors(data) * np.sqrt(point.errors)
        if not point.norm.is_bounded:
            return np.clip(1 / (radii * lowest), 1, 1 / (1 - _STRIDE))
        is_in = iterate.balls == np.arange(len(radii))[:, None]
        used = np.abs(iterate.fit.weights[:, :-1]) @ is_in.T + 1e-300
        prices = (iterate.pulls @ is_in.T / used).T
        atoms = (used**2 / ((iterate.fit.weights[:, :-1] ** 2) @ is_in.T + 1e-300)).T
        # A unit more of an atom's weight takes the share of observed cells off its slope.
        more = (prices - np.maximum(lowest, (1 - _STRIDE) * prices)) * atoms
        more *= data.problem.sizes / data.observed / np.where(radii > 0, radii, np.inf)
        # A smaller variable's validation error overstates its noise, and the guess falls short.
        is_behind = (data.observed < data.observed.max()) & (prices[0] > (1 - _STRIDE) * lowest)
        more[0, is_behind] = np.inf
        return np.clip(1 + more, *_GROWTH) if iterate.fit.atoms else np.ones_like(radii)

    def _validated(self, iterate: Iterate, norm: Norm) -> PathPoint:
        errors = self.validation.errors(iterate.fit)
        return PathPoint(iterate, norm, errors, self.validation.pooled(iterate.fit, errors) or 1.0)

"""The path of growing radii, followed until the validation cells say that it has gone too far."""

from dataclasses import dataclass, replace

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.fit import Fit
from dcnn.core.records import Array, record
from dcnn.core.stop import Stop
from dcnn.kernels import predict
from dcnn.solve.frank_wolfe import FrankWolfe
from dcnn.solve.noise_floor import noise_floors
from dcnn.solve.norms import Norm
from dcnn.solve.refine import settle
from dcnn.solve.weights import Iterate

_MOST_STEPS = 40
_WORTHWHILE = 0.02  # fall in the mean squared error that keeps a variable going
_EXACT = 1e-7  # mean squared error, of standardised data, that float32 cannot improve
_LOWEST_PRICE = 0.2  # of the noise floor
_BOUNDED_GROWTH = 1.3


@record
class PathPoint:
    iterate: Iterate
    norm: Norm
    errors: tuple[Array, ...]  # per variable, the squared error of each validation cell

    @property
    def mean_errors(self) -> Array:
        return np.array([errors.mean() if len(errors) else 1 for errors in self.errors]) + _EXACT

    @property
    def noise(self) -> Array | None:
        """Per variable, the validation error, if the price of atoms is to be compared with it."""
        return None if self.norm.is_bounded else np.sqrt(self.mean_errors)

    @property
    def score(self) -> float:
        """Variables count alike, unless they have too few cells to be believed."""
        trust = np.array([min(len(errors), 200) for errors in self.errors]) + 1e-9
        return float(np.average(np.log(self.mean_errors), weights=trust))


@record
class PathState:
    point: PathPoint
    best: PathPoint
    growth: Array  # per variable, the factor on its radii at the next step
    is_held: Array  # per variable: its radii have been set back, and stay
    idle: int = 0
    steps: int = 0
    stop: Stop | None = None

    @property
    def fit(self) -> Fit:
        return self.best.iterate.fit

    @property
    def error(self) -> float:
        return float(np.exp(self.best.score / 2))


@dataclass(frozen=True)
class Path:
    solver: FrankWolfe
    validation: dict[str, Cells]  # in the solvers' units
    norm_name: str

    def start(self) -> PathState:
        data, count = self.solver.data, len(self.validation)
        if self.norm_name == "auto":
            norm = Norm.named("auto", np.ones(count), is_bounded=False)
        else:  # a standardised variable of rank one has about the root of its size as its norm
            roots = np.sqrt([float(variable.size) for variable in data.problem.variables])
            norm = Norm.named(self.norm_name, 0.4 * roots, is_bounded=True)
        iterate = settle(data, Iterate.zero(Fit.empty(data.problem), norm, True), norm)
        if not norm.is_bounded:  # an atom that held all of the data would be just worth its price
            sizes = np.array([float(variable.size) for variable in data.problem.variables])
            energies = 2 * iterate.losses * data.observed / sizes
            norm = norm.grown(1 / max(np.sqrt(energies.max()), 1e-3))
        point = self._validated(iterate, norm)
        growth = self._growth(point, point) * (1 if norm.is_bounded else 2)
        return PathState(point, point, growth, np.zeros(count, bool))

    def step(self, state: PathState) -> PathState:
        before, norm = state.point, state.point.norm.grown(state.growth)
        solver = replace(self.solver, noise=before.noise)
        point = self._validated(solver.advance(before.iterate, norm, state.steps), norm)
        best = point if point.score < state.best.score else state.best

        # A variable that starts to overfit is set back and held, so that the others can go on.
        overfits = ~state.is_held & list(map(_clearly_worse, point.errors, before.errors))
        is_held = state.is_held | overfits
        growth = np.where(is_held, 1, self._growth(point, before))
        growth = np.where(overfits, 1 / state.growth, growth)
        improves = point.mean_errors < (1 - _WORTHWHILE) * state.best.mean_errors
        is_untouched = (point.iterate.losses > 0.45 * solver.data.observed) & (growth > 1.01)
        is_untouched &= [len(errors) > 0 for errors in point.errors]
        idle = 0 if (improves | is_untouched).any() else state.idle + 1

        stop = None
        is_full = point.iterate.fit.atoms >= solver.atom_limit
        patience = 1 if is_full or min(map(len, point.errors)) >= 500 else 2
        # A capped oracle is after a start only, which is complete once the price is near the noise.
        last_stride = 1.25 if solver.cap == np.inf else 1 / _LOWEST_PRICE
        is_spent = (idle or _is_quiet(point, before)) and growth.max() < last_stride
        if idle >= patience or is_spent:
            at_limit = best.iterate.fit.atoms >= solver.atom_limit
            stop = Stop.ATOM_LIMIT if at_limit else Stop.VALIDATION
        elif state.steps + 1 >= _MOST_STEPS:
            stop = Stop.STEP_LIMIT
        return PathState(point, best, growth, is_held, idle, state.steps + 1, stop)

    def _growth(self, point: PathPoint, before: PathPoint) -> Array:
        """Faster while no atoms arrive, and never to a price far below the noise."""
        if point.noise is None:
            return np.full(len(self.validation), _BOUNDED_GROWTH)
        lowest = _LOWEST_PRICE * noise_floors(self.solver.data, point.noise)
        stride = 8 if _is_quiet(point, before) else 3
        return np.clip(1 / (point.norm.radii[0] * lowest + 1e-30), 1, stride)

    def _validated(self, iterate: Iterate, norm: Norm) -> PathPoint:
        errors = [
            predict.mean(iterate.fit, name, cells.index) - cells.values
            for name, cells in self.validation.items()
        ]
        return PathPoint(iterate, norm, tuple(error**2 for error in errors))


def _is_quiet(point: PathPoint, before: PathPoint) -> bool:
    return 0 < point.iterate.fit.atoms <= before.iterate.fit.atoms


def _clearly_worse(errors: Array, before: Array) -> bool:
    rise = errors - before
    return len(rise) > 1 and bool(rise.mean() > 2 * rise.std() / np.sqrt(len(rise)) + _EXACT)

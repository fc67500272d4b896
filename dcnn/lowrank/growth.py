"""The low-rank loop: the oracle proposes atoms, the fit is refined, and weak atoms are dropped.

It runs on each rung of a ladder of subsets, the last being all the data.
"""

from dataclasses import dataclass, replace

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.fit import Fit
from dcnn.core.records import Array, record
from dcnn.core.stop import Stop
from dcnn.data.training import TrainingSet
from dcnn.kernels.lanes import LANES
from dcnn.lowrank import oracle
from dcnn.lowrank.bayes import Bayes, BayesState
from dcnn.lowrank.likelihoods import Likelihood, noise_scales, residuals
from dcnn.lowrank.norms import Norm
from dcnn.lowrank.posterior import hopeful, inherited, posterior_of
from dcnn.lowrank.pruning import admission
from dcnn.lowrank.validation import Validation

_SWEEPS = 4  # after each proposal: enough to tell whether it helps
_ORACLE_SWEEPS, _ORACLE_TOLERANCE = 8, 0.05
_WORTHWHILE = 0.005  # fall in the validation error that pays for another proposal
_STILL_FALLING = 0.1  # and for one at the limit of atoms, where new ones must oust old ones
_HASTE = 30  # in settling among so many cells that the fit's doubt is far below their noise
_ROUNDS = 30


@record
class Grown:
    fit: Fit
    counts: dict[str, Array]  # of the cells in each row
    error: float | None  # on the validation cells
    rounds: int = 0
    stop: Stop | None = None  # why it took no more atoms
    is_settled: bool = True  # if not, its last refinement ran out of steps
    doubted: tuple[str, ...] = ()  # the variables of which the likelihood weighed cells down


def doubted_of(believed: dict[str, float], data: TrainingSet) -> tuple[str, ...]:
    """The variables whose cells have less than their full weight."""
    cells = zip(data.problem.names, data.observed)
    return tuple(name for name, count in cells if believed.get(name, count) < count - 0.1)


@dataclass(frozen=True)
class Growth:
    name: str  # of its states
    data: TrainingSet
    likelihood: Likelihood
    atom_limit: int
    sweeps: int  # the most that a fit may take to settle
    seed: tuple[int, ...]
    validation: Validation | None = None  # on the last rung there is none
    is_strict: bool = False  # it takes only atoms above the noise floor
    is_shown: bool = False  # to whoever watches

    def run(self, start: Fit) -> Grown:
        end = self.data.driver.loop(self.name, lambda: self._begin(start), self._step)
        if end.is_settled or self.validation is None:
            return end
        return replace(self.settle(end.fit), stop=end.stop)

    def settle(self, start: Fit, has_new_cells: bool = False) -> Grown:
        """Refine the atoms that there are."""
        return self._refined("settled", start, self.sweeps, has_new_cells)

    def _begin(self, start: Fit) -> Grown:
        """Without validation to lead, only a settled fit's residuals can be believed."""
        sweeps = self.sweeps if self.validation is None else _SWEEPS if start.atoms else 1
        return self._refined(0, start, sweeps, start.atoms > 0)

    def _step(self, state: Grown) -> Grown:
        self.data.driver.forget(f"{self.name}/{state.rounds - 1}")
        if (start := self._proposal(state)) is None:
            return replace(state, stop=Stop.CONVERGED)
        rounds = state.rounds + 1
        sweeps = _SWEEPS if self.validation else max(self.sweeps, 2 * _SWEEPS)
        grown = self._refined(rounds, start, sweeps)
        has_grown, gain = grown.fit.atoms > state.fit.atoms, self._gain(state, grown)
        best = grown if gain >= 0 else state
        is_full = best.fit.atoms >= self.atom_limit
        stop = None
        if gain < (_STILL_FALLING if is_full else _WORTHWHILE):
            stop = Stop.ATOM_LIMIT if is_full else Stop.VALIDATION if has_grown else Stop.CONVERGED
        elif rounds >= _ROUNDS:
            stop = Stop.STEP_LIMIT
        return replace(best, rounds=rounds, stop=stop)

    def _gain(self, before: Grown, after: Grown) -> float:
        has_grown = after.fit.atoms > before.fit.atoms
        if not (self.validation and before.error and after.error):
            return float(has_grown)
        gain = 1 - after.error / before.error
        if not self.is_strict:  # the refit seldom overfits, so atoms get the benefit of the doubt
            return gain + has_grown * self.validation.slack(after.fit)
        if gain < _WORTHWHILE:  # a small variable may be the worse for some of a large one's atoms
            errors = (self.validation.errors(own.fit) for own in (after, before))
            gain = max(gain, 1 - np.sqrt(np.divide(*errors))[self.data.observed.argmax()])
        return gain

    def _refined(
        self, label: object, start: Fit, sweeps: int, has_new_cells: bool = False
    ) -> Grown:
        bayes = Bayes(
            self.data,
            self.likelihood,
            sweeps,
            self.atom_limit,
            self.is_strict and self.validation is not None,
            has_new_cells,
            _HASTE if self.validation is None and self.sweeps < _SWEEPS else 1,
        )
        driver = self.data.driver
        end = driver.loop(f"{self.name}/{label}", lambda: BayesState(start), bayes.step)
        error = self.validation.error(end.fit) if self.validation else None
        if self.is_shown:
            driver.show(end.fit.atoms, error)
        doubted = doubted_of(end.believed, self.data)
        return Grown(end.fit, end.counts, error, 0, None, end.stop == Stop.CONVERGED, doubted)

    def _proposal(self, state: Grown) -> Fit | None:
        """The fit with the atoms that stand out of its residuals; None if there are none."""
        fit, data, problem = state.fit, self.data, state.fit.problem
        # Even rows out, or the oracle would spend its atoms on the fullest and the noisiest.
        masses = {dim: (own + 1) / (own.mean() + 1) for dim, own in state.counts.items()}
        scales = [
            [scale / np.sqrt(masses[dim]) for dim, scale in zip(variable.dims, own)]
            for variable, own in zip(problem.variables, noise_scales(fit))
        ]
        left = data.minus(residuals(fit, scales, oracle.CAP))
        floors, rounds = oracle.noise_floors(data), len(problem.rounds())
        # The last rung is dear, and so full that an atom shows within a pass per dimension.
        passes = rounds + 1 if self.validation is None else _ORACLE_SWEEPS * rounds
        norm, random = Norm.named("auto", 1 / floors, True), generator(*self.seed, state.rounds)
        found = oracle.search(left, norm, LANES, random, passes, _ORACLE_TOLERANCE, is_rough=True)
        excess = (np.abs(found.slopes) / floors[:, None]).max(axis=0) - admission(
            fit, data.observed * posterior_of(fit).noise_levels, self.is_strict
        )
        room = self.atom_limit - fit.atoms + min(self.atom_limit, LANES) // 2 + 1
        if not (chosen := found.distinct(excess, room, fit)):
            return None
        posterior = posterior_of(fit)
        stretch = {dim: 0 * own for dim, own in masses.items()}
        for variable, factors in zip(problem.variables, posterior.noise_factors):
            for dim, own in zip(variable.dims, factors):
                stretch[dim] = np.maximum(stretch[dim], own * masses[dim])
        vectors = {d: own / np.sqrt(stretch[d])[:, None] for d, own in found.vectors.items()}
        sizes = problem.sizes / data.observed / np.sqrt(posterior.noise_levels)
        joined = replace(found, vectors=vectors).joined(
            chosen, found.slopes[:, chosen] * sizes[:, None], fit
        )
        return hopeful(inherited(joined, fit, np.arange(fit.atoms)), data.observed)

"""Sums of atoms: the fit of all variables together, and fits that are more cautious."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from dcnn.core.cells import Where
from dcnn.core.fit import Fit
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.core.stop import Stop
from dcnn.lowrank import posterior, predict
from dcnn.lowrank.fitting import Ending, Fitter, work_of_a_pass
from dcnn.lowrank.folding import with_new_rows
from dcnn.lowrank.frank_wolfe import ConvexState
from dcnn.lowrank.growth import Grown
from dcnn.predictors.protocol import Candidate, Scene, Surface, Trial

JOINT, FEW, FEWER = "low rank", "low rank, few atoms", "low rank, fewest atoms"
CONVEX = "low rank, convex"
_NS_PER_SWEEP = 0.15  # and per multiply-add of one pass


@record
class LowRank(Surface):
    fit: Fit
    key: str  # of the states that made it
    ending: Ending

    @classmethod
    def of(cls, key: str, grown: Grown) -> Self:
        return cls(grown.fit, key, Ending(grown.stop, grown.is_settled, grown.doubted))

    def mean(self, variable: Variable, where: Where) -> Array:
        return predict.mean(self.fit, variable.name, where)

    def noise(self, variable: Variable, where: Where) -> Array:
        return predict.noise(self.fit, variable.name, where)

    def doubt(self, variable: Variable, where: Where, mean: Array) -> Array | float:
        return predict.doubt(self.fit, variable.name, where, mean)

    def draw(self, scene: Scene, random: np.random.Generator) -> Array:
        mean, deviation = replace(self, fit=posterior.drawn(self.fit, random)).predict(scene)
        return mean + deviation * random.standard_normal(len(scene), np.float32)

    def moved(self, move: Move, variable: Variable) -> Self:
        return replace(self, fit=posterior.moved(self.fit, move))

    def refitted(self, trial: Trial) -> LowRank:
        """If the oracle had run out of atoms, it may find weaker ones among all the cells."""
        fitter, key = trial.fitter.only(self.fit.problem.names), f"{self.key}/final"
        if self.ending.stop == Stop.CONVERGED and not trial.is_corrected:
            grown = fitter.extend(key, self.fit)
        else:
            grown = replace(fitter.settle(key, self.fit), stop=self.ending.stop)
        grown = replace(grown, fit=posterior.with_noise_of(grown.fit, self.fit))
        return LowRank.of(key, grown).no_surer_than(self, trial)

    def folded_in(self, trial: Trial, is_new: dict[str, Array]) -> Self:
        data = trial.fitter.data.only(self.fit.problem.names)
        fold = partial(with_new_rows, data, self.fit, is_new)
        return replace(self, fit=data.driver.once(self.key, fold))

    @property
    def fits(self) -> list[Fit]:
        return [self.fit]


@record
class Convex(LowRank):
    """The convex fit itself, until it has been solved for all the cells."""

    state: ConvexState
    cells: Array  # per variable, that it was fitted to

    @classmethod
    def fitted(cls, key: str, fitter: Fitter) -> Convex:
        state = fitter.convex(key)
        return cls(state.fit, key, Ending(state.stop), state, fitter.data.observed)

    def refitted(self, trial: Trial) -> LowRank:
        key = f"{self.key}/final"
        state = trial.fitter.convex_again(key, self.state, self.cells)
        return LowRank(state.fit, key, Ending(state.stop, trace=state.trace))


@record
class LeastSquares(Convex):
    """The convex fit as one predictor among others: with noise, and a prior for new rows."""

    @classmethod
    def fitted(cls, key: str, fitter: Fitter) -> LeastSquares:
        convex = Convex.fitted(key, fitter)
        fit = posterior.with_posterior(convex.fit, np.asarray(convex.state.errors))
        return cls(fit, key, Ending(None), convex.state, convex.cells)

    def refitted(self, trial: Trial) -> LowRank:
        alone = replace(trial, fitter=trial.fitter.only(self.fit.problem.names))
        convex = Convex.refitted(self, alone)
        fit = posterior.with_posterior(convex.fit, np.asarray(self.state.errors))
        return LowRank(fit, convex.key, self.ending)


def candidates(trial: Trial, joint: LowRank) -> Iterator[Candidate]:
    fitter, name = trial.fitter.only([trial.variable.name]), trial.variable.name
    alone, cells = posterior.restricted(joint.fit, name), fitter.data.observed
    strongest = np.argsort(-alone.energies()[0], kind="stable")

    def offer(title: str, atoms: int, sweeps: int, fit: Callable[[str], LowRank]) -> Candidate:
        cost = _NS_PER_SWEEP * sweeps * work_of_a_pass(cells.sum(), atoms)
        return Candidate(
            title, "bayes", cost, lambda *_: fit(f"{trial.key}/{title}"), is_task=False
        )

    def candidate(title: str, atoms: int, sweeps: int, grow: Callable[[str], Grown]) -> Candidate:
        return offer(
            title, atoms, sweeps, lambda key: LowRank.of(key, replace(grow(key), stop=None))
        )

    # Among zeros, the refit takes the few other values for bad readings, or for noise. The convex
    # fit cannot take on the rows that an excerpt leaves out.
    if trial.is_sparse and trial.variable.shape == fitter.job.problem[name].shape:
        yield offer(CONVEX, alone.atoms, 30, partial(LeastSquares.fitted, fitter=fitter))
    # Long gaps are often safer with few atoms, which also leave more for the neighbours to tell.
    for title, divisor in ((FEW, 3), (FEWER, 8)):
        if atoms := alone.atoms // divisor:
            start = posterior.with_only(alone, strongest[:atoms])
            yield candidate(title, atoms, 20, partial(fitter.settle, start=start))
    # Another start ends in another local optimum, whose errors differ.
    yield candidate("low rank, again", alone.atoms, 40, partial(fitter.explore, attempt=1))
    if len(joint.fit.weights) > 1:  # coupling can hurt, most of all a small variable
        yield candidate("low rank, alone", alone.atoms, 30, fitter.explore)

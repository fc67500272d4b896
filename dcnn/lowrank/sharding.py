"""The Bayesian refit where one dimension has too many rows to pass through the driver.

Given all else, a row follows from its own cells. So the task that holds a shard solves its rows
afresh, adds up their cells' moments for another dimension, and forgets them. Nothing about those
rows is sent, kept or checkpointed until the fit has settled.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.moving import Move
from dcnn.core.records import Array
from dcnn.core.stop import Stop
from dcnn.data import shards
from dcnn.data.shards import Shard
from dcnn.data.training import Moments, Round, TrainingSet
from dcnn.kernels import packed
from dcnn.lowrank.bayes import BayesState, noise_of, shift_of, update_rows, updated, with_noise
from dcnn.lowrank.growth import Grown, doubted_of
from dcnn.lowrank.likelihoods import heavy_tailed, working_set
from dcnn.lowrank.momentum import pushed
from dcnn.lowrank.posterior import moved, posterior_of
from dcnn.lowrank.priors import prior_of

_SWEEPS = 30
_SETTLED = 0.001  # how far a pass may move the cells, squared and over their noise
_ROW_SWEEPS = 4  # at most: they end when the cells' weights stay as they were


@dataclass(frozen=True)
class Sharded:
    name: str  # of its states
    data: TrainingSet  # with a cut
    dim: str

    def settle(self, start: Fit) -> Grown:
        driver, few = self.data.driver, _with_new_rows(start, self.dim, 1)
        end = driver.loop(self.name, lambda: BayesState(few), self._step)
        fit = driver.remembered(self.name, partial(self._gathered, end.fit, start))
        is_settled = end.stop == Stop.CONVERGED
        return Grown(fit, {}, None, 0, None, is_settled, doubted_of(end.believed, self.data))

    def _step(self, state: BayesState) -> BayesState:
        fit, believed, shift = state.fit, state.believed.copy(), 0.0
        rounds = [{d: own[d] for d in own if d != self.dim} for own in fit.problem.rounds()]
        for round_ in filter(None, rounds):
            (fit, moments), before = self._moments(round_, fit), fit
            for dim, users in round_.items():
                fit = updated(fit, dim, {v: moments[v] for v in users}, learns_noise=True)
                believed |= {fit.problem.names[v]: float(moments[v].cells.sum()) for v in users}
                shift += sum(shift_of(before, fit, v, dim, moments[v]) for v in users)
        sweeps, is_settled = state.sweeps + 1, shift < _SETTLED * self.data.observed.sum()
        stop = Stop.CONVERGED if is_settled else Stop.STEP_LIMIT if sweeps >= _SWEEPS else None
        fit, momentum = (fit, None) if stop else pushed(fit, state.momentum)
        return BayesState(fit, sweeps, stop, {}, believed, (), momentum)

    def _moments(self, round_: Round, fit: Fit) -> tuple[Fit, dict[int, Moments]]:
        """With the prior that the solved rows suggest."""
        users = _users(fit, self.dim)
        own, others = (
            {dim: [v for v in members if (v in users) == is_own] for dim, members in round_.items()}
            for is_own in (True, False)
        )
        moments = {}
        if any(others.values()):
            data = working_set(self.data.without(self.dim), fit, heavy_tailed)
            moments = data.moments(others, fit)
        count, means, squares, *sums = shards.summed(self.data, partial(_contracted, own), fit)
        tables = iter(sums)
        for v in (v for members in own.values() for v in members):
            moments[v] = Moments(*(next(tables) for _ in Moments._fields))
        posterior = posterior_of(fit)
        priors = posterior.priors | {self.dim: prior_of(int(count), means, squares)}
        return replace(fit, posterior=replace(posterior, priors=priors)), moments

    def _gathered(self, fit: Fit, like: Fit) -> Fit:
        """With all rows, of which `like` has as many."""
        dim, users, length = self.dim, _users(fit, self.dim), like.problem.lengths[self.dim]
        posterior = posterior_of(fit)
        tables = [np.empty((length, *own.shape[1:]), np.float32) for own in _tables(fit, dim)]
        for rows, parts in shards.each(self.data, _rows, fit):
            for table, part in zip(tables, parts):
                table[rows] = part
        fit = replace(
            fit,
            problem=like.problem,
            factors=fit.factors | {dim: tables[0]},
            posterior=replace(posterior, seconds=posterior.seconds | {dim: tables[1]}),
        )
        for v, factors in zip(users, tables[2:]):
            fit = with_noise(fit, v, dim, posterior.noise_levels[v], factors)
        return fit


def _users(fit: Fit, dim: str) -> list[int]:
    return [v for v, variable in enumerate(fit.problem.variables) if dim in variable.dims]


def _with_new_rows(fit: Fit, dim: str, count: int) -> Fit:
    return moved(fit, Move({dim: np.full(count, -1)}, {dim: None}))


def _tables(fit: Fit, dim: str) -> list[Array]:
    """All that a fit has for each row."""
    posterior, variables = posterior_of(fit), fit.problem.variables
    noise = [posterior.noise_factors[v][variables[v].dims.index(dim)] for v in _users(fit, dim)]
    return [fit.factors[dim], posterior.seconds[dim], *noise]


def _solved(shard: Shard, fit: Fit) -> tuple[Fit, TrainingSet, Array]:
    """The fit on the shard's rows, the weighted cells, and how many each row has."""
    dim = shard.dim
    fit = _with_new_rows(fit, dim, shard.rows.stop - shard.rows.start)
    data = weighted = shard.cells(fit)
    counts = []
    for _ in range(_ROW_SWEEPS):
        moments = weighted.moments({dim: _users(fit, dim)}, fit)
        fit = update_rows(fit, dim, moments)
        weighted = working_set(data, fit, heavy_tailed)
        counts.append(np.sum([own.cells for own in moments.values()], axis=0))
        if counts[1:] and np.allclose(counts[-2], counts[-1]):
            break
    for v, own in moments.items():  # only now, or a bad reading would pass for a noisy row
        fit = with_noise(fit, v, dim, *noise_of(fit, v, dim, own))
    return fit, weighted, counts[0]


def _contracted(round_: Round, shard: Shard, fit: Fit) -> list[Array]:
    fit, data, counts = _solved(shard, fit)
    rows, seconds = (own[counts > 0] for own in _tables(fit, shard.dim)[:2])
    sums = [
        np.array(len(rows)),
        rows.sum(axis=0)[:-1],
        packed.diagonal(seconds).sum(axis=0, dtype=float)[:-1],
    ]
    moments = data.moments(round_, fit).values()
    return [*sums, *(table.astype(np.float32) for own in moments for table in own)]


def _rows(shard: Shard, fit: Fit) -> tuple[slice, list[Array]]:
    own = _solved(shard, fit)[0]
    tables, ratios = (
        _tables(own, shard.dim),
        posterior_of(own).noise_levels / posterior_of(fit).noise_levels,
    )
    tables[2:] = [factors * ratios[v] for v, factors in zip(_users(fit, shard.dim), tables[2:])]
    return shard.rows, [table.astype(np.float32) for table in tables]

"""The Bayesian refit: variational Bayes with Gaussian rows, one sweep over the dimensions a step.

It learns how far to shrink each atom, and the noise. It needs no kernel of its own: second
moments stand in for outer products.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array, record
from dcnn.core.stop import Stop
from dcnn.data.training import Moments, TrainingSet
from dcnn.kernels import packed
from dcnn.lowrank.likelihoods import Likelihood, working_set
from dcnn.lowrank.momentum import Momentum, pushed
from dcnn.lowrank.posterior import posterior_of
from dcnn.lowrank.priors import chain_precision, learn_noise, learn_prior, row_tightness
from dcnn.lowrank.pruning import pruned
from dcnn.lowrank.refine import row_system

_CHAIN_SWEEPS = 4
CHEAP_CELLS = 10_000  # passes over so few cost nothing worth saving
_MOST_URGENT = 5  # times as far, that so few cells may settle
_SETTLED = 0.002  # how far a pass may move the fit: squared, and in units of its own doubt
_DRAG = 2e-5  # towards the last estimate: float32 sums can leave a system just short of definite


@record
class BayesState:
    fit: Fit
    sweeps: int = 0
    stop: Stop | None = None
    counts: dict[str, Array] = field(default_factory=dict)  # of the cells in each row
    believed: dict[str, float] = field(default_factory=dict)  # per variable, its cells' weights
    shifts: tuple[float, ...] = ()  # of the last passes
    momentum: Momentum | None = None


@dataclass(frozen=True)
class Bayes:
    data: TrainingSet
    likelihood: Likelihood
    sweeps: int
    atom_limit: int
    is_strict: bool
    has_new_cells: bool = False  # they would pass for noise until their rows have seen them
    haste: float = 1.0  # the factor on `_SETTLED`, where passes are dear

    def step(self, state: BayesState) -> BayesState:
        fit, counts, sweeps = state.fit, dict(state.counts), state.sweeps + 1
        data, lengths = working_set(self.data, fit, self.likelihood), fit.problem.lengths
        # A long dimension may have new rows, and those must be solved before the others.
        rounds = sorted(fit.problem.rounds(), key=lambda dims: -max(map(lengths.__getitem__, dims)))
        shifts, believed, is_settled = state.shifts, state.believed.copy(), False
        for round_ in rounds:
            moments, before = data.moments(round_, fit), fit
            for dim, users in round_.items():
                own = {v: moments[v] for v in users}
                counts[dim] = np.sum([sums.cells for sums in own.values()], axis=0)
                fit = updated(fit, dim, own, learns_noise=sweeps > self.has_new_cells)
                believed |= {fit.problem.names[v]: float(own[v].cells.sum()) for v in users}
            shift = max(
                self._urgency[v] * shift_of(before, fit, v, dim, moments[v])
                for dim, users in round_.items()
                for v in users
            )
            shifts = (*shifts, float(shift))[-2:]
            if is_settled := sweeps > 1 and max(shifts) < _SETTLED * self.haste * (fit.atoms + 1):
                break
        is_last = sweeps >= self.sweeps
        if is_settled or is_last or sweeps % 2 == 0:  # new atoms need a sweep to grow
            atoms, fit = fit.atoms, pruned(fit, self.data.observed, self.atom_limit, self.is_strict)
            is_settled &= fit.atoms == atoms
        stop = Stop.CONVERGED if is_settled else Stop.STEP_LIMIT if is_last else None
        fit, momentum = (fit, None) if stop else pushed(fit, state.momentum)
        return BayesState(fit, sweeps, stop, counts, believed, shifts, momentum)

    @cached_property
    def _urgency(self) -> Array:
        """Per variable and row. A small one settles slowly, and must not keep a large one read."""
        cells, rows = self.data.observed, [sum(v.shape) for v in self.data.problem.variables]
        return np.minimum((cells + CHEAP_CELLS) / cells.max(), _MOST_URGENT) / rows


def updated(fit: Fit, dim: str, moments: dict[int, Moments], learns_noise: bool) -> Fit:
    """One dimension's rows and their prior, and then the variables whose `moments` these are."""
    is_known = np.sum([own.cells for own in moments.values()], axis=0) > 0
    fit = _update_prior(update_rows(fit, dim, moments), dim, is_known)
    for v, own in moments.items():
        fit = _update_variable(fit, v, dim, own, learns_noise)
    return fit


def update_rows(fit: Fit, dim: str, moments: dict[int, Moments]) -> Fit:
    """The posterior of one dimension's rows, given everything else."""
    posterior, systems = posterior_of(fit), []
    for v, sums in moments.items():
        axis = fit.problem.variables[v].dims.index(dim)
        precision = (posterior.noise_levels[v] * posterior.noise_factors[v][axis])[:, None]
        terms = row_system(sums, fit.weights[v], posterior.weight_seconds[v])
        systems.append([np.multiply(term, precision, out=term) for term in terms])
    gram, target = (sum(terms[1:], terms[0]) for terms in zip(*systems))
    prior = posterior.priors[dim]
    diagonal, links = chain_precision(prior, fit.problem.positions[dim])
    rows = fit.factors[dim].copy()
    tightness = row_tightness(prior, rows[:, :-1], packed.diagonal(posterior.seconds[dim])[:, :-1])
    diagonal = diagonal * tightness
    links = None if links is None else links * np.sqrt(tightness[1:] * tightness[:-1])
    drag = _DRAG * packed.diagonal(gram)[:, :-1]
    target += diagonal * prior.mean + drag * rows[:, :-1]
    diagonal = diagonal + drag
    factors = packed.factorise(gram, diagonal)
    if links is None:
        rows[:, :-1] = packed.solve(factors, target)
    else:  # odd rows given the even ones, and back
        for parity in [0, 1] * _CHAIN_SWEEPS:
            centred, pulled = rows[:, :-1] - prior.mean, target.copy()
            pulled[1:] += links * centred[:-1]
            pulled[:-1] += links * centred[1:]
            rows[parity::2, :-1] = packed.solve(factors, pulled)[parity::2]
    seconds = packed.outer(rows)
    seconds[:, : packed.length(fit.atoms)] += packed.invert(gram, diagonal)
    posterior = replace(posterior, seconds=posterior.seconds | {dim: seconds})
    return replace(fit, factors=fit.factors | {dim: rows}, posterior=posterior)


def _update_prior(fit: Fit, dim: str, is_known: Array) -> Fit:
    posterior = posterior_of(fit)
    if not is_known.any():
        return fit
    squares = packed.diagonal(posterior.seconds[dim])[:, :-1].astype(np.float64)
    prior = learn_prior(fit.factors[dim][:, :-1], squares, fit.problem.positions[dim], is_known)
    return replace(fit, posterior=replace(posterior, priors=posterior.priors | {dim: prior}))


def _update_variable(fit: Fit, v: int, dim: str, moments: Moments, learns_noise: bool) -> Fit:
    """One variable's weights, then its noise along `dim`, from the same moments."""
    posterior, axis = posterior_of(fit), fit.problem.variables[v].dims.index(dim)
    gram, cross = moments.gram * posterior.seconds[dim], moments.cross * fit.factors[dim]
    precision = posterior.noise_levels[v] * posterior.noise_factors[v][axis]
    # Each weight has its own prior variance, so a variable can leave an atom to the others.
    ridges = 1 / (packed.diagonal(posterior.weight_seconds[v]) + 1e-12)
    ridges[-1] = 1e-2
    hessian = (precision @ gram)[None]
    drag = _DRAG * packed.diagonal(hessian)[0]
    ridges, target = ridges + drag, precision @ cross + drag * fit.weights[v]
    mean = packed.solve(packed.factorise(hessian, ridges), target[None])[0]
    second = packed.invert(hessian, ridges)[0] + packed.pack(np.outer(mean, mean))

    posterior = replace(
        posterior, weight_seconds=np.array(_with(posterior.weight_seconds, v, second))
    )
    fit = replace(fit, weights=np.array(_with(fit.weights, v, mean)), posterior=posterior)
    return with_noise(fit, v, dim, *_noise(fit, v, gram, cross, moments)) if learns_noise else fit


def noise_of(fit: Fit, v: int, dim: str, moments: Moments) -> tuple[float, Array]:
    """The precision that the moments suggest, and its factor for each row."""
    gram, cross = moments.gram * posterior_of(fit).seconds[dim], moments.cross * fit.factors[dim]
    return _noise(fit, v, gram, cross, moments)


def _noise(fit: Fit, v: int, gram: Array, cross: Array, moments: Moments) -> tuple[float, Array]:
    squares = gram @ (posterior_of(fit).weight_seconds[v] * packed.multiplicity(fit.atoms + 1))
    return learn_noise(moments.square - 2 * cross @ fit.weights[v] + squares, moments.cells)


def with_noise(fit: Fit, v: int, dim: str, level: float, factors: Array) -> Fit:
    posterior, axis = posterior_of(fit), fit.problem.variables[v].dims.index(dim)
    if axis in fit.problem.variables[v].map_axes:  # error bars would show its rows and columns
        factors = np.ones(len(factors))
    posterior = replace(
        posterior,
        noise_levels=np.array(_with(posterior.noise_levels, v, level)),
        noise_factors=_with(
            posterior.noise_factors, v, _with(posterior.noise_factors[v], axis, factors)
        ),
    )
    return replace(fit, posterior=posterior)


def shift_of(before: Fit, fit: Fit, v: int, dim: str, moments: Moments) -> float:
    """How far a pass has moved a variable's cells: the sum of squares, in units of the noise."""
    posterior, axis = posterior_of(fit), fit.problem.variables[v].dims.index(dim)
    steps = packed.outer(
        fit.factors[dim] * fit.weights[v] - before.factors[dim] * before.weights[v]
    )
    squares = (steps * moments.gram) @ packed.multiplicity(fit.atoms + 1)
    return posterior.noise_levels[v] * squares @ posterior.noise_factors[v][axis]


def _with(items: tuple | Array, place: int, item: object) -> tuple:
    return (*items[:place], item, *items[place + 1 :])

"""The Bayesian refit: variational Bayes with Gaussian rows, started from the convex fit's atoms.

It undoes the norm's shrinkage, learns the noise, and switches off the atoms that the data do
not support. It needs no kernel of its own: second moments stand in for outer products.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from dcnn.core.fit import Fit, Posterior, Prior
from dcnn.core.records import Array, record
from dcnn.core.stop import Stop
from dcnn.kernels import packed
from dcnn.passes.training import Moments, Round, TrainingSet
from dcnn.solve.momentum import Momentum, pushed
from dcnn.solve.priors import chain_precision, learn_noise, learn_prior, row_tightness
from dcnn.solve.refine import row_system
from dcnn.solve.strength import are_absent, are_clean, strengths

_CHAIN_SWEEPS = 4
_TOLERANCE, _CLEAN_TOLERANCE = 2e-3, 3e-4  # on the change of the log-noise in a sweep
_SETTLED = 0.01  # see `_shifts`
_CHEAP_CELLS = 50_000
_DRAG = 2e-5  # towards the last estimate: float32 sums can leave a system just short of definite
_ALIVE = 0.02  # share of an atom's second moment that must be mean, not doubt


@record
class BayesState:
    fit: Fit
    passes: int = 0
    noise: Array | None = None  # per variable, the log-variance after the last whole sweep
    stop: Stop | None = None
    known: dict[str, float] = field(default_factory=dict)  # per dimension, share of rows with data
    momentum: Momentum | None = None


def with_posterior(fit: Fit, variances: Array) -> Fit:
    """A point estimate as a posterior without doubt, with the given noise per variable."""
    problem = fit.problem
    spreads = {dim: np.sqrt(np.mean(rows**2, axis=0)) + 1e-30 for dim, rows in fit.factors.items()}
    factors = {dim: rows / spreads[dim] for dim, rows in fit.factors.items()}
    weights = fit.weights * [
        np.prod([spreads[d] for d in v.dims], axis=0) for v in problem.variables
    ]
    priors = {
        dim: Prior(rows[:, :-1].mean(axis=0), rows[:, :-1].var(axis=0) + 0.05, np.zeros(fit.atoms))
        for dim, rows in factors.items()
    }
    posterior = Posterior(
        {dim: packed.outer(rows) for dim, rows in factors.items()},
        packed.outer(weights).astype(np.float64),
        priors,
        1 / np.maximum(variances, 1e-6),
        tuple(tuple(np.ones(n) for n in variable.shape) for variable in problem.variables),
    )
    return Fit(problem, factors, weights, posterior)


@dataclass(frozen=True)
class Bayes:
    data: TrainingSet
    sweeps: int
    may_stand_alone: bool = False  # then data that look exactly low-rank are fitted as such
    is_final: bool = False  # it starts from a settled fit of fewer cells
    first: str | None = None  # a dimension with new rows, which must be solved before the others

    def step(self, state: BayesState) -> BayesState:
        """One pass, which updates the dimensions of one round."""
        fit, known, cells = state.fit, dict(state.known), self.data.observed
        rounds = sorted(fit.problem.rounds(), key=lambda round_: self.first not in round_)
        sweep, place = divmod(state.passes, len(rounds))
        moments = self.data.moments(rounds[place], fit)
        # Cells that have only just joined would pass for noise until their rows have seen them.
        learns_noise = sweep > 0 or not self.is_final
        for dim, users in rounds[place].items():
            fit = update_rows(fit, dim, {v: moments[v] for v in users})
            is_known = np.sum([moments[v].cells for v in users], axis=0) > 0
            fit, known[dim] = _update_prior(fit, dim, is_known), float(is_known.mean())
            for v in users:
                fit = _update_variable(fit, v, dim, moments[v], learns_noise)
        moved = replace(state, fit=fit, passes=state.passes + 1, known=known)
        if self.is_final and sweep:
            shifts = _shifts(state.fit, fit, rounds[place], moments)
            if (shifts * cells).max() < _SETTLED * cells.max():
                return replace(moved, stop=Stop.CONVERGED)
        return moved if place + 1 < len(rounds) else self._end_sweep(moved, sweep + 1)

    def _end_sweep(self, state: BayesState, sweeps: int) -> BayesState:
        cells, noise = self.data.observed, _log_noise(state.fit)
        own = strengths(state.fit, posterior_of(state.fit).noise_levels, cells)
        is_clean = self.may_stand_alone and are_clean(own)[cells.argmax()]
        fit = _keep(state.fit, _are_alive(state.fit, state.known) & ~(is_clean & are_absent(own)))
        # A small variable's noise settles slowly, and must not keep a large one being read.
        urgency = cells / cells.max() if cells.max() > _CHEAP_CELLS else 1
        tolerance = np.where(is_clean & (cells == cells.max()), _CLEAN_TOLERANCE, _TOLERANCE)
        stop, momentum = Stop.STEP_LIMIT if sweeps >= self.sweeps else None, None
        if state.noise is not None and (urgency * np.abs(noise - state.noise) < tolerance).all():
            stop = Stop.CONVERGED
        if stop is None and is_clean:
            fit, momentum = pushed(fit, state.momentum)
        return BayesState(fit, state.passes, noise, stop, momentum=momentum)


def posterior_of(fit: Fit) -> Posterior:
    assert fit.posterior is not None
    return fit.posterior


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
    if learns_noise:
        squares = gram @ (second * packed.multiplicity(len(mean)))
        level, factors = learn_noise(moments.square - 2 * cross @ mean + squares, moments.cells)
        own = _with(posterior.noise_factors[v], axis, factors)
        posterior = replace(
            posterior,
            noise_levels=np.array(_with(posterior.noise_levels, v, level)),
            noise_factors=_with(posterior.noise_factors, v, own),
        )
    return replace(fit, weights=np.array(_with(fit.weights, v, mean)), posterior=posterior)


def _shifts(before: Fit, fit: Fit, round_: Round, moments: dict[int, Moments]) -> Array:
    """Per variable, how far a pass has moved its rows: squared, and in units of their doubt."""
    shifts = np.zeros(len(fit.weights))
    for dim, users in round_.items():
        steps = (fit.factors[dim] - before.factors[dim]) ** 2
        for v in users:
            shifts[v] = np.mean(steps * packed.diagonal(moments[v].gram) * fit.weights[v] ** 2)
    return shifts * posterior_of(fit).noise_levels


def _with(items: tuple | Array, place: int, item: object) -> tuple:
    return (*items[:place], item, *items[place + 1 :])


def _log_noise(fit: Fit) -> Array:
    posterior = posterior_of(fit)
    slices = [sum(np.log(factor).mean() for factor in own) for own in posterior.noise_factors]
    return -np.log(posterior.noise_levels) - slices


def _are_alive(fit: Fit, known: dict[str, float]) -> Array:
    posterior = posterior_of(fit)
    power = {dim: packed.diagonal(rows).mean(axis=0) for dim, rows in posterior.seconds.items()}
    power = {dim: own * known[dim] for dim, own in power.items()}  # empty rows are all doubt
    spread = [np.prod([power[dim] for dim in v.dims], axis=0) for v in fit.problem.variables]
    expected = (packed.diagonal(posterior.weight_seconds) * spread)[:, :-1]
    return (fit.energies() > _ALIVE * expected + 1e-12).any(axis=0)


def _keep(fit: Fit, is_kept: Array) -> Fit:
    if is_kept.all():
        return fit
    posterior, alive = posterior_of(fit), np.flatnonzero(is_kept)
    columns = np.append(alive, fit.atoms)
    posterior = replace(
        posterior,
        seconds={dim: packed.select(rows, columns) for dim, rows in posterior.seconds.items()},
        weight_seconds=packed.select(posterior.weight_seconds, columns),
        priors={
            dim: Prior(prior.mean[alive], prior.variance[alive], prior.correlation[alive])
            for dim, prior in posterior.priors.items()
        },
    )
    return replace(fit.keep(alive), posterior=posterior)

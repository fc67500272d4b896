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
from dcnn.solve.strength import are_clean, are_noise, strengths

_CHAIN_SWEEPS = 4
_TOLERANCE = 2e-3
_SETTLED = 0.01
ALL = False
_CLEAN_TOLERANCE = 3e-4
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
    is_last: bool = False  # it starts from a settled fit of fewer cells

    def step(self, state: BayesState) -> BayesState:
        """One pass, which updates the dimensions of one round."""
        fit, rounds = state.fit, state.fit.problem.rounds()
        sweep, place = divmod(state.passes, len(rounds))
        moments = self.data.moments(rounds[place], fit)
        known, before = dict(state.known), fit
        for dim, users in rounds[place].items():
            fit = update_rows(fit, dim, {v: moments[v] for v in users})
            is_known = np.sum([moments[v].cells for v in users], axis=0) > 0
            fit, known[dim] = _update_prior(fit, dim, is_known), float(is_known.mean())
            for v in users:
                fit = _update_variable(fit, v, dim, moments[v], self.is_last and not sweep)
        if (
            self.is_last
            and sweep
            and _shift(before, fit, rounds[place], moments, self.data.observed) < _SETTLED
        ):
            return replace(state, fit=fit, passes=state.passes + 1, stop=Stop.CONVERGED)
        if place + 1 < len(rounds):
            return replace(state, fit=fit, passes=state.passes + 1, known=known)
        cells = self.data.observed
        noise, pruned = _log_noise(fit), _prune(fit, known, cells)
        stop = Stop.STEP_LIMIT if sweep + 1 >= self.sweeps else None
        # A small variable's noise settles slowly, and must not keep a large one being read.
        urgency = cells / cells.max() if cells.max() > _CHEAP_CELLS else 1
        is_clean = are_clean(strengths(pruned, posterior_of(fit).noise_levels, cells))[
            cells.argmax()
        ]
        tolerance = np.where(is_clean & (cells == cells.max()), _CLEAN_TOLERANCE, _TOLERANCE)
        if state.noise is not None and (urgency * np.abs(noise - state.noise) < tolerance).all():
            stop = Stop.CONVERGED
        momentum = None
        if stop is None and (is_clean or ALL):
            pruned, momentum = pushed(pruned, state.momentum)
        return BayesState(pruned, state.passes + 1, noise, stop, {}, momentum)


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


def _update_variable(fit: Fit, v: int, dim: str, moments: Moments, holds_noise: bool) -> Fit:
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

    errors = moments.square - 2 * cross @ mean + gram @ (second * packed.multiplicity(len(mean)))
    level, factors = learn_noise(errors, moments.cells)
    if holds_noise:
        level, factors = posterior.noise_levels[v], posterior.noise_factors[v][axis]
    own = _with(posterior.noise_factors[v], axis, factors)
    posterior = replace(
        posterior,
        weight_seconds=np.array(_with(posterior.weight_seconds, v, second)),
        noise_levels=np.array(_with(posterior.noise_levels, v, level)),
        noise_factors=_with(posterior.noise_factors, v, own),
    )
    return replace(fit, weights=np.array(_with(fit.weights, v, mean)), posterior=posterior)


def _shift(
    before: Fit, fit: Fit, round_: Round, moments: dict[int, Moments], cells: Array
) -> float:
    """How far a pass has moved the rows, squared and in units of their own doubt."""
    posterior, shifts = posterior_of(fit), []
    for dim, users in round_.items():
        steps = (fit.factors[dim] - before.factors[dim]) ** 2
        for v in users:
            precision = posterior.noise_levels[v] * fit.weights[v] ** 2
            shift = np.mean(steps * packed.diagonal(moments[v].gram) * precision)
            shifts.append(shift * cells[v] / cells.max())
    return float(max(shifts))


def _with(items: tuple | Array, place: int, item: object) -> tuple:
    return (*items[:place], item, *items[place + 1 :])


def _log_noise(fit: Fit) -> Array:
    posterior = posterior_of(fit)
    slices = [sum(np.log(factor).mean() for factor in own) for own in posterior.noise_factors]
    return -np.log(posterior.noise_levels) - slices


def _prune(fit: Fit, known: dict[str, float], cells: Array) -> Fit:
    posterior = posterior_of(fit)
    power = {dim: packed.diagonal(rows).mean(axis=0) for dim, rows in posterior.seconds.items()}
    power = {dim: own * known[dim] for dim, own in power.items()}  # empty rows are all doubt
    spread = [np.prod([power[dim] for dim in v.dims], axis=0) for v in fit.problem.variables]
    expected = (packed.diagonal(posterior.weight_seconds) * spread)[:, :-1]
    is_alive = (fit.energies() > _ALIVE * expected + 1e-12).any(axis=0)
    is_noise = are_noise(strengths(fit, posterior.noise_levels, cells), cells)
    alive = np.flatnonzero(is_alive & ~is_noise)
    if len(alive) == fit.atoms:
        return fit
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

"""Give a fit a posterior, and carry that over to other atoms or other rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dcnn.core.fit import Fit, Posterior, Prior
from dcnn.core.moving import Move
from dcnn.core.problem import Problem
from dcnn.core.records import Array
from dcnn.kernels import packed

_LEAST_LEFT = 0.05  # of the noise, where there are as many numbers as cells
_FIRST_DOUBT = 0.05  # added to a new atom's prior variance, as its rows may all agree so far


def posterior_of(fit: Fit) -> Posterior:
    assert fit.posterior is not None
    return fit.posterior


def with_posterior(fit: Fit, variances: Array) -> Fit:
    """A point estimate as a posterior without doubt, with the given noise per variable."""
    empty = fit.keep(np.arange(0))
    posterior = Posterior(
        {dim: packed.outer(rows) for dim, rows in empty.factors.items()},
        packed.outer(empty.weights).astype(np.float64),
        dict.fromkeys(fit.factors, Prior(*np.zeros((3, 0)))),
        1 / variances,
        tuple(tuple(np.ones(n) for n in variable.shape) for variable in fit.problem.variables),
    )
    return inherited(fit, replace(empty, posterior=posterior), np.arange(0))


def inherited(point: Fit, parent: Fit, kept: Array) -> Fit:
    """`point` with the posterior of `parent`, whose atoms `kept` are its first. Others are new."""
    old, posterior = len(kept), posterior_of(parent)
    factors, weights = dict(point.factors), point.weights.copy()
    seconds, priors = {}, {}
    for dim, rows in point.factors.items():
        spread = np.sqrt(np.mean(rows**2, axis=0)) + np.finfo(np.float32).tiny
        spread[:old] = 1
        factors[dim] = rows = rows / spread
        weights[[dim in variable.dims for variable in point.problem.variables]] *= spread
        seconds[dim] = _seconds(rows, posterior.seconds[dim], parent.factors[dim], kept)
        new = rows[:, old:-1]
        starts = (new.mean(axis=0), new.var(axis=0) + _FIRST_DOUBT, np.zeros(new.shape[1]))
        before = (own[kept] for own in vars(posterior.priors[dim]).values())
        priors[dim] = Prior(*map(np.append, before, starts))
    weight_seconds = _seconds(weights, posterior.weight_seconds, parent.weights, kept)
    posterior = replace(
        posterior, seconds=seconds, weight_seconds=weight_seconds.astype(np.float64), priors=priors
    )
    return Fit(point.problem, factors, weights, posterior)


def _seconds(means: Array, old_seconds: Array, old_means: Array, kept: Array) -> Array:
    seconds = packed.outer(means)
    doubt = packed.select(old_seconds, kept) - packed.outer(old_means[:, kept])
    seconds[:, : doubt.shape[1]] += doubt
    return seconds


def hopeful(fit: Fit, cells: Array) -> Fit:
    """With the little noise that least squares would leave. Where cells are few, a refit that
    starts from too much noise switches true atoms off."""
    numbers = fit.atoms * np.array([sum(variable.shape) for variable in fit.problem.variables])
    left = np.maximum(1 - numbers / cells, _LEAST_LEFT)
    posterior = posterior_of(fit)
    return replace(fit, posterior=replace(posterior, noise_levels=posterior.noise_levels / left))


def with_noise_of(fit: Fit, other: Fit) -> Fit:
    levels = posterior_of(other).noise_levels
    return replace(fit, posterior=replace(posterior_of(fit), noise_levels=levels))


def with_only(fit: Fit, kept: Array) -> Fit:
    return inherited(fit.keep(kept), fit, kept)


def restricted(fit: Fit, name: str) -> Fit:
    """What a joint fit says of one variable."""
    v, posterior = fit.problem.names.index(name), posterior_of(fit)
    dims = fit.problem.variables[v].dims
    posterior = Posterior(
        {dim: posterior.seconds[dim] for dim in dims},
        posterior.weight_seconds[[v]],
        {dim: posterior.priors[dim] for dim in dims},
        posterior.noise_levels[[v]],
        (posterior.noise_factors[v],),
    )
    factors = {dim: fit.factors[dim] for dim in dims}
    return Fit(Problem((fit.problem.variables[v],)), factors, fit.weights[[v]], posterior)


def drawn(fit: Fit, random: np.random.Generator) -> Fit:
    """With rows drawn from their posterior, and then without doubt."""
    posterior, factors = posterior_of(fit), {}
    for dim, rows in fit.factors.items():
        roots = packed.factorise(posterior.seconds[dim] - packed.outer(rows), np.zeros(fit.atoms))
        shocks = random.standard_normal((len(rows), fit.atoms, 1))
        factors[dim] = rows + np.pad(
            (np.tril(packed.unpack(roots)) @ shocks)[..., 0], [(0, 0), (0, 1)]
        )
    seconds = {dim: packed.outer(rows) for dim, rows in factors.items()}
    return replace(fit, factors=factors, posterior=replace(posterior, seconds=seconds))


def moved(fit: Fit, move: Move) -> Fit:
    """New rows start as their prior, with the usual noise."""
    return move.once(fit.weights, lambda: _moved(fit, move))


def _moved(fit: Fit, move: Move) -> Fit:
    problem = Problem(tuple(map(move.variable, fit.problem.variables)))

    def start(dim: str) -> Array:
        return np.append(posterior_of(fit).priors[dim].mean, 1)[None]

    def second(dim: str) -> Array:
        variances = np.append(posterior_of(fit).priors[dim].variance, 0)
        return packed.outer(start(dim)) + packed.pack(np.diag(variances)).astype(np.float32)

    def each(tables: dict[str, Array], new: Callable[[str], Array]) -> dict[str, Array]:
        return {dim: move.rows(dim, own, partial(new, dim)) for dim, own in tables.items()}

    def noise(dim: str, factors: Array) -> Array:
        return move.rows(dim, factors, lambda: 1 / np.mean(1 / factors, keepdims=True))

    if (posterior := fit.posterior) is not None:
        pairs = zip(fit.problem.variables, posterior.noise_factors)
        noise_factors = tuple(tuple(map(noise, variable.dims, axes)) for variable, axes in pairs)
        seconds = each(posterior.seconds, second)
        posterior = replace(posterior, seconds=seconds, noise_factors=noise_factors)
    return Fit(problem, each(fit.factors, start), fit.weights, posterior)

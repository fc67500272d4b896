"""Learn a thinly observed variable again, once the others have shown the shared atoms.

While atoms were lacking, it took them for noise and switched some off, which no sweep undoes.
"""

from dataclasses import replace

import numpy as np

from dcnn.core.fit import Fit, Prior
from dcnn.data.training import TrainingSet
from dcnn.kernels import packed
from dcnn.lowrank.bayes import updated
from dcnn.lowrank.posterior import posterior_of
from dcnn.lowrank.validation import Validation

_THIN = 1.5  # cells a row, per atom: with more, they outweigh the prior
_HOPE = 400  # the precision of the noise that it starts from, in units of the variable's variance
_SWEEPS = 8


def relearnt(data: TrainingSet, validation: Validation, fit: Fit) -> Fit:
    variables, lengths = fit.problem.variables, fit.problem.lengths
    for v, variable in enumerate(variables):
        others = {dim for other in variables if other is not variable for dim in other.dims}
        dim = max(sorted(set(variable.dims) - others), key=lengths.__getitem__, default="")
        is_coupled = dim and others.intersection(variable.dims)
        if is_coupled and data.observed[v] < _THIN * fit.atoms * lengths[dim]:
            again, moments = _forgotten(fit, v, dim), data.moments({dim: [v]}, fit)
            for sweep in range(_SWEEPS):
                again = updated(again, dim, moments, learns_noise=sweep > 0)
            fit = again if validation.errors(again)[v] < validation.errors(fit)[v] else fit
    return fit


def _forgotten(fit: Fit, v: int, dim: str) -> Fit:
    """With all atoms equally strong in a variable, and nothing known of the rows of `dim`."""
    posterior, variable, weights = posterior_of(fit), fit.problem.variables[v], fit.weights.copy()
    squares = [np.mean(fit.factors[d][:, :-1] ** 2, axis=0) for d in variable.dims if d != dim]
    weights[v, :-1] = (fit.atoms * np.prod(squares, axis=0) + 1e-12) ** -0.5
    seconds, levels = posterior.weight_seconds.copy(), posterior.noise_levels.copy()
    seconds[v], levels[v] = packed.outer(weights)[v], _HOPE
    prior = Prior(np.zeros(fit.atoms), np.ones(fit.atoms), np.zeros(fit.atoms))
    posterior = replace(
        posterior,
        weight_seconds=seconds,
        noise_levels=levels,
        priors=posterior.priors | {dim: prior},
    )
    return replace(fit, weights=weights, posterior=posterior)

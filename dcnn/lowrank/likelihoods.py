"""How a cell's value bears on its mean.

The solvers only know weighted least squares. A likelihood turns each cell into a working value
and a weight, given the current means, so a new one changes no solver.
"""

from collections.abc import Sequence

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.data.training import TrainingSet
from dcnn.kernels.blocks import Residuals, Working
from dcnn.lowrank.posterior import posterior_of

Likelihood = Working
TAIL = 6.0  # standard deviations, which Gaussian noise passes once in 500 million cells


def gaussian(values: Array, means: Array, scores: Array) -> None:
    return None


def heavy_tailed(values: Array, means: Array, scores: Array) -> tuple[Array, Array] | None:
    """Gaussian up to `TAIL`. Beyond it, the farther a cell lies, the less it pulls."""
    if max(scores.max(initial=0), -scores.min(initial=0)) <= TAIL:
        return None
    return values, (TAIL / np.maximum(np.abs(scores), TAIL)) ** 3


def residuals(fit: Fit, scales: Sequence[list[Array]] = (), cap: float = np.inf) -> list[Residuals]:
    """Of each variable. `scales` has a factor for each row of each of its axes."""
    found = []
    for v, variable in enumerate(fit.problem.variables):
        atoms = [fit.factors[dim].astype(np.float32) for dim in variable.dims]
        min(atoms, key=len)[:] *= fit.weights[v]
        own = [factors.astype(np.float32)[:, None] for factors in scales[v]] if scales else None
        found.append(Residuals(atoms, own, cap))
    return found


def noise_scales(fit: Fit) -> list[list[Array]]:
    """The `scales` that give residuals in standard deviations of their noise."""
    posterior = posterior_of(fit)
    return [
        [np.sqrt(level * first), *map(np.sqrt, others)]
        for level, (first, *others) in zip(posterior.noise_levels, posterior.noise_factors)
    ]


def working_set(data: TrainingSet, fit: Fit, likelihood: Likelihood) -> TrainingSet:
    return data.reweighted(residuals(fit, noise_scales(fit)), likelihood)

"""What a fit says about cells, in the solvers' units."""

import numpy as np

from dcnn.core.cells import Where, along, look_up
from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.kernels import packed
from dcnn.kernels.blocks import evaluate, rows_in


def _weighted(tables: list[Array], weights: Array, where: Where) -> Array:
    if isinstance(where, tuple):  # crop first: the tables may be far longer than the box
        tables = rows_in(tables, where)
        where = (slice(None),) * len(tables)
    elif max(map(len, tables)) > where.shape[1]:  # or than the list
        tables = [table[rows] for table, rows in zip(tables, where)]
        where = np.tile(np.arange(where.shape[1], dtype=np.int32), (len(tables), 1))
    shortest = min(range(len(tables)), key=lambda axis: len(tables[axis]))
    tables[shortest] = tables[shortest] * weights
    return evaluate(tables, where)


def mean(fit: Fit, name: str, where: Where) -> Array:
    tables = [fit.factors[dim] for dim in fit.problem[name].dims]
    return _weighted(tables, fit.weights[fit.problem.names.index(name)], where)


def noise(fit: Fit, name: str, where: Where) -> Array:
    """The variance of the noise. A fit without a posterior knows none, and says 1."""
    if fit.posterior is None:
        return np.ones(1, np.float32)
    v = fit.problem.names.index(name)
    factors = fit.posterior.noise_factors[v]
    total: Array = np.full(1, 1 / fit.posterior.noise_levels[v], np.float32)
    for axis, factor in enumerate(factors):
        if np.any(factor != 1):
            total = total / look_up(along(factor, axis, len(factors)), where).astype(np.float32)
    return total


def doubt(fit: Fit, name: str, where: Where, fitted: Array) -> Array | float:
    """The variance of `fitted`, which is the mean at the same cells."""
    if fit.posterior is None:
        return 0.0
    tables = [fit.posterior.seconds[dim] for dim in fit.problem[name].dims]
    weights = fit.posterior.weight_seconds[fit.problem.names.index(name)]
    square = _weighted(tables, weights * packed.multiplicity(fit.atoms + 1), where)
    square -= fitted**2
    return np.maximum(square, 0, out=square)

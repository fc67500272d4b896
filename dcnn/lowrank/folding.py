"""Fold-in: learn new rows from their data, while all else is held fixed."""

from dataclasses import replace

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.data.training import TrainingSet
from dcnn.lowrank.bayes import update_rows
from dcnn.lowrank.likelihoods import heavy_tailed, working_set
from dcnn.lowrank.posterior import posterior_of

_SWEEPS = 4  # at first all of a new row's cells look like outliers


def with_new_rows(data: TrainingSet, fit: Fit, is_new: dict[str, Array]) -> Fit:
    """`is_new` marks the rows of some dimensions."""
    rounds = [{d: users} for own in fit.problem.rounds() for d, users in own.items()]
    for round_ in [own for own in rounds if any(np.any(is_new.get(d)) for d in own)] * _SWEEPS:
        (dim,) = round_
        solved = update_rows(fit, dim, working_set(data, fit, heavy_tailed).moments(round_, fit))
        new, before = is_new[dim][:, None], posterior_of(fit)
        rows = np.where(new, solved.factors[dim], fit.factors[dim])
        seconds = np.where(new, posterior_of(solved).seconds[dim], before.seconds[dim])
        posterior = replace(before, seconds=before.seconds | {dim: seconds})
        fit = replace(fit, factors=fit.factors | {dim: rows}, posterior=posterior)
    return fit

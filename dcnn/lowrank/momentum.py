"""Nesterov's momentum between sweeps. Atoms that resemble each other trade what they share
only a little at a time, and always in the same direction."""

from dataclasses import replace

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array, record
from dcnn.kernels import packed


@record
class Momentum:
    ended: dict[str, Array]  # the factors after the last sweep
    started: dict[str, Array]  # and pushed on from there
    streak: int


def pushed(fit: Fit, last: Momentum | None) -> tuple[Fit, Momentum]:
    """Where the next sweep starts, given that the last one ended at `fit`."""
    factors, posterior = fit.factors, fit.posterior
    if posterior is None or last is None or not _goes_on(factors, last):
        return fit, Momentum(factors, factors, 0)
    share = (last.streak + 1) / (last.streak + 4)
    ahead = {dim: rows + share * (rows - last.ended[dim]) for dim, rows in factors.items()}
    seconds = {
        dim: packed.outer(ahead[dim]) + (posterior.seconds[dim] - packed.outer(rows))
        for dim, rows in factors.items()
    }
    fit = replace(fit, factors=ahead, posterior=replace(posterior, seconds=seconds))
    return fit, Momentum(factors, ahead, last.streak + 1)


def _goes_on(factors: dict[str, Array], last: Momentum) -> bool:
    """False if atoms were dropped, or if the sweep had to take back the push."""
    if any(rows.shape != last.ended[dim].shape for dim, rows in factors.items()):
        return False
    return sum(np.vdot(u - last.started[d], u - last.ended[d]) for d, u in factors.items()) > 0

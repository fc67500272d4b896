"""The priors of the Bayesian refit, each learnt from the posterior that it governs."""

import numpy as np

from dcnn.core.fit import Prior
from dcnn.core.records import Array

_TAIL = 4  # degrees of freedom
_FEWEST_CELLS = 3
_NOISE_RANGE = 1e3  # how far a slice's precision may lie from its variable's


def learn_prior(rows: Array, squares: Array, positions: Array | None, is_known: Array) -> Prior:
    """From the rows' means and mean squares. Rows without data would only repeat the old prior."""
    prior = prior_of(is_known.sum(), rows[is_known].sum(axis=0), squares[is_known].sum(axis=0))
    if positions is None or (pairs := is_known[1:] & is_known[:-1]).sum() < 8:
        return prior
    centred = rows - prior.mean
    earlier, later = centred[:-1][pairs], centred[1:][pairs]
    lagged = np.mean(earlier * later, axis=0) / prior.variance
    # Labels only suggest an order. What chance alone would give does not confirm it.
    correlation = np.where(lagged > 2.5 / np.sqrt(len(later)), np.minimum(lagged, 0.995), 0)
    return Prior(prior.mean, prior.variance, correlation)


def prior_of(rows: int, means: Array, squares: Array) -> Prior:
    """Without order, from sums over so many rows."""
    count = max(int(rows), 1)
    mean = means / count
    variance = np.maximum(squares / count - mean**2, 0)
    # Take the mean only as far as it stands out from its own error, and keep a few rows' worth
    # of doubt: a handful of rows that happen to agree must not pin the next one.
    power = mean**2 + variance + 1e-30
    mean = mean * np.maximum(1 - variance / (count * mean**2 + 1e-30), 0) * (count > 3)
    return Prior(mean, np.maximum(power - mean**2, power / count**2), np.zeros(len(mean)))


def chain_precision(prior: Prior, positions: Array | None) -> tuple[Array, Array | None]:
    """The prior precision of each atom's vector: its diagonal, and minus its off-diagonal."""
    if positions is None or not prior.correlation.any():
        return 1 / prior.variance, None
    decay = np.minimum(prior.correlation ** np.diff(positions)[:, None], 0.9999)
    links = decay / (1 - decay**2)
    diagonal = np.ones((len(positions), len(prior.mean)))
    diagonal[1:] += decay * links
    diagonal[:-1] += decay * links
    return diagonal / prior.variance, links / prior.variance


def row_tightness(prior: Prior, rows: Array, squares: Array) -> Array:
    """A factor on each row's prior precision, which gives the prior heavy tails: the one station
    that is ten times as busy as the rest must not be shrunk towards them. A tight chain is
    spared: a row that is looser than its neighbours would no longer lie between them."""
    distances = np.sum((squares - 2 * rows * prior.mean + prior.mean**2) / prior.variance, axis=1)
    factors = np.minimum((_TAIL + len(prior.mean)) / (_TAIL + np.maximum(distances, 0)), 1)
    return factors[:, None] ** (1 - prior.correlation)


def learn_noise(errors: Array, counts: Array) -> tuple[float, Array]:
    """A noise precision and its factor per slice, from the slices' summed squared errors.

    Slices are pulled together by as much as their differences look like chance.
    """
    used = counts > 0
    if not used.any():
        return 1.0, np.ones(len(counts))
    errors = np.maximum(errors, 1e-7 * counts)
    pooled = errors.sum() / counts.sum()
    if counts[used].mean() < _FEWEST_CELLS:  # a cell would only be compared with itself
        return 1 / pooled, np.ones(len(counts))
    ratios = errors[used] / counts[used] / pooled
    spread = np.average((ratios - 1) ** 2 - 2 / counts[used], weights=counts[used])
    strength = 2 + 2 / max(spread, 1e-6)
    factors = (counts + strength) / (errors / pooled + strength)
    return 1 / pooled, np.clip(factors, 1 / _NOISE_RANGE, _NOISE_RANGE)

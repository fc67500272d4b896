"""Learn the covariance by Fisher scoring, from cells and their neighbours at every scale."""

from typing import NamedTuple

import numpy as np

from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.kernels.conditioning import CURVES, UPPER, score

_STEPS, _SETTLED = 20, 0.5  # the latter in log-likelihood
_MOST_QUANTITIES = 48
_TAIL = 6.0  # degrees of freedom of the errors, so that the loudest do not decide
_FIRST_RANGES = (4, 30, 10)  # of the curves, in distances to the nearest neighbour
_LEAST_NUGGET = 1e-6  # of the whole sill, which keeps the systems definite
_SINGLE_NUGGET = 5e-4  # the same, in single precision
# How far the prior lets each number stray: a sill, a range, a shear, and a quantity's own sill.
_LEEWAY = (3.0, 2.0, 0.3, 1.0)


@record
class Covariance:
    sills: Array  # (quantities, 4): of the three curves, and the nugget
    matrices: Array  # (curves, 3, 3): see `dcnn.kernels.conditioning`

    @property
    def steps(self) -> Array:
        """Along each axis, how far a value lies from the line between its two neighbours."""
        first, second = (self._variogram(lag).mean(axis=0) for lag in (1, 2))
        return np.sqrt(np.abs(4 * first - second)) + 1e-9

    def moved(self, move: Move, variable: Variable) -> Covariance:
        sills = move.table(self.sills, variable.dims[-1:]) if len(self.sills) > 1 else self.sills
        return Covariance(sills, self.matrices)

    def blurred(self, lags: Array) -> Covariance:
        """For values that were moved by about so much along each axis, which looks like noise."""
        sills = self.sills.copy()
        sills[:, -1] += 2 * self._variogram(lags).sum(axis=1)
        return Covariance(sills, self.matrices)

    def _variogram(self, lags: Array | int) -> Array:
        """(quantities, axes), without the nugget."""
        squares = (lags**2 * np.sum(self.matrices**2, axis=1)) ** np.array([[1], [1], [0.5]])
        return self.sills[:, :CURVES] @ (squares / (1 + squares))

    @property
    def precision(self) -> type:
        """The least that its systems can be solved in."""
        is_safe = self.sills[:, -1] > _SINGLE_NUGGET * self.sills.sum(axis=1)
        return np.float32 if is_safe.all() else np.float64


class Terms(NamedTuple):
    """Cells with their neighbours, along the last axis of each array."""

    lags: Array
    seen: Array
    quantities: Array


def sills_of(variable: Variable) -> int:
    """How many sets it gets: one for each quantity, or one for all."""
    count = variable.shape[-1] if variable.has_quantities else 1
    return count if count <= _MOST_QUANTITIES else 1


def quantities_at(index: Array, count: int) -> Array:
    """Of each cell, its set among so many sills."""
    return index[-1] * (count > 1)


def learn(terms: Terms, quantities: int, steps: Array) -> Covariance:
    """`steps` is a first guess at the anisotropy."""
    distances = np.linalg.norm(terms.lags[0].T * steps, axis=1)
    nearest = np.quantile(distances, 0.25) if distances.min() < 1e6 else 1
    scales = np.log(steps / min(nearest, 1e6) / np.array(_FIRST_RANGES)[:, None])
    sill = np.log(np.mean(terms.seen[-1] ** 2) / 4 + 1e-12)
    extra = 4 * quantities * (quantities > 1)
    start = np.concatenate([[sill] * 4, np.hstack([scales, 0 * scales]).ravel(), np.zeros(extra)])
    shears = _LEEWAY[2] * steps[[1, 2, 2]] / steps[[0, 0, 1]]  # as angles, whatever the units
    shapes = np.tile([*[_LEEWAY[1]] * 3, *shears], CURVES)
    leeway = np.concatenate([[_LEEWAY[0]] * 4, shapes, [_LEEWAY[3]] * extra])
    best, least, step = start, np.inf, np.zeros(len(start))
    for _ in range(_STEPS):
        trial = best + step
        loss, gradient, information = _scored(terms, trial)
        pull = (trial - start) / leeway**2
        if not (loss := loss + pull @ (trial - start) / 2) < least:
            step /= 3
            continue
        best, fall, least = trial, least - loss, loss
        if fall < _SETTLED:
            break
        # A ridge keeps the steps short along what the terms say little of.
        for damping in 4.0 ** np.arange(8) - 1:
            step = -np.linalg.solve(information + np.diag(damping + 1 / leeway**2), gradient + pull)
            if np.abs(step).max() < 1.5:
                break
    return _covariance(best)


def _covariance(numbers: Array) -> Covariance:
    own = numbers[4 + 6 * CURVES :].reshape(-1, 4)
    sills = np.exp(numbers[:4] + (own if len(own) else np.zeros((1, 4))))
    sills[:, -1] += _LEAST_NUGGET * sills.sum(axis=1)
    return Covariance(sills, _matrices(numbers[4 : 4 + 6 * CURVES]))


def _matrices(numbers: Array) -> Array:
    """(..., curves, 3, 3), from three logarithms of scales and three shears a curve."""
    numbers = numbers.reshape(*numbers.shape[:-1], CURVES, 6)
    sheared = np.zeros((*numbers.shape[:-1], 3, 3)) + np.eye(3)
    sheared[..., *np.transpose(UPPER[3:])] = numbers[..., 3:]
    return np.exp(numbers[..., :3, None]) * sheared


def _scored(terms: Terms, numbers: Array) -> tuple[float, Array, Array]:
    """Minus the log-likelihood, its gradient, and the information."""
    covariance, shapes = _covariance(numbers), numbers[4 : 4 + 6 * CURVES]
    sills = np.ascontiguousarray(covariance.sills[terms.quantities].T)
    found = score(terms.lags, terms.seen, covariance.matrices, sills)
    (errors, variances), nudge = found[:, 0], 1e-6
    jacobian = (_matrices(shapes + nudge * np.eye(len(shapes))) - covariance.matrices) / nudge
    jacobian = jacobian[..., *np.transpose(UPPER)]
    slopes = [found[:, 1:5], jacobian.reshape(len(shapes), -1) @ found[:, 5:]]
    if len(covariance.sills) > 1:
        slopes += [found[:, 1:5] * (terms.quantities == q) for q in range(len(covariance.sills))]
    by_error, by_variance = np.concatenate(slopes, axis=1) / [[np.sqrt(variances)], [variances]]
    scores = errors / np.sqrt(variances)
    weights = (_TAIL + 1) / (_TAIL + scores**2)
    loss = np.sum(np.log(variances) + (_TAIL + 1) * np.log1p(scores**2 / _TAIL)) / 2
    gradient = by_error @ (weights * scores) + by_variance @ (1 - weights * scores**2) / 2
    return loss, gradient, by_error * weights @ by_error.T + by_variance @ by_variance.T / 3

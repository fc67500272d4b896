"""The linear oracle: the atoms that correlate best with the residuals, by the power method."""

from dataclasses import dataclass
from itertools import cycle, islice
from math import prod

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.problem import Problem
from dcnn.core.records import Array
from dcnn.data.training import TrainingSet
from dcnn.lowrank.norms import Norm

CAP = 2.0  # on the residuals that a rough search sees, in standard deviations
_SAME_ATOM = 0.7  # cosine above which two starts have found one atom
_SLACK = 0.05  # a short dimension has fewer directions than there are starts
_PEAK = 4.0  # over the RMS: among few cells, one row would outweigh an atom spread over all


@dataclass(frozen=True)
class Candidates:
    vectors: dict[str, Array]  # per dimension, (rows, starts), with unit columns
    balls: Array
    weights: Array  # (variables, starts), of size 1
    slopes: Array  # (variables, starts): the residuals, contracted with the vectors
    gains: Array  # how fast the loss falls along each

    def distinct(self, worth: Array, most: int, fit: Fit) -> list[int]:
        """The best few with positive `worth`, no two of them alike."""
        alike = np.abs(_overlaps(fit.problem, self.vectors, self.weights)) > _SAME_ATOM
        alike &= self.balls[:, None] == self.balls
        chosen: list[int] = []
        for start in np.argsort(-worth, kind="stable"):
            if worth[start] > 0 and len(chosen) < most and not alike[start, chosen].any():
                chosen.append(int(start))
        return chosen

    def joined(self, chosen: list[int], weights: Array, fit: Fit) -> Fit:
        """The atoms of `fit`, and then the `chosen` ones with these weights."""

        def join(old: Array, new: Array) -> Array:
            return np.hstack([old[:, :-1], new, old[:, -1:]])

        factors = {d: join(u, self.vectors[d][:, chosen]) for d, u in fit.factors.items()}
        return Fit(fit.problem, factors, join(fit.weights, weights))


def noise_floors(data: TrainingSet) -> Array:
    """Per variable, about the largest slope that noise of variance 1 in its cells would give."""
    sides = [np.sqrt(variable.shape).sum() for variable in data.problem.variables]
    return np.sqrt(data.observed / data.problem.sizes) * sides


def search(
    residuals: TrainingSet,
    norm: Norm,
    starts: int,
    random: np.random.Generator,
    passes: int,
    tolerance: float,
    is_rough: bool = False,
) -> Candidates:
    """Run `starts` power iterations per ball at once, which makes each pass a matrix product.

    From order 3 the problem is NP-hard, so these are local optima. A rough search is after many
    atoms to refine, and not the best one: it keeps its starts apart, and off single rows.
    """
    problem, rounds = residuals.problem, residuals.problem.rounds()
    balls = np.repeat(np.arange(len(norm.radii)), starts)
    vectors = {
        dim: _unit(random.normal(size=(n, len(balls)))) for dim, n in problem.lengths.items()
    }
    if is_rough:  # among very few cells, only a flat start shows the effects of single rows
        for own in vectors.values():
            own[:, 0] = len(own) ** -0.5
    # Each start first follows one variable, so that a large one cannot drown a small one.
    members = [np.flatnonzero(norm.radii[ball]) for ball in balls]
    followed = [ball[start % len(ball)] for start, ball in enumerate(members)]
    weights = np.eye(len(problem.variables))[:, followed] + 1e-6 * (norm.radii[balls].T > 0)
    slopes, gains = np.zeros_like(weights), np.zeros(len(balls))
    for done, round_ in enumerate(islice(cycle(rounds), passes), 1):
        contracted = residuals.correlations(round_, vectors)
        for dim, users in round_.items():
            ascent = np.sum([weights[v] * contracted[v] for v in users], axis=0)
            if is_rough:
                ascent = _spread(ascent, _overlaps(problem, vectors, weights, dim))
            vectors[dim] = np.where(np.any(ascent, axis=0), _unit(ascent), vectors[dim])
            for v in users:
                slopes[v] = np.sum(contracted[v] * vectors[dim], axis=0)
        if done % len(rounds) == 0 or done == passes:
            weights = norm.extremes(slopes, balls)
            previous, gains = gains, np.sum(weights * slopes, axis=0)
            if done > 2 * len(rounds) and np.max(gains - previous) <= tolerance * gains.max():
                break
    return Candidates(vectors, balls, weights, slopes, gains)


def _unit(columns: Array) -> Array:
    return columns / (np.linalg.norm(columns, axis=0) + 1e-300)


def _overlaps(
    problem: Problem, vectors: dict[str, Array], weights: Array, along: str | None = None
) -> Array:
    """The cosines between atoms, or between all that they are but `along` one dimension."""
    cosines = {dim: own.T @ own for dim, own in vectors.items() if dim != along}
    inner = sum(
        prod((cosines[dim] for dim in variable.dims if dim != along), start=own[:, None] * own)
        for variable, own in zip(problem.variables, weights)
        if along in (None, *variable.dims)
    )
    lengths = np.sqrt(np.diagonal(inner)) + 1e-150
    return inner / np.outer(lengths, lengths)


def _spread(ascent: Array, overlaps: Array) -> Array:
    """Each start without what the earlier ones hold of it, and without peaks."""
    root = np.linalg.cholesky(overlaps + _SLACK * np.eye(len(overlaps)))
    ascent = ascent @ np.linalg.inv(root).T
    highest = _PEAK * np.sqrt(np.mean(ascent**2, axis=0))
    return np.clip(ascent, -highest, highest)

"""The linear oracle: the atoms that correlate best with the residuals, by the power method."""

from dataclasses import dataclass

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.passes.training import TrainingSet
from dcnn.solve.norms import Norm

_SAME_ATOM = 0.7  # cosine above which two starts have found one atom


@dataclass(frozen=True)
class Candidates:
    vectors: dict[str, Array]  # per dimension, (rows, starts), with unit columns
    balls: Array
    weights: Array  # (variables, starts), of size 1
    slopes: Array  # (variables, starts): the residuals, contracted with the vectors
    gains: Array  # how fast the loss falls along each

    def distinct(self, worth: Array, most: int, fit: Fit) -> list[int]:
        """The best few with positive `worth`, no two of them alike."""
        overlaps = {dim: vectors.T @ vectors for dim, vectors in self.vectors.items()}
        inner = sum(
            np.outer(weights, weights) * np.prod([overlaps[dim] for dim in variable.dims], axis=0)
            for variable, weights in zip(fit.problem.variables, self.weights)
        )
        lengths = np.linalg.norm(self.weights, axis=0) + 1e-150
        alike = np.abs(inner) > _SAME_ATOM * np.outer(lengths, lengths)
        alike &= self.balls[:, None] == self.balls
        chosen: list[int] = []
        for start in np.argsort(-worth, kind="stable"):
            if worth[start] > 0 and len(chosen) < most and not alike[start, chosen].any():
                chosen.append(int(start))
        return chosen

    def joined(self, chosen: list[int], weights: Array, fit: Fit) -> Fit:
        """The `chosen` atoms with these weights, and then those of `fit`."""
        factors = {d: np.hstack([self.vectors[d][:, chosen], u]) for d, u in fit.factors.items()}
        return Fit(fit.problem, factors, np.hstack([weights, fit.weights]))


def search(
    data: TrainingSet,
    fit: Fit,
    norm: Norm,
    starts: int,
    random: np.random.Generator,
    sweeps: int = 10,
    tolerance: float = 0.03,
    caps: Array | float = np.inf,
) -> Candidates:
    """Run `starts` power iterations per ball at once, which makes each pass a matrix product.

    From order 3 the problem is NP-hard, so these are local optima.
    """
    problem, residuals = fit.problem, data.minus(fit, caps)
    balls = np.repeat(np.arange(len(norm.radii)), starts)
    vectors = {dim: random.normal(size=(n, len(balls))) for dim, n in problem.lengths.items()}
    vectors = {dim: start / np.linalg.norm(start, axis=0) for dim, start in vectors.items()}
    # Each start first follows one variable, so that a large one cannot drown a small one.
    members = [np.flatnonzero(norm.radii[ball]) for ball in balls]
    followed = [ball[start % len(ball)] for start, ball in enumerate(members)]
    weights = np.eye(len(problem.variables))[:, followed] + 1e-6 * (norm.radii[balls].T > 0)
    slopes, gains = np.zeros_like(weights), np.zeros(len(balls))
    for sweep in range(sweeps):
        for round_ in problem.rounds():
            contracted = residuals.correlations(round_, vectors)
            for dim, users in round_.items():
                ascent = sum(weights[v] * contracted[v] for v in users)
                length = np.linalg.norm(ascent, axis=0)
                vectors[dim] = np.where(length > 0, ascent / (length + 1e-300), vectors[dim])
                for v in users:
                    slopes[v] = np.sum(contracted[v] * vectors[dim], axis=0)
        weights = norm.extremes(slopes, balls)
        previous, gains = gains, np.sum(weights * slopes, axis=0)
        if sweep >= 2 and np.max(gains - previous) <= tolerance * gains.max():
            break
    return Candidates(vectors, balls, weights, slopes, gains)

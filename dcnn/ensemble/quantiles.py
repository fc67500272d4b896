"""Quantiles of a filled cell, from its mean and its standard deviation.

The cell is taken to be log-normal above the least that it may be, which is all but normal far from
that. The hidden cells then tell at which normal score each level really lies.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np

from dcnn.core.cells import Where, look_up
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.ensemble.limits import Limits
from dcnn.ensemble.stacking import Tests
from dcnn.predictors.protocol import Belief

_SCORES = np.linspace(-3, 3, 25)
_LEVELS = np.array(list(map(NormalDist().cdf, _SCORES)))
_ROOM = (0.05, 1e3)  # in deviations: what is added to the room below a mean, and the most of it
_CLASSES = 3  # of cells, from those with much room to those with little
_BORROWED = 3  # independent tests beyond a level, that a group takes from the wider one
_FEWEST_CELLS = 30


@record
class Tails:
    """Where the levels lie, for cells of each class."""

    skews: Array  # the logarithm of each class's usual σ
    scores: Array  # (classes, `_SCORES`, ...): a table each

    @classmethod
    def normal(cls, order: int) -> Self:
        return cls(np.zeros(1), _SCORES.reshape(1, -1, *[1] * order))

    @classmethod
    def learn(cls, tests: Tests, said: Belief, limits: Limits) -> Self:
        slices, variable = tests.slices, tests.scene.variable
        if len(slices.cells) < _FEWEST_CELLS:
            return cls.normal(variable.order)
        room, sigma = _shape(*said, tests.scene.look_up(_floors(variable, limits)))
        ratios = np.maximum((slices.cells.values - said.mean) / room, -0.999)
        scores, worth = np.log1p(ratios) / sigma + sigma / 2, tests.evidence / len(room)

        def pooled(cells: Array, wider: Array) -> Array:
            if len(cells) < _FEWEST_CELLS:
                return wider
            weights = tests.weights[cells]
            own = np.quantile(scores[cells], _LEVELS, weights=weights, method="inverted_cdf")
            beyond = worth * len(cells) * np.minimum(_LEVELS, 1 - _LEVELS)
            return np.sort(wider + (own - wider) * beyond / (beyond + _BORROWED))

        overall, skews, tables = pooled(np.arange(len(room)), _SCORES), [], []
        for cells in np.array_split(np.argsort(sigma, stable=True), _CLASSES):
            usual, numbers = pooled(cells, overall), slices.numbers[cells]
            skews.append(np.log(sigma[cells]).mean())
            tables.append([pooled(cells[numbers == k], usual) for k in range(slices.counts.size)])
        scores = np.swapaxes(tables, 1, 2).reshape(_CLASSES, -1, *slices.shape)
        return cls(np.array(skews) + 1e-6 * np.arange(_CLASSES), scores.astype(np.float32))

    def moved(self, move: Move, variable: Variable) -> Self:
        return replace(self, scores=move.table(self.scores, ("", "", *variable.dims)))

    def quantile(self, level: float, variable: Variable, limits: Limits) -> Quantile:
        score = NormalDist().inv_cdf(level)
        weights = [np.interp(score, _SCORES, own) for own in np.eye(len(_SCORES))]
        scores = np.tensordot(weights, self.scores, (0, 1)) + score - np.dot(weights, _SCORES)
        ends = (limits.lowest, limits.highest, variable.rules.turn, _floors(variable, limits))
        return Quantile(self.skews, (*ends, *scores))


@dataclass(frozen=True)
class Quantile:
    """One level's, as a function of fills and their deviations."""

    skews: Array
    tables: tuple[Array, ...]  # the limits, an angle's turn, the floor, and each class's score

    def laid_out(self, change: Callable[[Array], Array]) -> Self:
        return replace(self, tables=tuple(map(change, self.tables)))

    def __call__(self, values: Array, deviations: Array, where: Where) -> Array:
        """Cells without a deviation stay as they are."""
        found, is_fill = np.array(values), deviations > 0
        lowest, highest, turn, floor, *scores = (
            np.broadcast_to(look_up(own, where), found.shape)[is_fill] for own in self.tables
        )
        room, sigma = _shape(mean := found[is_fill], deviations[is_fill], floor)
        shares = (np.interp(np.log(sigma), self.skews, own) for own in np.eye(len(scores)))
        score = sum(share * own for share, own in zip(shares, scores))
        own, is_angle = mean + room * np.expm1(sigma * (score - sigma / 2)), turn > 0
        own[is_angle] = (own - lowest)[is_angle] % turn[is_angle] + lowest[is_angle]
        found[is_fill] = np.clip(own, lowest, highest)
        return found


def _floors(variable: Variable, limits: Limits) -> Array:
    return np.where(variable.rules.turn > 0, -np.inf, limits.lowest)


def _shape(mean: Array, deviation: Array, floor: Array) -> tuple[Array, Array]:
    """The room below each mean, and the σ of its logarithm."""
    deviation = deviation.astype(float) + np.finfo(float).tiny
    ratio = np.clip(mean - floor, 0, _ROOM[1] * deviation) / deviation + _ROOM[0]
    return ratio * deviation, np.sqrt(np.log1p(ratio**-2))

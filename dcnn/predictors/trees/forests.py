"""Grow and ask boosted trees. They run on one thread, so no resource changes an answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dcnn.core.records import Array, record

ALL = -1  # in place of a quantity
_BINS = 2**13  # of all features together
_LOOKED_AT = 3.5  # features for a tree, per root of their number
_SHAPE = {"max_depth": 8, "min_child_weight": 20, "reg_lambda": 10, "eval_metric": "mae"}
_GROWTH = 1.5
_SKETCHED = 10_000  # examples, that set the features' bins
_BULK = 0.998  # of the errors. Larger ones count as that
_WIDTH = {"objective": "reg:gamma", "eta": 0.3, "max_depth": 5, "min_child_weight": 100}
_WIDTH_ROUNDS = 20


class Examples(NamedTuple):
    features: Array  # (cells, features)
    errors: Array  # the truth minus the first guess
    quantities: Array

    @classmethod
    def joined(cls, parts: Iterable[Examples], most: int) -> Examples:
        """Of no more than so many in all. Each part is let go at once, as they are large."""
        whole, count = list[Array](), 0
        for part in parts:
            whole = whole or [np.empty((most, *own.shape[1:]), own.dtype) for own in part]
            for array, own in zip(whole, part):
                array[count : count + len(own)] = own
            count += len(part.errors)
        return cls(*(own[:count] for own in whole))

    def of(self, quantity: int) -> Examples:
        if quantity == ALL:
            return self
        is_own = self.quantities == quantity
        return Examples(*(own[is_own] for own in self))


class Pace(NamedTuple):
    rounds: int  # at most
    rate: float


@record
class Forest:
    """Each field holds trees in XGBoost's own format, which is data and no code."""

    mean: Array
    width: Array  # the mean absolute error


def answer(trees: Array, features: Array) -> Array:
    return _opened(trees).inplace_predict(features)


def _opened(trees: Array) -> Any:
    import xgboost  # slow to import

    return xgboost.Booster({"nthread": 1}, model_file=bytearray(trees))


@dataclass(frozen=True)
class Nursery:
    """Trees grow on the examples: with `tests`, only for as long as they do better on those."""

    examples: Examples
    tests: Examples | None = None

    def mean(self, pace: Pace) -> Array:
        reach = np.quantile(np.abs(self.examples.errors), _BULK)
        labels = [np.clip(own.errors, -reach, reach) for own in self._sets]
        return self._grown(labels, pace.rounds, _SHAPE | {"eta": pace.rate})

    def forest(self, pace: Pace) -> Forest:
        mean = self.mean(pace)
        sizes = [np.abs(own.errors - answer(mean, own.features)) for own in self._sets]
        usual = float(sizes[0].mean()) + 1e-9
        sizes = [np.clip(own, usual / 20, 20 * usual) for own in sizes]
        return Forest(mean, self._grown(sizes, _WIDTH_ROUNDS, _WIDTH | {"base_score": usual}))

    def regrown(self, forest: Forest, rate: float) -> Forest:
        """On more examples, which bear more trees. The widths stay, as they were calibrated."""
        rounds = round(_GROWTH * _opened(forest.mean).num_boosted_rounds())
        return Forest(self.mean(Pace(rounds, rate)), forest.width)

    def _grown(self, labels: list[Array], rounds: int, settings: dict[str, Any]) -> Array:
        import xgboost

        for matrix, own in zip(self._matrices, labels):
            matrix.set_label(own)
        stop = xgboost.callback.EarlyStopping(rounds=round(1.5 / settings["eta"]), save_best=True)
        share = min(_LOOKED_AT / np.sqrt(self.examples.features.shape[1]), 0.7)
        trees = xgboost.train(
            self._binning | {"colsample_bytree": share, "base_score": 0.0} | settings,
            self._matrices[0],
            rounds,
            evals=[(own, "tests") for own in self._matrices[1:]],
            callbacks=[stop] if self.tests else [],
            verbose_eval=False,
        )
        return np.frombuffer(trees.save_raw(), np.uint8)

    @property
    def _binning(self) -> dict[str, Any]:
        return {"nthread": 1, "max_bin": _BINS // self.examples.features.shape[1]}

    @property
    def _sets(self) -> list[Examples]:
        return [self.examples, self.tests] if self.tests else [self.examples]

    @cached_property
    def _matrices(self) -> list[Any]:
        import xgboost

        features, own = self.examples.features, self._binning
        bins = xgboost.QuantileDMatrix(features[:: len(features) // _SKETCHED + 1], **own)
        tests = (xgboost.DMatrix(own.features, nthread=1) for own in self._sets[1:])
        return [xgboost.QuantileDMatrix(features, ref=bins, **own), *tests]

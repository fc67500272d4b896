"""Grow and ask boosted trees. They run on one thread, so no resource changes an answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dcnn.core.records import Array, record

_SETTINGS = {"nthread": 1, "max_bin": 256, "colsample_bytree": 0.5, "base_score": 0.0}
_SHAPE = {"max_depth": 8, "min_child_weight": 20, "reg_lambda": 10}
_GROWTH = 1.3
_SKETCHED = 10_000  # examples, that set the features' bins
_BULK = 0.998  # of the errors. Larger ones count as that
_WIDTH = {"objective": "reg:gamma", "eta": 0.3, "max_depth": 5, "min_child_weight": 100}
_WIDTH_ROUNDS = 20
_KINK = 0.1  # in widths: how far from 0 the absolute error is rounded off


class Examples(NamedTuple):
    features: Array  # (cells, features)
    errors: Array  # the truth minus the first guess
    columns: Array

    def select(self, which: Array) -> "Examples":
        return Examples(*(own[which] for own in self))


class Pace(NamedTuple):
    rounds: int  # at most
    rate: float


@record
class Forest:
    """Each field holds trees in XGBoost's own format, which is data and no code."""

    mean: Array
    width: Array  # the mean absolute error
    median: Array  # over the mean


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
        left = self._left(mean := self.mean(pace))
        usual = float(np.abs(left[0]).mean()) + 1e-9
        sizes = [np.clip(np.abs(own), usual / 20, 20 * usual) for own in left]
        width = self._grown(sizes, _WIDTH_ROUNDS, _WIDTH | {"base_score": usual})
        return Forest(
            mean, width, self._median(left, width, pace._replace(rounds=pace.rounds // 3))
        )

    def regrown(self, forest: Forest, rate: float) -> Forest:
        """On more examples, which bear more trees. The widths stay, as they were calibrated."""
        first, second = (
            Pace(round(_GROWTH * _opened(own).num_boosted_rounds()), rate)
            for own in (forest.mean, forest.median)
        )
        left = self._left(mean := self.mean(first))
        return Forest(mean, forest.width, self._median(left, forest.width, second))

    def _left(self, mean: Array) -> list[Array]:
        return [own.errors - answer(mean, own.features) for own in self._sets]

    def _median(self, left: list[Array], width: Array, pace: Pace) -> Array:
        widths = answer(width, self.examples.features)
        heft = widths.mean() / widths

        def absolute(said: Array, _: Any) -> tuple[Array, Array]:
            errors = said - left[0]
            return widths.mean() * errors / np.hypot(errors, _KINK * widths), heft

        settings = _SHAPE | {"eval_metric": "mae", "eta": 1.5 * pace.rate}
        return self._grown(left, pace.rounds, settings, absolute)

    def _grown(
        self, labels: list[Array], rounds: int, settings: dict, loss: Callable | None = None
    ) -> Array:
        import xgboost

        for matrix, own in zip(self._matrices, labels):
            matrix.set_label(own)
        stop = xgboost.callback.EarlyStopping(rounds=round(1.5 / settings["eta"]), save_best=True)
        trees = xgboost.train(
            _SETTINGS | settings,
            self._matrices[0],
            rounds,
            evals=[(own, "tests") for own in self._matrices[1:]],
            obj=loss,
            callbacks=[stop] if self.tests else [],
            verbose_eval=False,
        )
        return np.frombuffer(trees.save_raw(), np.uint8)

    @property
    def _sets(self) -> list[Examples]:
        return [self.examples, self.tests] if self.tests else [self.examples]

    @cached_property
    def _matrices(self) -> list[Any]:
        import xgboost

        features, own = self.examples.features, {k: _SETTINGS[k] for k in ("nthread", "max_bin")}
        bins = xgboost.QuantileDMatrix(features[:: len(features) // _SKETCHED + 1], **own)
        tests = (xgboost.DMatrix(own.features, nthread=1) for own in self._sets[1:])
        return [xgboost.QuantileDMatrix(features, ref=bins, **own), *tests]

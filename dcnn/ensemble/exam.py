"""A variable's scored cells, with their support, beside a sample of its real gaps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import log10, prod

import numpy as np

from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling
from dcnn.data.slices import Slices
from dcnn.data.tiling import SHORT
from dcnn.data.windows import Window
from dcnn.ensemble.blend import Blend
from dcnn.ensemble.stacking import Tests, by_variance, learn_blend
from dcnn.ensemble.study import Subject
from dcnn.ensemble.support import Support, depth_tables, roughness
from dcnn.kernels.blocks import places_of
from dcnn.predictors.low_rank import CONVEX, JOINT
from dcnn.predictors.protocol import Belief, Scene, scenes

_FREE_CELLS = 3e5  # below this size a member costs nothing worth saving
_GAIN_PER_DECADE = 0.005  # of the squared error, that it must remove for each factor of 10 above
_MOST_TESTS = 20_000  # cells that choose
# How many kinds apart a unit of each feature puts two cells: a log-depth or the roughness; an
# empty fibre or another quantity.
_NEAR, _FAR = 1.5, 8
_LIGHTEST, _HEAVIEST = 0.1, 5.0  # weights, or a few hidden cells would speak for all gaps


@dataclass(frozen=True)
class Exam:
    subject: Subject
    support: Support | None
    features: Array  # (features, scored cells)
    gap_features: Array
    tuning: Array  # the places of the scored cells that choose

    @classmethod
    def of(cls, subject: Subject, has_roughness: bool, random: np.random.Generator) -> Exam:
        variable, index = subject.variable, subject.holdout.cells.index
        tuning = np.sort(random.permutation(places_of(~subject.holdout.is_audit))[:_MOST_TESTS])
        if not subject.seen:
            nothing = np.zeros((0, index.shape[1]), np.float32)
            return cls(subject, None, nothing, nothing[:, :0], tuning)
        scaling = subject.scaling if has_roughness else None
        hidden = _measured(variable, subject.windows, index, scaling)
        support = Support.of(variable, subject.seen, hidden[0], has_roughness)
        real = support.features(*_measured(variable, subject.seen, subject.gaps.index, scaling))
        return cls(subject, support, support.features(*hidden), real, tuning)

    def slices(self, which: Array, truth: Array) -> Slices:
        """Of some scored cells: by their units, unless those are too many to learn about each."""
        variable, units = self.subject.variable, self.subject.scaling.scale.shape
        cells = replace(self.subject.holdout.cells, values=truth).select(which)
        quantities = variable.table_shape(variable.quantity_axes)
        return Slices(
            cells, next(own for own in (units, quantities, (1,) * len(units)) if prod(own) <= SHORT)
        )

    def tests(self, truth: Array, has_neighbours: bool) -> Tests:
        slices, stamps = self.slices(self.tuning, truth), self.subject.holdout.stamps[self.tuning]
        features = self.features[: None if has_neighbours else 0, self.tuning]
        weights = self._tuning_weights if has_neighbours else np.ones(len(stamps))
        weights = weights / np.cbrt(np.bincount(stamps))[stamps]  # or one large gap would decide
        weights /= weights.mean() if len(weights) else 1
        scene = Scene(self.subject.variable, slices.cells.index)
        units = Slices(slices.cells, self.subject.scaling.scale.shape)
        return Tests(scene, slices, units, features, weights, stamps, self.subject.worth)

    def blend(self, branch: str, said: Mapping[str, Belief], has_neighbours: bool) -> Blend:
        """Of a branch's predictors, from what they said of all scored cells."""
        truth = self.subject.scaled(branch, self.subject.holdout.cells).values
        safest = CONVEX if CONVEX in said else JOINT
        members = self.of_tuning({safest: said[safest], **said})
        tests = self.tests(truth, has_neighbours)
        return learn_blend(tests, members, self.least_gain, by_variance, True)

    def of_tuning(self, said: Mapping[str, Belief]) -> dict[str, Belief]:
        return {name: Belief(*(own[self.tuning] for own in both)) for name, both in said.items()}

    @property
    def least_gain(self) -> float:
        return _GAIN_PER_DECADE * log10(self.subject.whole.variable.size / _FREE_CELLS)

    def weights(self, which: Array) -> Array:
        """With which some scored cells stand for the real gaps."""
        if not (len(which) and len(self.subject.gaps)):
            return np.ones(len(which))
        variable, index = self.subject.variable, self.subject.holdout.cells.index
        scales = np.repeat([[_NEAR], [_FAR], [_NEAR]], [variable.order + 1] * 2 + [1], axis=0)
        kinds = [
            np.vstack([scales * features, _FAR * cells[-1] * variable.has_quantities])
            for features, cells in [
                (self.features[:, which], index[:, which]),
                (self.gap_features, self.subject.gaps.index),
            ]
        ]
        weights = np.minimum(_matching(*kinds), _HEAVIEST) + _LIGHTEST
        return weights / weights.mean()

    @cached_property
    def _tuning_weights(self) -> Array:
        return self.weights(self.tuning)


def _measured(
    variable: Variable, windows: list[Window], index: Array, scaling: Scaling | None
) -> tuple[Array, Array]:
    """The depths of some cells and, given a scaling, the roughness around them."""
    depths, rough = np.ones((variable.order + 1, index.shape[1]), "f4"), np.zeros(index.shape[1])
    for cells, scene in scenes(variable, windows, index):
        box, values = scene.window
        depths[:, cells] = list(map(scene.pick, depth_tables(variable, box, values == values)))
        if scaling:
            rough[cells] = roughness(scene, scaling)
    return depths, rough


def _matching(hidden: Array, real: Array) -> Array:
    """Each real gap hands its share to the hidden cells that are most like it."""
    steps = np.round(np.hstack([hidden, real])).astype(np.int64)
    keys = np.random.default_rng(0).integers(2**40, size=len(steps)) @ steps
    _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    own, others = np.split(kinds, [hidden.shape[1]])
    has, wants = (np.bincount(cells, minlength=len(first)) for cells in (own, others))
    offered, lacking = np.flatnonzero(has), np.flatnonzero(has == 0)
    distances = sum(np.abs(row[first[lacking], None] - row[first[offered]]) for row in steps)
    np.add.at(wants, offered[np.argmin(distances, axis=1)], wants[lacking])
    return (wants / len(others) * len(own))[own] / has[own]

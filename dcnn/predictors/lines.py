"""Straight lines across the gaps of each series. No wild value elsewhere can bend them."""

from collections.abc import Iterator

import numpy as np

from dcnn.core.records import record
from dcnn.kernels import gaps
from dcnn.predictors.protocol import Belief, Candidate, Lesson, Predictor, Scene, Trial

_NS_PER_CELL = 30


@record
class Lines(Predictor):
    axis: int
    rate: float  # the variance of one step
    is_local = True

    def predict(self, scene: Scene) -> Belief:
        box, values = scene.window
        at = scene.variable.along(self.axis)[box[self.axis]]
        mean = scene.pick(gaps.linear_fill(values, self.axis, at, np.zeros(1, np.float32)))
        back, forward = map(scene.pick, gaps.reach(~np.isnan(values), self.axis))
        bridge = self.rate / (1 / back + 1 / forward)  # a random walk's, which levels off at 1
        return Belief(mean, np.sqrt(bridge / (1 + bridge), dtype=np.float32))


def candidates(trial: Trial, joint: Predictor) -> Iterator[Candidate]:
    if trial.variable.ordered_axes:
        yield Candidate("straight lines", "local", _NS_PER_CELL * trial.volume, _learn)


def _learn(lesson: Lesson, _: None) -> Lines:
    """Along the axis on which neighbours differ least."""
    rates = {
        axis: gaps.usual_step(lesson.windows[0].values, axis)
        for axis in lesson.variable.ordered_axes
    }
    axis = min(rates, key=rates.__getitem__)
    return Lines(axis, rates[axis] ** 2)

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
        positions = scene.variable.positions[self.axis]
        at = np.arange(values.shape[self.axis]) if positions is None else positions[box[self.axis]]
        mean = scene.pick(gaps.linear_fill(values, self.axis, at, np.zeros(1, np.float32)))
        back, forward = map(scene.pick, gaps.reach(~np.isnan(values), self.axis))
        bridge = self.rate / (1 / back + 1 / forward)  # a random walk's, which levels off at 1
        return Belief(mean, np.sqrt(bridge / (1 + bridge), dtype=np.float32))


def candidates(trial: Trial, joint: Predictor) -> Iterator[Candidate]:
    if trial.variable.series_axis is not None:
        yield Candidate("straight lines", "local", _NS_PER_CELL * trial.volume, _learn)


def _learn(lesson: Lesson, _: None) -> Lines:
    axis = lesson.variable.series_axis
    assert axis is not None
    steps = np.diff(lesson.windows[0].values, axis=axis)
    return Lines(axis, float((np.nansum(steps**2) + 1) / (np.count_nonzero(steps == steps) + 1)))

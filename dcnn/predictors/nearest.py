"""The value of the nearest observed cell, along the ordered axes."""

from collections.abc import Iterator

import numpy as np

from dcnn.core.records import record
from dcnn.predictors.protocol import Belief, Candidate, Predictor, Scene, Trial

_NS_PER_CELL = 100


@record
class Nearest(Predictor):
    is_local = True

    def predict(self, scene: Scene) -> Belief:
        from scipy.ndimage import distance_transform_edt  # slow to import

        _, values = scene.window
        far = float(values.size)  # as a step across an axis without order is
        steps = [1 if axis in scene.variable.ordered_axes else far for axis in range(values.ndim)]
        distances, places = distance_transform_edt(np.isnan(values), steps, return_indices=True)
        distances, found = scene.pick(distances), values[*map(scene.pick, places)]
        mean = np.where(distances < far, np.nan_to_num(found), 0)
        return Belief(mean, np.sqrt(np.log1p(distances), dtype=np.float32))


def candidates(trial: Trial, joint: Predictor) -> Iterator[Candidate]:
    if trial.variable.ordered_axes:
        yield Candidate("nearest neighbour", "local", _NS_PER_CELL * trial.volume, _learn)


def _learn(*_: object) -> Nearest:
    return Nearest()

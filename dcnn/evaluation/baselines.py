"""What people do without dcnn."""

import numpy as np
import pandas as pd

from dcnn.core.grid import whole
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.predictors.nearest import Nearest
from dcnn.predictors.protocol import Scene


def mean_fill(values: Array, unit_shape: tuple[int, ...]) -> Array:
    """The mean of the observed cells, per slice where slices have their own units."""
    axes = tuple(axis for axis, n in enumerate(unit_shape) if n == 1)
    counts = np.sum(~np.isnan(values), axes, keepdims=True)
    means = np.nansum(values, axes, np.float64, keepdims=True) / np.maximum(counts, 1)
    return np.broadcast_to(np.where(counts > 0, means, np.nanmean(values)), values.shape)


def nearest_fill(values: Array, variable: Variable, level: Array) -> Array:
    """The nearest observed value along the ordered axes, or `level` where there is none."""
    scene = Scene(variable, np.arange(values.size), whole(values.shape), values - level)
    return level + Nearest().predict(scene).mean.reshape(values.shape)


def calendar_fills(values: Array, axis: int, times: pd.Index, level: Array) -> dict[str, Array]:
    """Each series' mean at the same point of each cycle that the times tell apart."""
    day, month = np.asarray(times.hour * 60 + times.minute), np.asarray(times.month)
    cycles = {
        "time of day": day,
        "time of week": np.asarray(times.day_of_week) * 1440 + day,
        "month": month,
        "month and time of day": month * 1440 + day,
    }
    lines, fills = np.moveaxis(values, axis, 0), {}
    series = pd.DataFrame(lines.reshape(len(lines), -1))
    for name, keys in cycles.items():
        if np.ptp(keys):
            means = series.groupby(keys).transform("mean").fillna(series.mean()).to_numpy()
            own = np.moveaxis(means.reshape(lines.shape), 0, axis)
            fills[name] = np.where(np.isnan(own), level, own)
    return fills

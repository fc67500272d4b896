"""The map between a variable's own units and the standardised ones that the solvers see."""

from enum import IntEnum

import numpy as np

from dcnn.core.cells import Cells, Where, look_up
from dcnn.core.records import Array, record


class Warp(IntEnum):
    NONE = 0
    SQRT = 1
    LOG = 2
    COS = 3
    SIN = 4


_FORWARD = {
    Warp.SQRT: lambda values, knob: np.sqrt(np.maximum(values + knob, 0)),
    Warp.LOG: lambda values, knob: np.log(np.maximum(values + knob, 0.01 * knob + 1e-30)),
    Warp.COS: lambda values, knob: np.cos(values * knob),
    Warp.SIN: lambda values, knob: np.sin(values * knob),
}


def warp(values: Array, kinds: Array, knobs: Array) -> Array:
    warped = values
    for kind, function in _FORWARD.items():
        if (kinds == kind).any():
            warped = np.where(kinds == kind, function(values, knobs), warped)
    return warped


@record
class Scaling:
    """Warp, centre, divide. Each field is a table over the slices that have their own units."""

    kind: Array
    knob: Array  # the shift before a root or a logarithm; radians per unit for an angle
    centre: Array
    scale: Array
    ceiling: Array  # the largest warped value to believe: exp magnifies any overshoot

    @classmethod
    def identity(cls, order: int) -> Scaling:
        zero = np.zeros((1,) * order)
        return cls(zero.astype(np.int8), zero, zero, zero + 1, zero + np.inf)

    @property
    def is_known(self) -> bool:
        return not np.isnan(self.centre).any()

    def at(self, where: Where) -> Scaling:
        tables = (self.kind, self.knob, self.centre, self.scale, self.ceiling)
        return Scaling(*(look_up(table, where) for table in tables))

    def forward(self, values: Array) -> Array:
        # Round to float32 last: a large offset would swallow the signal, and a vast unit overflow.
        warped = warp(values, self.kind, self.knob)
        centred = warped - self.centre.astype(warped.dtype)
        centred /= self.scale.astype(warped.dtype)
        return centred.astype(np.float32, copy=False)

    def scaled(self, cells: Cells) -> Cells:
        return Cells(cells.index, self.at(cells.index).forward(cells.values), cells.shape)

    def backward(self, mean: Array, deviation: Array) -> tuple[Array, Array]:
        """Mean and standard deviation, in the data's units, of a Gaussian in the solvers'.

        The variance enters the mean: undoing the warp on the mean alone would be biased low.
        """
        mean, deviation = mean * self.scale + self.centre, deviation * self.scale
        if (is_root := self.kind == Warp.SQRT).any():
            root, spread = np.maximum(mean, 0), deviation**2
            mean = np.where(is_root, root**2 + spread - self.knob, mean)
            deviation = np.where(is_root, np.sqrt(spread * (4 * root**2 + 2 * spread)), deviation)
        if (is_log := self.kind == Warp.LOG).any():
            spread = np.minimum(deviation**2, 9)
            level = np.exp(np.where(is_log, np.minimum(mean + spread / 2, self.ceiling), 0))
            mean = np.where(is_log, level - self.knob, mean)
            deviation = np.where(is_log, level * np.sqrt(np.expm1(spread)), deviation)
        return mean, deviation

"""What a fill may be, whatever the predictors say."""

import numpy as np

from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.data.slices import Slices
from dcnn.data.survey import Survey
from dcnn.data.units import FEWEST_CELLS
from dcnn.kernels import compiled
from dcnn.kernels.gaps import lines_of
from dcnn.predictors.protocol import Scene

_OVERSHOOT = 0.9  # of the observed range, beyond either end of it
_UNDERSHOOT = 1 / 4  # of the least of positive data
_PILE = (5, 0.005)  # cells, and their share, that show an end to be a bound
RISES = 30  # of a series that never falls, from which that is no accident


@record
class Limits:
    """Tables."""

    lowest: Array
    highest: Array
    dry_below: Array  # fills under this are 0

    @classmethod
    def of(cls, variable: Variable, survey: Survey, units: tuple[int, ...]) -> Limits:
        """`units` is the shape of a table over the slices that have their own."""
        rules, values = variable.rules, survey.sample.values
        is_known = survey.observed >= FEWEST_CELLS
        least, most = (
            np.where(is_known, own, pick(own, None))
            for own, pick in [(survey.least, np.fmin.reduce), (survey.most, np.fmax.reduce)]
        )
        slices, reach = Slices(survey.sample, least.shape), _OVERSHOOT * (most - least)

        def piles_up(end: Array) -> Array:
            return slices.total(values == slices.spread(end)) >= np.maximum(
                _PILE[0], _PILE[1] * slices.counts
            )

        lowest = np.maximum(least - reach, np.where(least >= 0, _UNDERSHOOT * least, -np.inf))
        lowest, highest = (
            np.where(piles_up(least), least, lowest),
            np.where(piles_up(most), most, most + reach),
        )
        own = Slices(survey.sample, units)
        lowest = np.where(
            (own.counts >= FEWEST_CELLS) & (own.least(values) >= 0), np.maximum(lowest, 0), lowest
        )
        lowest, highest = (np.clip(end, rules.lowest, rules.highest) for end in (lowest, highest))
        start = np.where(least >= 0, 0, -rules.turn / 2)
        lowest, highest = np.where(
            rules.turn > 0,
            [start + 0 * lowest, start + rules.turn + 0 * lowest],
            np.broadcast_arrays(lowest, highest),
        )
        return cls(lowest, highest, np.full((1,) * variable.order, -np.inf))

    def dried(self, scene: Scene, mean: Array) -> Array:
        is_dry = np.isfinite(self.dry_below).any() and mean < scene.look_up(self.dry_below)
        return mean if is_dry is np.False_ else np.where(is_dry, 0, mean)


def dry_below(slices: Slices, mean: Array) -> Array:
    """For mostly-zero slices, the cut under which fills are 0 as often as the data are.

    A conditional mean is never exactly 0, so without it every dry hour would get some drizzle.
    """
    values = slices.cells.values
    zeros, cuts = slices.mean(values == 0), np.full(slices.shape, -np.inf)
    for number in np.flatnonzero((zeros > 0.5) & (slices.least(values) >= 0)):
        cuts.flat[number] = np.quantile(mean[slices.numbers == number], zeros.flat[number])
    return cuts


def are_rising(given: Array, axis: int | None) -> Array:
    """Table over the other axes: the series that often rise and never fall."""
    if axis is None:
        return np.zeros((1,) * given.ndim, bool)
    shape = [1 if k == axis else n for k, n in enumerate(given.shape)]
    return compiled.count_rises(lines_of(given, axis)).reshape(shape) >= RISES


def kept_rising(given: Array, filled: Array, axis: int) -> Array:
    """With each fill between the value before it and the next given one."""
    ceilings = np.flip(np.fmin.accumulate(np.flip(given, axis), axis), axis)
    held = np.where(filled > ceilings, ceilings, filled)
    return np.maximum(held, np.fmax.accumulate(held, axis))  # a gap that is left stays one

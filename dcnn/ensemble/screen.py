"""Find readings that are probably wrong, so that no neighbour is filled from them.

A true extreme has company: the atoms expect it, or the cells beside it rise too.
"""

from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from dcnn.core.cells import Cells, along, look_up
from dcnn.core.grid import Box
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.core.scaling import Scaling
from dcnn.data.slices import Slices
from dcnn.data.units import FEWEST_CELLS
from dcnn.data.windows import Window
from dcnn.kernels import compiled, gaps
from dcnn.kernels.blocks import listed, places_of
from dcnn.lowrank.likelihoods import TAIL
from dcnn.lowrank.posterior import posterior_of
from dcnn.predictors.low_rank import LowRank
from dcnn.predictors.protocol import Scene

# In standard deviations: what users are told of, which Gaussian noise passes once in 150,000 cells;
# and what is so far out that predictors do not get to see it.
DOUBTFUL, _FAR_OUT = 4.5, 1.15 * TAIL
_BULK, _BULK_DEVIATIONS = 0.98, 2.33  # a quantile, and what it is of a Gaussian
_LOCAL = 0.75  # of the neighbours' own spread: the least unit, so that a storm is no spike
_REACH = 12  # steps within which a cell is a neighbour
_SHORTEST_STUCK, _CUSTOMARY = 6, 4  # steps; and runs from which a value is one that things rest at
_MOST_CELLS = 2**16


class Reason(IntEnum):
    SPIKE = 0
    DROP_OUT = 1
    STUCK = 2


class Suspects(NamedTuple):
    places: Array  # flat, in the box
    expected: Array  # in the solvers' units
    scores: Array  # 1 at the threshold
    reasons: Array


@record
class Screen:
    surface: LowRank
    axis: int | None  # along which neighbours vouch for a cell
    units: Array  # table: how far a cell usually lies from what they and the surface expect

    @classmethod
    def learn(cls, variable: Variable, surface: LowRank, window: Window) -> Screen:
        """From a window in the solvers' units."""
        residuals = surface.residuals(variable, window.box, window.values)[0]
        axis = min(variable.ordered_axes, key=partial(gaps.usual_step, residuals), default=None)
        screen = cls(surface, axis, np.zeros((1,) * variable.order))
        residuals = screen._residuals(variable, window.box, window.values)[0]
        places = places_of(residuals == residuals)
        places = (
            places[np.unique(np.random.default_rng(0).integers(len(places), size=_MOST_CELLS))]
            if len(places) > _MOST_CELLS
            else places
        )
        cells = listed(residuals, places).placed(window.box, variable.shape)
        distances = np.abs(
            cells.values - screen._beside(residuals, places, -np.ones(len(places)))[0]
        )
        slices = Slices.along(cells, variable.quantity_axes)
        own, pooled = (s.quantile(distances, _BULK) for s in (slices, Slices.along(cells, [])))
        units = (
            np.where(slices.counts >= 5 * FEWEST_CELLS, own, np.fmax(own, pooled))
            / _BULK_DEVIATIONS
        )
        return replace(screen, units=np.fmax(units, 1e-3))

    def in_list(self, variable: Variable, scaling: Scaling, cells: Cells) -> Suspects:
        """Without neighbours, the surface alone must judge."""
        residuals, mean, _ = self.surface.residuals(
            variable, cells.index, scaling.scaled(cells).values
        )
        places = places_of((scores := np.abs(residuals) / _FAR_OUT) > 1)
        return Suspects(places, mean[places], scores[places], _reasons(cells.values[places]))

    def believed(self, variable: Variable, scaling: Scaling, cells: Cells) -> Cells:
        """With the doubt of the surface, which may not have met their rows yet."""
        mean, deviation = self.surface.predict(Scene(variable, cells.index))
        return cells.select(np.abs(scaling.scaled(cells).values - mean) <= _FAR_OUT * deviation)

    def cleared(self, variable: Variable, scaling: Scaling, window: Window) -> Window:
        """With gaps in place of the suspects."""
        values = window.values.copy()
        values.flat[self.suspects(variable, scaling, window.box, values).places] = np.nan
        return replace(window, values=values)

    def suspects(
        self, variable: Variable, scaling: Scaling, box: Box, raw: Array, least: float = _FAR_OUT
    ) -> Suspects:
        residuals, mean, deviation = self._residuals(variable, box, scaling.at(box).forward(raw))
        units = np.broadcast_to(look_up(self.units, box).astype(np.float32), raw.shape)
        places = places_of(
            residuals == residuals
            if self.axis is not None
            else np.abs(residuals) > _FAR_OUT * units
        )
        units = units.reshape(-1)[places]
        medians, spreads = self._beside(residuals, places, least / 2 * units)
        scores = (
            np.abs(residuals.reshape(-1)[places] - medians)
            / np.maximum(units, _LOCAL * spreads)
            / (_FAR_OUT if self.axis is None else least)
        )
        is_spike = scores > 1
        found = [places[is_spike], medians[is_spike], scores[is_spike]]
        found.append(_reasons(raw.flat[found[0]]))
        if (axis := self.axis) is not None:
            runs = _runs(
                raw, residuals / look_up(self.units, box), axis, len(variable.quantity_axes)
            )
            is_other = ~np.isin(found[0], runs[0])
            found = [np.append(own[is_other], more) for own, more in zip(found, runs)]
        index = np.unravel_index(found[0], raw.shape)
        mean, deviation = (np.broadcast_to(own, raw.shape)[index] for own in (mean, deviation))
        return Suspects(found[0], mean + deviation * found[1], *found[2:])

    def _residuals(self, variable: Variable, box: Box, values: Array) -> tuple[Array, Array, Array]:
        """Against the noise of the steps around: a bad reading makes its own step look noisy."""
        residuals, mean, deviation = self.surface.residuals(variable, box, values)
        if self.axis is not None:
            from scipy.ndimage import median_filter  # slow to import

            fit = self.surface.fit
            own = posterior_of(fit).noise_factors[fit.problem.names.index(variable.name)][self.axis]
            ratios = np.sqrt(median_filter(own, 2 * _REACH + 1) / own, dtype=np.float32)
            ratios = look_up(along(ratios, self.axis, variable.order), box)
            residuals, deviation = residuals * ratios, deviation / ratios
        return np.ascontiguousarray(residuals), mean, deviation

    def _beside(self, residuals: Array, places: Array, least: Array) -> tuple[Array, Array]:
        if self.axis is None:
            return (nothing := np.zeros(len(places), np.float32)), nothing
        lines = gaps.lines_of(residuals, self.axis)
        return compiled.beside(lines, places, least.astype(np.float32), _REACH)


def _reasons(values: Array) -> Array:
    return np.where(values == 0, Reason.DROP_OUT, Reason.SPIKE)


def _runs(raw: Array, residuals: Array, axis: int, quantity_axes: int) -> Suspects:
    """Runs of one value: zeros that the series jumps to and from, or far longer than ties are."""
    places = np.moveaxis(np.arange(raw.size).reshape(raw.shape), axis, -1)
    values, own = (np.moveaxis(array, axis, -1) for array in (raw, residuals))
    is_tied = np.pad(values[..., 1:] == values[..., :-1], [(0, 0)] * (raw.ndim - 1) + [(1, 1)])
    starts, ends = (
        places_of(a & ~b)
        for a, b in [(is_tied[..., 1:], is_tied[..., :-1]), (is_tied[..., :-1], is_tied[..., 1:])]
    )
    lengths, levels = ends - starts + 1, values.flat[starts]
    count = raw.shape[-1] if quantity_axes else 1
    quantities = places.flat[starts] % count
    tied = np.bincount(quantities, lengths, count)
    readings = np.count_nonzero((raw == raw).reshape(-1, count), axis=0)
    runs = np.bincount(quantities, minlength=count)
    chance = (runs + 1) / (readings - tied + runs + 2)  # that a new value is repeated
    usual = np.maximum(3 * np.log(readings + 2) / -np.log(chance), _SHORTEST_STUCK)
    scores = lengths / usual[quantities]
    long = np.flatnonzero(scores >= 1)
    _, kinds, repeats = np.unique(
        levels[long] + 1j * quantities[long], return_inverse=True, return_counts=True
    )
    scores[long[repeats[kinds] >= _CUSTOMARY]] = 0
    before, after = (
        own.flat[np.maximum(starts - 1, 0)],
        own.flat[np.minimum(ends + 1, raw.size - 1)],
    )
    jumps = np.fmin(np.abs(before - own.flat[starts]), np.abs(after - own.flat[ends])) / _FAR_OUT
    is_drop = (levels == 0) & (jumps > 1)
    chosen = np.flatnonzero(is_drop | (scores >= 1))
    which = np.repeat(chosen, lengths[chosen])
    steps = np.arange(len(which)) - np.repeat(
        np.cumsum(lengths[chosen]) - lengths[chosen], lengths[chosen]
    )
    reasons = np.where(is_drop, Reason.DROP_OUT, Reason.STUCK)
    return Suspects(
        places.flat[starts[which] + steps],
        0 * steps,
        np.where(is_drop, jumps, scores)[which],
        reasons[which],
    )

"""Find the slices that have their own units, and standardise each."""

from dataclasses import replace
from math import prod

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.problem import Problem, Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling, warp
from dcnn.data.slices import Slices

FEWEST_CELLS = 20  # that say something of a slice
_LONGEST_ORDERED = 64  # a longer run of numbers or dates is no list of quantities
# By what factor slices must differ. Scaling hides a slice's size from its neighbours and from
# coupled variables, and an empty slice has no scale. Where that matters, it takes a gross one.
_UNLIKE, _GROSSLY_UNLIKE = 4, 12
_VARIED = 0.1  # of a slice's cells. Among zeros, a spread only tells how often a count fell there
_BULK, _REACH = 0.98, 3  # a value is wild if it lies 3 times as far out as 98% of the others


def tamed(slices: Slices, values: Array) -> Array:
    """With wild values pulled in, so that a few spikes decide no statistic."""
    some = Slices(slices.cells.select(every := slices.thinning), slices.shape)
    middle = some.quantile(values[every], 0.5)
    distances = np.abs(values[every] - some.spread(middle))
    reach = _REACH * some.quantile(np.where(distances > 0, distances, np.nan), _BULK)
    reach = np.where(some.counts >= FEWEST_CELLS, reach, np.nan)
    return np.fmin(np.fmax(values, slices.spread(middle - reach)), slices.spread(middle + reach))


def unit_slices(problem: Problem, variable: Variable, sample: Cells) -> Slices:
    """Take on, one by one, the axes whose slices differ too much to share a unit."""
    tables = vars(variable.rules).values()
    axes = [k for k in range(variable.order) if any(table.shape[k] > 1 for table in tables)]
    axes += variable.quantity_axes
    while True:
        slices = Slices.along(sample, axes)
        room = len(sample) / FEWEST_CELLS / prod(slices.shape)
        longest = [room if at is None else min(room, _LONGEST_ORDERED) for at in variable.positions]
        others = [k for k, n in enumerate(variable.shape) if k not in axes and 1 < n <= longest[k]]
        finest = Slices.along(sample, [*axes, *sorted(others, key=variable.shape.__getitem__)[-1:]])
        some = Slices.along(sample.select(finest.thinning), axes)
        scores = some.standardise(tamed(some, some.cells.values))[2]
        evidence = {
            axis: _unlikeness(
                problem, variable, axis, Slices.along(some.cells, [*axes, axis]), scores
            )
            for axis in others
        }
        if max(evidence.values(), default=0) <= 1:
            return slices
        axes.append(max(evidence, key=evidence.__getitem__))


def _unlikeness(
    problem: Problem, variable: Variable, axis: int, slices: Slices, scores: Array
) -> float:
    """Above 1 if the slices along `axis` have units of their own."""
    mean, deviation, _ = slices.standardise(scores)
    known = (slices.counts >= FEWEST_CELLS / 2) & (deviation > 0)
    known &= slices.mean(scores != np.median(scores)) > _VARIED
    if known.sum() < 2:
        return 0
    low, high = np.quantile(deviation[known], [0.05, 0.95], method="nearest")
    ratio, offset = high / low, mean[known].std() / np.median(deviation[known])
    if axis not in variable.named_axes:
        return max(ratio / _UNLIKE, offset * known.all()) / _GROSSLY_UNLIKE
    is_shared = sum(variable.dims[axis] in other.dims for other in problem.variables) > 1
    return max(ratio, offset) / (_GROSSLY_UNLIKE if is_shared or not known.all() else _UNLIKE)


def standardising(
    problem: Problem, variable: Variable, sample: Cells, kind: Array, knob: Array
) -> Scaling:
    """The scaling that warps by these tables, and then gives each unit mean 0 and variance 1."""
    kinds, knobs = (Slices(sample, own.shape).spread(own) for own in (kind, knob))
    sample = replace(sample, values=warp(sample.values.astype(np.float64), kinds, knobs))
    slices = unit_slices(problem, variable, sample)
    centre, scale, _ = slices.standardise(values := tamed(slices, sample.values))
    is_seen, varies = slices.counts > 0, (scale > 0) & (slices.counts > 2)
    kind, knob = (np.broadcast_to(own, slices.shape).copy() for own in (kind, knob))
    # A slice that shows too little borrows from those that are warped like it.
    for is_alike in (kind == own for own in np.unique(kind)):
        usual = np.exp(_additive(np.log(np.where(varies, scale, 1)), varies & is_alike))
        level = usual * _additive(centre / usual, varies & is_alike)
        if (is_lent := varies & is_alike).any():  # effects that add up can overshoot all slices
            level = np.clip(level, centre[is_lent].min(), centre[is_lent].max())
            usual = np.clip(usual, scale[is_lent].min(), scale[is_lent].max())
        centre = np.where(is_alike & ~is_seen, level, centre)
        scale = np.where(is_alike & ~varies, usual, scale)
    ceiling = np.where(is_seen, slices.most(values), centre + _REACH * scale) + 1
    return Scaling(kind.astype(np.int8), knob, centre, scale, ceiling)


def _additive(table: Array, known: Array) -> Array:
    """A grand mean plus one effect per axis, fitted to the known entries of a table."""
    fitted = np.full(table.shape, table[known].mean() if known.any() else 0.0)
    for axis in range(table.ndim):
        others = tuple(k for k in range(table.ndim) if k != axis)
        excess = np.where(known, table - fitted, 0).sum(others, keepdims=True)
        fitted += excess / np.maximum(known.sum(others, keepdims=True), 1)
    return fitted

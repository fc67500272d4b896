"""Find the slices that have their own units, and choose how to standardise and warp each."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from dcnn.core.cells import Cells, look_up
from dcnn.core.errors import InputError
from dcnn.core.problem import Problem, Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling, Warp, warp
from dcnn.passes.survey import Survey

_CELLS_PER_SLICE = 20
_ENOUGH_CELLS = 2**18
_LONGEST_ORDERED = 64  # a longer run of numbers or dates is no list of quantities
_SKEWED, _STILL_SKEWED = 1.0, 5.0  # no warp mends a few spikes among zeros
_BY_NAME = {"none": Warp.NONE, "sqrt": Warp.SQRT, "log": Warp.LOG}


@dataclass(frozen=True)
class Slices:
    """A list of cells, grouped by their positions along some axes."""

    cells: Cells
    shape: tuple[int, ...]  # of a table over the slices

    @classmethod
    def along(cls, cells: Cells, axes: list[int]) -> "Slices":
        return cls(cells, tuple(n if k in axes else 1 for k, n in enumerate(cells.shape)))

    @property
    def _is_one(self) -> bool:
        """The usual case, which needs no grouping."""
        return prod(self.shape) == 1

    @cached_property
    def numbers(self) -> Array:
        table = np.arange(prod(self.shape)).reshape(self.shape)
        return np.broadcast_to(look_up(table, self.cells.index), len(self.cells))

    @cached_property
    def counts(self) -> Array:
        return self.total(np.ones(len(self.cells)))

    def total(self, values: Array) -> Array:
        if self._is_one:
            return np.full(self.shape, values.sum(dtype=np.float64))
        return np.bincount(self.numbers, values, prod(self.shape)).reshape(self.shape)

    def mean(self, values: Array) -> Array:
        return self.total(values) / np.maximum(self.counts, 1)

    def least(self, values: Array) -> Array:
        if self._is_one:
            return np.full(self.shape, values.min(initial=np.inf), np.float64)
        table = np.full(prod(self.shape), np.inf)
        np.minimum.at(table, self.numbers, values.astype(np.float64))
        return table.reshape(self.shape)

    def spread(self, table: Array) -> Array:
        """A table's entry for each cell."""
        if self._is_one:
            return np.broadcast_to(table.reshape(1), len(self.cells))
        return table.reshape(-1)[self.numbers]

    def standardise(self, values: Array) -> tuple[Array, Array, Array]:
        """Each slice's mean and standard deviation, and the values in those terms."""
        mean = self.mean(values)
        centred = values - self.spread(mean)
        deviation = np.sqrt(self.mean(centred**2))
        deviation[deviation <= 1e-12 * np.abs(mean)] = 0
        return mean, deviation, centred / self.spread(np.where(deviation > 0, deviation, np.inf))

    def skewness(self, values: Array) -> Array:
        scores = self.standardise(values)[2]
        return self.mean(scores * scores * scores)


def unit_slices(problem: Problem, variable: Variable, glance: Cells) -> Slices:
    """Take on, one by one, the axes whose slices differ too much to share a unit."""
    glance = glance.select(slice(None, None, 1 + len(glance) // _ENOUGH_CELLS))
    axes = [] if variable.turn is None else [k for k, n in enumerate(variable.turn.shape) if n > 1]
    while True:
        slices = Slices.along(glance, axes)
        room = len(glance) / _CELLS_PER_SLICE / prod(slices.shape)
        longest = [room if at is None else min(room, _LONGEST_ORDERED) for at in variable.positions]
        others = [k for k, n in enumerate(variable.shape) if k not in axes and 1 < n <= longest[k]]
        scores = slices.standardise(glance.values)[2] if others else glance.values
        evidence = {
            axis: _unlikeness(problem, variable, axis, Slices.along(glance, [axis]), scores)
            for axis in others
        }
        if max(evidence.values(), default=0) <= 1:
            return slices
        axes.append(max(evidence, key=evidence.__getitem__))


def _unlikeness(
    problem: Problem, variable: Variable, axis: int, slices: Slices, scores: Array
) -> float:
    """Above 1 if the slices along `axis` have units of their own."""
    is_ordered = variable.positions[axis] is not None
    mean, deviation, _ = slices.standardise(scores)
    known = (slices.counts >= _CELLS_PER_SLICE / 2) & (deviation > 0)
    if known.sum() < 2:
        return 0
    low, high = np.quantile(deviation[known], [0.05, 0.95], method="nearest")
    ratio, offset = high / low, mean[known].std() / np.median(deviation[known])
    # Scaling hides a slice's size from its neighbours and from coupled variables, and an empty
    # slice has no scale. Where any of that matters, only a gross difference is worth it.
    if is_ordered:
        return max(ratio / 50, offset / 12 * known.all())
    is_shared = sum(variable.dims[axis] in other.dims for other in problem.variables) > 1
    return max(ratio, offset) / (12 if is_shared or not known.all() else 4)


def scalings(variable: Variable, slices: Slices, survey: Survey, may_warp: bool) -> list[Scaling]:
    """One scaling, or two for validation to weigh: without and with warps, or cosine and sine."""
    values = slices.cells.values.astype(np.float64)
    least = np.nan_to_num(slices.least(values), posinf=0)
    height = slices.mean(values - slices.spread(least))
    is_whole = len(values) == survey.observed
    is_positive = (least > 0) & (is_whole or survey.least > 0)
    root_shift = np.maximum(-least, 0)
    log_shift = np.where(is_positive, 0, root_shift + 0.05 * height + 1e-30)

    plain = np.full(slices.shape, _BY_NAME.get(variable.transform or "", Warp.NONE), np.int8)
    if variable.transform in ("log", "sqrt") and survey.least < 0:
        raise InputError(
            f"{variable.name!r} has negative values, so --transform {variable.name}="
            f"{variable.transform} does not apply. Drop it, and dcnn will choose."
        )
    warped = plain
    if variable.transform is None and may_warp:
        warped = _straightening(slices, values, root_shift, log_shift)
    turn = np.zeros(1) if variable.turn is None else variable.turn
    kinds = [np.where(turn > 0, Warp.COS, plain), np.where(turn > 0, Warp.SIN, warped)]
    radians = 2 * np.pi / np.where(turn > 0, turn, 1)
    chosen = []
    for kind in kinds[: 1 + (kinds[0] != kinds[1]).any()]:
        knob = np.select([kind == Warp.SQRT, kind == Warp.LOG], [root_shift, log_shift], radians)
        chosen.append(_standardising(slices, values, kind.astype(np.int8), knob, is_whole))
    return chosen


def unscaled(variable: Variable, survey: Survey) -> Scaling:
    """For a radius in the data's units. Their squares must then fit float32."""
    if (size := max(-survey.least, survey.most)) and not 1e-12 < size < 1e12:
        raise InputError(
            f"The values of {variable.name!r} reach {size:.1g}, and --radius needs that to lie "
            "between 1e-12 and 1e12. Change their units, or drop --radius."
        )
    return Scaling.identity(variable.order)


def _straightening(slices: Slices, values: Array, root_shift: Array, log_shift: Array) -> Array:
    """Per slice, the warp that leaves it most symmetric. The milder one wins a close call."""
    is_skewed = (slices.skewness(values) > _SKEWED) & (slices.counts >= _CELLS_PER_SLICE)
    if not is_skewed.any():
        return np.full(slices.shape, Warp.NONE)
    root = np.abs(slices.skewness(np.sqrt(values + slices.spread(root_shift))))
    log = np.abs(slices.skewness(np.log(values + slices.spread(log_shift))))
    is_skewed &= np.minimum(root, log) < _STILL_SKEWED
    return np.where(is_skewed, np.where(log < root / 3, Warp.LOG, Warp.SQRT), Warp.NONE)


def _standardising(
    slices: Slices, values: Array, kind: Array, knob: Array, is_whole: bool
) -> Scaling:
    warped = warp(values, slices.spread(kind), slices.spread(knob))
    centre, scale, _ = slices.standardise(warped)
    is_seen, varies = slices.counts > 0, (scale > 0) & (slices.counts > 2)
    # A slice that shows too little borrows from the others, in their unwarped size.
    plain_centre, plain_scale, _ = slices.standardise(values)
    usual = np.exp(_additive(np.log(np.where(varies, plain_scale, 1)), varies))
    usual_centre = usual * _additive(plain_centre / np.where(varies, plain_scale, 1), varies)
    is_constant = ~varies & (slices.counts >= _CELLS_PER_SLICE) & is_whole
    scale = np.where(varies, scale, np.where(kind == Warp.NONE, usual, 1))
    scale = np.where(is_constant, 1e-9 * scale, scale)
    ceiling = np.where(is_seen, 1 - slices.least(-warped), np.inf)
    return Scaling(kind, knob, np.where(is_seen, centre, usual_centre), scale, ceiling)


def _additive(table: Array, known: Array) -> Array:
    """A grand mean plus one effect per axis, fitted to the known entries of a table."""
    fitted = np.full(table.shape, table[known].mean() if known.any() else 0.0)
    for axis in range(table.ndim):
        others = tuple(k for k in range(table.ndim) if k != axis)
        excess = np.where(known, table - fitted, 0).sum(others, keepdims=True)
        fitted += excess / np.maximum(known.sum(others, keepdims=True), 1)
    return fitted


def limits(variable: Variable, slices: Slices, survey: Survey) -> tuple[Array, Array]:
    """Per slice, the lowest and the highest value that a fill may have."""
    low, high = (survey.least,) * 2 if survey.least == survey.most else variable.bounds
    is_known = slices.counts >= _CELLS_PER_SLICE
    never_negative = (is_known & (slices.least(slices.cells.values) >= 0)) | (survey.least >= 0)
    lowest = np.where(never_negative, max(low, 0), low)
    if variable.turn is not None:
        lowest = np.where(
            variable.turn > 0, np.where(never_negative, 0, -variable.turn / 2), lowest
        )
    return lowest, np.full(slices.shape, high)

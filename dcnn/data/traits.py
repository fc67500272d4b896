"""What a variable's values say of it: where it exists, which axes have an order, what wraps."""

from dataclasses import replace
from math import prod

import numpy as np

from dcnn.core.cells import look_up
from dcnn.core.problem import FREE, Variable
from dcnn.core.records import Array
from dcnn.data.survey import Survey
from dcnn.data.windows import Window
from dcnn.kernels import compiled
from dcnn.kernels.blocks import places_of

_FEWEST_SCENES, _CHANCE = 5, 0.01  # that clouds alone hide a place in every scene
_ALIKE = 0.9  # the most that neighbours may differ, over what distant rows do
_FEWEST_PAIRS, _ENOUGH_CELLS = 100, 2**15
_GROUPS = 200  # of rows, whose spread gives a standard error


def with_domain(variable: Variable, survey: Survey) -> Variable | None:
    """On a map, what is never observed does not exist. None if chance could have hidden it."""
    seen = survey.seen | (survey.observed == 0)
    if not variable.infers_domain or seen.all():
        return variable
    scenes = variable.size // prod(seen.shape)
    cover = 1 - survey.observed.sum() / (scenes * survey.seen.sum())
    is_sure = scenes >= _FEWEST_SCENES and cover**scenes < _CHANCE
    return replace(variable, domain=seen) if is_sure else None


def with_true_order(variable: Variable, window: Window) -> Variable:
    """Numbers only suggest an order. Along IDs, neighbours are no more alike than other rows."""
    positions, values = list(variable.positions), window.values
    known = {*variable.map_axes, variable.clock and variable.clock.axis}
    if variable.has_quantities:  # or the one with the largest numbers would decide
        ends = (f.reduce(values.reshape(-1, values.shape[-1])) for f in (np.fmax, np.fmin))
        values = values / np.fmax(np.subtract(*ends), np.finfo(values.dtype).tiny)
    values = np.ascontiguousarray(values)
    if not (axes := set(variable.ordered_axes) - known):
        return variable
    places = places_of(values == values)
    index = compiled.unravel(places[:: len(places) // _ENOUGH_CELLS + 1], np.array(values.shape))
    for axis in axes:
        if _are_unrelated(values, index, axis):
            positions[axis] = None
    return replace(variable, positions=tuple(positions))


def with_wrapping(variable: Variable, window: Window, survey: Survey) -> Variable:
    """Directions span a whole circle, and more often jump across it than halfway."""
    rules, axis = variable.rules, variable.series_axis
    if axis is None and (axis := next(iter(variable.ordered_axes), None)) is None:
        return variable
    turn, span = rules.turn, survey.most.astype(float) - survey.least
    for circle in (360, 2 * np.pi):
        is_round = (np.abs(span / circle - 0.95) < 0.0501) & (rules.transform == FREE)
        is_round &= (survey.least >= -0.501 * circle) & (survey.most <= 1.001 * circle)
        if is_round.any() and look_up(is_round, window.box).shape == is_round.shape:
            steps = np.abs(np.diff(window.values, axis=axis)) / circle
            others = tuple(k for k, n in enumerate(is_round.shape) if n == 1)
            across, halfway = (
                np.sum(np.abs(steps - middle) < 1 / 8, others, keepdims=True)
                for middle in (7 / 8, 1 / 2)
            )
            turn = np.where(is_round & (across > halfway + 3), circle, turn)
    return replace(variable, rules=replace(rules, turn=turn))


def _are_unrelated(values: Array, index: Array, axis: int) -> bool:
    """Whether cells differ from the next about as much as from a distant one. False in doubt."""
    rows, n = index[axis], values.shape[axis]
    places = (strides := np.cumprod([1, *values.shape[:0:-1]])[::-1]) @ index
    groups, flat = rows // (n // _GROUPS + 1), values.reshape(-1)
    sums, counts = np.zeros((2, 2, _GROUPS))
    for k, lag in enumerate((1, max(n // 3, 2))):
        steps = np.abs(flat[places + ((rows + lag) % n - rows) * strides[axis]] - flat[places])
        is_pair = (steps == steps) & (rows < n - 1)
        sums[k], counts[k] = (
            np.bincount(groups[is_pair], w, _GROUPS) for w in (steps[is_pair], None)
        )
    if counts.sum(axis=1).min() < _FEWEST_PAIRS or (is_told := (sums > 0).all(axis=0)).sum() < 2:
        return False
    ratios = np.log(np.divide(*(sums[:, is_told] / counts[:, is_told])))
    return bool(ratios.mean() > min(np.log(_ALIKE), -3 * ratios.std(ddof=1) / np.sqrt(len(ratios))))

"""What a variable's values say of it: where it exists, which axes have an order, what wraps."""

from dataclasses import replace
from math import prod

import numpy as np

from dcnn.core.cells import look_up
from dcnn.core.lab import P
from dcnn.core.problem import FREE, Variable
from dcnn.core.records import Array
from dcnn.data.survey import Survey
from dcnn.data.windows import Window

_FEWEST_SCENES, _CHANCE = 5, 0.01  # that clouds alone hide a place in every scene
_ALIKE = P("ALIKE", 0.9)  # the most that neighbours may differ, over what distant rows do
_FEWEST_PAIRS, _ENOUGH_CELLS = 100, 2**16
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
    for axis in set(variable.ordered_axes) - known:
        lines = np.moveaxis(values, axis, 0)
        if _are_unrelated(lines.reshape(len(lines), -1)[:, :: values.size // _ENOUGH_CELLS + 1]):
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


def _are_unrelated(lines: Array) -> bool:
    """Whether rows differ from the next about as much as from a distant one. False in doubt."""
    near, far = (
        np.abs(lines - np.roll(lines, -lag, 0))[:-1] for lag in (1, max(len(lines) // 3, 2))
    )
    starts = np.arange(0, len(near), len(near) // _GROUPS + 1)
    sums, counts = (
        np.array([np.add.reduceat(total(own), starts) for own in (near, far)])
        for total in (lambda steps: np.nansum(steps, 1), lambda steps: (steps == steps).sum(1))
    )
    if counts.sum(axis=1).min() < _FEWEST_PAIRS or (is_told := (sums > 0).all(axis=0)).sum() < 2:
        return False
    ratios = np.log(np.divide(*(sums[:, is_told] / counts[:, is_told])))
    return bool(ratios.mean() > min(np.log(_ALIKE), -3 * ratios.std(ddof=1) / np.sqrt(len(ratios))))

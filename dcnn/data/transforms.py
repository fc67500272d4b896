"""The scalings under which a variable is fitted: straightened if it is skewed, and as it is."""

from dataclasses import replace

import numpy as np

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.core.problem import FREE, Problem, Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling, Warp
from dcnn.data.slices import Slices
from dcnn.data.survey import Survey
from dcnn.data.units import FEWEST_CELLS, standardising, tamed, unit_slices

_STRAIGHTER = 0.3  # the fall in skewness that is worth a second fit
_STILL_SKEWED = 5.0  # no transform mends a few values among zeros
_LOG_SHIFT = 0.05  # of the mean height, where values reach 0


def scalings(
    problem: Problem, variable: Variable, survey: Survey, options: Options
) -> list[Scaling]:
    """One, or two for validation to weigh. An angle is a cosine in one and a sine in the other."""
    if options.radius is not None:
        return [_unscaled(variable, survey)]
    rules, sample = variable.rules, survey.sample
    if (is_wrong := (rules.transform > Warp.NONE) & (survey.least < 0)).any():
        name = variable.members[is_wrong.argmax() % len(variable.members)]
        raise InputError(
            f"{name!r} has negative values, so its --transform does not apply. "
            "Drop that, and dcnn will choose."
        )
    slices = Slices(sample, survey.least.shape)
    some = Slices(sample.select(slices.thinning), slices.shape)
    values = tamed(some, some.cells.values.astype(np.float64))
    least = np.where(survey.least >= 0, survey.least, some.least(values))
    root_shift = np.maximum(-np.nan_to_num(least), 0)
    height = some.mean(values + some.spread(root_shift))
    log_shift = np.where(least > 0, 0, root_shift + _LOG_SHIFT * height + np.finfo(float).tiny)

    plain = straight = np.maximum(rules.transform, Warp.NONE)
    if options.runs("bayes") and (rules.transform == FREE).any():
        shifted = [values + some.spread(shift) for shift in (root_shift, log_shift)]
        best = _straightening(problem, variable, some, values, *shifted)
        straight = np.where(rules.transform == FREE, best, plain)
    is_angle = rules.turn > 0
    kinds = [np.where(is_angle, Warp.COS, straight), np.where(is_angle, Warp.SIN, plain)]
    radians = 2 * np.pi / np.where(is_angle, rules.turn, 1)
    chosen = []
    for kind in kinds[: 1 + (kinds[0] != kinds[1]).any()]:
        knob = np.select([kind == Warp.SQRT, kind == Warp.LOG], [root_shift, log_shift], radians)
        chosen.append(standardising(problem, variable, sample, kind, knob))
    return chosen


def _unscaled(variable: Variable, survey: Survey) -> Scaling:
    """For a radius in the data's units. Their squares must then fit float32."""
    if (size := max(-survey.least.min(), survey.most.max())) and not 1e-12 < size < 1e12:
        raise InputError(
            f"The values of {variable.name!r} reach {size:.1g}, and --radius needs that to lie "
            "between 1e-12 and 1e12. Change their units, or drop --radius."
        )
    return Scaling.identity(variable.order)


def _straightening(
    problem: Problem, variable: Variable, quantities: Slices, values: Array, root: Array, log: Array
) -> Array:
    """Per quantity, the transform that leaves it most symmetric."""
    units = unit_slices(problem, variable, replace(quantities.cells, values=values))

    def skewness(warped: Array) -> Array:
        cubes = units.standardise(warped)[2] ** 3
        # A quantity with few cells is judged partly by the others.
        borrowed = FEWEST_CELLS * cubes.mean()
        return (quantities.total(cubes) + borrowed) / (quantities.counts + FEWEST_CELLS)

    if not ((plain := skewness(values)) > _STRAIGHTER).any():
        return np.full(quantities.shape, Warp.NONE)
    skews = np.array([plain, skewness(np.sqrt(root)), skewness(np.log(log))])  # by `Warp`
    own, gains = _straightest(skews)
    usual, gain = _straightest(np.average(skews.reshape(3, -1), 1, quantities.counts.ravel()))
    chance = 2 * np.sqrt(6 / (quantities.counts + 1))  # two standard errors of a skewness
    gain = max(gain, gains.mean()) - 2 * np.sqrt(6 / len(values))
    if max(gain, np.max(gains - chance)) <= _STRAIGHTER:
        return np.full(quantities.shape, Warp.NONE)
    # Atoms are shared best under one transform, so a quantity needs evidence to have its own.
    is_usual = np.abs(skews[usual]) - np.abs(np.choose(own, skews)) < chance
    return np.where(is_usual & (usual > Warp.NONE) | (quantities.counts == 0), usual, own)


def _straightest(skews: Array) -> tuple[Array, Array]:
    """The best transform, and how much skewness it takes off. The milder wins a close call."""
    plain, by_root, by_log = skews[0], *np.abs(skews[1:])
    best = np.minimum(by_root, by_log)
    gains = np.where(best < _STILL_SKEWED, plain - best, 0)
    return np.where(by_log < by_root / 2, Warp.LOG, Warp.SQRT) * (gains > 0), gains

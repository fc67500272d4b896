"""Read models of format 1, whose state was a filler for each variable."""

from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from dcnn.core.fit import Fit, Posterior, Prior
from dcnn.core.problem import Problem, Rules, Variable
from dcnn.core.records import Array, unflatten
from dcnn.core.scaling import Scaling
from dcnn.ensemble.blend import Blend, even_blend
from dcnn.ensemble.ensemble import Branch, Ensemble, Recipe
from dcnn.ensemble.limits import Limits
from dcnn.ensemble.quantiles import Tails
from dcnn.ensemble.study import BRANCHES
from dcnn.io.layout import Layout, Member
from dcnn.lowrank.fitting import Ending
from dcnn.predictors.low_rank import JOINT, LowRank

_BLIND = -1  # the column of the weights and the calibrations for cells without neighbours


def from_format_1(tree: Any, arrays: Mapping[str, Array]) -> tuple[Any, ...]:
    kinds: dict[str, Any] = {own.__name__: own for own in (Fit, Posterior, Prior, Problem, Scaling)}
    kinds |= {"Variable": _variable} | dict.fromkeys(("Filler", "Expert"), SimpleNamespace)
    fillers, main, scalings, groups, index = unflatten(tree, arrays, kinds)
    first = _view_of(main, fillers, scalings)
    ensembles = {n: _ensemble(filler, main, scalings[n], first) for n, filler in fillers.items()}
    members = {
        v.name: Member(v.dims, v.name, tuple(range(v.order)), None) for v in main.problem.variables
    }
    return Layout(members, {}), ensembles, groups, index


def _variable(
    name: str,
    dims: Any,
    shape: Any,
    positions: Any,
    turn: Any,
    domain: Any,
    is_predictor: bool,
    **_: Any,
) -> Variable:
    rules = Rules.none(len(dims))
    rules = replace(
        rules,
        turn=rules.turn if turn is None else turn,
        is_asked=rules.is_asked & (not is_predictor),
    )
    return Variable((name,), dims, shape, positions, rules, domain=domain)


def _view(expert: Any) -> str:
    """A fit's key began with the name of the scaling that it was made under."""
    return next(iter(expert.fits)).partition("/")[0]


def _view_of(main: Fit, fillers: dict[str, Any], scalings: dict[str, Scaling]) -> str:
    experts = [(name, own) for name, filler in fillers.items() for own in filler.experts]
    for name, expert in experts:
        has_main = any(fit.weights is main.weights for fit in expert.fits.values())
        if has_main and _same(expert.scaling, scalings[name]):
            return _view(expert)
    return min(_view(expert) for _, expert in experts)


def _same(first: Scaling, second: Scaling) -> bool:
    return all(map(np.array_equal, vars(first).values(), vars(second).values()))


def _ensemble(filler: Any, main: Fit, scaling: Scaling, first: str) -> Ensemble:
    variable = filler.variable
    unknown = replace(scaling, centre=np.nan * scaling.centre)  # it was not stored
    branches = {
        BRANCHES[0]: Branch(scaling, {JOINT: LowRank(main, JOINT, Ending(None))}),
        BRANCHES[1]: Branch(unknown, {}),
    }
    blends = {}
    for expert in filler.experts:
        name = BRANCHES[_view(expert) != first]
        fits = {key: LowRank(fit, key, Ending(None)) for key, fit in expert.fits.items()}
        branches[name] = Branch(expert.scaling, branches[name].predictors | fits)
        weights = expert.weights[: len(fits), _BLIND]
        # The first fit alone gave the deviation.
        gains = np.eye(len(fits))[0] * np.sqrt(expert.inflation[_BLIND]) / weights[0]
        blends[name] = _blend(
            list(fits),
            weights.reshape(-1, *[1] * variable.order),
            gains,
            np.ones((1,) * variable.order),
        )
    shares = np.array(
        [1 - filler.share, filler.share] if len(blends) > 1 else [np.ones_like(filler.share)]
    )
    final = _blend(
        list(blends), shares, np.ones(len(blends)), filler.stretch[_BLIND] * filler.slice_stretch
    )
    recipe = Recipe(blends, final)
    limits = Limits(filler.lowest, filler.highest, filler.dry_below)
    return Ensemble(variable, branches, recipe, recipe, limits, Tails.normal(variable.order))


def _blend(names: list[str], weights: Array, gains: Array, widths: Array) -> Blend:
    even = even_blend(names, widths.ndim)
    gate = replace(even.gate, offsets=np.log(np.maximum(weights, 1e-30)))
    return Blend(even.members, gate, replace(even.bars, gains=gains, widths=widths))

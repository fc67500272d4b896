"""The finished recipe for one variable.

Under each scaling, predictors are blended into one belief, which is taken back to the data's
units. Those beliefs are blended in turn.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple, cast

import numpy as np

from dcnn.core.cells import look_up
from dcnn.core.fit import Fit
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.core.scaling import Scaling
from dcnn.data.windows import Window
from dcnn.ensemble import support
from dcnn.ensemble.blend import Blend, Features, even_blend
from dcnn.ensemble.limits import Limits
from dcnn.ensemble.quantiles import Quantile, Tails
from dcnn.ensemble.screen import Screen
from dcnn.ensemble.support import Support
from dcnn.predictors.low_rank import JOINT, LowRank
from dcnn.predictors.protocol import Belief, Predictor, Scene

_LEAST_DEVIATION = 1e-6  # float32's rounding. Exact fills, as among zeros, would take it to 0


@record
class Branch:
    """All that predicts a variable under one scaling."""

    scaling: Scaling
    predictors: dict[str, Predictor]


@record
class Recipe:
    blends: dict[str, Blend]  # of each branch's predictors; the branches that it needs, by name
    final: Blend  # of the branches

    @property
    def needs_features(self) -> bool:
        return any(own.gate.slopes.size or own.bars.slopes.size for own in self.blends.values())


class Fill(NamedTuple):
    mean: Array
    deviation: Array
    is_untested: Array | bool  # it has less support than any hidden cell had


@record
class Ensemble:
    variable: Variable
    branches: dict[str, Branch]
    near: Recipe  # for cells whose neighbours are at hand
    blind: Recipe  # for others
    limits: Limits
    tails: Tails
    support: Support | None = None  # a list of cells has none
    screen: Screen | None = None  # under the first branch's scaling

    @property
    def scaling(self) -> Scaling:
        return next(iter(self.branches.values())).scaling

    @property
    def joint(self) -> LowRank:
        """The fit of all variables together, under `scaling`."""
        return cast(LowRank, next(iter(self.branches.values())).predictors[JOINT])

    @property
    def is_local(self) -> bool:
        """Whether it looks at the values beside a gap."""
        members = [
            self.branches[b].predictors[m]
            for b, own in self.near.blends.items()
            for m in own.members
        ]
        return any(predictor.is_local for predictor in members)

    @property
    def fits(self) -> list[Fit]:
        own = [p for branch in self.branches.values() for p in branch.predictors.values()]
        return [
            fit for p in (*own, *([self.screen.surface] if self.screen else ())) for fit in p.fits
        ]

    def predict(self, index: Array) -> Belief:
        """At listed cells, without their neighbours."""
        scene = Scene(self.variable, index)
        return Belief(*self._fill(self.blind, lambda scaling: scene, scene)[:2])

    def quantile(self, level: float) -> Quantile:
        return self.tails.quantile(level, self.variable, self.limits)

    def fill(self, scene: Scene) -> Fill:
        """For a scene in the data's units."""
        box, values = scene.window
        if self.screen and self.is_local:
            values = self.screen.cleared(
                self.variable, self.scaling, Window(box, box, values)
            ).values

        @cache
        def scaled(scaling: Scaling) -> Scene:
            return (
                replace(scene, values=scaling.at(box).forward(values)) if self.is_local else scene
            )

        if (tested := self.support) is None:
            return self._fill(self.blind, scaled, scene)
        tables = support.depth_tables(self.variable, box, scene.window[1] == scene.window[1])

        @cache
        def features() -> Array:
            roughness = (
                support.roughness(scene, self.scaling)
                if tested.has_roughness
                else np.zeros(len(scene))
            )
            return tested.features(np.array(list(map(scene.pick, tables))), roughness)

        return self._fill(
            self.near,
            scaled,
            scene,
            features,
            tested.doubt(scene, tables),
            tested.are_unlinked(scene),
        )

    def _fill(
        self,
        recipe: Recipe,
        scaled: Callable[[Scaling], Scene],
        scene: Scene,
        features: Features | None = None,
        doubt: Array | None = None,
        is_unlinked: Array | None = None,
    ) -> Fill:
        features, beliefs = features or (lambda: np.zeros((0, len(scene)), np.float32)), {}
        for name, blend in recipe.blends.items():
            branch = self.branches[name]
            said = {
                own: branch.predictors[own].predict(scaled(branch.scaling)) for own in blend.members
            }
            mean, deviation = blend.mix(scene, said, features)
            if doubt is not None:  # towards the data's own spread, which is 1 here
                deviation = np.maximum(deviation, deviation ** (1 - doubt / 2))
            if is_unlinked is not None:
                mean, deviation = np.where(
                    is_unlinked, np.array([[0], [1]], "f4"), [mean, deviation]
                )
            beliefs[name] = in_units(branch.scaling, scene, Belief(mean, deviation))
        said = agreed(self.variable, self.limits, scene, beliefs)
        mean, deviation = recipe.final.mix(scene, said, features)
        mean = self.limits.dried(scene, mean)
        is_untested = False if doubt is None else doubt > 0
        return Fill(
            mean, deviation, is_untested if is_unlinked is None else is_untested | is_unlinked
        )

    def with_predictors(self, change: Callable[[str, Predictor], Predictor | None]) -> Ensemble:
        """`change` takes a branch's name and a predictor. It drops one by giving None."""
        branches = {}
        for name, branch in self.branches.items():
            changed = {key: change(name, own) for key, own in branch.predictors.items()}
            branches[name] = replace(branch, predictors={k: p for k, p in changed.items() if p})

        first, order = next(iter(branches)), self.variable.order
        lone = {
            name: even_blend(list(own.predictors)[:1], order)
            for name, own in branches.items()
            if own.predictors
        }
        plain = Recipe(lone, even_blend([first], order))

        def left(recipe: Recipe, spare: Recipe | None = None) -> Recipe:
            blends = {}
            for name, blend in recipe.blends.items():
                kept = [
                    k for k, own in enumerate(blend.members) if own in branches[name].predictors
                ]
                if not kept:
                    return spare or plain
                blends[name] = blend.only(kept)
            return Recipe(blends, recipe.final)

        screen = self.screen and replace(
            self.screen, surface=cast(LowRank, change(first, self.screen.surface))
        )
        blind = left(self.blind)
        return replace(
            self, branches=branches, near=left(self.near, blind), blind=blind, screen=screen
        )

    def moved(self, move: Move) -> Ensemble:
        variable = self.variable
        own = self.with_predictors(lambda _, predictor: predictor.moved(move, variable))

        def recipe(old: Recipe) -> Recipe:
            blends = {name: blend.moved(move, variable) for name, blend in old.blends.items()}
            return Recipe(blends, old.final.moved(move, variable))

        return Ensemble(
            move.variable(variable),
            {
                k: replace(b, scaling=move.tables(b.scaling, variable))
                for k, b in own.branches.items()
            },
            recipe(own.near),
            recipe(own.blind),
            move.tables(self.limits, variable),
            self.tails.moved(move, variable),
            self.support and self.support.moved(move, variable),
            own.screen and replace(own.screen, units=move.table(own.screen.units, variable.dims)),
        )


def in_units(scaling: Scaling, scene: Scene, belief: Belief) -> Belief:
    own = Scaling(*map(scene.look_up, vars(scaling).values()))
    return Belief(*own.backward(belief.mean, np.maximum(belief.deviation, _LEAST_DEVIATION)))


def agreed(
    variable: Variable, limits: Limits, scene: Scene, beliefs: Mapping[str, Belief]
) -> dict[str, Belief]:
    """The branches' beliefs within the limits. An angle is made of its cosine and its sine."""
    lowest, highest = scene.look_up(limits.lowest), scene.look_up(limits.highest)
    if variable.rules.turn.any():
        turn = scene.look_up(variable.rules.turn)
        angle = _angle(*beliefs.values(), turn=turn, start=lowest)
        beliefs = {name: Belief(*np.where(turn > 0, angle, own)) for name, own in beliefs.items()}
    return {
        name: Belief(np.clip(mean, lowest, highest), own) for name, (mean, own) in beliefs.items()
    }


def errors_of(variable: Variable, predicted: Array, truth: Array, index: Array) -> Array:
    """Prediction minus truth; for an angle, the short way round."""
    turn = look_up(variable.rules.turn, index)
    return (own := predicted - truth) - turn * np.round(own / np.where(turn > 0, turn, np.inf))


def _angle(cosine: Belief, sine: Belief, *, turn: Array, start: Array) -> Belief:
    unit, start = turn / (2 * np.pi), np.where(turn > 0, start, 0)
    angle = (np.arctan2(sine.mean, cosine.mean) * unit - start) % np.where(
        turn > 0, turn, 1
    ) + start
    blur = np.hypot(cosine.deviation, sine.deviation) / (np.hypot(cosine.mean, sine.mean) + 1e-9)
    return Belief(angle, np.minimum(blur, np.pi / np.sqrt(3)) * unit)  # no worse than a blind guess

"""From what the candidates said of a variable's hidden cells to its ensemble."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import log10, prod

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.lab import P
from dcnn.core.records import Array, record
from dcnn.data.slices import Slices
from dcnn.data.tiling import SHORT
from dcnn.data.windows import Window
from dcnn.engine.job import Job
from dcnn.ensemble import support
from dcnn.ensemble.ensemble import Branch, Ensemble, Recipe, agreed, errors_of, in_units
from dcnn.ensemble.limits import Limits, dry_below
from dcnn.ensemble.search import Findings
from dcnn.ensemble.stacking import Tests, by_coverage, by_variance, learn_blend
from dcnn.ensemble.study import BRANCHES
from dcnn.ensemble.support import Support
from dcnn.kernels.blocks import places_of
from dcnn.predictors.low_rank import JOINT
from dcnn.predictors.protocol import Belief, Scene, scenes

_MOST_TESTS = P("MT", 20_000)  # cells
_FREE_CELLS = 3e5  # below this size a member costs nothing worth saving
_GAIN_PER_DECADE = P(
    "GPD", 0.005
)  # of the squared error, that it must remove for each factor of 10 above


@record
class Audit:
    """How an ensemble did on the hidden cells that chose nothing."""

    cells: Cells
    errors: Array
    deviations: Array
    weights: Array  # with which they stand for the real gaps
    shares: dict[str, Array]  # per predictor and cell, its weight

    def select(self, which: Array, cells: Cells | None = None) -> "Audit":
        """`cells` are those, if they are to be counted otherwise."""
        arrays = (own[which] for own in (self.errors, self.deviations, self.weights))
        shares = {name: own[which] for name, own in self.shares.items()}
        return Audit(self.cells.select(which) if cells is None else cells, *arrays, shares)  # type: ignore[call-arg, arg-type]


@dataclass(frozen=True)
class _Hidden:
    """The scored cells of a variable, with their support."""

    findings: Findings
    features: Array
    real: Array  # the same of some real gaps, with their quantities in the last row

    def tests(self, which: Array, truth: Array, has_features: bool) -> Tests:
        subject = self.findings.subject
        cells, variable = (
            replace(subject.holdout.cells, values=truth).select(which),
            subject.variable,
        )
        units = subject.scalings[BRANCHES[0]].scale.shape
        slices = (
            Slices(cells, units)
            if prod(units) <= SHORT
            else Slices.along(cells, variable.quantity_axes * (variable.shape[-1] <= SHORT))
        )
        features = (
            self.features[:, which] if has_features else np.zeros((0, len(cells)), np.float32)
        )
        return Tests(
            Scene(variable, cells.index),
            slices,
            features,
            self.weights(which) if has_features else np.ones(len(cells)),
            subject.holdout.stamps[which],
        )

    def weights(self, which: Array) -> Array:
        subject = self.findings.subject
        own = _with_quantities(
            subject.variable, self.features[:, which], subject.holdout.cells.index[:, which]
        )
        return support.matching(own, self.real)


def choose(job: Job, findings: Findings) -> tuple[Ensemble, Audit]:
    subject, variable = findings.subject, findings.subject.variable
    random = job.random("choices", job.number(variable))
    holdout, scalings = subject.holdout, subject.scalings
    tested, hidden = _supported(findings, random)
    limits = Limits.of(variable, subject.part.survey, scalings[BRANCHES[0]].scale.shape)
    tuning = places_of(~holdout.is_audit)
    tuning = (
        np.sort(random.permutation(tuning)[:_MOST_TESTS]) if len(tuning) > _MOST_TESTS else tuning
    )
    is_local = {b: [p.is_local for p in own.values()] for b, own in findings.predictors.items()}
    surfaces = {
        b: {k: v for k, v in own.items() if not findings.predictors[b][k].is_local}
        for b, own in findings.said.items()
    }
    near, said, shares = _recipe(hidden, findings.said, tuning, limits, True)
    needs_blind = any(
        own.gate.slopes.size or own.bars.slopes.size for own in near.blends.values()
    ) or any(map(any, is_local.values()))
    blind = _recipe(hidden, surfaces, tuning, limits, False)[0] if needs_blind and tested else near
    tests = hidden.tests(tuning, holdout.cells.values, False)
    limits = replace(limits, dry_below=dry_below(tests.slices, said.mean[tuning]))
    mean = np.where(
        said.mean < Scene(variable, holdout.cells.index).look_up(limits.dry_below), 0, said.mean
    )

    branches = {}
    for name, scaling in scalings.items():
        used = [JOINT] * (name == BRANCHES[0] or variable.rules.turn.any().item()) + [
            m for r in (near, blind) if name in r.blends for m in r.blends[name].members
        ]
        branches[name] = Branch(scaling, {key: findings.predictors[name][key] for key in used})
    audits = holdout.is_audit
    cells = holdout.cells.select(audits)
    misses = errors_of(variable, mean[audits], cells.values, cells.index)
    audit = Audit(
        cells,
        misses,
        said.deviation[audits],
        hidden.weights(audits),
        {k: own[audits] for k, own in shares.items()},
    )
    return Ensemble(variable, branches, near, blind, limits, tested, findings.screen), audit


def _recipe(
    hidden: _Hidden,
    said: Mapping[str, Mapping[str, Belief]],
    tuning: Array,
    limits: Limits,
    has_features: bool,
) -> tuple[Recipe, Belief, dict[str, Array]]:
    """The recipe, and for all scored cells its belief and its predictors' weights."""
    subject, variable = hidden.findings.subject, hidden.findings.subject.variable
    cells, least_gain = (
        subject.holdout.cells,
        _GAIN_PER_DECADE * log10(subject.whole.variable.size / _FREE_CELLS),
    )
    scene, features = Scene(variable, cells.index), hidden.features[: None if has_features else 0]

    def at_tests(beliefs: Mapping[str, Belief]) -> dict[str, Belief]:
        return {name: Belief(mean[tuning], own[tuning]) for name, (mean, own) in beliefs.items()}

    blends, beliefs = {}, {}
    for branch, own in said.items():
        tests = hidden.tests(tuning, subject.scaled(branch, cells).values, has_features)
        blends[branch] = blend = learn_blend(tests, at_tests(own), least_gain, by_variance, True)
        mixed = blend.mix(scene, [own[name] for name in blend.members], lambda: features)
        beliefs[branch] = in_units(subject.scalings[branch], scene, mixed)
    beliefs = agreed(variable, limits, scene, beliefs)
    first = beliefs[BRANCHES[0]].mean
    truth = first - errors_of(variable, first, cells.values, cells.index)  # an angle's nearest turn
    tests = replace(
        hidden.tests(tuning, truth, has_features), features=np.zeros((0, len(tuning)), np.float32)
    )
    final = learn_blend(tests, at_tests(beliefs), least_gain, by_coverage, False)
    shares: dict[str, Array] = {}
    members = [beliefs[name] for name in final.members]
    for branch, share in zip(final.members, final.weights(scene, members, lambda: features)):
        own = [said[branch][name] for name in blends[branch].members]
        for name, weight in zip(
            blends[branch].members, blends[branch].weights(scene, own, lambda: features)
        ):
            shares[name] = shares.get(name, 0) + share * weight
    needed = blends if variable.rules.turn.any() else {name: blends[name] for name in final.members}
    return Recipe(needed, final), final.mix(scene, members, lambda: features), shares


def _supported(findings: Findings, random: np.random.Generator) -> tuple[Support | None, _Hidden]:
    subject, variable = findings.subject, findings.subject.variable
    if not subject.seen:
        return None, _Hidden(
            findings, np.zeros((0, len(subject.holdout.cells)), np.float32), np.zeros((1, 0))
        )
    gaps = []
    for window in subject.seen:
        places = places_of(window.gaps(variable)[window.core])
        places = random.choice(places, min(len(places), _MOST_TESTS // 2 // len(subject.seen)))
        gaps.append(Scene(variable, places, window.tile).index)
    real = np.hstack(gaps)
    hidden, others = (
        _measured(findings, subject.windows, subject.holdout.cells.index),
        _measured(findings, subject.seen, real),
    )
    tested = Support.of(hidden[0], subject.seen, variable)
    return tested, _Hidden(
        findings,
        tested.features(*hidden),
        _with_quantities(variable, tested.features(*others), real),
    )


def _measured(findings: Findings, windows: list[Window], index: Array) -> tuple[Array, Array]:
    """The depths of some cells, and the roughness around them."""
    variable, scaling = findings.subject.variable, findings.subject.scalings[BRANCHES[0]]
    depths, roughness = np.ones((variable.order, index.shape[1])), np.zeros(index.shape[1])
    is_local = any(own.is_local for own in findings.predictors[BRANCHES[0]].values())
    for cells, scene in scenes(variable, windows, index):
        box, values = scene.window
        depths[:, cells] = list(
            map(scene.pick, support.depth_tables(variable, box, values == values))
        )
        if is_local:
            values = np.where(
                np.isnan(findings.windows[[w.box for w in windows].index(box)].values)
                & (windows is not findings.subject.seen),
                np.nan,
                values,
            )
            roughness[cells] = support.roughness(
                replace(scene, values=scaling.at(box).forward(values))
            )
    return depths, roughness


def _with_quantities(variable: object, features: Array, index: Array) -> Array:
    """What makes cells alike: an empty fibre, or another quantity, counts as a long way."""
    weights = np.r_[
        [1.5] * (len(features) // 2), [8] * (len(features) // 2), [1.5] * (len(features) % 2)
    ]
    return np.vstack([features * weights[:, None], 3 * index[-1] * variable.has_quantities])  # type: ignore[attr-defined]

"""From what the candidates said of a variable's hidden cells to its ensemble."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from dcnn.core.records import Array
from dcnn.engine.job import Job
from dcnn.ensemble.auditing import Audit, audit
from dcnn.ensemble.ensemble import Branch, Ensemble, Recipe, agreed, errors_of, in_units
from dcnn.ensemble.exam import Exam
from dcnn.ensemble.limits import Limits, dry_below
from dcnn.ensemble.quantiles import Tails
from dcnn.ensemble.search import Findings
from dcnn.ensemble.stacking import Tests, by_coverage, learn_blend
from dcnn.ensemble.study import BRANCHES
from dcnn.predictors.low_rank import JOINT
from dcnn.predictors.protocol import Belief, Scene

Said = Mapping[str, Mapping[str, Belief]]  # by branch and by predictor


class _Learnt(NamedTuple):
    """A recipe and, for all scored cells, its belief and its predictors' weights."""

    recipe: Recipe
    belief: Belief
    shares: dict[str, Array]
    tests: Tests  # in the data's units


def choose(job: Job, findings: Findings) -> tuple[Ensemble, Audit]:
    subject, exam = findings.subject, findings.exam
    variable, cells = subject.variable, subject.holdout.cells
    limits = Limits.of(variable, subject.part.survey, subject.scaling.scale.shape)
    surfaces = {
        branch: {
            name: own
            for name, own in said.items()
            if not findings.predictors[branch][name].is_local
        }
        for branch, said in findings.said.items()
    }
    near = blind = _learn(exam, findings.said, limits, has_neighbours=True)
    if near.recipe.needs_features or list(map(len, surfaces.values())) != list(
        map(len, findings.said.values())
    ):
        blind = _learn(exam, surfaces, limits, has_neighbours=False)
    cuts = dry_below(exam.slices(exam.tuning, cells.values), near.belief.mean[exam.tuning])
    limits = replace(limits, dry_below=cuts)
    mean, deviation = (own[exam.tuning] for own in near.belief)
    tails = Tails.learn(near.tests, Belief(limits.dried(near.tests.scene, mean), deviation), limits)

    branches = {}
    for name, scaling in subject.scalings.items():
        blends = [own.recipe.blends[name] for own in (near, blind) if name in own.recipe.blends]
        # The first joint fit is what users see, and an angle needs both of its own.
        used = [JOINT] * (name == BRANCHES[0] or bool(variable.rules.turn.any()))
        used += [member for blend in blends for member in blend.members]
        branches[name] = Branch(scaling, {key: findings.predictors[name][key] for key in used})
    ensemble = Ensemble(
        variable, branches, near.recipe, blind.recipe, limits, tails, exam.support, findings.screen
    )
    return ensemble, audit(job, exam, ensemble, near.belief, near.shares)


def _learn(exam: Exam, said: Said, limits: Limits, has_neighbours: bool) -> _Learnt:
    subject, variable, cells = exam.subject, exam.subject.variable, exam.subject.holdout.cells
    scene = Scene(variable, cells.index)

    def features() -> Array:
        return exam.features[: None if has_neighbours else 0]

    blends, beliefs = {}, {}
    for branch, own in said.items():
        blends[branch] = exam.blend(branch, own, has_neighbours)
        mixed = blends[branch].mix(scene, own, features)
        beliefs[branch] = in_units(subject.scalings[branch], scene, mixed)
    beliefs = agreed(variable, limits, scene, beliefs)
    first = beliefs[BRANCHES[0]].mean
    truth = first - errors_of(variable, first, cells.values, cells.index)  # an angle's nearest turn
    tests = exam.tests(truth, has_neighbours)
    tests = replace(tests, features=tests.features[:0])
    final = learn_blend(tests, exam.of_tuning(beliefs), exam.least_gain, by_coverage, False)

    shares: dict[str, Array] = {}
    for branch, share in final.weights(scene, beliefs, features).items():
        for name, weight in blends[branch].weights(scene, said[branch], features).items():
            shares[name] = shares.get(name, 0) + share * weight
    needed = blends if variable.rules.turn.any() else {name: blends[name] for name in final.members}
    return _Learnt(Recipe(needed, final), final.mix(scene, beliefs, features), shares, tests)

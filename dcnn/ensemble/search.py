"""Fit the candidates for each variable, and hear what they say of its hidden cells."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from dcnn.core.records import Array
from dcnn.core.stop import Stop
from dcnn.data.windows import Window
from dcnn.engine.job import Job
from dcnn.engine.stages import span
from dcnn.ensemble.agenda import Agenda
from dcnn.ensemble.attempts import Attempts
from dcnn.ensemble.exam import Exam
from dcnn.ensemble.screen import Screen
from dcnn.ensemble.study import BRANCHES, Study, Subject
from dcnn.lowrank.bayes import CHEAP_CELLS
from dcnn.lowrank.fitting import Fitter
from dcnn.lowrank.likelihoods import TAIL
from dcnn.lowrank.posterior import posterior_of
from dcnn.lowrank.pruning import ends_above_noise
from dcnn.predictors import LEARNERS
from dcnn.predictors.contest import Arena, Contest
from dcnn.predictors.low_rank import JOINT, Convex, LowRank
from dcnn.predictors.protocol import Belief, Lesson, Predictor, Scene, Trial, beliefs_at

_CELLS_PER_NUMBER = 8  # of the longest dimension's factor
_FEWEST_TESTS = 10  # hidden cells that can tell candidates apart
_FEWEST_TO_LEARN = 300  # and that can show a gain of a few percent
_WHITE = 0.05  # correlation between neighbouring residuals, beyond its standard errors
_SMOOTH = 0.5  # correlation between an atom's neighbouring rows
_EXPECTED = 1.5  # the most that hidden cells may err, squared and over the noise


@dataclass
class Findings:
    """Of one variable: by branch and name, the predictors and what they said."""

    subject: Subject
    random: np.random.Generator
    screen: Screen | None = None
    windows: list[Window] = field(default_factory=list)  # as predictors see them, but unscaled
    is_done: bool = False  # nothing is left but noise
    predictors: dict[str, dict[str, Predictor]] = field(default_factory=dict)
    said: dict[str, dict[str, Belief]] = field(default_factory=dict)

    @cached_property
    def exam(self) -> Exam:
        return Exam.of(self.subject, not self.is_done, self.random)


def search(study: Study) -> list[Findings]:
    job = study.job
    found = [Findings(own, job.random("exam", job.number(own.variable))) for own in study.subjects]
    marks = np.linspace(
        *span(job, "study"), 1 + max(len(subject.scalings) for subject in study.subjects)
    )
    for branch, start, end in zip(BRANCHES, marks, marks[1:]):
        wanting = [
            f
            for f in found
            if branch in f.subject.scalings
            and (not f.is_done or f.subject.variable.rules.turn.any())
        ]
        if not wanting:
            break
        stages = np.linspace(start, end, 2 + len(wanting))
        job.driver.enter("low-rank fit", *stages[:2])
        fitter, joint, plain, are_done = _climb(study, branch)
        for findings, *stage in zip(wanting, stages[1:], stages[2:]):
            if branch == BRANCHES[0]:
                findings.is_done = findings.subject.variable.name in are_done
                _screen(findings, plain if findings.subject.variable.ordered_axes else joint)
            job.driver.enter(f"candidates for {findings.subject.variable.name}", *stage)
            _try_candidates(job, findings, branch, fitter, joint)
    return found


class _Climbed(NamedTuple):
    fitter: Fitter
    joint: LowRank  # of all variables together
    plain: LowRank  # with only the atoms above the noise, which cannot absorb a bad reading
    are_done: set[str]  # the variables of which `joint` leaves only noise


def _climb(study: Study, branch: str) -> _Climbed:
    """It stays on the lowest rung if that has shown all there is."""
    options, subjects, is_first = study.job.options, study.subjects, branch == BRANCHES[0]
    names = [subject.variable.name for subject in subjects]
    if not options.runs("bayes"):
        convex = Convex.fitted(f"{branch}/convex", fitter := study.fitter(branch, 1))
        return _Climbed(fitter, convex, convex, set(names))
    glimpse = None
    if is_first and options.norm == "auto" and options.radius is None:
        fitter = study.fitter(branch, 0)
        plain = LowRank.of("glimpse", glimpse := fitter.glimpse("glimpse"))
        cells, largest = fitter.data.observed.max(), fitter.data.observed.argmax()
        # With few cells a row, what the atoms miss cannot be told from noise.
        numbers = plain.fit.atoms * max(subjects[largest].variable.shape)
        if cells > max(_CELLS_PER_NUMBER * numbers, CHEAP_CELLS):
            are_done = [_is_at_noise(s, branch, fitter, plain, v) for v, s in enumerate(subjects)]
            if are_done[largest]:
                return _Climbed(fitter, plain, plain, set(compress(names, are_done)))
    fitter = study.fitter(branch, 1)
    joint = LowRank.of(branch, grown := fitter.explore(branch, is_shown=is_first))
    if glimpse is None:
        return _Climbed(fitter, joint, joint, set())
    # If they do as well, the fewer atoms are those that users can interpret.
    is_enough = glimpse.fit.atoms and fitter.is_no_worse(glimpse, grown)
    return _Climbed(fitter, plain if is_enough else joint, plain, set())


def _is_at_noise(subject: Subject, branch: str, fitter: Fitter, joint: LowRank, v: int) -> bool:
    """Whether the atoms ended well above the noise, and neighbours have nothing to add."""
    variable, fit = subject.variable, joint.fit
    if subject.is_sparse:  # the noise is that of the zeros alone
        return False
    is_ended = joint.ending.stop == Stop.CONVERGED or fitter.job.options.rank == fit.atoms
    if not (
        is_ended and ends_above_noise(fit, fitter.data.observed * posterior_of(fit).noise_levels)[v]
    ):
        return False
    assert fitter.validation is not None
    cells = fitter.validation.cells[variable.name]
    mean, deviation = joint.predict(Scene(variable, cells.index))
    noise, priors = joint.noise(variable, cells.index), posterior_of(fit).priors
    # Where atoms are smooth, neighbours can make up for what the fit is merely unsure of.
    is_smooth = any(priors[dim].correlation.max(initial=0) > _SMOOTH for dim in variable.dims)
    expected = noise if is_smooth and subject.seen else 2 * deviation**2 - noise
    scores = np.minimum((cells.values - mean) ** 2 / expected, TAIL**2)
    if scores.sum() > _EXPECTED * len(cells) + TAIL**2:
        return False
    return not (subject.seen and variable.ordered_axes) or _is_white(subject, branch, joint)


def _is_white(subject: Subject, branch: str, joint: LowRank) -> bool:
    window = subject.seen[0].scaled(subject.scalings[branch])
    residuals = np.clip(
        joint.residuals(subject.variable, window.box, window.values)[0], -TAIL, TAIL
    )
    for axis in subject.variable.ordered_axes:
        lines = np.moveaxis(residuals, axis, 0)
        products = lines[1:] * lines[:-1]
        pairs = np.count_nonzero(products == products)
        if np.nansum(products) > _WHITE * pairs + 3 * np.sqrt(pairs):
            return False
    return True


def _screen(findings: Findings, joint: LowRank) -> None:
    subject, variable = findings.subject, findings.subject.variable
    scaling, findings.windows = subject.scalings[BRANCHES[0]], list(subject.windows)
    if findings.is_done or not subject.windows:
        if joint.fit.posterior is not None:
            findings.screen = Screen(joint, None, np.ones((1,) * variable.order))
        return
    findings.screen = Screen.learn(variable, joint, subject.windows[0].scaled(scaling))
    findings.windows = [findings.screen.cleared(variable, scaling, own) for own in subject.windows]


def _try_candidates(
    job: Job, findings: Findings, branch: str, fitter: Fitter, joint: LowRank
) -> None:
    subject, variable = findings.subject, findings.subject.variable
    index, scaling = subject.holdout.cells.index, subject.scalings[branch]
    predictors = findings.predictors[branch] = {JOINT: joint}
    said = findings.said[branch] = {JOINT: joint.predict(Scene(variable, index))}
    # A list of cells has no gaps, but its model is asked about others later.
    is_needed = subject.part.has_gaps or subject.part.cells.source.is_listed
    if findings.is_done or not is_needed or index.shape[1] < _FEWEST_TESTS:
        return
    windows = [window.scaled(scaling) for window in findings.windows]
    assert findings.screen is not None
    sample = findings.screen.believed(variable, subject.scalings[BRANCHES[0]], subject.sample())
    seed = (job.options.seed, job.number(variable))
    lesson = partial(Lesson, variable, windows, scaling.scaled(sample), seed)
    volume = sum(window.values.size for window in windows) or len(sample)
    is_whole = (
        subject.part is subject.whole and len(subject.part.lesson()) == subject.part.cells.observed
    )
    key = f"{branch}/{job.number(variable)}"
    trial = Trial(key, variable, fitter, lesson, volume, is_whole, subject.is_sparse)
    agenda = Agenda.of(trial, joint, len(subject.scalings))
    for name, predictor, belief in Attempts(trial, joint, index).of(agenda):
        predictors[name], said[name] = predictor, belief
    if branch == BRANCHES[0] and windows and job.options.runs("learned"):
        _try_learners(trial, findings, branch)


def _try_learners(trial: Trial, findings: Findings, branch: str) -> None:
    exam, holdout, said = findings.exam, findings.subject.holdout, findings.said[branch]
    if len(tuning := exam.tuning) < _FEWEST_TO_LEARN:
        return
    scene = Scene(trial.variable, holdout.cells.index)
    blended = exam.blend(branch, said, True).mix(scene, said, lambda: exam.features)
    cells = findings.subject.scaled(branch, holdout.cells.select(tuning))
    means = [own.mean[tuning] for own in (blended, *said.values())]
    contest = Contest(trial.lesson, cells, exam.tests(holdout.cells.values, True).evidence, means)
    arena = Arena(trial, contest, findings.predictors[branch])
    for name, predictor in chain.from_iterable(learn(arena) for learn in LEARNERS):
        calls = [partial(_heard, predictor, scene.index, k) for k in trial.lesson.each_window]
        own = np.sum(arena.run(f"{name}, heard", calls), axis=0)
        findings.predictors[branch][name], said[name] = predictor, Belief(*own)
        contest.means.append(said[name].mean[tuning])


def _heard(
    predictor: Predictor, index: Array, windows: slice, contest: Contest
) -> tuple[Array, ...]:
    return tuple(beliefs_at(predictor, contest.lesson, index, windows))

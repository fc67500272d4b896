"""Give the hidden cells, and the cells outside the study, back to the chosen predictors."""

from dataclasses import replace
from functools import partial

from dcnn.core.moving import Move
from dcnn.data.training import Cut
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.study import BRANCHES, Study, Subject
from dcnn.predictors.protocol import Lesson, Predictor, Trial


def refit(study: Study, ensembles: list[Ensemble]) -> list[Ensemble]:
    """One branch after the other, so that only one has its blocks in memory."""
    cut = study.cut(ensembles[0].joint.fit)
    if study.excerpt:
        move = study.excerpt.widening(cut and cut.dim)
        ensembles = [_widened(*own, move) for own in zip(study.subjects, ensembles)]
    for branch in BRANCHES:
        if any(branch in own.branches and own.branches[branch].predictors for own in ensembles):
            ensembles = _refit_branch(study, branch, ensembles, cut)
    return ensembles


def _refit_branch(
    study: Study, branch: str, ensembles: list[Ensemble], cut: Cut | None
) -> list[Ensemble]:
    fitter, refitted = study.last_fitter(branch, cut), []
    is_corrected = max(ensembles, key=lambda own: own.variable.size).is_local
    for subject, ensemble in zip(study.subjects, ensembles):
        variable = subject.whole.variable
        lesson = partial(_lesson, study, subject, branch, ensemble)
        key = f"{branch}/{study.job.number(variable)}"
        gaps = study.placed(subject.whole, subject.gaps).index
        trial = Trial(
            key,
            variable,
            fitter,
            lesson,
            gaps=gaps,
            tested=subject.tested_share,
            is_corrected=is_corrected,
        )
        refitted.append(ensemble.with_predictors(partial(_refitted, trial, branch)))
    return refitted


def _refitted(trial: Trial, branch: str, own: str, predictor: Predictor) -> Predictor:
    return predictor.refitted(trial) if own == branch else predictor


def _lesson(study: Study, subject: Subject, branch: str, ensemble: Ensemble) -> Lesson:
    cells, variable = subject.whole.lesson(), subject.whole.variable
    seed = (study.job.options.seed, study.job.number(variable))
    assert ensemble.screen is not None
    cells = ensemble.screen.believed(variable, ensemble.scaling, cells)
    scaling, seen = subject.whole_scalings[branch], subject.seen * (study.excerpt is None)
    windows = [ensemble.screen.cleared(variable, ensemble.scaling, own) for own in seen]
    return Lesson(variable, [own.scaled(scaling) for own in windows], scaling.scaled(cells), seed)


def _widened(subject: Subject, ensemble: Ensemble, move: Move) -> Ensemble:
    moved = ensemble.moved(move)
    branches = {
        name: replace(own, scaling=subject.whole_scalings[name])
        for name, own in moved.branches.items()
    }
    return replace(moved, variable=subject.whole.variable, branches=branches)

"""From sources to an ensemble for each variable."""

from dataclasses import dataclass, replace

from dcnn.core.cells import Cells
from dcnn.data.preparing import Prepared, prepare
from dcnn.data.sources import Given
from dcnn.engine.job import Job
from dcnn.engine.stages import enter
from dcnn.ensemble.auditing import Audit
from dcnn.ensemble.choosing import choose
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.refitting import refit
from dcnn.ensemble.search import search
from dcnn.ensemble.study import Study
from dcnn.ensemble.suspects import find_suspects
from dcnn.jobs.plan import check_rows
from dcnn.lowrank.fitting import most_atoms


@dataclass(frozen=True)
class Outcome:
    prepared: Prepared
    ensemble: Ensemble
    hidden: Cells
    audit: Audit
    suspects: Cells


def solve(job: Job, sources: dict[str, Given]) -> list[Outcome]:
    """There is no outcome for a variable without an observed value."""
    enter(job, "stage")
    items = prepare(job, sources)
    study = Study.of(job, items)
    if study.excerpt is None:
        check_rows(job.problem, most_atoms(job.problem, job.options, study.observed))

    chosen = [choose(job, findings) for findings in search(study)]

    enter(job, "final fit")
    check_rows(job.problem, max(fit.atoms for ensemble, _ in chosen for fit in ensemble.fits))
    ensembles = refit(study, [ensemble for ensemble, _ in chosen])

    enter(job, "suspects")
    outcomes = []
    for item, subject, ensemble, (_, audit) in zip(items, study.subjects, ensembles, chosen):
        hidden, audited = (study.placed(item, own) for own in (subject.holdout.hidden, audit.cells))
        suspects = find_suspects(job, ensemble, item.cells.source)
        outcomes.append(Outcome(item, ensemble, hidden, replace(audit, cells=audited), suspects))
    return outcomes

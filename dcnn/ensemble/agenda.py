"""Which candidates are tried: one budget of work ends the list."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from math import sqrt

from dcnn.predictors import PROPOSERS
from dcnn.predictors.low_rank import JOINT, LowRank
from dcnn.predictors.protocol import Candidate, Trial

# Nanoseconds for a variable: what nobody waits for, and more per root of its cells. That grows
# more slowly than the data do, as each further member of a mixture gains less.
_BUDGET = (3e9, 8e6)


def proposed(trial: Trial, joint: LowRank) -> list[Candidate]:
    """Each kind's best candidate comes before any kind's second."""
    turns = zip_longest(*(propose(trial, joint) for propose in PROPOSERS))
    return [
        own
        for own in filter(None, chain.from_iterable(turns))
        if trial.fitter.job.options.runs(own.stage)
        and (trial.lesson.windows or own.stage != "local")
    ]


@dataclass
class Agenda:
    candidates: list[Candidate]
    budget: float
    has_learnt: dict[str, bool] = field(default_factory=lambda: {JOINT: True})  # of those tried

    @classmethod
    def of(cls, trial: Trial, joint: LowRank, branches: int) -> Agenda:
        candidates = proposed(trial, joint)
        return cls(candidates, (_BUDGET[0] + _BUDGET[1] * sqrt(trial.volume)) / branches)

    def ready(self) -> list[Candidate]:
        """The next to try: one that runs on the driver, or else all that can run side by side."""
        ready = [
            own
            for own in self.affordable()
            if own.name not in self.has_learnt and (not own.needs or own.needs in self.has_learnt)
        ]
        return [own for own in ready if not own.is_task][:1] or ready

    def affordable(self) -> Iterator[Candidate]:
        """One that found nothing to learn leaves its share to those after it."""
        left, names = self.budget, {None, JOINT}
        for own in self.candidates:
            if own.needs in names and own.cost <= left and self.has_learnt.get(own.name, True):
                left -= own.cost
                names.add(own.name)
                yield own

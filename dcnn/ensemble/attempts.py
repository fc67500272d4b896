"""Try a variable's candidates, each where that pays. Where they run changes no result."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from dcnn.core.records import Array, record
from dcnn.engine.scheduler import Graph, add_task, kept, literal
from dcnn.ensemble.agenda import Agenda, proposed
from dcnn.predictors.low_rank import JOINT, LowRank
from dcnn.predictors.protocol import Belief, Candidate, Lesson, Predictor, Trial, beliefs_at


@record
class Attempt:
    predictor: Predictor | None  # None if it found nothing to learn
    said: tuple[Array, ...] = ()  # its means and deviations at the hidden cells
    passes: float = 0.0  # that it made by itself


@dataclass
class Attempts:
    trial: Trial
    joint: LowRank
    index: Array  # of the hidden cells
    made: dict[str, Attempt] = field(default_factory=dict)

    def of(self, agenda: Agenda) -> Iterator[tuple[str, Predictor, Belief]]:
        self.made[JOINT] = Attempt(self.joint)
        while ready := agenda.ready():
            if lacking := [own for own in ready if own.name not in self.made]:
                self._make(lacking, agenda)
            for name in (own.name for own in ready):
                own = self.made[name]
                agenda.has_learnt[name] = own.predictor is not None
                if own.predictor is not None:
                    yield name, own.predictor, Belief(*own.said)

    def _make(self, ready: list[Candidate], agenda: Agenda) -> None:
        first, driver = ready[0], self.trial.fitter.job.driver
        if self._is_portable:  # then all that are likely to be wanted run side by side
            ready = [own for own in agenda.affordable() if own.name not in self.made]
        elif not first.is_task:
            base = self.made.get(first.needs or "")
            learnt = _learnt(first, self.trial.lesson, base)
            self.made[first.name] = _with(
                learnt, _hear((self.trial, self.joint, self.index), learnt, slice(None))
            )
            return
        names = [own.name for own in ready]
        state = f"{self.trial.key}/{'; '.join(names)}/tried"
        self.made |= zip(names, driver.once(state, partial(self._as_tasks, ready)))

    def _as_tasks(self, candidates: list[Candidate]) -> list[Attempt]:
        graph: Graph = {}
        job, refs = self.trial.fitter.job, {name: literal(own) for name, own in self.made.items()}
        keys = []
        for own in candidates:
            base = refs.get(own.needs or "")
            learnt = add_task(graph, "candidate", _task, self._kit, literal(own.name), base).ref()
            parts = self.trial.lesson.each_window if own.stage == "local" else [slice(None)]
            said = (add_task(graph, "hear", _hear, self._kit, learnt, literal(k)) for k in parts)
            keys.append(add_task(graph, "hear", _with, learnt, *(s.ref() for s in said)).key)
            refs[own.name] = learnt
        attempts = job.engine.compute(graph, keys)
        job.driver.passes += sum(own.passes for own in attempts)
        return attempts

    @cached_property
    def _is_portable(self) -> bool:
        """Decided once, as workers come and go but the kit stays."""
        return self.trial.fitter.is_portable

    @cached_property
    def _kit(self) -> Any:
        """All that the tasks need, sent once."""
        fitter = self.trial.fitter
        trial = replace(self.trial, fitter=fitter.detached(self._is_portable))
        return kept(fitter.job.engine, "lesson", (trial, self.joint, self.index))


def _task(kit: tuple[Trial, LowRank, Array], name: str, base: Attempt | None) -> Attempt:
    trial, joint, _ = kit
    trial = replace(trial, fitter=trial.fitter.detached())
    candidate = next(own for own in proposed(trial, joint) if own.name == name)
    attempt = _learnt(candidate, trial.lesson, base)
    return replace(attempt, passes=trial.fitter.job.driver.passes)


def _learnt(candidate: Candidate, lesson: Lesson, base: Attempt | None) -> Attempt:
    is_baseless = base is not None and base.predictor is None
    return Attempt(None if is_baseless else candidate.learn(lesson, base and base.predictor))


def _hear(kit: tuple[Trial, LowRank, Array], attempt: Attempt, windows: slice) -> Belief | None:
    """A predictor without neighbours knows all cells at once, in the first part."""
    predictor = attempt.predictor
    if predictor is None or (windows.start and not predictor.is_local):
        return None
    return beliefs_at(predictor, kit[0].lesson, kit[2], windows)


def _with(attempt: Attempt, *parts: Belief | None) -> Attempt:
    return replace(attempt, said=tuple(reduce(np.add, own) for own in zip(*filter(None, parts))))

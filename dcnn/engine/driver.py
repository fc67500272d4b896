"""The one loop. Every stage is a step from state to state, and a checkpoint is those states."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from dcnn.core.stop import Stop
from dcnn.engine.checkpoint import Checkpoint
from dcnn.engine.journal import Answer, Journal, Sums
from dcnn.engine.progress import Status, Watcher

_LOG = logging.getLogger("dcnn.checkpoint")
_PASSES = "passes"
_WORK_PER_SAVE = 60  # times the last save's duration, which keeps saving under 2% of the run
_STEPS_PER_STAGE = 25  # a guess, for the progress bar
_SAVE_EVERY = (0.5, 20.0)  # seconds, at least and at most


class State(Protocol):
    @property
    def stop(self) -> Stop | None: ...


class Driver:
    """Runs named loops and remembers their states.

    A resumed run is the same program again: loops that had finished return at once, and the one
    that had not goes on from its last state.
    """

    def __init__(
        self, watcher: Watcher, checkpoint: Checkpoint | None = None, resumed: bool = False
    ) -> None:
        self.watcher, self._checkpoint = watcher, checkpoint
        self._states: dict[str, Any] = checkpoint.load() if checkpoint else {}
        answered = [name for name, state in self._states.items() if isinstance(state, Answer)]
        answers = {name: self._states.pop(name).sums for name in answered}
        self._journal = Journal(checkpoint, answers) if checkpoint else None
        self._step, self._remembered = "", dict[str, Any]()
        self.resumed = resumed
        self.passes = self._states.get(_PASSES, 0.0)  # reads of the full data so far
        self._unsaved: set[str] = set()
        self._due = time.monotonic()
        self._status, self._goal = Status("plan", 0), 0.0
        self._start = 0.0
        self._foreseen: tuple[float, float] | None = None

    @property
    def is_checkpointed(self) -> bool:
        return self._checkpoint is not None

    def enter(self, stage: str, start: float, end: float) -> None:
        """Announce a stage, and the shares of the whole run at which it starts and ends."""
        self._status, self._goal = replace(self._status, stage=stage, done=start, left=None), end
        self._start = start
        self.watcher.update(self._status)

    def show(self, atoms: int, error: float | None) -> None:
        """How the fit that users will see stands now."""
        self._status = replace(self._status, atoms=atoms, error=error or self._status.error)

    def foresee(self, share: float, seconds: float) -> None:
        """From within a step: the share of the stage that it completes, and the time left."""
        self._foreseen = share, seconds

    def loop[S: State](self, name: str, start: Callable[[], S], step: Callable[[S], S]) -> S:
        state = self.once(name, start)
        while state.stop is None:
            state = self._advance(name, partial(step, state))
        return state

    def once[T](self, name: str, compute: Callable[[], T]) -> T:
        if name not in self._states:
            self._advance(name, compute)
        return self._states[name]

    def remembered[T](self, name: str, compute: Callable[[], T]) -> T:
        """As `once`, for what is cheaper to compute again than to checkpoint."""
        if name not in self._remembered:
            self._remembered[name] = compute()
        return self._remembered[name]

    def recall(self, question: Any, ask: Callable[[], Sums]) -> Sums:
        """The result of one pass within a step, from before a crash if it was kept."""
        if self._journal is None:
            return ask()
        if self._journal.is_due:
            self.save()
        return self._journal.answer((self._step, question), ask)

    def known(self, name: str) -> Any:
        """A state from an earlier attempt, or None."""
        return self._states.get(name)

    def forget(self, *names: str) -> None:
        """Drop states, here and on disk."""
        for name in self._states.keys() & names:
            del self._states[name]
            self._unsaved.discard(name)
            if self._checkpoint is not None:
                self._checkpoint.remove(name)

    def save(self) -> None:
        self._save_states()
        if self._journal:
            self._journal.save()

    def _save_states(self) -> None:
        if self._checkpoint is None:
            return
        began = time.monotonic()
        for name in sorted(self._unsaved):
            self._checkpoint.save(name, self._states[name])
        self._checkpoint.save(_PASSES, self.passes)
        self._unsaved.clear()
        took = time.monotonic() - began
        _LOG.debug("Saved in %.3f s, after %.1f passes.", took, self.passes)
        self._due = began + min(max(_WORK_PER_SAVE * took, _SAVE_EVERY[0]), _SAVE_EVERY[1])

    def _advance[T](self, name: str, compute: Callable[[], T]) -> T:
        self._step = name
        self._states[name] = state = compute()
        self._unsaved.add(name)
        if time.monotonic() >= self._due or (self._journal and self._journal.is_on_disk):
            self._save_states()
        if self._journal:
            self._journal.end_step()
        done, (share, left), self._foreseen = self._status.done, self._foreseen or (0, None), None
        measured = self._start + share * (self._goal - self._start)
        done = (
            done + (self._goal - done) / _STEPS_PER_STAGE if left is None else max(done, measured)
        )
        self._status = replace(self._status, done=done, left=left)
        self.watcher.update(self._status)
        return state

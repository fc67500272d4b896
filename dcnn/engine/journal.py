"""The slow passes of the step under way, so that a kill does not lose a step of many passes.

A resumed step asks the same questions again. An answer is known by its whole question, so a
step that takes another turn, as rounding may make it, simply reads the data again.
"""

import time
from collections.abc import Callable
from typing import Any

import dask
from dask.base import tokenize
from dask.utils import parse_timedelta

from dcnn.core.records import Array, record
from dcnn.engine.checkpoint import Checkpoint

Sums = dict[int, Array]  # the result of a pass: per variable, (rows, columns)

_BYTES_PER_SECOND = 10**7  # an answer that came faster than this is cheaper to compute again
_SLOW = 0.01  # of the time between two saves


@record
class Answer:
    sums: Sums


class Journal:
    def __init__(self, checkpoint: Checkpoint, answers: dict[str, Sums]) -> None:
        self._checkpoint, self._earlier = checkpoint, answers
        self._saved = set(answers)
        self._unsaved: dict[str, Sums] = {}
        self._every = parse_timedelta(dask.config.get("dcnn.journal-every", "10s"))
        self._due = time.monotonic() + self._every

    @property
    def is_on_disk(self) -> bool:
        return bool(self._saved)

    @property
    def is_due(self) -> bool:
        return bool(self._unsaved) and time.monotonic() >= self._due

    def answer(self, question: Any, ask: Callable[[], Sums]) -> Sums:
        if self._earlier and (name := tokenize(question)) in self._earlier:
            return self._earlier.pop(name)
        began, sums = time.monotonic(), ask()
        size = sum(own.nbytes for own in sums.values())
        if time.monotonic() - began > max(_SLOW * self._every, size / _BYTES_PER_SECOND):
            self._unsaved[tokenize(question)] = sums
        return sums

    def save(self) -> None:
        while self._unsaved:
            name, sums = self._unsaved.popitem()
            self._saved.add(name)
            self._checkpoint.save(name, Answer(sums))
        self._due = time.monotonic() + self._every

    def end_step(self) -> None:
        for name in self._saved:
            self._checkpoint.remove(name)
        self._earlier, self._saved, self._unsaved = {}, set(), {}
        self._due = time.monotonic() + self._every

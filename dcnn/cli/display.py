"""Progress on stderr: a live line on a terminal, a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.text import Text

from dcnn.engine.progress import Status, Watcher

_LOG_EVERY = 10.0  # seconds


class _Display(Watcher):
    def __init__(self, live: Live | None) -> None:
        self._live, self._stage = live, ""
        self._logged = time.monotonic()

    def note(self, text: str) -> None:
        print(text, file=sys.stderr)

    def update(self, status: Status) -> None:
        now = time.monotonic()
        parts = [f"{status.done:4.0%} {status.stage}"]
        if status.atoms is not None:
            parts.append(f"{status.atoms} atoms")
        if status.error is not None:
            parts.append(f"validation error {status.error:.3g} sd")
        if status.left is not None and status.left >= 1:
            scope = "" if status.stage == "write" else " in this stage"
            parts.append(f"about {timedelta(seconds=round(status.left))} left{scope}")
        if self._live is not None:
            self._live.update(Text(", ".join(parts)))
        elif status.stage != self._stage or now - self._logged > _LOG_EVERY:
            self.note(", ".join(parts))
            self._stage, self._logged = status.stage, now


@contextmanager
def watching(quiet: bool) -> Iterator[Watcher]:
    if quiet:
        yield Watcher()
    elif sys.stderr.isatty():
        with Live(console=Console(stderr=True), transient=True, redirect_stdout=False) as live:
            yield _Display(live)
    else:
        yield _Display(None)

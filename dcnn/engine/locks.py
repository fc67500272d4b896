"""Keep a second run out of a directory, without keeping out the successor of a killed one."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from uuid import uuid4

import dask
import filelock
from dask.utils import parse_timedelta

from dcnn.core.errors import InputError, RunError
from dcnn.engine.files import Place

_RENEWALS = 10  # per term of a lease


def exclusive(lock: Place) -> AbstractContextManager[Callable[[], None]]:
    """It gives a function that raises if the lock has been lost."""
    return _file_lock(lock) if lock.is_local else _lease(lock)


def _taken(lock: Place) -> InputError:
    folder = str(lock).rpartition("/")[0]
    return InputError(f"Another run is using {folder}. Wait for it, or give another --checkpoint.")


@contextmanager
def _file_lock(lock: Place) -> Iterator[Callable[[], None]]:
    held = filelock.FileLock(lock.path, timeout=0, mode=0o600)
    try:
        held.acquire()
    except filelock.Timeout:
        raise _taken(lock) from None
    try:
        yield lambda: None
    finally:
        with suppress(PermissionError):  # Windows deletes no open file; there, releasing does
            lock.remove()
        held.release()


class _Lease:
    """An object that its holder keeps rewriting. No two clocks need agree."""

    def __init__(self, lock: Place) -> None:
        self._lock, self._guard = lock, threading.Lock()
        self.pause = parse_timedelta(dask.config.get("dcnn.lease", "30s")) / _RENEWALS
        self._name = uuid4().bytes
        try:
            lock.fs.pipe_file(lock.path, self._name, mode="create")
        except OSError:  # servers differ in how they say that it exists
            if (content := lock.read()) is None:
                raise
            _watch(lock, content, _RENEWALS, self.pause)
            lock.write(self._name)
            _watch(lock, self._name, 2, self.pause)  # two runs may have waited for one dead one
        self._renewed = time.time()  # the monotonic clock stands still while a machine sleeps

    def renew(self) -> None:
        with self._guard:
            now = time.time()
            if not (self._lock.read() or b"").startswith(self._name):
                raise RunError(
                    f"This run stood still for so long that another took over {self._lock}. "
                    "Leave the work to that one."
                )
            self._lock.write(self._name + uuid4().bytes)
            self._renewed = now

    def confirm(self) -> None:
        if not 0 <= time.time() - self._renewed < self.pause * _RENEWALS / 2:
            self.renew()


@contextmanager
def _lease(lock: Place) -> Iterator[Callable[[], None]]:
    lease, ended = _Lease(lock), threading.Event()

    def renew() -> None:
        while not ended.wait(lease.pause):
            with suppress(Exception):  # an outage or a loss fails the run itself, or passes
                lease.renew()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield lease.confirm
    finally:
        ended.set()
        renewer.join()
        with suppress(RunError):  # then it is another's
            lease.confirm()
            lock.remove()


def _watch(lock: Place, content: bytes | None, looks: int, pause: float) -> None:
    for _ in range(looks):
        time.sleep(pause)
        if lock.read() != content:
            raise _taken(lock)

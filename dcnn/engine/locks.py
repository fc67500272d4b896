"""Keep a second run out of a directory, without keeping out the successor of a killed one."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from uuid import uuid4

import dask
import filelock
from dask.utils import parse_timedelta

from dcnn.core.errors import InputError
from dcnn.engine.files import Place

_RENEWALS = 10  # per term of a lease


def exclusive(lock: Place) -> AbstractContextManager[None]:
    return _file_lock(lock) if lock.is_local else _lease(lock)


def _taken(lock: Place) -> InputError:
    folder = str(lock).rpartition("/")[0]
    return InputError(f"Another run is using {folder}. Wait for it, or give another --checkpoint.")


@contextmanager
def _file_lock(lock: Place) -> Iterator[None]:
    held = filelock.FileLock(lock.path, timeout=0, mode=0o600)
    try:
        held.acquire()
    except filelock.Timeout:
        raise _taken(lock) from None
    try:
        yield
    finally:
        with suppress(PermissionError):  # Windows deletes no open file; there, releasing does
            lock.remove()
        held.release()


@contextmanager
def _lease(lock: Place) -> Iterator[None]:
    """An object that its holder keeps rewriting. No two clocks need agree."""
    pause = parse_timedelta(dask.config.get("dcnn.lease", "30s")) / _RENEWALS
    try:
        lock.fs.pipe_file(lock.path, uuid4().bytes, mode="create")
    except FileExistsError:
        _watch(lock, lock.read(), _RENEWALS, pause)
        lock.write(own := uuid4().bytes)
        _watch(lock, own, 2, pause)  # two runs may have waited for the same dead one
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(pause):
            with suppress(Exception):  # an outage fails the run itself, or passes
                lock.write(uuid4().bytes)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        lock.remove()


def _watch(lock: Place, content: bytes | None, looks: int, pause: float) -> None:
    for _ in range(looks):
        time.sleep(pause)
        if lock.read() != content:
            raise _taken(lock)

"""Choose the scheduler. Only what is opened here is closed here."""

import gc
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import dask
from threadpoolctl import ThreadpoolController

from dcnn.core.errors import InputError
from dcnn.core.options import Resources
from dcnn.engine.capacity import memory_limit
from dcnn.engine.scheduler import Engine, InProcess

# Dask has glibc hand every freed temporary back to the kernel, which doubles the time of a task.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": 2**25, "MALLOC_TRIM_THRESHOLD_": 2**27}
_ROOMY = 8 * 10**8  # bytes of a worker that can spare what malloc then holds on to


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def open_engine(
    resources: Resources, note: Callable[[str], None] = lambda text: None
) -> Iterator[Engine]:
    with ExitStack() as stack:
        # Dask runs a task per core; threads inside BLAS would only fight them.
        stack.enter_context(_thread_pools().limit(limits=1))
        client = _connect(resources, stack)
        if client is None:
            yield InProcess(memory_limit(resources))
        else:
            from dcnn.engine import workers  # only now: it imports distributed, which takes time

            workers.wait_for_a_worker(client, note)
            yield workers.Supervised(client, note)


class LateEngine(ExitStack):
    """Starts the engine when it is first asked for: most refusals need none."""

    def __init__(
        self, resources: Resources, note: Callable[[str], None] = lambda text: None
    ) -> None:
        super().__init__()
        self.get = cache(lambda: self.enter_context(open_engine(resources, note)))


def is_given_a_cluster(resources: Resources) -> bool:
    """Whether the run joins a cluster that someone else has sized."""
    named = resources.client or resources.scheduler or resources.scheduler_file
    return resources.workers is None and bool(named or _active_client() or _configured_address())


def _configured_address() -> str | None:
    return dask.config.get("scheduler-address", None)


def _connect(resources: Resources, stack: ExitStack) -> Any:
    if resources.client is not None:
        return resources.client
    if resources.workers is not None:
        stack.enter_context(_own_environment())
        cluster = local_cluster(resources.workers, memory_limit(resources))
        return _join(stack, stack.enter_context(cluster))
    if resources.scheduler_file is not None:
        return _join(stack, _address_in(os.fspath(resources.scheduler_file)))
    if resources.scheduler is None and (client := _active_client()):
        return client
    address = resources.scheduler or _configured_address()
    return _join(stack, address) if address else None


@contextmanager
def _own_environment() -> Iterator[None]:
    """Dask hands variables to its workers by setting them in the process that starts those."""
    import distributed  # noqa: F401, for its default settings

    names = {*dask.config.get("distributed.nanny.pre-spawn-environ", ()), *_MALLOC}
    names |= {"PYTHONHASHSEED", "__DASK_PARENT_PID"}
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)


def local_cluster(workers: int, memory: int | None = None) -> Any:
    """Worker processes with every listener on loopback: an open Dask port runs anyone's code."""
    from distributed import LocalCluster

    malloc = _MALLOC if memory is None or memory >= _ROOMY else {}
    with dask.config.set(
        {f"distributed.nanny.pre-spawn-environ.{k}": n for k, n in malloc.items()}
    ):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory or "auto",
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        )


def _address_in(file: str) -> str:
    """Dask itself would wait for this file for ever."""
    try:
        with open(file) as content:
            return json.load(content)["address"]
    except FileNotFoundError:
        raise InputError(f"{file} does not exist. Start the scheduler first.") from None
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(f"{file} is no scheduler file. Name the one that Dask wrote.") from None


def _join(stack: ExitStack, address: Any) -> Any:
    from distributed import Client

    try:  # it gives up after Dask's distributed.comm.timeouts.connect
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = str(error)
    else:
        stack.callback(client.close)
        return client
    # The half-made Client closes itself when it is collected. If that happened while the next
    # one starts, it would wait for a lock that the next one holds.
    gc.collect()
    raise InputError(
        f"Cannot reach the Dask scheduler at {address}: {reason}. "
        "Check its address, and for TLS the certificates in Dask's configuration."
    )


def _active_client() -> Any:
    if "distributed" not in sys.modules:  # then there is none, and importing it takes time
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None

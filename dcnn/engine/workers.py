"""A cluster whose workers come and go: wait for them, check each newcomer, explain their loss."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import dask
from dask.utils import format_time, parse_timedelta
from distributed import KilledWorker
from distributed.comm import CommClosedError

from dcnn.core.errors import InputError, RunError
from dcnn.engine.capacity import Capacity
from dcnn.engine.scheduler import Graph, OnCluster

_MUSTER_EVERY = 10.0  # seconds
_LIBRARIES = ("dcnn", "dask", "distributed", "numba", "numpy", "xarray", "zarr")
_RESUME = "The same command again resumes, on this cluster or another."


def wait_for_a_worker(client: Any, note: Callable[[str], None]) -> None:
    if client.scheduler_info(n_workers=-1)["workers"]:
        return
    patience = parse_timedelta(dask.config.get("dcnn.worker-timeout", "10 minutes"))
    note(f"Waiting up to {format_time(patience)} for the cluster's first worker.")
    demand = client.submit(int, pure=False)  # an adaptive cluster starts workers only for tasks
    try:
        client.wait_for_workers(1, timeout=patience)
    except TimeoutError:
        raise RunError(
            f"No worker joined within {format_time(patience)}. "
            "Start one, or wait longer with DASK_DCNN__WORKER_TIMEOUT=2h."
        ) from None
    finally:
        demand.release()


class Supervised(OnCluster):
    """Its threads and cache follow the workers that are there now."""

    def __init__(self, client: Any, note: Callable[[str], None]) -> None:
        super().__init__(client)
        self._note = note
        self._paths: Sequence[str] = ()
        self._budget: Callable[[Capacity], int] = lambda capacity: self.cache_bytes
        self._checked: set[str] = set()
        self._due = 0.0
        client.scheduler_comm.recent_message_log = deque(maxlen=0)  # see `_forget_messages`

    def require(self, paths: Sequence[str], budget: Callable[[Capacity], int]) -> None:
        """Workers must see `paths`. `budget` gives the bytes that they may cache, or refuses."""
        self._paths, self._budget = paths, budget
        self._judge("The scheduler", self.client.run_on_scheduler(_probe(()), _LIBRARIES))
        self._check_workers()

    def gather(self, futures: list[Any]) -> list[Any]:
        with self._explained():
            return super().gather(futures)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise RunError(
                f"Workers died {error.allowed_failures + 1} times on one task, last "
                f"{error.last_worker.address}. They may be short of memory: raise --memory-limit, "
                f"or give the input smaller chunks. {_RESUME}"
            ) from error
        except (CancelledError, CommClosedError) as error:
            raise RunError(
                f"The Dask scheduler was lost, or dropped the work. {_RESUME}"
            ) from error
        except Exception:
            self._muster()  # a worker that has only just joined may be the cause
            raise

    def keep(self, graph: Graph, keys: Sequence[Hashable], work: float = 1e99) -> list[Any]:
        if time.monotonic() >= self._due or self.client.status != "running":
            self._muster()
        with self._explained(), warnings.catch_warnings():
            # The plan allows for it, and users can do nothing about it.
            warnings.filterwarnings("ignore", "Sending large graph")
            return super().keep(graph, keys)

    def _muster(self) -> None:
        if self.client.status != "running":
            raise RunError(f"The Dask scheduler was lost. {_RESUME}")
        try:
            self._check_workers()
        except InputError as error:  # no longer a refusal: there is work worth keeping
            raise RunError(f"{error} {_RESUME}") from None

    def _check_workers(self) -> None:
        self._due = time.monotonic() + _MUSTER_EVERY
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        if not workers:
            self._note("The cluster has no worker now. The run goes on when one joins.")
            return
        if new := list(workers.keys() - self._checked):
            probe = _probe(self._paths)
            reports = self.client.run(probe, _LIBRARIES, workers=new, on_error="ignore")
            for address, report in reports.items():
                self._judge(f"Worker {workers[address]['name']} ({address})", report)
                self._checked.add(address)
            self.client.run_on_scheduler(_forget_messages, new)
        self.threads = sum(worker["nthreads"] for worker in workers.values())
        self.cache_bytes = self._budget(Capacity.of_workers(workers))

    def _judge(self, who: str, report: dict[str, Any]) -> None:
        own, theirs = _probe(())(_LIBRARIES)["versions"], report["versions"]
        for name in _LIBRARIES:
            if theirs[name] != own[name]:
                found = f"has {name} {theirs[name]}" if theirs[name] else f"lacks {name}"
                text = f"{who} {found}, but this process has {name} {own[name]}."
                if name == "dcnn" or not theirs[name]:
                    raise InputError(f"{text} Install the same environment everywhere.")
                self._note(text)
        if report["unseen"]:
            raise InputError(
                f"{who} cannot see {report['unseen'][0]}. The input, and --checkpoint, must be on "
                "a file system or in a bucket that every worker shares."
            )


def _forget_messages(workers: list[str], dask_scheduler: Any) -> None:
    """For its developers, Dask keeps each connection's last 1,000 messages of up to 1 MB. Ours
    carry the factors, so the scheduler would grow by up to 1 GB per worker."""
    for address in dask_scheduler.stream_comms.keys() & workers:
        dask_scheduler.stream_comms[address].recent_message_log = deque(maxlen=0)


def _probe(paths: Sequence[str]) -> Callable[[Sequence[str]], dict[str, Any]]:
    """A nested function travels whole, so it runs where dcnn is not installed."""

    def probe(libraries: Sequence[str]) -> dict[str, Any]:
        import importlib
        import importlib.metadata

        import fsspec

        def version(name: str) -> str | None:
            try:  # dcnn may run from a checkout; the others are slow to import
                if name == "dcnn":
                    return importlib.import_module(name).__version__
                return importlib.metadata.version(name)
            except ImportError, AttributeError:
                return None

        def is_seen(path: str) -> bool:
            try:
                fs, inner = fsspec.url_to_fs(path, use_listings_cache=False)
                return fs.exists(inner)
            except Exception:  # no credentials, no s3fs, no route
                return False

        unseen = [path for path in paths if not is_seen(path)]
        return {"versions": {name: version(name) for name in libraries}, "unseen": unseen}

    return probe

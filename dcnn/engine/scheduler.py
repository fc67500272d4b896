"""One way to run a graph, in this process or on a cluster, and to keep results there."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import count
from threading import Event
from typing import Any, Protocol
from uuid import uuid4

import dask.threaded
import psutil
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task
from dask.tokenize import normalize_token

Graph = dict[Any, Any]

_SERIAL = count()
CACHE_SHARE = 0.3  # of the memory; Dask starts to spill at 0.6, and tasks need room too
_THREADED_WORK = 5e6  # multiply-adds below which handing a task to a thread costs more


@cache
def _process() -> str:
    return uuid4().hex[:8]


def add_task(graph: Graph, label: str, function: Callable[..., Any], *args: Any) -> Task:
    """Add a task under a key that was never used: equal keys would share stale results."""
    key = (f"dcnn-{label}-{_process()}", next(_SERIAL))
    graph[key] = Task(key, function, *args)
    return graph[key]


def literal(value: Any) -> DataNode:
    """Mark an argument as data, which Dask must not search for keys."""
    return DataNode(None, value)


def shared(graph: Graph, label: str, value: Any) -> Task:
    """A value that many tasks use, so that it travels to each worker once."""
    return add_task(graph, label, _itself, literal(value))


def _itself(value: Any) -> Any:
    return value


class Engine(Protocol):
    threads: int
    cache_bytes: int

    @property
    def local(self) -> Engine:
        """The same in this process, for work that is cheaper than a round trip."""

    def submit(self, graph: Graph, keys: Sequence[Any]) -> Callable[[], list[Any]]:
        """A function that gives the values of `keys`. Workers start on them at once."""

    def compute(self, graph: Graph, keys: Sequence[Any], work: float = ...) -> list[Any]:
        """The values of `keys`. `work` is a rough count of the graph's multiply-adds."""

    def keep(self, graph: Graph, keys: Sequence[Any], work: float = ...) -> list[Any]:
        """Task arguments that stand for the values of `keys`, held as long as they are."""


def kept(engine: Engine, label: str, value: Any) -> Any:
    """A task argument that stands for a value which many graphs use."""
    graph: Graph = {}
    return engine.keep(graph, [shared(graph, label, value).key])[0]


def run_each(
    engine: Engine, label: str, calls: Iterable[tuple[Any, ...]], graph: Graph | None = None
) -> list[Any]:
    """The result of each `(function, *arguments)`, side by side. `graph` has what they refer to."""
    graph = {} if graph is None else graph
    return engine.compute(graph, [add_task(graph, label, *call).key for call in calls])


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "dcnn")


if hasattr(os, "register_at_fork"):  # threads do not survive a fork, and keys must not
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_process.cache_clear)


def _shared_out(tasks: list[Task], helpers: int, pool: ThreadPoolExecutor) -> list[Any]:
    """Run tasks on this thread and some of the pool's, which take a while to wake."""
    results: list[Any] = [None] * len(tasks)
    places, is_over = count(), Event()

    def work() -> None:
        try:
            while not is_over.is_set() and (place := next(places)) < len(tasks):
                results[place] = tasks[place]()
        finally:  # after an error or Ctrl-C, the others stop too
            is_over.set()

    futures = [pool.submit(work) for _ in range(helpers)]
    try:
        work()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()
    return results


class InProcess:
    def __init__(self, memory: int | None = None, threads: int = CPU_COUNT) -> None:
        self.threads = threads
        self.cache_bytes = int(CACHE_SHARE * (memory or psutil.virtual_memory().available))

    @property
    def local(self) -> Engine:
        return self

    def submit(self, graph: Graph, keys: Sequence[Any]) -> Callable[[], list[Any]]:
        return partial(self.compute, graph, keys)

    def compute(self, graph: Graph, keys: Sequence[Any], work: float = 1e99) -> list[Any]:
        # Most passes are a few independent tasks, which take less time than ordering them does.
        if all(isinstance(task, Task) and not task.dependencies for task in graph.values()):
            helpers = min(len(keys), self.threads) - 1 if work >= _THREADED_WORK else 0
            return _shared_out([graph[key] for key in keys], helpers, _pool(self.threads))
        return list(dask.threaded.get(graph, list(keys), pool=_pool(self.threads)))

    def keep(self, graph: Graph, keys: Sequence[Any], work: float = 1e99) -> list[Any]:
        return [literal(value) for value in self.compute(graph, keys, work)]


class _Fresh(dict):
    """A graph that is like no other. Dask would hash all of its data to find that out."""


normalize_token.register(_Fresh, lambda graph: uuid4().hex)


class OnCluster:
    def __init__(self, client: Any) -> None:
        self.client, self.local = client, InProcess()
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.threads = max(sum(worker["nthreads"] for worker in workers), 1)
        self.cache_bytes = int(CACHE_SHARE * sum(w["memory_limit"] or 2**32 for w in workers))

    def compute(self, graph: Graph, keys: Sequence[Any], work: float = 1e99) -> list[Any]:
        return self.submit(graph, keys)()

    def submit(self, graph: Graph, keys: Sequence[Any]) -> Callable[[], list[Any]]:
        return partial(self.gather, self.keep(graph, keys))

    def gather(self, futures: list[Any]) -> list[Any]:
        return self.client.gather(futures)

    def keep(self, graph: Graph, keys: Sequence[Any], work: float = 1e99) -> list[Any]:
        # Futures of tasks, not scattered data: the scheduler can rebuild them if a worker dies.
        return list(self.client.get(_Fresh(graph), list(keys), sync=False))

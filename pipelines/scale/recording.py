"""Record what a run asks of its cluster, and replay that on any number of simulated workers."""

import pickle
import time
from collections import Counter
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from dask.task_spec import Task
from distributed import Client, get_task_stream

import dcnn
from dcnn.engine.cluster import local_cluster
from dcnn.engine.progress import Status, Watcher

_BATCHED = ("dcnn-stage", "dcnn-survey", "dcnn-suspects", "dcnn-write")


class Event(NamedTuple):
    """The driver works alone for a while, and then sends a graph or waits for some tasks."""

    stage: str
    alone: float  # seconds
    graph: dict[Any, set] | None = None  # each task's dependencies
    payload: int = 0  # bytes of the graph
    awaited: tuple = ()


class Costs(NamedTuple):
    trip: float  # seconds for a round of one empty task
    task: float  # and for each further one, of the scheduler
    byte: float  # and for a byte from one process to another


@dataclass
class Recording(Watcher):
    events: list[Event] = field(default_factory=list)
    tasks: dict[Any, tuple[float, int]] = field(default_factory=dict)  # seconds, bytes of result
    costs: Costs = Costs(0, 0, 0)  # noqa: RUF009
    summary: dict[str, Any] = field(default_factory=dict)
    stage: str = "plan"
    since: float = 0.0
    stages: Counter[str] = field(default_factory=Counter)  # the seconds of each
    entered: float = 0.0

    def update(self, status: Status) -> None:
        if status.stage != self.stage:
            self.enter(status.stage)

    def enter(self, stage: str) -> None:
        self.add()
        self.stages[self.stage] += self.since - self.entered
        self.stage, self.entered = stage, self.since

    def add(self, **what: Any) -> None:
        self.events.append(Event(self.stage, time.perf_counter() - self.since, **what))
        self.since = time.perf_counter()

    @property
    def seconds(self) -> float:
        return self.stages.total()

    @property
    def rounds(self) -> int:
        return sum(bool(event.awaited) for event in self.events)


class _Client(Client):
    recording = Recording()

    def get(self, graph: Any, keys: Any, **settings: Any) -> Any:
        futures, began = super().get(graph, keys, **settings), time.perf_counter()
        buffers: list[pickle.PickleBuffer] = []
        size = len(cloudpickle.dumps(dict(graph), 5, buffers.append))
        needs = {key: set(getattr(task, "dependencies", ())) for key, task in graph.items()}
        self.recording.since += time.perf_counter() - began
        self.recording.add(graph=needs, payload=size + sum(b.raw().nbytes for b in buffers))
        return futures

    def gather(self, futures: Any, **settings: Any) -> Any:
        self.recording.add(awaited=tuple(future.key for future in futures))
        results = super().gather(futures, **settings)
        self.recording.since = time.perf_counter()
        return results


def record(source: Path, output: Path, workers: int, memory: int | None = None) -> Recording:
    """Start-up is left out: the workers are there, and have imported dcnn."""
    with (
        local_cluster(workers, memory) as cluster,
        _Client(cluster, set_as_default=False) as client,
    ):
        client.run(_warm)
        _warm()
        client.recording = own = Recording(costs=_costs(client))
        with get_task_stream(client) as stream:
            own.since = own.entered = time.perf_counter()
            own.summary = dcnn.complete(source, output, client=client, watcher=own).summary
            own.enter("")
    for task in stream.data:
        spans = [s["stop"] - s["start"] for s in task["startstops"] if s["action"] != "transfer"]
        own.tasks[task["key"]] = sum(spans), task["nbytes"]
    return own


def _warm() -> None:
    import dcnn.api  # noqa: F401


def _costs(client: Client) -> Costs:
    def trip(count: int, size: int = 0) -> float:
        times = []
        for _ in range(7):
            keys = [(f"probe-{time.perf_counter_ns()}", k) for k in range(count)]
            began = time.perf_counter()
            graph = {key: Task(key, np.zeros, size, np.uint8) for key in keys}
            Client.gather(client, Client.get(client, graph, keys, sync=False))
            times.append(time.perf_counter() - began)
        return float(np.median(times))

    empty = trip(1)
    return Costs(empty, (trip(65) - empty) / 64, (trip(1, 2**25) - empty) / 2**25)


def replay(recording: Recording, workers: int) -> Counter[str]:
    """Seconds by stage. Each task goes to the worker that can start it first, fetching included.
    The driver and the scheduler each do one thing at a time."""
    costs, spent = recording.costs, Counter[str]()
    free, done, homes = np.zeros(workers), dict[Any, float](), dict[Any, np.ndarray]()
    clock = scheduler = 0.0
    events, pending = recording.events, list[Any]()
    for place, event in enumerate(events):
        before, clock = clock, clock + event.alone
        if event.graph:
            scheduler = max(scheduler, clock) + event.payload * costs.byte
            for key in TopologicalSorter(event.graph).static_order():
                if key in done or key not in recording.tasks:
                    continue
                scheduler += costs.task
                starts = np.maximum(free, scheduler)
                needs = [need for need in event.graph.get(key, ()) if need in done]
                starts = np.maximum(starts, max((done[need] for need in needs), default=0))
                for need in needs:
                    starts = starts + ~homes[need] * recording.tasks[need][1] * costs.byte
                worker = int(starts.argmin())
                done[key] = free[worker] = starts[worker] + recording.tasks[key][0]
                homes[key] = np.arange(workers) == worker
                for need in needs:
                    homes[need][worker] = True
        pending += [key for key in event.awaited if key in done]
        if event.awaited and not _has_next_batch(event, events[place + 1 :]):
            clock = max([clock, *(done[key] for key in pending)]) + costs.trip
            clock += sum(recording.tasks[key][1] for key in pending) * costs.byte
            pending = []
        spent[event.stage] += clock - before
    return spent


def _has_next_batch(event: Event, later: list[Event]) -> bool:
    """Batches grow with the workers, and the next is sent before the last is back."""
    label, following = event.awaited[0][0], next((own for own in later if own.awaited), None)
    return label.startswith(_BATCHED) and following is not None and following.awaited[0][0] == label

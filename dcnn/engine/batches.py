"""Work through a list of items in batches, so that a crash loses one batch and no more."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from dcnn.core.records import record
from dcnn.core.stop import Stop
from dcnn.engine.job import Job
from dcnn.engine.scheduler import Graph, add_task

_SECONDS = 5.0


@record
class BatchState:
    done: int
    result: Any
    stop: Stop | None


def in_batches[T](
    job: Job,
    name: str,
    items: Sequence[T],
    calls: Callable[[Graph, Sequence[T]], list[tuple[Any, ...]]],
    fold: Callable[[Any, Sequence[T], list[Any]], Any],
    later: float = 0,
) -> Any:
    """Run a call per item, and `fold(so far, batch, results)`, which must not depend on the
    batches' sizes. `later` is the work that the stage has after this, as a multiple of it."""
    size, began, first = 2 * job.engine.threads, time.monotonic(), None
    ahead: dict[int, tuple[Sequence[T], Callable[[], list[Any]]]] = {}

    def submit(start: int) -> None:
        if start < len(items) and start not in ahead:
            graph: Graph = {}
            batch, label = items[start : start + size], name.partition("/")[0]
            keys = [add_task(graph, label, *call).key for call in calls(graph, batch)]
            ahead[start] = batch, job.engine.submit(graph, keys)

    def step(state: BatchState) -> BatchState:
        nonlocal size, first
        first, started = state.done if first is None else first, time.monotonic()
        submit(state.done)
        batch, wait = ahead.pop(state.done)
        submit(done := state.done + len(batch))  # so that no worker waits for the slowest
        result, now = fold(state.result, batch, wait()), time.monotonic()
        if now - started < _SECONDS / 4:
            size *= 2
        whole = len(items) * (1 + later)
        job.driver.foresee(done / whole, (now - began) / (done - first) * (whole - done))
        return BatchState(done, result, Stop.CONVERGED if done == len(items) else None)

    return job.driver.loop(name, lambda: BatchState(0, None, None), step).result

"""Work through a list of boxes in batches, so that a crash loses one batch and no more."""

import time
from collections.abc import Callable
from typing import Any

from dcnn.core.grid import Box
from dcnn.core.records import record
from dcnn.core.stop import Stop
from dcnn.engine.driver import Driver

_SECONDS = 5.0


@record
class BatchState:
    done: int
    result: Any
    stop: Stop | None


def in_batches(
    driver: Driver,
    name: str,
    boxes: list[Box],
    threads: int,
    work: Callable[[list[Box], Any], Any],
) -> Any:
    """Fold `work(batch, result so far)` over `boxes`. It must not depend on the batches' sizes."""
    size = 4 * threads

    def step(state: BatchState) -> BatchState:
        nonlocal size
        batch, began = boxes[state.done : state.done + size], time.monotonic()
        result, done = work(batch, state.result), state.done + len(batch)
        if time.monotonic() - began < _SECONDS / 2:
            size *= 2
        return BatchState(done, result, Stop.CONVERGED if done == len(boxes) else None)

    return driver.loop(name, lambda: BatchState(0, None, None), step).result

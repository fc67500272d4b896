"""A reduction over blocks, whose order of sums does not depend on the workers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.task_spec import Task

from dcnn.core.records import Array
from dcnn.engine.scheduler import Graph, add_task

_FAN_IN, _LAST_TERMS = 8, 16


def add_sum(
    graph: Graph,
    label: str,
    kernel: Callable[..., Array],
    calls: Sequence[tuple[Any, ...]],
) -> list[Task]:
    """Add tasks that sum `kernel(*call)` over `calls`, in an order that only they decide.

    The last few terms are returned for the driver to add, which spares a hop between workers.
    """
    level = [add_task(graph, label, kernel, *call) for call in calls]
    while len(level) > _LAST_TERMS:
        level = [
            add_task(graph, "sum", _add, *(task.ref() for task in group))
            for group in _groups(level, _FAN_IN)
        ]
    return level


def _groups(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _add(*partials: Array) -> Array:
    total = partials[0].astype(np.float64)
    for term in partials[1:]:
        total += term
    return total

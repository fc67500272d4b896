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
    return _reduced(graph, label, kernel, calls, _add, _LAST_TERMS)


def add_total(
    graph: Graph, label: str, kernel: Callable[..., list[Array]], calls: Sequence[tuple[Any, ...]]
) -> Task:
    """The same for lists of arrays that are too large for the driver to get more than once."""
    return _reduced(graph, label, kernel, calls, _add_lists, 1)[0]


def _reduced(
    graph: Graph,
    label: str,
    kernel: Callable[..., Any],
    calls: Sequence[tuple[Any, ...]],
    add: Callable[..., Any],
    terms: int,
) -> list[Task]:
    level = [add_task(graph, label, kernel, *call) for call in calls]
    while len(level) > terms:
        level = [
            add_task(graph, "sum", add, *(task.ref() for task in group))
            for group in _groups(level, _FAN_IN)
        ]
    return level


def _add_lists(*partials: list[Array]) -> list[Array]:
    return list(map(_add, *partials))


def _groups(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _add(*partials: Array) -> Array:
    total = partials[0].astype(np.float64)
    for term in partials[1:]:
        total += term
    return total

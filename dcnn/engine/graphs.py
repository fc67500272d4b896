"""The two graph shapes: a reduction over blocks, and a task per window of an array."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from dask.task_spec import List, Task, TaskRef

from dcnn.core.cells import Cells
from dcnn.core.grid import Box, Grid, extent, overlap, relative
from dcnn.core.records import Array
from dcnn.engine.pieces import PieceStore
from dcnn.engine.scheduler import Graph, add_task, literal

# A NumPy array, a Dask array, a `PieceStore` or sorted `Cells`.
Source = Any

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


def windows(graph: Graph, source: Source, boxes: Sequence[Box]) -> list[Any]:
    """Task arguments that stand for the content of each box. What they need joins `graph`."""
    if isinstance(source, np.ndarray):
        return [literal(source[box]) for box in boxes]
    if isinstance(source, Cells):
        # The list is sorted, so a box's cells are side by side.
        ends = np.array([[box[0].start, box[0].stop] for box in boxes], np.int32)
        parts = [source.select(slice(*span)) for span in source.index[0].searchsorted(ends)]
        return [Task(None, Cells.crop, literal(p), literal(box)) for p, box in zip(parts, boxes)]
    if isinstance(source, PieceStore):
        return [Task(None, partial(source.read, box)) for box in boxes]
    grid, reads, needed = chunk_grid(source), [], set()
    for box in boxes:
        indices = list(grid.touching(box))
        keys = [(source.name, *index) for index in indices]
        places = literal([grid.box(index) for index in indices])
        reads.append(Task(None, _assemble, literal(box), places, List(*map(TaskRef, keys))))
        needed.update(keys)
    graph.update(source.__dask_graph__().cull(needed))
    return reads


def chunk_grid(array: Any) -> Grid:
    return Grid(tuple((0, *accumulate(sizes)) for sizes in array.chunks))


def _assemble(box: Box, places: list[Box], chunks: list[Array]) -> Array:
    if len(chunks) == 1:
        return np.asarray(chunks[0])[relative(box, places[0])]
    out = np.empty(extent(box), chunks[0].dtype)
    for place, chunk in zip(places, chunks):
        common = overlap(box, place)
        out[relative(common, box)] = chunk[relative(common, place)]
    return out

"""Lay a variable's raw values out so that they are cheap to read again."""

from collections.abc import Sequence
from math import prod
from typing import Any

import dask
import numpy as np
from dask.utils import parse_bytes

from dcnn.core.grid import Box, Grid
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.data.lists import Unread, shelved
from dcnn.data.sources import Dense, Given, Lazy, Listed, Source, Staged
from dcnn.engine.batches import in_batches
from dcnn.engine.fetching import fetched
from dcnn.engine.job import Job
from dcnn.engine.pieces import PieceStore
from dcnn.engine.scheduler import Graph, InProcess, literal, run_each

_SLAB = 2**23  # cells that one task copies, unless a chunk of the source is larger


def needs_staging(source: Given, in_process: bool) -> bool:
    """Whether to copy an array to scratch. A small one may as well pass through the driver."""
    small = parse_bytes(dask.config.get("dcnn.stage-above", "64MiB"))
    if isinstance(source, Unread):
        return True
    if isinstance(source, Listed) or source.array.nbytes <= small:
        return False
    return not (source.is_in_memory and in_process)


def slabs_of(source: Dense) -> Grid:
    """What one task copies: a Dask array's chunks, with small neighbours joined."""
    if isinstance(source, Lazy):
        return source.chunks.joined(max(_SLAB // prod(source.chunks.step), 1))
    return source.blocks


def state_names(number: int) -> tuple[str, str]:
    """Only a list has the second."""
    return f"stage/{number}", f"stage/{number}/blocks"


def stage(job: Job, variable: Variable, source: Given) -> Source:
    if isinstance(source, Listed):
        return source
    if isinstance(source, Unread):
        return shelved(job, variable, source, state_names(job.number(variable)))
    if not needs_staging(source, isinstance(job.engine, InProcess)):
        return Dense(fetched(source.array, "threads"))
    slabs, store = slabs_of(source), _store(job, variable, source)

    def calls(graph: Graph, boxes: Sequence[Box]) -> list[tuple[Any, ...]]:
        slab_values = zip(boxes, source.windows(graph, boxes))
        return [(PieceStore.write, literal(store), literal(box), own) for box, own in slab_values]

    def count(_: None, boxes: Sequence[Box], results: list[None]) -> None:
        job.count_read(variable, len(boxes) / len(slabs))

    in_batches(job, state_names(job.number(variable))[0], slabs.boxes(), calls, count)
    return Staged(store)


def _store(job: Job, variable: Variable, source: Dense) -> PieceStore:
    assert job.workspace is not None
    folder, grid = job.workspace.folder("staged", str(job.number(variable))), slabs_of(source)
    return PieceStore(job.workspace.fs, folder, grid.cut_by(source.blocks), source.dtype)


def is_as_staged(job: Job, variable: Variable, source: Given) -> bool:
    """Whether a lazy array still has the values that an earlier attempt copied. It reads both."""
    state = job.driver.known(state_names(job.number(variable))[0])
    if not (isinstance(source, Lazy) and state):
        return True
    graph: Graph = {}
    store, boxes = _store(job, variable, source), slabs_of(source).boxes()[: state.done]
    slab_values = zip(boxes, source.windows(graph, boxes))
    calls = [(_is_same, literal(store), literal(box), own) for box, own in slab_values]
    return all(run_each(job.engine, "compare", calls, graph))


def _is_same(store: PieceStore, box: Box, values: Array) -> bool:
    """But for rounding, as a graph's sums may run in another order."""
    return np.allclose(store.read(box), values, 8 * np.finfo(store.dtype).eps, 0, equal_nan=True)

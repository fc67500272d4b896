"""Lay a variable's raw values out so that they are cheap to read again."""

from math import prod

import dask
import numpy as np
from dask.utils import parse_bytes

from dcnn.core.grid import Box, Grid
from dcnn.core.problem import Variable
from dcnn.data.sources import Dense, Given, Lazy, Listed, Source, Staged
from dcnn.engine.batches import in_batches
from dcnn.engine.job import Job
from dcnn.engine.pieces import PieceStore
from dcnn.engine.scheduler import Graph, InProcess, literal, run_each

_SLAB = 2**23  # cells that one task copies, unless a chunk of the source is larger


def needs_staging(source: Given, in_process: bool) -> bool:
    """Whether to copy an array to scratch. A small one may as well pass through the driver."""
    small = parse_bytes(dask.config.get("dcnn.stage-above", "64MiB"))
    if isinstance(source, Listed) or source.array.nbytes <= small:
        return False
    return not (source.is_in_memory and in_process)


def slabs_of(source: Dense) -> Grid:
    """What one task copies: a Dask array's chunks, with small neighbours joined."""
    if isinstance(source, Lazy):
        return source.chunks.joined(max(_SLAB // prod(source.chunks.step), 1))
    return source.blocks


def state_name(number: int) -> str:
    return f"stage/{number}"


def stage(job: Job, variable: Variable, source: Given) -> Source:
    if isinstance(source, Listed):
        return source
    if not needs_staging(source, isinstance(job.engine, InProcess)):
        return Dense(np.asarray(source.array))
    assert job.workspace is not None
    slabs, folder = slabs_of(source), job.workspace.folder("staged", str(job.number(variable)))
    store = PieceStore(job.workspace.fs, folder, slabs.cut_by(source.blocks), source.dtype)

    def copy(boxes: list[Box], _: None) -> None:
        job.count_read(variable, len(boxes) / len(slabs))
        graph: Graph = {}
        slab_values = zip(boxes, source.windows(graph, boxes))
        calls = [(PieceStore.write, literal(store), literal(b), own) for b, own in slab_values]
        run_each(job.engine, "stage", calls, graph)

    name = state_name(job.number(variable))
    in_batches(job.driver, name, slabs.boxes(), job.engine.threads, copy)
    return Staged(store)

"""The last stage: fill and store the output, tile by tile."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from dcnn.core.grid import Box
from dcnn.core.records import Array
from dcnn.engine.scheduler import Graph, add_task, literal
from dcnn.io import writing
from dcnn.io.describing import SUFFIXES
from dcnn.passes.filling import Tile, fill_tasks, tiling_for
from dcnn.run.batches import in_batches
from dcnn.run.job import Job
from dcnn.run.pipeline import Outcome


def write_output(
    job: Job, dataset: xr.Dataset, outcomes: dict[str, Outcome], output: str
) -> dict[str, Array]:
    """Write `dataset`, with the variables of `outcomes` filled from their staged values.

    Returns, for each of those, the count of each flag.
    """
    assert job.workspace is not None
    store = job.workspace.place("output") / "result.zarr"
    arrays = {name: [name, *(name + suffix for suffix in SUFFIXES)] for name in outcomes}

    def start() -> None:
        job.driver.forget("write/")  # tiles that an earlier store held
        writing.start_store(dataset, str(store), [a for own in arrays.values() for a in own])

    if not store.exists():  # an earlier attempt may have moved it
        job.driver.forget("store")
    job.driver.once("store", start)
    counts = {}
    for name, outcome in outcomes.items():
        targets = [store / array for array in arrays[name]]
        counts[name] = _each_tile(job, "write", outcome, partial(writing.store_tile, targets))
    job.reserve(output)
    writing.publish(str(store), output)
    return counts


def count_flags(job: Job, outcome: Outcome) -> Array:
    return _each_tile(job, "count", outcome, _count)


def _count(box: Box, tile: Tile) -> Array:
    return writing.count_flags(tile)


def _each_tile(job: Job, label: str, outcome: Outcome, use: Callable[[Box, Tile], Array]) -> Array:
    filler, source = outcome.filler, outcome.prepared.staged.source
    tiles = tiling_for(filler).grid.boxes()

    def work(batch: list[Box], so_far: Array | None) -> Array:
        graph: Graph = {}
        fills = zip(batch, fill_tasks(graph, filler, source, batch))
        keys = [add_task(graph, label, use, literal(tile), fill).key for tile, fill in fills]
        job.count_read(filler.variable, len(batch) / len(tiles))
        return np.sum(job.engine.compute(graph, keys), axis=0) + (0 if so_far is None else so_far)

    return in_batches(
        job.driver, f"{label}/{filler.variable.name}", tiles, job.engine.threads, work
    )

"""The last stage: fill and store the output, chunk by chunk."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from dcnn.core.grid import Box
from dcnn.core.records import Array
from dcnn.data.lists import Unread
from dcnn.data.sources import Source
from dcnn.engine.batches import in_batches
from dcnn.engine.files import Place
from dcnn.engine.job import Job
from dcnn.engine.scheduler import Graph, literal
from dcnn.engine.stages import enter
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.filling import Flag, Tile
from dcnn.ensemble.quantiles import Quantile
from dcnn.io.arrays import writing
from dcnn.io.arrays.trees import Tree
from dcnn.io.describing import SUFFIXES, Description
from dcnn.io.groups import COLUMNS, ORIGIN
from dcnn.io.labelling import with_fills
from dcnn.io.outputs import Destination
from dcnn.io.quantiles import quantiles_of
from dcnn.io.restoring import Restorer, listed_arrays
from dcnn.jobs.session import reserve

Quantiles = Mapping[str, Mapping[str, Quantile]]  # by array and by suffix


def deliver(
    job: Job,
    description: Description,
    fills: Mapping[str, tuple[Ensemble, Source]],
    names: Sequence[str],
    gappy: Collection[str],
    destination: Destination | None,
) -> tuple[xr.Dataset, dict[str, Array]]:
    """Write the data with the arrays `names` filled, from each variable's ensemble and its staged
    values. Gives the same data, lazily from the input, and the counts of flags that are known."""
    layout, values, dataset = description.layout, description.values, description.dataset
    if destination:
        enter(job, "write")
    arrays, large, restorers = dict[str, Any](), dict[str, Any](), []
    quantiles: dict[str, dict[str, Quantile]] = {}
    for variable, (ensemble, staged) in fills.items():
        own = [name for name in ensemble.variable.members if name in names]
        quantiles |= {n: quantiles_of(layout, n, ensemble, job.options.quantiles) for n in own}
        if isinstance(given := description.sources[variable], Unread):
            from dcnn.io.tables.unread import lazy_arrays  # pyarrow is slow to import

            fill = partial(listed_arrays, layout, variable, ensemble)
            large |= {
                name: lazy_arrays(given, layout, name, dataset[name].shape, fill) for name in own
            }
            continue
        if staged.is_listed:
            arrays |= {name: listed_arrays(layout, name, ensemble, values[name]) for name in own}
            continue
        for name in own:
            zeros = (
                da.zeros(dataset[name].shape, dtype=kind) for kind in (values[name].dtype, np.int8)
            )
            arrays[name] = [None, *zeros]
        if dtypes := {name: values[name].dtype for name in own if name in gappy}:
            restorers.append(Restorer(layout, ensemble, staged, dtypes))
            arrays |= replace(restorers[-1], source=given).lazy_arrays()
    # A table is in memory anyway, and each of its views would fill it anew.
    tabled = {name: own for name, own in arrays.items() if COLUMNS in dataset[name].encoding}
    arrays |= large | da.compute(tabled, scheduler="threads")[0]
    dataset = with_fills(dataset, dict(sorted(arrays.items())), quantiles)
    if destination and destination.is_one_store:
        tree, is_of_files = destination.encoded(dataset), destination.is_of_files
        return dataset, _write(job, tree, restorers, quantiles, destination.path, is_of_files)
    if destination:
        ready = _in_parts(job, description, {name: fills[name] for name in large}, destination)
        destination.write(dataset, names, partial(reserve, job), ready)
    return dataset, _each_chunk(
        job, "count", [r for r in restorers if r.ensemble.variable.max_gaps], _count
    )


def _in_parts(
    job: Job,
    description: Description,
    fills: Mapping[str, tuple[Ensemble, Source]],
    destination: Destination,
) -> dict[str, Callable[[], None]]:
    """Write the parts of the large tables. Gives, by path, what joins them."""
    paths = {
        piece.table.sheet: path for path, piece in destination.targets if piece and piece.table
    }
    origins = (array.encoding.get(ORIGIN) for array in description.dataset.values())
    ready: dict[str, Callable[[], None]] = {}
    for tables in {id(own.tables): own.tables for own in origins if own}.values():
        from dcnn.jobs.parts import PartWriter  # pyarrow is slow to import

        own = [paths[table.sheet] for table in tables]
        ready |= zip(own, PartWriter(job, description.layout, fills).write(tables, own))
    return ready


def _write(
    job: Job,
    tree: Tree,
    restorers: Sequence[Restorer],
    quantiles: Quantiles,
    output: str,
    is_of_files: bool,
) -> dict[str, Array]:
    """Write `tree`, with the restorers' members filled from their staged values.

    Returns, for each of those, the count of each flag.
    """
    assert job.workspace is not None
    store = job.workspace.place("output") / "result.zarr"
    pending = [
        array for own in restorers for name in own.dtypes for array in _arrays(name, quantiles)
    ]
    rest = "" if is_of_files else _token(tree, pending)

    def start() -> str:
        job.driver.forget(*(_state("write", job, own) for own in restorers))  # an earlier store's
        writing.start_store(tree, str(store), pending, output)
        return rest

    # An earlier attempt may have moved the store, or put other values beside the fills.
    if not store.exists() or job.driver.known("store") != rest:
        job.driver.forget("store")
    job.driver.once("store", start)
    counts = _each_chunk(job, "write", restorers, partial(_store, store, quantiles))
    enter(job, "publish")
    reserve(job, output)
    writing.publish(tree, str(store), pending, output)
    return counts


def _token(tree: Tree, pending: Collection[str]) -> str:
    """Of what is stored before the fills. If it changes for no reason, only the write is lost."""
    own = {n: (v.attrs, None if n in pending else v.data) for n, v in tree.variables.items()}
    return tokenize(tree.groups, own)


def _arrays(name: str, quantiles: Quantiles) -> list[str]:
    return [name + suffix for suffix in ("", *SUFFIXES, *quantiles[name])]


def _store(
    store: Place, quantiles: Quantiles, boxes: dict[str, Box], tiles: dict[str, Tile]
) -> Array:
    counts = _count(boxes, tiles)
    for (name, box), own in zip(boxes.items(), counts):
        tile = tiles[name]
        parts = [*tile, *(at(tile.values, tile.std, box) for at in quantiles[name].values())]
        for array, values in zip(_arrays(name, quantiles), parts):
            writing.store_chunk(store / array, box, values, bool(own[Flag.FILLED]))
    return counts


def _count(boxes: dict[str, Box], tiles: dict[str, Tile]) -> Array:
    return np.array([writing.count_flags(tiles[name]) for name in boxes])


def _state(label: str, job: Job, restorer: Restorer) -> str:
    return f"{label}/{job.number(restorer.ensemble.variable)}"


def _each_chunk(
    job: Job, label: str, restorers: Sequence[Restorer], use: Callable[..., Array]
) -> dict[str, Array]:
    def calls(own: Restorer, graph: Graph, batch: Sequence[Box]) -> list[tuple[Any, ...]]:
        axes = {name: own.layout.members[name].axes for name in own.dtypes}
        boxes = [{name: tuple(chunk[k] for k in axes[name]) for name in axes} for chunk in batch]
        return [(use, literal(box), tiles) for box, tiles in zip(boxes, own.tasks(graph, batch))]

    def add(own: Restorer, so_far: Array | None, batch: Sequence[Box], parts: list[Array]) -> Array:
        job.count_read(own.ensemble.variable, len(batch) / len(own.chunks))
        return np.sum(parts, axis=0) + (0 if so_far is None else so_far)

    counts, sizes = dict[str, Array](), [own.ensemble.variable.size for own in restorers]
    for place, own in enumerate(restorers):
        name, later = _state(label, job, own), sum(sizes[place + 1 :]) / sizes[place]
        steps = partial(calls, own), partial(add, own)
        counts |= zip(own.dtypes, in_batches(job, name, own.chunks.boxes(), *steps, later))
    return counts

"""Fill windows of a variable: the task behind both the lazy result and the written output."""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task

from dcnn.core.grid import Box, Grid, extent, halve_to_fit, relative
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.engine.graphs import Source, windows
from dcnn.engine.scheduler import Graph, add_task, literal
from dcnn.kernels import compiled, gaps
from dcnn.kernels.filler import Filler, classify
from dcnn.kernels.moving import Move
from dcnn.passes.layout import LONG, Tiling
from dcnn.passes.survey import domain_of

_IN_CACHE = 2**17  # cells whose temporaries stay in the processor's cache


class Flag(IntEnum):
    OBSERVED = 0
    FILLED = 1
    FILLED_BEYOND_VALIDATION = 2
    LEFT_MISSING = 3


class Tile(NamedTuple):
    values: Array
    std: Array
    flags: Array


def tiling_for(filler: Filler) -> Tiling:
    """The output's tiles, with no more halo than the filler looks at."""
    tiling, variable = Tiling.for_output(filler.variable), filler.variable
    halo = [h if filler.is_local or k == filler.gap_axis else 0 for k, h in enumerate(tiling.halo)]
    for axis, longest in variable.max_gaps:
        finest = np.diff(_positions(variable, axis)).min(initial=1)
        halo[axis] = max(halo[axis], int(longest / finest) + 2)
    return replace(tiling, halo=tuple(halo))


def fill_tasks(graph: Graph, filler: Filler, source: Source, tiles: list[Box]) -> list[Task]:
    """A task per tile that gives its `Tile`. What they share joins `graph`."""
    tiling, dims = tiling_for(filler), filler.variable.dims
    boxes = [tiling.window(tile) for tile in tiles]
    lengths = {dim: len(rows) for fit in filler.fits.values() for dim, rows in fit.factors.items()}
    long = [dim for dim, length in lengths.items() if length >= LONG]
    shared, tasks = {}, []
    for tile, box, values in zip(tiles, boxes, windows(graph, source, boxes)):
        # A worker may not have room for all rows of a long dimension, so it gets the window's.
        sides = dict.fromkeys(long, slice(0, 0)) | {d: s for d, s in zip(dims, box) if d in long}
        if (key := str(sides)) not in shared:
            shared[key] = add_task(
                graph, "model", _same, literal(_cropped(filler, Move(sides, {})))
            )
        corner = tuple(sides.get(dim, slice(0, 0)) for dim in dims)
        places = (literal(relative(own, corner)) for own in (box, tile))
        tasks.append(Task(None, fill_window, shared[key].ref(), values, *places))
    return tasks


def _cropped(filler: Filler, move: Move) -> Filler:
    inner = {name: own for name, own in vars(filler).items() if isinstance(own, Filler)}
    filler = replace(filler, **{name: _cropped(own, move) for name, own in inner.items()})  # type: ignore[arg-type]
    return move.filler(filler).with_fits({key: move.fit(fit) for key, fit in filler.fits.items()})


def _same(value: Any) -> Any:
    return value


def fill_window(filler: Filler, values: Array, box: Box, tile: Box) -> Tile:
    core, missing = relative(tile, box), np.isnan(values)
    wanted, usable = missing, values
    if (domain := domain_of(filler.variable, box)) is not None:
        wanted, usable = missing & domain, np.where(domain, values, np.nan)
    for axis, longest in filler.variable.max_gaps:
        positions = _positions(filler.variable, axis)[box[axis]]
        wanted = wanted & (gaps.span(~missing, axis, positions) <= longest + 1e-6)
    values, missing, wanted = values[core], missing[core], wanted[core]
    flags = (missing & ~wanted) * np.int8(Flag.LEFT_MISSING)
    if not wanted.any():
        return Tile(values, np.where(missing, values, 0), flags)

    depths = filler.depths(~np.isnan(usable))
    filled, std = np.empty_like(values, order="C"), np.empty_like(values, order="C")
    for part, mean, deviation in _predictions(filler, usable, depths, box, tile):
        filled[part], std[part] = mean, deviation
    compiled.keep_given(*(array.ravel() for array in (wanted, values, filled, std)))
    if flags.any():
        std[flags > 0] = np.nan
    flags += wanted
    flags += wanted & (depths[core] > filler.tested_depth)
    return Tile(filled, std, flags)


def _predictions(
    filler: Filler, values: Array, depths: Array, box: Box, tile: Box
) -> Iterator[tuple[Box, Array, Array]]:
    """Parts of the tile, counted from its corner, each with its means and standard deviations."""
    core = relative(tile, box)
    if filler.is_local:  # it needs the whole window
        mean, deviation = filler.predict(box, classify(depths), values)
        yield relative(tile, tile), mean[core], deviation[core]
        return
    shape, eagerness = extent(tile), [1.0] * (len(tile) - 1) + [0.01]  # whole lines are fastest
    for part in Grid.regular(shape, halve_to_fit(shape, _IN_CACHE, eagerness)).boxes():
        where = tuple(slice(t.start + p.start, t.start + p.stop) for t, p in zip(tile, part))
        yield part, *filler.predict(where, classify(depths[core][part]))


def _positions(variable: Variable, axis: int) -> Array:
    positions = variable.positions[axis]
    return np.arange(variable.shape[axis]) if positions is None else positions

"""Fill windows of a variable: the task behind both the lazy result and the written output."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple, cast

import numpy as np
from dask.task_spec import Task

from dcnn.core.grid import Box, relative
from dcnn.core.moving import Move
from dcnn.core.records import Array
from dcnn.data.sources import Source
from dcnn.data.survey import domain_of, within
from dcnn.data.tiling import LONG, Tiling
from dcnn.data.windows import Window
from dcnn.engine.scheduler import Graph, literal, shared
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.limits import are_rising, kept_rising
from dcnn.kernels import gaps
from dcnn.kernels.blocks import places_of
from dcnn.predictors.protocol import Scene


class Flag(IntEnum):
    OBSERVED = 0
    FILLED = 1
    FILLED_BEYOND_VALIDATION = 2
    LEFT_MISSING = 3


class Tile(NamedTuple):
    values: Array
    std: Array
    flags: Array


def tiling_for(ensemble: Ensemble) -> Tiling:
    """The output's tiles, with no more halo than the ensemble looks at."""
    variable = ensemble.variable
    tiling = Tiling.for_output(variable)
    halo = [own * ensemble.is_local for own in tiling.halo]
    for axis, longest in variable.max_gaps:
        finest = np.diff(variable.along(axis)).min(initial=1)
        halo[axis] = max(halo[axis], int(longest / finest) + 2)
    return replace(tiling, halo=tuple(halo))


def window_tasks(
    graph: Graph,
    use: Callable[[Ensemble, Window], Any],
    ensemble: Ensemble,
    source: Source,
    tiles: Sequence[Box],
) -> list[Task]:
    """A task per tile, which gives `use` its window. What they share joins `graph`."""
    tiling, dims = tiling_for(ensemble), ensemble.variable.dims
    boxes = [tiling.window(tile) for tile in tiles]
    lengths = {dim: len(rows) for fit in ensemble.fits for dim, rows in fit.factors.items()}
    long = [dim for dim, length in lengths.items() if length >= LONG]
    models, tasks = {}, []
    for tile, box, values in zip(tiles, boxes, source.windows(graph, boxes)):
        # A worker may not have room for all rows of a long dimension, so it gets the window's.
        sides = dict.fromkeys(long, slice(0, 0)) | {d: s for d, s in zip(dims, box) if d in long}
        if (key := str(sides)) not in models:
            own = ensemble.moved(Move(sides)) if sides else ensemble
            models[key] = shared(graph, "model", own)
        corner = tuple(sides.get(dim, slice(0, 0)) for dim in dims)
        places = (literal(relative(own, corner)) for own in (tile, box))
        tasks.append(Task(None, use, models[key].ref(), Task(None, Window, *places, values)))
    return tasks


def fill_window(ensemble: Ensemble, window: Window) -> Tile:
    variable, box, core = ensemble.variable, window.box, window.core
    given = np.array(window.values, order="C")
    missing, wanted = np.isnan(given), replace(window, values=given).gaps(variable)
    for axis, longest in variable.max_gaps:
        positions = variable.along(axis)[box[axis]]
        wanted &= gaps.span(~missing, axis, positions) <= longest + 1e-6
    flags = (missing & ~wanted) * np.int8(Flag.LEFT_MISSING) + wanted
    filled, std = given.copy(), np.zeros_like(given)
    if flags.max() == Flag.LEFT_MISSING:
        std[flags == Flag.LEFT_MISSING] = np.nan
    if wanted[core].any():
        is_rising, is_core = are_rising(given, variable.series_axis), np.zeros_like(wanted)
        is_core[core] = True
        places = places_of(wanted & (is_core | is_rising))  # such fills rest on those before them
        inside = cast(Array, within(given, domain_of(variable, box)))
        fill = ensemble.fill(Scene(variable, places, box, inside))
        filled.reshape(-1)[places], std.reshape(-1)[places] = fill.mean, fill.deviation
        if np.any(fill.is_untested):
            flags.reshape(-1)[places[fill.is_untested]] = Flag.FILLED_BEYOND_VALIDATION
        if variable.series_axis is not None and is_rising.any():
            np.copyto(filled, kept_rising(given, filled, variable.series_axis), where=is_rising)
    return Tile(filled[core], std[core], flags[core])

"""List the readings of a whole variable that its screen doubts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.grid import Box
from dcnn.core.moving import Move
from dcnn.data.sources import Source
from dcnn.data.survey import domain_of, within
from dcnn.data.windows import Window
from dcnn.engine.batches import in_batches
from dcnn.engine.job import Job
from dcnn.engine.scheduler import Graph, literal
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.filling import tiling_for, window_tasks
from dcnn.ensemble.screen import DOUBTFUL, Suspects
from dcnn.kernels.blocks import listed

COLUMNS = ("value", "expected", "score", "reason")  # of the cells' values


def find_suspects(job: Job, ensemble: Ensemble, source: Source) -> Cells:
    variable, screen = ensemble.variable, ensemble.screen
    none = Cells(
        np.zeros((variable.order, 0), np.int32), np.zeros((0, len(COLUMNS))), variable.shape
    )
    if screen is None or not (
        screen.axis is not None or variable.name in screen.surface.ending.doubted
    ):
        return none
    tiles = (source.blocks if source.is_listed else tiling_for(ensemble).grid).boxes()
    job = job.locally() if source.is_listed and source.is_in_memory else job

    def calls(graph: Graph, batch: Sequence[Box]) -> list[tuple[Any, ...]]:
        if source.is_listed:
            own = (ensemble.moved(Move(dict(zip(variable.dims, box)))) for box in batch)
            return [(_in_list, literal(e), c) for e, c in zip(own, source.windows(graph, batch))]
        tasks = window_tasks(graph, _in_window, ensemble, source, batch)
        return [(task.func, *task.args) for task in tasks]

    def extend(so_far: Cells | None, batch: Sequence[Box], parts: list[Cells]) -> Cells:
        job.count_read(variable, len(batch) / len(tiles))
        placed = (own.placed(tile, variable.shape) for own, tile in zip(parts, batch))
        return Cells.joined([so_far or none, *placed])

    return in_batches(job, f"suspects/{job.number(variable)}", tiles, calls, extend)


def _in_list(ensemble: Ensemble, cells: Cells) -> Cells:
    assert ensemble.screen is not None
    found = ensemble.screen.in_list(ensemble.variable, ensemble.scaling, cells)
    return _described(ensemble, cells.select(found.places), found)


def _in_window(ensemble: Ensemble, window: Window) -> Cells:
    """Those of its tile, counted from that one's corner."""
    assert ensemble.screen is not None
    variable, box = ensemble.variable, window.box
    values = np.ascontiguousarray(within(window.values, domain_of(variable, box)))
    found = ensemble.screen.suspects(variable, ensemble.scaling, box, values, DOUBTFUL)
    return _described(
        ensemble, listed(values, found.places).placed(box, variable.shape), found
    ).crop(window.tile)


def _described(ensemble: Ensemble, cells: Cells, found: Suspects) -> Cells:
    expected, _ = ensemble.scaling.at(cells.index).backward(found.expected, 0 * found.expected)
    return Cells(
        cells.index, np.c_[cells.values, expected, found.scores, found.reasons], cells.shape
    )

"""List the readings of a whole variable that its screen doubts."""

from typing import Any

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.grid import Box
from dcnn.data.sources import Listed, Source
from dcnn.data.survey import domain_of, within
from dcnn.data.windows import Window
from dcnn.engine.batches import in_batches
from dcnn.engine.job import Job
from dcnn.engine.scheduler import Graph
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
    if isinstance(source, Listed):
        found = screen.in_list(variable, ensemble.scaling, source.cells)
        return _described(ensemble, source.cells.select(found.places), found)
    tiles = tiling_for(ensemble).grid.boxes()

    def calls(graph: Graph, batch: list[Box]) -> list[tuple[Any, ...]]:
        tasks = window_tasks(graph, _in_window, ensemble, source, batch)
        return [(task.func, *task.args) for task in tasks]

    def extend(so_far: Cells | None, batch: list[Box], parts: list[Cells]) -> Cells:
        job.count_read(variable, len(batch) / len(tiles))
        placed = (own.placed(tile, variable.shape) for own, tile in zip(parts, batch))
        return Cells.joined([so_far or none, *placed])

    return in_batches(job, f"suspects/{job.number(variable)}", tiles, calls, extend)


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

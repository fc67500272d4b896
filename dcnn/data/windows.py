"""The windows in which a variable's gaps are studied: all of a small one, a few of a large one."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod

import numpy as np
from dask.task_spec import Task

from dcnn.core.cells import Cells, look_up
from dcnn.core.grid import Box, relative
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling
from dcnn.data.subsets import Subset
from dcnn.data.survey import domain_of, within
from dcnn.data.tiling import LARGEST_BLOCK, Tiling
from dcnn.engine.scheduler import Engine, Graph, literal, run_each
from dcnn.kernels.blocks import listed, places_of

_MOST_TILES = 48
_ENOUGH_CELLS, _ENOUGH_GAPS = 20_000, 10_000


@dataclass(frozen=True)
class Window:
    """A tile with its halo."""

    tile: Box
    box: Box
    values: Array  # of the box, with NaN in the gaps

    @property
    def core(self) -> Box:
        return relative(self.tile, self.box)

    def gaps(self, variable: Variable) -> Array:
        """The cells of the box that are to be filled."""
        is_gap, domain = np.isnan(self.values), domain_of(variable, self.box)
        if not variable.rules.is_asked.all():
            is_gap &= look_up(variable.rules.is_asked, self.box)
        return is_gap if domain is None else is_gap & domain

    def flat(self, index: Array) -> Array:
        """Where cells of the variable lie in the box."""
        corner = np.array([[side.start] for side in self.box])
        return np.ravel_multi_index(tuple(index - corner), self.values.shape)

    def scaled(self, scaling: Scaling) -> Window:
        return Window(self.tile, self.box, scaling.at(self.box).forward(self.values))

    def without(self, cells: Cells) -> Window:
        values = self.values.copy()
        values[*cells.crop(self.box).index] = np.nan
        return Window(self.tile, self.box, values)


def some_gaps(variable: Variable, windows: list[Window], random: np.random.Generator) -> Cells:
    parts = [Cells(np.zeros((variable.order, 0), np.int32), np.zeros(0, bool), variable.shape)]
    for window in windows:
        places = places_of(is_gap := np.ascontiguousarray(window.gaps(variable)[window.core]))
        places = random.choice(places, min(len(places), _ENOUGH_GAPS // len(windows)))
        parts.append(listed(is_gap, places).placed(window.tile, variable.shape))
    return Cells.joined(parts)


def choose_tiles(cells: Subset, sample: Cells, random: np.random.Generator) -> Iterator[Box]:
    """Tiles with observed cells, drawn in proportion to how many they hold."""
    grid = Tiling.for_study(cells.variable).grid
    homes = np.array([row // step for row, step in zip(sample.index, grid.step)])
    counts = [len(cuts) - 1 for cuts in grid.edges]
    hits = np.bincount(np.ravel_multi_index(tuple(homes), counts))
    tiles = np.flatnonzero(hits)
    order = np.argsort(random.exponential(size=len(tiles)) / hits[tiles])
    # As much is studied of a large variable as of the largest that is studied whole.
    needed = max(
        LARGEST_BLOCK // prod(grid.step), ceil(_ENOUGH_CELLS * len(tiles) / cells.observed)
    )
    for tile in tiles[order[: min(needed, _MOST_TILES)]]:
        yield grid.box([int(i) for i in np.unravel_index(tile, counts)])


def read_windows(engine: Engine, cells: Subset, tiles: list[Box]) -> list[Window]:
    graph: Graph = {}
    boxes = list(map(Tiling.for_study(cells.variable).window, tiles))
    calls = [
        (np.ascontiguousarray, Task(None, within, raw, literal(domain_of(cells.variable, box))))
        for box, raw in zip(boxes, cells.source.windows(graph, boxes))
    ]
    engine = engine.local if cells.source.is_in_memory else engine
    return list(map(Window, tiles, boxes, run_each(engine, "study", calls, graph)))

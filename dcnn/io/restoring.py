"""Put filled tiles back into the user's layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task

from dcnn.core.cells import Cells
from dcnn.core.grid import Box, Grid
from dcnn.core.records import Array
from dcnn.data.sources import Source
from dcnn.engine.scheduler import Graph, add_task, literal
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.filling import Flag, Tile, fill_window, tiling_for, window_tasks
from dcnn.io.layout import Layout, Member


@dataclass(frozen=True)
class Restorer:
    """Fills some members of one variable, chunk by chunk."""

    layout: Layout
    ensemble: Ensemble
    source: Source
    dtypes: dict[str, np.dtype]  # of the members to fill

    @property
    def chunks(self) -> Grid:
        """With the variable's axes, but the user's rows. Stacked members share each chunk."""
        edges, variable = tiling_for(self.ensemble).grid.edges, self.ensemble.variable
        return Grid((*edges[:-1], (0, variable.shape[-1])) if variable.members[1:] else edges)

    def tasks(self, graph: Graph, chunks: Sequence[Box]) -> list[Task]:
        """A task per chunk, which gives each member's `Tile`."""
        grid, ranks = tiling_for(self.ensemble).grid, self.layout.ranks
        picks = [
            [
                ranks[d][side] if d in ranks else side
                for d, side in zip(self.ensemble.variable.dims, c)
            ]
            for c in chunks
        ]
        needs = [list(product(*map(_touched, grid.edges, own))) for own in picks]
        indices = list(dict.fromkeys(index for own in needs for index in own))
        tasks = dict(
            zip(
                indices,
                window_tasks(
                    graph, fill_window, self.ensemble, self.source, list(map(grid.box, indices))
                ),
            )
        )
        if sum(map(len, needs)) > len(indices):  # some serve several chunks
            tasks = {
                k: add_task(graph, "fill", task.func, *task.args).ref() for k, task in tasks.items()
            }
        members = {name: (self.layout.members[name], dtype) for name, dtype in self.dtypes.items()}
        return [
            Task(
                None,
                _restored,
                literal(members),
                literal(rows),
                literal(list(map(grid.box, own))),
                List(*(tasks[k] for k in own)),
            )
            for rows, own in zip(picks, needs)
        ]

    def lazy_arrays(self) -> dict[str, list[Any]]:
        """Values, standard deviations and flags. Their graph holds the input and the model only."""
        graph: Graph = {}
        grid, arrays = self.chunks, dict[str, list[Any]]()
        tiles = [
            add_task(graph, "fill", task.func, *task.args)
            for task in self.tasks(graph, grid.boxes())
        ]
        shared = HighLevelGraph.from_collections(
            layer := f"dcnn-fill-{tokenize(tiles[0].key)}", graph
        )
        for (name, dtype), part in product(self.dtypes.items(), range(len(Tile._fields))):
            axes, title = (
                self.layout.members[name].axes,
                f"dcnn-filled-{tokenize(layer, name, part)}",
            )
            keys = [(title, *(index[axis] for axis in axes)) for index in grid.indices()]
            own: Graph = {
                key: Task(key, _part, tile.ref(), name, part) for key, tile in zip(keys, tiles)
            }
            whole = HighLevelGraph({**shared.layers, title: own}, {layer: set(), title: {layer}})
            meta = np.empty(0, (dtype, dtype, np.int8)[part])
            arrays.setdefault(name, []).append(
                da.Array(whole, title, tuple(grid.chunks[k] for k in axes), meta=meta)
            )
        return arrays


def listed_arrays(layout: Layout, name: str, ensemble: Ensemble, cells: Cells) -> list[Any]:
    """A member's list of cells asks only for its own blanks, and comes back as a list."""
    import sparse

    blank = np.isnan(cells.values)
    values, std = cells.values.copy(), np.zeros_like(cells.values)
    values[blank], std[blank] = ensemble.predict(layout.index(name, cells.index[:, blank]))
    listed = [(values, np.nan), (std, np.nan), (blank.astype(np.int8), Flag.LEFT_MISSING.value)]
    return [
        sparse.COO(cells.index, data, cells.shape, False, sorted=True, fill_value=fill)
        for data, fill in listed
    ]


def _touched(edges: tuple[int, ...], rows: slice | Array) -> list[int]:
    if isinstance(rows, slice):
        return list(range(edges.index(rows.start), edges.index(rows.stop)))
    return (np.unique(np.searchsorted(edges, rows, "right")) - 1).tolist()


def _restored(
    members: dict[str, tuple[Member, np.dtype]],
    picks: list[Any],
    boxes: list[Box],
    tiles: list[Tile],
) -> dict[str, Tile]:
    arrays: Any = tiles[0]
    if len(tiles) > 1 or not all(isinstance(rows, slice) for rows in picks):
        picks = [np.r_[rows] for rows in picks]
        arrays = [np.empty(list(map(len, picks)), own.dtype) for own in tiles[0]]
        for box, tile in zip(boxes, tiles):
            places = [
                np.flatnonzero((rows >= side.start) & (rows < side.stop))
                for rows, side in zip(picks, box)
            ]
            inside = np.ix_(
                *(rows[own] - side.start for rows, own, side in zip(picks, places, box))
            )
            for array, part in zip(arrays, tile):
                array[np.ix_(*places)] = part[inside]
    restored = {}
    for name, (member, dtype) in members.items():
        values, std, flags = (
            (a if member.place is None else a[..., member.place]).transpose(member.axes)
            for a in arrays
        )
        restored[name] = Tile(
            values.astype(dtype, copy=False), std.astype(dtype, copy=False), flags
        )
    return restored


def _part(tiles: dict[str, Tile], name: str, part: int) -> Array:
    return tiles[name][part]

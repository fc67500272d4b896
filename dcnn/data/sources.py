"""Where a variable's raw values are: in an array, in a list, in a Dask graph or on scratch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar, Protocol

import numpy as np
from dask.task_spec import List, Task, TaskRef

from dcnn.core.cells import Cells
from dcnn.core.grid import Box, Grid, extent, overlap, relative
from dcnn.core.records import Array
from dcnn.data.lists import Unread
from dcnn.data.tiling import dense_blocks, listed_blocks
from dcnn.engine.pieces import PieceStore
from dcnn.engine.scheduler import Graph, literal


class Source(Protocol):
    is_listed: ClassVar[bool]  # its windows are `Cells`, and not arrays with NaN in the gaps
    is_in_memory: ClassVar[bool]

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def blocks(self) -> Grid:
        """How the solvers cut it."""

    def windows(self, graph: Graph, boxes: Sequence[Box]) -> list[Any]:
        """Task arguments that stand for the content of each box. What they need joins `graph`."""


@dataclass(frozen=True)
class Dense:
    array: Any
    is_listed: ClassVar[bool] = False
    is_in_memory: ClassVar[bool] = True

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def blocks(self) -> Grid:
        return dense_blocks(self.array.shape)

    def windows(self, graph: Graph, boxes: Sequence[Box]) -> list[Any]:
        return [literal(self.array[box]) for box in boxes]


class Lazy(Dense):
    """A Dask array, which is read once and then staged or held."""

    is_in_memory: ClassVar[bool] = False

    @property
    def chunks(self) -> Grid:
        return Grid(tuple((0, *accumulate(sizes)) for sizes in self.array.chunks))

    def windows(self, graph: Graph, boxes: Sequence[Box]) -> list[Any]:
        grid, reads, needed = self.chunks, [], set()
        for box in boxes:
            indices = list(grid.touching(box))
            keys = [(self.array.name, *index) for index in indices]
            places = literal([grid.box(index) for index in indices])
            reads.append(Task(None, _assemble, literal(box), places, List(*map(TaskRef, keys))))
            needed.update(keys)
        graph.update(self.array.__dask_graph__().cull(needed))
        return reads


@dataclass(frozen=True)
class Staged:
    store: PieceStore
    is_listed: ClassVar[bool] = False
    is_in_memory: ClassVar[bool] = False

    @property
    def dtype(self) -> np.dtype:
        return self.store.dtype

    @property
    def blocks(self) -> Grid:
        return dense_blocks(self.store.grid.shape)

    def windows(self, graph: Graph, boxes: Sequence[Box]) -> list[Any]:
        return [Task(None, partial(self.store.read, box)) for box in boxes]


@dataclass(frozen=True)
class Listed:
    cells: Cells  # sorted, so that a block's cells are side by side
    is_listed: ClassVar[bool] = True
    is_in_memory: ClassVar[bool] = True

    @property
    def dtype(self) -> np.dtype:
        return self.cells.values.dtype

    @property
    def blocks(self) -> Grid:
        return listed_blocks(self.cells)

    def windows(self, graph: Graph, boxes: Sequence[Box]) -> list[Any]:
        ends = np.array([[box[0].start, box[0].stop] for box in boxes], np.int32)
        parts = [self.cells.select(slice(*span)) for span in self.cells.index[0].searchsorted(ends)]
        return [Task(None, Cells.crop, literal(p), literal(box)) for p, box in zip(parts, boxes)]


Given = Dense | Listed | Unread  # the kinds that a user's input can be


def source_of(values: Any) -> Dense | Listed:
    """Of `Cells`, a NumPy array or a Dask array."""
    if isinstance(values, Cells):
        return Listed(values.sorted())
    return Dense(values) if isinstance(values, np.ndarray) else Lazy(values)


def _assemble(box: Box, places: list[Box], chunks: list[Array]) -> Array:
    if len(chunks) == 1:
        return np.asarray(chunks[0])[relative(box, places[0])]
    out = np.empty(extent(box), chunks[0].dtype)
    for place, chunk in zip(places, chunks):
        common = overlap(box, place)
        out[relative(common, box)] = chunk[relative(common, place)]
    return out

"""A variable's raw values, laid out so that they are cheap to read again."""

from dataclasses import dataclass
from math import prod

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.draws import generator
from dcnn.core.grid import Box, Grid
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.engine.graphs import Source, chunk_grid, windows
from dcnn.engine.pieces import PieceStore
from dcnn.engine.scheduler import Engine, Graph, add_task, literal
from dcnn.passes.layout import dense_blocks, listed_blocks
from dcnn.passes.survey import domain_of, draw_cells, within

SLAB = 2**23  # cells that one staging task copies, unless a chunk of the source is larger


@dataclass(frozen=True)
class Staged:
    variable: Variable
    source: Source  # a NumPy array, a `PieceStore` or sorted `Cells`
    counts: Array  # observed cells per block

    @property
    def grid(self) -> Grid:
        return block_grid(self.variable, self.source)

    @property
    def observed(self) -> int:
        return int(self.counts.sum())

    @property
    def is_listed(self) -> bool:
        return isinstance(self.source, Cells)

    @classmethod
    def listing(cls, variable: Variable, cells: Cells) -> "Staged":
        cuts = np.searchsorted(cells.index[0], listed_blocks(cells).edges[0])
        return cls(variable, cells, np.diff(cuts))


def block_grid(variable: Variable, source: Source) -> Grid:
    return listed_blocks(source) if isinstance(source, Cells) else dense_blocks(variable)


def slab_grid(array: Source) -> Grid:
    """A Dask array's chunks, with small neighbours joined."""
    chunks = chunk_grid(array)
    return chunks.joined(max(SLAB // prod(chunks.step), 1))


def copy_slabs(engine: Engine, array: Source, store: PieceStore, slabs: list[Box]) -> None:
    graph: Graph = {}
    tasks = [
        add_task(graph, "stage", PieceStore.write, literal(store), literal(slab), values)
        for slab, values in zip(slabs, windows(graph, array, slabs))
    ]
    engine.compute(graph, [task.key for task in tasks])


def draw_sample(engine: Engine, staged: Staged, size: int, seed: int) -> Cells:
    """About `size` of the observed cells, drawn evenly and sorted."""
    graph: Graph = {}
    variable, keys = staged.variable, []
    shares = np.ceil(staged.counts * (size / staged.observed)).astype(int)
    boxes = [box for box, share in zip(staged.grid.boxes(), shares) if share]
    for box, share, block in zip(boxes, shares[shares > 0], windows(graph, staged.source, boxes)):
        random = generator(seed, "sample", variable.name, *(side.start for side in box))
        settings = (domain_of(variable, box), share, random)
        keys.append(add_task(graph, "sample", _sample, block, *map(literal, settings)).key)
    parts = engine.compute(graph, keys)
    return Cells.joined([p.placed(box, variable.shape) for p, box in zip(parts, boxes)]).sorted()


def _sample(
    block: Array | Cells, domain: Array | None, count: int, random: np.random.Generator
) -> Cells:
    return draw_cells(within(block, domain), count, random)

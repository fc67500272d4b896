"""Lists of cells that are too large for the driver.

Workers read such a list a part at a time, and sort each part's cells by block. Then they gather
each block from all parts. A block is a run of rows of the longest dimension.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from dask.task_spec import Task

from dcnn.core.cells import Cells
from dcnn.core.errors import InputError
from dcnn.core.grid import Box, Grid
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.data.slices import Slices
from dcnn.data.tiling import cut_axis
from dcnn.engine.batches import in_batches
from dcnn.engine.job import Job
from dcnn.engine.scheduler import Graph, kept, literal
from dcnn.engine.shelves import Shelves

_BLANKS = 0  # the section of a part that lists them. Those of the blocks follow


@dataclass(frozen=True)
class Unread:
    """A list that is still in its files."""

    parts: Sequence[Any]
    read: Callable[[Any], Cells]  # a part's cells in its own order, with NaN in the blanks
    blocks: Grid
    size: int  # in cells
    refusal: Callable[[Cells], InputError]  # of a cell that is listed with two values
    dtype: ClassVar[np.dtype] = np.dtype(np.float64)
    is_listed: ClassVar[bool] = True
    is_in_memory: ClassVar[bool] = False


@dataclass(frozen=True)
class Shelved:
    """The same on scratch."""

    shelves: Shelves
    blocks: Grid
    blanks: Array  # how many there are: a table over the quantities
    dtype: ClassVar[np.dtype] = Unread.dtype
    is_listed: ClassVar[bool] = True
    is_in_memory: ClassVar[bool] = False

    def windows(self, graph: Graph, boxes: Sequence[Box]) -> list[Any]:
        numbers = ([max(index) for index in self.blocks.touching(box)] for box in boxes)
        return [Task(None, partial(_window, self.shelves, *own)) for own in zip(numbers, boxes)]

    def blanks_of(self, part: int) -> Cells:
        """Each with its place among the part's cells."""
        return self.shelves.read(f"part-{part}", _BLANKS)


def _window(shelves: Shelves, blocks: list[int], box: Box) -> Cells:
    return Cells.joined([shelves.read(f"block-{k}") for k in blocks]).crop(box).sorted()


def shelved(job: Job, variable: Variable, source: Unread, states: Sequence[str]) -> Shelved:
    assert job.workspace is not None
    shelves = Shelves(job.workspace.place("staged", str(job.number(variable))), variable.shape)
    read, parts, grid = kept(job.engine, "reader", source.read), source.parts, source.blocks
    sort = partial(_sort_part, shelves, grid, variable.quantity_axes)
    gather = partial(_gather_block, shelves, len(parts))

    def sorting(graph: Graph, numbers: Sequence[int]) -> list[tuple[Any, ...]]:
        return [(sort, read, literal(parts[k]), literal(k)) for k in numbers]

    def count(so_far: Array | None, numbers: Sequence[int], blanks: list[Array]) -> Array:
        job.count_read(variable, len(numbers) / len(parts))
        return np.sum(blanks, axis=0) + (0 if so_far is None else so_far)

    def gathering(graph: Graph, numbers: Sequence[int]) -> list[tuple[Any, ...]]:
        return [(gather, literal(k)) for k in numbers]

    def check(_: None, numbers: Sequence[int], clashes: list[Cells]) -> None:
        if clash := next(filter(len, clashes), None):
            raise source.refusal(clash)

    blanks = in_batches(job, states[0], range(len(parts)), sorting, count, later=1)
    in_batches(job, states[1], range(len(grid)), gathering, check)
    return Shelved(shelves, grid, blanks)


def _sort_part(
    shelves: Shelves,
    grid: Grid,
    quantity_axes: list[int],
    read: Callable[[Any], Cells],
    part: Any,
    number: int,
) -> Array:
    cells, axis = read(part), cut_axis(grid) or 0
    is_blank = np.isnan(cells.values)
    homes = np.repeat(
        np.arange(1, len(grid) + 1, dtype=np.min_scalar_type(len(grid))), grid.chunks[axis]
    )
    sections = homes[cells.index[axis]] * ~is_blank
    values = np.where(is_blank, np.arange(len(cells)), cells.values)
    ordered = Cells(cells.index, values, cells.shape).select(np.argsort(sections, stable=True))
    ends = np.bincount(sections, minlength=len(grid) + 1).cumsum()
    shelves.write(f"part-{number}", ordered, ends.tolist())
    return Slices.along(cells.select(is_blank), quantity_axes).counts.astype(int)


def _gather_block(shelves: Shelves, parts: int, number: int) -> Cells:
    """Gives a cell that is listed with two values, twice; or none."""
    cells = Cells.joined([shelves.read(f"part-{k}", 1 + number) for k in range(parts)]).sorted()
    is_first = cells.are_first()
    shelves.write(f"block-{number}", cells.select(is_first), [int(is_first.sum())])
    clashes = np.flatnonzero(~is_first & (cells.values != np.roll(cells.values, 1)))[:1]
    return cells.select(np.append(clashes, clashes - 1))

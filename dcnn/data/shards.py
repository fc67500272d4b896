"""Cut a very long dimension into shards: runs of rows, each with all the cells of those rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from dask.task_spec import List

from dcnn.core.fit import Fit
from dcnn.core.grid import whole
from dcnn.core.records import Array
from dcnn.data.bundles import Bundle
from dcnn.data.subsets import Subset
from dcnn.data.tiling import LARGEST_BLOCK, MOST_ROWS, cut_axis
from dcnn.data.training import Cut, Part, TrainingSet
from dcnn.engine.driver import Driver
from dcnn.engine.graphs import add_total
from dcnn.engine.progress import Watcher
from dcnn.engine.scheduler import Graph, InProcess, add_task, kept, literal, shared

Visit = Callable[["Shard", Fit], Any]


def cut_for(subsets: Sequence[Subset], dim: str) -> Cut | None:
    """None if a list is stored along another dimension, as each shard would read all of it."""
    edges = set[int]()
    for cells in (own for own in subsets if dim in own.variable.dims):
        axis, grid = cells.variable.dims.index(dim), cells.source.blocks
        length = grid.shape[axis]
        if not cells.source.is_listed:
            edges.update(
                range(0, length, LARGEST_BLOCK * length // cells.variable.size + 1), [length]
            )
        elif cut_axis(grid) in (axis, None):
            edges.update(grid.edges[axis])
        else:
            return None
    spans = pairwise(sorted(edges))
    edges.update(row for start, stop in spans for row in range(start, stop, MOST_ROWS + 1))
    return Cut(dim, tuple(sorted(edges)))


@dataclass(frozen=True)
class Shard:
    """As a task sees it."""

    dim: str
    rows: slice
    bundles: list[Bundle | None]  # per variable; None for one without the dimension

    def cells(self, fit: Fit) -> TrainingSet:
        """For a fit that has only the shard's rows."""
        parts = [
            Part(own, [whole(own.shape)], [literal(bundle.loaded())], True, 0)
            if bundle
            else Part(own, [], [], True, 0)
            for own, bundle in zip(fit.problem.variables, self.bundles)
        ]
        return TrainingSet(InProcess(threads=1), tuple(parts), Driver(Watcher()), 1)


def summed(data: TrainingSet, visit: Visit, fit: Fit) -> list[Array]:
    """The sums of what `visit` gives for each shard. The workers add them up."""
    graph: Graph = {}
    model = shared(graph, "fit", fit).ref()
    total = add_total(graph, "shard", _visited, [(visit, *own, model) for own in _shards(data)])
    return data.engine.compute(graph, [total.key])[0]


def each(data: TrainingSet, visit: Visit, fit: Fit) -> Iterator[Any]:
    """What `visit` gives for each shard, in turn, with only a few of them in memory."""
    model, shards, size = kept(data.engine, "fit", fit), _shards(data), 2 * data.engine.threads
    waiting: Callable[[], list[Any]] = list
    for start in range(0, len(shards), size):
        graph: Graph = {}
        for own in shards[start : start + size]:
            add_task(graph, "shard", _visited, visit, *own, model)
        earlier, waiting = waiting, data.engine.submit(graph, list(graph))
        yield from earlier()
    yield from waiting()


def _shards(data: TrainingSet) -> list[tuple[Any, ...]]:
    assert data.cut is not None
    dim, found = data.cut.dim, []
    for place, ends in enumerate(pairwise(data.cut.edges)):
        own = [p.bundles[place] if dim in p.variable.dims else None for p in data.parts]
        found.append((partial(Shard, dim, slice(*ends)), List(*own)))
    data.driver.passes += data.observed.sum() / data.cells_in_all
    return found


def _visited(visit: Visit, make: Callable[..., Shard], bundles: list[Any], fit: Fit) -> Any:
    return visit(make(bundles), fit)

"""Study very long dimensions on some of their rows.

A sample of cells would leave each row too few, and would not make the rows' own state any
smaller. Whole rows show the atoms just as well, and the last rung then solves all the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.grid import Box, whole
from dcnn.core.moving import Move
from dcnn.core.problem import Problem, Variable
from dcnn.core.records import Array
from dcnn.data.preparing import Prepared, surveyed
from dcnn.data.sources import Dense, Listed
from dcnn.data.tiling import LONG
from dcnn.engine.job import Job
from dcnn.engine.scheduler import Graph, literal, run_each, shared

CELLS = 10**6  # observed, that an excerpt aims at
_RUNS = 16  # of neighbouring rows, so that gaps and correlations along them can be studied
_FEWEST_ROWS = 1000
_PER_ROW = 300  # cells that each row of the other dimensions needs
_MOST_CELLS, _MOST_LISTED = 2**24, 2**22  # of a dense excerpt and of a list, which the driver holds
_LARGEST_SHARE = 0.25
_FULL_ROW = 40  # cells that the rows of a core should have, on average


@dataclass(frozen=True)
class Excerpt:
    items: list[Prepared]  # with all rows
    rows: dict[str, Array]  # by dimension, the longest first

    @classmethod
    def of(cls, items: list[Prepared]) -> Excerpt | None:
        """None if no dimension is long, or if a small share of its rows would not do."""
        lengths = Problem(tuple(item.variable for item in items)).lengths
        dim = max(lengths, key=lengths.__getitem__)
        users = [item for item in items if dim in item.variable.dims]
        observed = sum(item.cells.observed for item in users)
        if lengths[dim] < LONG or _LARGEST_SHARE * observed < CELLS:
            return None
        most = min(_LARGEST_SHARE, *(_room(item) for item in users))
        usual = max(min(CELLS / observed, most / 2), _FEWEST_ROWS / lengths[dim])
        is_taken = np.zeros(lengths[dim], bool)
        for item in users:
            needed = _PER_ROW * (sum(item.variable.shape) - lengths[dim] + 1)
            for run in _runs(item, dim, min(max(usual, needed / item.cells.observed), 1)):
                is_taken[run] = True
        if is_taken.mean() <= most:
            return cls(items, {dim: np.flatnonzero(is_taken)})
        largest = max(users, key=lambda item: item.cells.observed)
        return cls(items, _core(largest)) if largest.cells.source.is_listed else None

    def prepared(self, job: Job) -> list[Prepared]:
        return [
            self._prepared(job, own) if self.rows.keys() & own.variable.dims else own
            for own in self.items
        ]

    def widening(self, forgotten: str | None = None) -> Move:
        """From the excerpt to all rows. Those of the `forgotten` dimension are all new."""
        variables = [item.variable for item in self.items]
        positions = Problem(tuple(variables)).positions
        places = {d: np.full_like(p, -1) if d == forgotten else p for d, p in self._places.items()}
        days = {v.dims[v.clock.axis]: v.clock.days for v in variables if v.clock}
        return Move(places, {dim: positions[dim] for dim in places}, days)

    def placed(self, cells: Cells, variable: Variable) -> Cells:
        """Cells of the excerpt, among all rows of `variable`."""
        index = [
            self.rows[d][i] if d in self.rows else i for d, i in zip(variable.dims, cells.index)
        ]
        return Cells(np.array(index, np.int32), cells.values, variable.shape)

    @cached_property
    def _places(self) -> dict[str, Array]:
        """Where each row is in the excerpt, or -1."""
        lengths = Problem(tuple(item.variable for item in self.items)).lengths
        places = {dim: np.full(lengths[dim], -1, np.int32) for dim in self.rows}
        for dim, rows in self.rows.items():
            places[dim][rows] = np.arange(len(rows))
        return places

    def _prepared(self, job: Job, item: Prepared) -> Prepared:
        variable = Move(self.rows).variable(item.variable)
        source = self._listed(job, item) if item.cells.source.is_listed else self._dense(job, item)
        return surveyed(job, variable, source, f"{item.reader.name}/excerpt")

    def _listed(self, job: Job, item: Prepared) -> Listed:
        graph: Graph = {}
        source, boxes = item.cells.source, item.cells.source.blocks.boxes()
        take = shared(graph, "rows", partial(Move(self.rows).cells, dims=item.variable.dims))
        calls = [
            (_taken, take.ref(), block, literal(box), literal(item.variable.shape))
            for box, block in zip(boxes, source.windows(graph, boxes))
        ]
        engine = job.engine.local if source.is_in_memory else job.engine
        return Listed(Cells.joined(run_each(engine, "excerpt", calls, graph)).sorted())

    def _dense(self, job: Job, item: Prepared) -> Dense:
        graph: Graph = {}
        dims, box = item.variable.dims, whole(item.variable.shape)
        first, *others = (dim for dim in self.rows if dim in dims)
        axis, rows = dims.index(first), self.rows[first]
        edges = item.cells.source.blocks.edges[axis]
        breaks = (
            np.diff(rows) > 1
            if len(self.rows) == 1
            else np.diff(np.searchsorted(edges, rows, "right"))
        )
        runs = np.split(rows, np.flatnonzero(breaks) + 1)
        boxes = [(*box[:axis], slice(run[0], run[-1] + 1), *box[axis + 1 :]) for run in runs]
        moves = [Move({first: run - run[0]} | {d: self.rows[d] for d in others}) for run in runs]
        calls = [
            (Move.table, literal(move), window, literal(dims))
            for move, window in zip(moves, item.cells.source.windows(graph, boxes))
        ]
        return Dense(np.concatenate(run_each(job.engine, "excerpt", calls, graph), axis))


def _taken(take: Callable[[Cells], Cells], block: Cells, box: Box, shape: tuple[int, ...]) -> Cells:
    return take(block.placed(box, shape))


def _room(item: Prepared) -> float:
    """The share of a variable's rows that the driver can hold."""
    if item.cells.source.is_listed:
        return _MOST_LISTED / item.cells.observed
    return _MOST_CELLS / item.variable.size


def _runs(item: Prepared, dim: str, share: float) -> list[slice]:
    """Runs of rows, spread evenly over a variable's observed cells, that hold `share` of them."""
    rows = np.sort(item.survey.sample.index[item.variable.dims.index(dim)])
    middles = np.arange(_RUNS) + 0.5
    ends = (np.array([middles - share / 2, middles + share / 2]) / _RUNS * (len(rows) - 1)).round()
    return [slice(first, last + 1) for first, last in rows[ends.astype(int)].T]


def _core(item: Prepared) -> dict[str, Array]:
    """The fullest rows of each long dimension of a list. Runs along one of them would leave the
    rows of the others too few cells."""
    variable, sample = item.variable, item.survey.sample
    axes = [k for k in np.argsort(variable.shape)[::-1] if variable.shape[k] >= LONG]
    # Half of the sample ranks the rows. It would flatter them, so the other half weighs them.
    ranking, weighing = (sample.index[axes, first::2] for first in range(2))
    orders = [
        np.argsort(-np.bincount(rows, minlength=variable.shape[k]), stable=True)
        for k, rows in zip(axes, ranking)
    ]
    ranks = [np.argsort(order)[rows] for order, rows in zip(orders, weighing)]
    shares = [np.cumsum(np.bincount(own)) / len(own) for own in ranks]
    counts, most = (
        np.array([len(own) for own in shares]),
        min(_MOST_LISTED, _LARGEST_SHARE * item.cells.observed),
    )
    while True:  # drop rows where that loses the fewest cells for each
        cells = item.cells.observed * np.mean(np.all(ranks < counts[:, None], axis=0))
        if cells <= CELLS or _FULL_ROW * counts.sum() <= cells <= most or counts.max() == 1:
            break
        fewer = np.maximum(0.9 * counts, 1).astype(int)
        losses = np.array([1 - own[m - 1] / own[n - 1] for own, m, n in zip(shares, fewer, counts)])
        axis = np.argmin(np.where(fewer < counts, losses / counts, np.inf))
        if cells <= most and losses[axis] > (counts - fewer)[axis] / counts.sum():
            break  # the rows would only get thinner
        counts[axis] = fewer[axis]
    return {variable.dims[k]: np.sort(order[:n]) for k, order, n in zip(axes, orders, counts)}

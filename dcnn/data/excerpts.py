"""Study a very long dimension on some of its rows.

A sample of cells would leave each row too few, and would not make the rows' own state any
smaller. Whole rows show the atoms just as well, and the last rung then solves all the others.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.grid import whole
from dcnn.core.moving import Move
from dcnn.core.problem import Problem, Variable
from dcnn.core.records import Array
from dcnn.data.preparing import Prepared, surveyed
from dcnn.data.sources import Dense, Listed, Source
from dcnn.data.tiling import LONG
from dcnn.engine.job import Job
from dcnn.engine.scheduler import Graph, run_each

CELLS = 10**6  # observed, that an excerpt aims at
_RUNS = 16  # of neighbouring rows, so that gaps and correlations along them can be studied
_FEWEST_ROWS = 1000
_PER_ROW = 300  # cells that each row of the other dimensions needs
_MOST_CELLS = 2**24  # of a dense excerpt, which the driver holds
_LARGEST_SHARE = 0.25


@dataclass(frozen=True)
class Excerpt:
    items: list[Prepared]  # with all rows
    dim: str
    rows: Array

    @classmethod
    def of(cls, items: list[Prepared]) -> "Excerpt | None":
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
        return cls(items, dim, np.flatnonzero(is_taken)) if is_taken.mean() <= most else None

    def prepared(self, job: Job) -> list[Prepared]:
        return [self._prepared(job, i) if self.dim in i.variable.dims else i for i in self.items]

    @cached_property
    def widening(self) -> Move:
        """From the excerpt to all rows."""
        variables = [item.variable for item in self.items]
        problem = Problem(tuple(variables))
        places = np.full(problem.lengths[self.dim], -1, np.int32)
        places[self.rows] = np.arange(len(self.rows))
        days = {v.dims[v.clock.axis]: v.clock.days for v in variables if v.clock}
        return Move({self.dim: places}, {self.dim: problem.positions[self.dim]}, days)

    def placed(self, cells: Cells, variable: Variable) -> Cells:
        """Cells of the excerpt, among all rows of `variable`."""
        index = [self.rows[i] if d == self.dim else i for d, i in zip(variable.dims, cells.index)]
        return Cells(np.array(index, np.int32), cells.values, variable.shape)

    def _prepared(self, job: Job, item: Prepared) -> Prepared:
        variable = Move({self.dim: self.rows}).variable(item.variable)
        source = self._read(job, item, variable.shape)
        return surveyed(job, variable, source, f"{item.reader.name}/excerpt")

    def _read(self, job: Job, item: Prepared, shape: tuple[int, ...]) -> Source:
        source, axis = item.cells.source, item.variable.dims.index(self.dim)
        if isinstance(source, Listed):
            places = np.asarray(self.widening.places[self.dim])
            cells = source.cells.select(places[source.cells.index[axis]] >= 0)
            cells.index[axis] = places[cells.index[axis]]
            return Listed(replace(cells, shape=shape))
        graph: Graph = {}
        box, runs = whole(shape), np.split(self.rows, np.flatnonzero(np.diff(self.rows) > 1) + 1)
        boxes = [(*box[:axis], slice(run[0], run[-1] + 1), *box[axis + 1 :]) for run in runs]
        calls = [(np.asarray, window) for window in source.windows(graph, boxes)]
        return Dense(np.concatenate(run_each(job.engine, "excerpt", calls, graph), axis))


def _room(item: Prepared) -> float:
    """The share of a variable's rows that the driver can hold."""
    return 1 if item.cells.source.is_listed else _MOST_CELLS / item.variable.size


def _runs(item: Prepared, dim: str, share: float) -> list[slice]:
    """Runs of rows, spread evenly over a variable's observed cells, that hold `share` of them."""
    rows = np.sort(item.survey.sample.index[item.variable.dims.index(dim)])
    middles = np.arange(_RUNS) + 0.5
    ends = (np.array([middles - share / 2, middles + share / 2]) / _RUNS * (len(rows) - 1)).round()
    return [slice(first, last + 1) for first, last in rows[ends.astype(int)].T]

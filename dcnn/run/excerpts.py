"""Study a very long dimension on some of its rows.

A sample of cells would leave each row too few, and would not make the rows' own state any
smaller. Whole rows show the atoms just as well, and the final fit then solves all the others.
"""

from dataclasses import dataclass, replace

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.fit import Fit
from dcnn.core.grid import whole
from dcnn.core.problem import Problem
from dcnn.core.records import Array
from dcnn.engine.graphs import Source, windows
from dcnn.engine.scheduler import Graph, add_task
from dcnn.kernels.filler import Filler
from dcnn.kernels.moving import Move
from dcnn.passes.layout import LONG
from dcnn.run.job import Job
from dcnn.run.preparing import SAMPLE_PER_ROW, SMALLEST_SAMPLE, Prepared, surveyed

_RUNS = 16  # of neighbouring rows, so that gaps and correlations along them can be studied
_FEWEST_ROWS, _FEWEST_CELLS = 1000, 10_000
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
        lengths = _problem(items).lengths
        dim = max(lengths, key=lengths.__getitem__)
        users = [item for item in items if dim in item.variable.dims]
        if lengths[dim] < LONG or any(_has_angles_along(item, dim) for item in users):
            return None
        is_taken, observed = np.zeros(lengths[dim], bool), sum(u.staged.observed for u in users)
        if _LARGEST_SHARE * observed < SMALLEST_SAMPLE:
            return None
        most = min(_LARGEST_SHARE, *(_room(item) for item in users))
        usual = max(min(SMALLEST_SAMPLE / observed, most / 2), _FEWEST_ROWS / lengths[dim])
        for item in users:
            needed = max(SAMPLE_PER_ROW * (sum(item.variable.shape) - lengths[dim]), _FEWEST_CELLS)
            for run in _runs(item, dim, min(max(usual, needed / item.staged.observed), 1)):
                is_taken[run] = True
        return cls(items, dim, np.flatnonzero(is_taken)) if is_taken.mean() <= most else None

    def prepared(self, job: Job) -> list[Prepared]:
        return [self._prepared(job, i) if self.dim in i.variable.dims else i for i in self.items]

    def whole_item(self, studied: Prepared) -> Prepared:
        """The variable with all its rows, and with the validation cells that were used."""
        if studied.whole is None:
            return studied
        variable, cells = studied.whole.variable, studied.holdout.cells
        index, axis = cells.index.copy(), variable.dims.index(self.dim)
        index[axis] = self.rows[index[axis]]
        holdout = replace(studied.holdout, cells=Cells(index, cells.values, variable.shape))
        return replace(next(i for i in self.items if i.staged is studied.whole), holdout=holdout)

    def whole_filler(self, filler: Filler) -> Filler:
        variable = _problem(self.items)[filler.variable.name]
        return replace(self._widening.filler(filler), variable=variable)

    def whole_fit(self, fit: Fit) -> Fit:
        variables = tuple(_problem(self.items)[name] for name in fit.problem.names)
        return replace(self._widening.fit(fit), problem=Problem(variables))

    @property
    def _places(self) -> Array:
        """Where each row is in the excerpt, or -1."""
        places = np.full(_problem(self.items).lengths[self.dim], -1, np.int32)
        places[self.rows] = np.arange(len(self.rows))
        return places

    @property
    def _widening(self) -> Move:
        return Move({self.dim: self._places}, {self.dim: _problem(self.items).positions[self.dim]})

    def _prepared(self, job: Job, item: Prepared) -> Prepared:
        variable = replace(Move({self.dim: self.rows}, {}).variable(item.variable), map_axes=())
        source = self._read(job, item, variable.shape)
        studied = surveyed(job, variable, source, f"{variable.name}/excerpt")
        assert studied is not None
        return replace(studied, whole=item.staged)

    def _read(self, job: Job, item: Prepared, shape: tuple[int, ...]) -> Source:
        source, axis = item.staged.source, item.variable.dims.index(self.dim)
        if isinstance(source, Cells):
            places = self._places
            cells = source.select(places[source.index[axis]] >= 0)
            cells.index[axis] = places[cells.index[axis]]
            return replace(cells, shape=shape)
        graph: Graph = {}
        box, runs = whole(shape), np.split(self.rows, np.flatnonzero(np.diff(self.rows) > 1) + 1)
        boxes = [(*box[:axis], slice(run[0], run[-1] + 1), *box[axis + 1 :]) for run in runs]
        tasks = [add_task(graph, "excerpt", np.asarray, w) for w in windows(graph, source, boxes)]
        return np.concatenate(job.engine.compute(graph, [task.key for task in tasks]), axis)


def _problem(items: list[Prepared]) -> Problem:
    return Problem(tuple(item.variable for item in items))


def _has_angles_along(item: Prepared, dim: str) -> bool:
    turn = item.variable.turn
    return turn is not None and turn.shape[item.variable.dims.index(dim)] > 1


def _room(item: Prepared) -> float:
    """The share of a variable's rows that the driver can hold."""
    return 1 if item.staged.is_listed else _MOST_CELLS / item.variable.size


def _runs(item: Prepared, dim: str, share: float) -> list[slice]:
    """Runs of rows, spread evenly over a variable's observed cells, that hold `share` of them."""
    rows = np.sort(item.survey.glance.index[item.variable.dims.index(dim)])
    middles = np.arange(_RUNS) + 0.5
    ends = (np.array([middles - share / 2, middles + share / 2]) / _RUNS * (len(rows) - 1)).round()
    return [slice(first, last + 1) for first, last in rows[ends.astype(int)].T]

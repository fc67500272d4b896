"""The cells that are hidden from all predictors, so as to choose among them and to test them."""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.data.preparing import Prepared
from dcnn.data.stamps import Stamper
from dcnn.data.windows import Window
from dcnn.engine.job import Job
from dcnn.kernels.blocks import listed, places_of

_SHARE, _LARGEST_SHARE = 0.15, 0.25  # of the observed cells; the latter where gaps are wide
_MOST_SCORED = 45_000  # cells; more of them are hidden only where gaps are wide
_FEWEST_STAMPS = 60  # which are, in effect, the independent tests
_AUDIT_EVERY = 3  # stamps, or parts of one that holds more than its share


@record
class Holdout:
    hidden: Cells
    cells: Cells  # those of them that are scored
    stamps: Array  # per scored cell: those of one stamp lie in one gap, so their errors go together
    is_audit: Array  # these cells choose nothing, so their error is honest


class _Hidden(NamedTuple):
    cells: Cells
    models: Array  # (order, cells): the real gap that each is a copy of
    stamps: Array


def hold_out(
    job: Job, items: Sequence[Prepared], windows: Sequence[list[Window]]
) -> tuple[Holdout, ...]:
    """One for each variable. Where several fail together, they are hidden together."""
    randoms = [job.random("holdout", job.number(item.variable)) for item in items]
    own = [
        _stamped(item.variable, tiles, random) if tiles else _scattered(item.survey.sample, random)
        for item, tiles, random in zip(items, windows, randoms)
    ]
    parts = [[hidden] for hidden in own]
    for v, w in permutations(range(len(items)), 2):
        first, second = (
            _Rows(items[k].variable, windows[k], items[j].variable) for k, j in [(v, w), (w, v)]
        )
        if first.dims and windows[v] and windows[w]:
            parts[w] += _echoes(own[v], first, second)
    return tuple(map(_holdout, parts, randoms))


def like_gaps(
    variable: Variable, observed: Array, share: float, random: np.random.Generator
) -> Array:
    """A mask of about `share` of a whole array's observed cells, shaped like its gaps."""
    count, mask = int(share * observed.sum()), np.zeros_like(observed)
    mask.flat[Stamper(variable, observed, ~observed, random).hide(count, count, 0).targets] = True
    return mask


def _scattered(sample: Cells, random: np.random.Generator) -> _Hidden:
    count = min(int(_SHARE * len(sample)), _MOST_SCORED)
    cells = sample.select(np.sort(random.choice(len(sample), count, replace=False)))
    return _Hidden(cells, cells.index, np.arange(count))


def _stamped(variable: Variable, windows: list[Window], random: np.random.Generator) -> _Hidden:
    cores = [np.ascontiguousarray(window.values[window.core]) for window in windows]
    masks = [core == core for core in cores]
    counts, parts, stamps = np.array(list(map(np.count_nonzero, masks))), [], 0
    for window, core, observed, count in zip(windows, cores, masks, counts):
        share, most = count / counts.sum(), int(_LARGEST_SHARE * count)
        is_gap = np.ascontiguousarray(window.gaps(variable)[window.core])
        usual = min(int(_SHARE * count), int(share * _MOST_SCORED))
        copies = Stamper(variable, observed, is_gap, random).hide(
            usual, most, share * _FEWEST_STAMPS
        )
        cells, models = (
            listed(core, flat).placed(window.tile, variable.shape)
            for flat in (copies.targets, copies.sources)
        )
        parts.append(_Hidden(cells, models.index, copies.stamps + stamps))
        stamps += copies.stamps.max(initial=-1) + 1
    return _joined(parts)


def _joined(parts: list[_Hidden]) -> _Hidden:
    cells, models, stamps = zip(*parts)
    return _Hidden(Cells.joined(cells), np.hstack(models), np.concatenate(stamps))


class _Rows:
    """A variable seen along the dimensions that it shares with another."""

    def __init__(self, variable: Variable, windows: list[Window], other: Variable) -> None:
        self.variable, self.windows = variable, windows
        self.dims = [dim for dim in variable.dims if dim in other.dims]

    def table(self, window: Window, rows: dict[str, Array], values: Array) -> Array:
        """Over the window's rows: `values` at those of `rows` that it has, and else -1."""
        table = np.full(self._shape(window), -1)
        inside, places = self._places(window, rows)
        table[places] = values[inside]
        return table

    def are_empty(self, rows: dict[str, Array]) -> Array:
        is_empty = np.zeros(len(rows[self.dims[0]]), bool)
        for window in self.windows:
            others = tuple(k for k, n in enumerate(self._shape(window)) if n == 1)
            inside, places = self._places(window, rows)
            is_empty[inside] = np.asarray(np.isnan(window.values).all(others, keepdims=True))[
                places
            ]
        return is_empty

    def _shape(self, window: Window) -> list[int]:
        return [n if d in self.dims else 1 for d, n in zip(self.variable.dims, window.values.shape)]

    def _places(self, window: Window, rows: dict[str, Array]) -> tuple[Array, tuple]:
        sides = dict(zip(self.variable.dims, window.box))
        tests = [(rows[d] >= sides[d].start) & (rows[d] < sides[d].stop) for d in self.dims]
        inside = np.logical_and.reduce(tests)
        return inside, tuple(
            rows[d][inside] - s.start if d in self.dims else 0 for d, s in sides.items()
        )


def _echoes(hidden: _Hidden, first: _Rows, second: _Rows) -> list[_Hidden]:
    """Where both variables lack a model's rows, the second loses the rows of its copy too."""
    models = dict(zip(first.variable.dims, hidden.models))
    if not (both := np.flatnonzero(first.are_empty(models))).size:
        return []
    both = both[second.are_empty({dim: rows[both] for dim, rows in models.items()})]
    copies, parts = dict(zip(first.variable.dims, hidden.cells.index[:, both])), []
    for window in second.windows if both.size else ():
        stamps = np.broadcast_to(
            second.table(window, copies, hidden.stamps[both]), window.values.shape
        )
        flat = places_of(((stamps >= 0) & (window.values == window.values))[window.core])
        cells = listed(window.values[window.core], flat).placed(window.tile, second.variable.shape)
        parts.append(_Hidden(cells, cells.index, stamps[window.core].reshape(-1)[flat]))
    return parts


def _holdout(parts: list[_Hidden], random: np.random.Generator) -> Holdout:
    cells, _, stamps = _joined(parts)
    if len(parts) > 1:
        distinct = np.unique(cells.keys(), return_index=True)[1]
        cells, stamps = cells.select(distinct), stamps[distinct]
    order = np.argsort(stamps, stable=True)
    ranks = np.arange(len(order)) - np.searchsorted(stamps[order], stamps[order])
    is_audit = np.empty(len(order), bool)
    is_audit[order] = (
        np.cumsum(ranks % max(len(order) // _FEWEST_STAMPS * 2, 1) == 0) % _AUDIT_EVERY == 2
    )
    if len(cells) < 2 * _MOST_SCORED:
        return Holdout(cells, cells, stamps, is_audit)
    scored = random.random(len(cells)) < _MOST_SCORED / len(cells)
    return Holdout(cells, cells.select(scored), stamps[scored], is_audit[scored])

"""The cells that a fit learns from, and the contractions that it may ask of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, pairwise
from math import prod
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.task_spec import Task

from dcnn.core.cells import Cells
from dcnn.core.fit import Fit
from dcnn.core.grid import Box, extent, relative, whole
from dcnn.core.problem import Problem, Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling
from dcnn.data.bundles import Bundle, Loader
from dcnn.data.subsets import Subset
from dcnn.data.survey import domain_of
from dcnn.data.tiling import bundle_grid
from dcnn.engine.driver import Driver
from dcnn.engine.graphs import add_sum
from dcnn.engine.journal import Sums
from dcnn.engine.progress import Watcher
from dcnn.engine.scheduler import Engine, Graph, add_task, literal
from dcnn.kernels import packed
from dcnn.kernels.blocks import Residuals, SparseBlock, Tables, Working

Round = dict[str, list[int]]  # dimensions, each with the variables that have it
DENSE_FROM = 0.3  # share observed at which BLAS overtakes the compiled loops
# Cells whose pass costs as much as a round trip to the workers, and as sending one row's tables.
_TRIP_CELLS, _ROW_CELLS = 10**6, 400
_MOST_LIGHT = 2**24  # cells


class Moments(NamedTuple):
    """Per row of one dimension, sums over its cells, with z the product of the other rows."""

    gram: Array  # Σ z zᵀ, packed
    cross: Array  # Σ y z
    square: Array  # Σ y²
    cells: Array  # Σ 1


class Cut(NamedTuple):
    """The variables that have `dim` get a bundle for each run of its rows."""

    dim: str
    edges: tuple[int, ...]


@dataclass(frozen=True)
class Part:
    """One variable's non-empty bundles of blocks, as task arguments."""

    variable: Variable
    boxes: list[Box]
    bundles: list[Any]
    is_in_memory: bool  # if not, only as many are kept as the cache holds
    observed: int


@dataclass(frozen=True)
class TrainingSet:
    engine: Engine
    parts: tuple[Part, ...]
    driver: Driver  # counts the passes, and keeps the results of slow ones
    cells_in_all: int  # the observed cells that make one full pass
    change: Any = None  # what has been done to them since they were loaded
    cut: Cut | None = None

    @classmethod
    def load(
        cls,
        engine: Engine,
        views: Sequence[tuple[Subset, Scaling, Cells | None]],
        driver: Driver | None = None,
        cells_in_all: int = 1,
        cut: Cut | None = None,
    ) -> TrainingSet:
        """Scale each variable and hide the given cells. A fixed subset of the blocks stays in
        memory, as a cache that evicts would never hit under a sweep."""
        engine = engine.local if _is_light([cells for cells, _, _ in views]) else engine
        parts, room = [], engine.cache_bytes
        for view in views:
            part, room = _part(engine, *view, room, cut)
            parts.append(part)
        return cls(engine, tuple(parts), driver or Driver(Watcher()), cells_in_all, cut=cut)

    @property
    def problem(self) -> Problem:
        return Problem(tuple(part.variable for part in self.parts))

    @property
    def observed(self) -> Array:
        return np.array([part.observed for part in self.parts])

    def only(self, names: Sequence[str]) -> TrainingSet:
        return replace(self, parts=tuple(p for p in self.parts if p.variable.name in names))

    def without(self, dim: str) -> TrainingSet:
        """The variables that have the dimension keep their places, but lose their cells."""
        parts = (
            replace(p, boxes=[], bundles=[]) if dim in p.variable.dims else p for p in self.parts
        )
        return replace(self, parts=tuple(parts))

    def moments(self, round_: Round, fit: Fit) -> dict[int, Moments]:
        """One pass: each variable's normal equations for its dimension in the round.

        With a posterior, z zᵀ is its expectation and cells are weighted by their noise factors.
        The fit's weights, and the factor of the row itself, are left to the caller.
        """
        posterior = fit.posterior

        def tables(v: int, dims: tuple[str, ...], axis: int) -> list[Tables]:
            kinds: list[Tables] = [[fit.factors[dim] for dim in dims]]
            if posterior is not None:
                kinds += [[posterior.seconds[dim] for dim in dims], posterior.noise_factors[v]]
            return [_without_rows(kind, axis) for kind in kinds]

        split = 1 + packed.length(fit.atoms + 1)
        ask = partial(
            self._reduce, "moments", Bundle.moments, round_, tables, split + fit.atoms + 2
        )
        sums = self.driver.recall((round_, fit.factors, fit.weights, self.change), ask)
        return {
            v: Moments(total[:, 1:split], total[:, split:-1], total[:, -1], total[:, 0])
            for v, total in sums.items()
        }

    def minus(self, residuals: Sequence[Residuals]) -> TrainingSet:
        """Each variable's residuals, for `correlations`."""
        return self._changed("residuals", Bundle.minus, residuals)

    def reweighted(self, residuals: Sequence[Residuals], working: Working) -> TrainingSet:
        """With the working values and the weights of a likelihood, for `moments`."""
        return self._changed("weights", Bundle.reweighted, residuals, literal(working))

    def _changed(
        self, label: str, change: Callable[..., Bundle], residuals: Sequence[Residuals], *rest: Any
    ) -> TrainingSet:
        """The change is kept for cells in memory. For the others, each pass makes it anew."""
        parts = []
        for part, own in zip(self.parts, residuals):
            bundles = [
                Task(None, change, bundle, literal(own.within(box)), *rest)
                for bundle, box in zip(part.bundles, part.boxes)
            ]
            is_kept, work = (
                [part.is_in_memory] * len(bundles),
                part.observed * own.atoms[0].shape[1],
            )
            parts.append(replace(part, bundles=_kept(self.engine, label, bundles, is_kept, work)))
        return replace(self, parts=tuple(parts), change=list(map(tuple, residuals)))

    def correlations(self, round_: Round, probes: dict[str, Array]) -> Sums:
        """One pass: each variable's residuals, contracted with its other dimensions' probes."""

        def tables(v: int, dims: tuple[str, ...], axis: int) -> list[Tables]:
            return [_without_rows([probes[dim] for dim in dims], axis)]

        width = next(iter(probes.values())).shape[1]
        ask = partial(self._reduce, "contract", Bundle.contract, round_, tables, width)
        return self.driver.recall((round_, probes, self.change), ask)

    def _reduce(
        self,
        label: str,
        kernel: Callable[..., Array],
        round_: Round,
        tables: Callable[[int, tuple[str, ...], int], list[Tables]],
        width: int,
    ) -> Sums:
        """Sum `kernel(bundle, axis, *its slices of the tables)` by variable and range of rows."""
        graph: Graph = {}
        targets, keys, totals = [], [], {}
        for dim, members in round_.items():
            for v in members:
                part = self.parts[v]
                axis = part.variable.dims.index(dim)
                calls = _calls_by_rows(part, axis, tables(v, part.variable.dims, axis))
                for rows, group in calls.items():
                    terms = add_sum(graph, label, kernel, group)
                    keys += [term.key for term in terms]
                    targets += [(v, slice(*rows))] * len(terms)
                totals[v] = np.zeros((part.variable.shape[axis], width))
        cells = sum(self.parts[v].observed for v in totals)
        for (v, span), total in zip(targets, self.engine.compute(graph, keys, cells * width)):
            totals[v][span] += total
        self.driver.passes += cells / self.cells_in_all
        return totals


def _is_light(subsets: list[Subset]) -> bool:
    """Whether a pass over these costs less than handing it to the workers does."""
    scale = float(dask.config.get("dcnn.round-trip", 1))
    cells = sum(own.effort for own in subsets)
    trip = _TRIP_CELLS + _ROW_CELLS * sum(sum(own.variable.shape) for own in subsets)
    return all(own.source.is_in_memory for own in subsets) and cells < min(
        scale * trip, _MOST_LIGHT
    )


def _calls_by_rows(part: Part, axis: int, kinds: list[Tables]) -> dict[tuple[int, int], list[Any]]:
    """A kernel's arguments for each bundle, by the bundle's range of rows along `axis`."""
    slices: dict[tuple[int, int], Array] = {}

    def cut(table: Array, side: slice) -> Array:  # one object, so the graph pickles it once
        return slices.setdefault((id(table), side.start), table[side])

    calls: dict[tuple[int, int], list[Any]] = {}
    for box, bundle in zip(part.boxes, part.bundles):
        own = [literal(list(map(cut, kind, box))) for kind in kinds]
        calls.setdefault((box[axis].start, box[axis].stop), []).append((bundle, axis, *own))
    return calls


def _part(
    engine: Engine,
    cells: Subset,
    scaling: Scaling,
    hidden: Cells | None,
    room: int,
    cut: Cut | None,
) -> tuple[Part, int]:
    """A variable's bundles, and the bytes of cache that they leave."""
    variable, is_in_memory = cells.variable, cells.source.is_in_memory
    boxes, bundles, is_kept = [], [], []
    for outer, blocks, counts in _bundled(cells, cut):
        view = (scaling.at(outer), domain_of(variable, outer), hidden and hidden.crop(outer))
        bundle, size = _bundle(cells, Loader(*view), outer, blocks, counts)
        boxes.append(outer)
        bundles.append(literal(bundle))
        is_kept.append(is_in_memory or size <= room)
        room -= size * is_kept[-1]
    bundles = _kept(engine, "load", bundles, is_kept)
    return Part(variable, boxes, bundles, is_in_memory, cells.observed), room


def _bundled(cells: Subset, cut: Cut | None) -> Iterator[tuple[Box, list[Box], list[int]]]:
    """Each bundle's box, its blocks, and about how many cells they have."""
    grid, dims = cells.source.blocks, cells.variable.dims
    counts = cells.counts.reshape([len(cuts) - 1 for cuts in grid.edges])
    if cut and cut.dim in dims:
        axis, box = dims.index(cut.dim), whole(grid.shape)
        before = np.cumsum([0, *map(np.sum, np.moveaxis(counts, axis, 0))])
        shares = np.diff(np.interp(cut.edges, grid.edges[axis], before))
        for ends, count in zip(pairwise(cut.edges), shares):
            outer = (*box[:axis], slice(*ends), *box[axis + 1 :])
            yield outer, [outer], [int(count)]
        return
    for outer in bundle_grid(grid).boxes():
        if indices := [index for index in grid.touching(outer) if counts[index]]:
            yield outer, list(map(grid.box, indices)), [int(counts[index]) for index in indices]


def _bundle(
    cells: Subset, loader: Loader, outer: Box, boxes: list[Box], counts: list[int]
) -> tuple[Bundle, int]:
    """A bundle that is yet to be loaded, and the bytes that it will then take."""
    bundle, size = Bundle(extent(outer), [relative(box, outer) for box in boxes], []), 0
    for box, count, read in zip(bundle.boxes, counts, cells.source.windows({}, boxes)):
        shape = extent(box)
        is_dense = not cells.source.is_listed and count >= DENSE_FROM * prod(shape)
        size += 8 * prod(shape) if is_dense else SparseBlock.bytes_per_cell(shape) * count
        bundle.blocks.append(partial(loader.block, read, box, is_dense))
    return bundle, size


def _kept(
    engine: Engine, label: str, bundles: list[Any], is_kept: list[bool], work: float = np.inf
) -> list[Any]:
    """The bundles, of which some are now loaded."""
    graph: Graph = {}
    keys = [add_task(graph, label, Bundle.loaded, own).key for own in compress(bundles, is_kept)]
    loaded = iter(engine.keep(graph, keys, work))
    return [next(loaded) if kept else bundle for bundle, kept in zip(bundles, is_kept)]


def _without_rows(tables: Tables, axis: int) -> Tables:
    """A contraction never reads the table of its own axis, so that one need not travel."""
    return [table[:0] if k == axis else table for k, table in enumerate(tables)]

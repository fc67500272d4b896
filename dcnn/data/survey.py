"""The first read of a variable: counts, ranges, the places that it ever observes, and a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log1p
from typing import Any

import numpy as np

from dcnn.core.cells import Cells, look_up
from dcnn.core.errors import InputError
from dcnn.core.grid import Box
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.data.slices import Slices
from dcnn.data.sources import Source
from dcnn.engine.batches import in_batches
from dcnn.engine.job import Job
from dcnn.engine.scheduler import Graph, literal, run_each
from dcnn.kernels.blocks import listed, places_of


@record
class Survey:
    counts: Array  # observed cells in each block
    # Tables over the quantities.
    observed: Array
    least: Array
    most: Array
    seen: Array  # table over those and the map, if its domain is inferred: True if ever observed
    sample: Cells


@dataclass(frozen=True)
class Reader:
    """Reads a variable's blocks. Of its samples, each larger one holds the smaller ones."""

    job: Job
    variable: Variable
    source: Source
    name: str  # keeps its states apart from other sources'

    def survey(self, cells: int) -> Survey:
        """With a sample of about so many `cells`, as many from each block that has them."""
        grid, variable = self.source.blocks, self.variable

        def calls(graph: Graph, boxes: Sequence[Box]) -> list[tuple[Any, ...]]:
            return self._calls(graph, _survey, boxes, [-(-cells // len(grid))] * len(boxes))

        def extend(so_far: Survey | None, boxes: Sequence[Box], parts: list[Survey]) -> Survey:
            return _joined(variable, so_far or _nothing(variable, self.source), parts, boxes)

        return in_batches(self._job, f"survey/{self.name}", grid.boxes(), calls, extend)

    def sample(self, quotas: Array) -> Cells:
        """About so many cells from each block."""
        boxes = [box for box, quota in zip(self.source.blocks.boxes(), quotas) if quota]
        graph: Graph = {}
        calls = self._calls(graph, _sample, boxes, quotas[quotas > 0].tolist())
        parts = run_each(self._job.engine, "survey", calls, graph)
        return Cells.joined([p.placed(b, self.variable.shape) for p, b in zip(parts, boxes)])

    @property
    def _job(self) -> Job:
        return self.job.locally() if self.source.is_in_memory else self.job

    def _calls(
        self, graph: Graph, function: object, boxes: Sequence[Box], quotas: list[int]
    ) -> list:
        job, variable = self.job, self.variable
        job.count_read(variable, len(boxes) / len(self.source.blocks))
        calls = []
        for box, block, quota in zip(boxes, self.source.windows(graph, boxes), quotas):
            random = job.random("sample", job.number(variable), *(side.start for side in box))
            view = (variable.quantity_axes, _seen_axes(variable), domain_of(variable, box))
            calls.append((function, block, *map(literal, (*view, quota, random))))
        return calls


def domain_of(variable: Variable, box: Box) -> Array | None:
    return None if variable.domain is None else look_up(variable.domain, box)


def within(block: Array | Cells, domain: Array | None) -> Array | Cells:
    """The block without what lies outside its part of the domain, and without listed blanks."""
    if isinstance(block, Cells):
        known = ~np.isnan(block.values)
        if domain is not None:
            known &= look_up(domain, block.index)
        return block if known.all() else block.select(known)
    return block if domain is None else np.where(domain, block, np.nan)


def _seen_axes(variable: Variable) -> list[int]:
    return [*variable.map_axes, *variable.quantity_axes] * variable.infers_domain


def _nothing(variable: Variable, source: Source) -> Survey:
    zeros, seen = (
        np.zeros(variable.table_shape(axes), int)
        for axes in (variable.quantity_axes, _seen_axes(variable))
    )
    cells = Cells(
        np.zeros((variable.order, 0), np.int32), np.zeros(0, source.dtype), variable.shape
    )
    return Survey(np.zeros(0, int), zeros, zeros + np.inf, zeros - np.inf, seen > 0, cells)


def _joined(
    variable: Variable, so_far: Survey, parts: list[Survey], boxes: Sequence[Box]
) -> Survey:
    merges = {"observed": np.add, "least": np.fmin, "most": np.fmax, "seen": np.logical_or}
    tables = {key: getattr(so_far, key).copy() for key in merges}
    for part, box in zip(parts, boxes):
        for key, merge in merges.items():
            merge(own := look_up(tables[key], box), getattr(part, key), out=own)
    if (is_infinite := (tables["least"] == -np.inf) | (tables["most"] == np.inf)).any():
        name = variable.members[is_infinite.argmax() % len(variable.members)]
        raise InputError(
            f"Variable {name!r} has infinite values. Replace them with NaN to have them filled, "
            f"or leave the variable out with --exclude {name}."
        )
    samples = [part.sample.placed(box, variable.shape) for part, box in zip(parts, boxes)]
    counts = np.concatenate([part.counts for part in (so_far, *parts)])
    return Survey(counts, **tables, sample=Cells.joined([so_far.sample, *samples]))


def _survey(
    block: Array | Cells,
    quantity_axes: list[int],
    seen_axes: list[int],
    domain: Array | None,
    quota: int,
    random: np.random.Generator,
) -> Survey:
    block = within(block, domain)
    if isinstance(block, Cells):
        flat, slices = np.arange(len(block)), Slices.along(block, quantity_axes)
        counts = slices.counts.astype(int)
        least, most = slices.least(block.values), slices.most(block.values)
        seen = np.ones((1,) * len(block.shape), bool)
    else:
        block = np.ascontiguousarray(block)
        flat = places_of(is_known := block == block)
        others, unseen = (
            tuple(k for k in range(block.ndim) if k not in axes)
            for axes in (quantity_axes, seen_axes)
        )
        counts = is_known.sum(others, keepdims=True) if quantity_axes else np.array(len(flat))
        least, most = (f.reduce(block, others, keepdims=True) for f in (np.fmin, np.fmax))
        seen = is_known.any(unseen, keepdims=True)
    sample = _drawn(block, flat, quota, random)
    return Survey(np.array([len(flat)]), counts, least, most, seen, sample)


def _sample(block: Array | Cells, *settings: Any) -> Cells:
    return _survey(block, *settings).sample


def _drawn(block: Array | Cells, flat: Array, count: int, random: np.random.Generator) -> Cells:
    """About `count` of the cells at `flat`. More draws from one generator begin with the fewer."""
    if len(flat) > count:
        is_drawn = np.zeros(len(flat), bool)
        is_drawn[random.integers(len(flat), size=round(-len(flat) * log1p(-count / len(flat))))] = 1
        flat = flat.take(places_of(is_drawn))
    return block.select(flat) if isinstance(block, Cells) else listed(block, flat)

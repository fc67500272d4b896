"""The first read of a variable: counts, range, the places it ever observes, and a glance."""

from functools import reduce

import numpy as np

from dcnn.core.cells import Cells, look_up
from dcnn.core.draws import generator
from dcnn.core.errors import InputError
from dcnn.core.grid import Box
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.engine.graphs import Source, windows
from dcnn.engine.scheduler import Engine, Graph, add_task, literal
from dcnn.kernels.blocks import listed, places_of

SMALLEST_GLANCE, _LARGEST_GLANCE = 2**17, 2**22  # cells
_GLANCE_PER_ROW = 150


@record
class Survey:
    counts: Array  # observed cells in each block read so far
    least: float
    most: float
    glance: Cells  # a random sample, for rough statistics and a first fit
    seen: Array | None  # table over the map's axes: True where a value was ever observed

    @property
    def observed(self) -> int:
        return int(self.counts.sum())


def survey_blocks(
    engine: Engine,
    variable: Variable,
    source: Source,
    boxes: list[Box],
    blocks_in_all: int,
    so_far: Survey | None,
    seed: int,
) -> Survey:
    """Extend a survey by more blocks."""
    graph: Graph = {}
    size = int(np.clip(_GLANCE_PER_ROW * sum(variable.shape), SMALLEST_GLANCE, _LARGEST_GLANCE))
    quota = max(size // blocks_in_all, 256)
    keys = []
    for box, block in zip(boxes, windows(graph, source, boxes)):
        random = generator(seed, "glance", variable.name, *(side.start for side in box))
        settings = (variable.name, domain_of(variable, box), variable.map_axes, quota, random)
        keys.append(add_task(graph, "survey", _survey, block, *map(literal, settings)).key)
    parts = engine.compute(graph, keys)
    glances = [part.glance.placed(box, variable.shape) for part, box in zip(parts, boxes)]
    seen = None
    if variable.map_axes:
        shape = [n if k in variable.map_axes else 1 for k, n in enumerate(variable.shape)]
        seen = (
            np.zeros(shape, bool) if so_far is None or so_far.seen is None else so_far.seen.copy()
        )
        for part, box in zip(parts, boxes):
            look_up(seen, box)[...] |= part.seen
    if so_far is not None:
        parts, glances = [so_far, *parts], [so_far.glance, *glances]
    return Survey(
        np.concatenate([part.counts for part in parts]),
        reduce(min, (part.least for part in parts)),
        reduce(max, (part.most for part in parts)),
        Cells.joined(glances),
        seen,
    )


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


def draw_cells(block: Array | Cells, count: int, random: np.random.Generator) -> Cells:
    """At most `count` of a block's observed cells, drawn evenly, in their order."""
    values = block.values if isinstance(block, Cells) else block
    return _drawn(block, places_of(values == values), count, random)


def draw_levelled(cells: Cells, count: int, random: np.random.Generator) -> Cells:
    """About `count` cells, with full rows thinned more than others.

    The nuclear norm suits evenly spread cells. Otherwise it spends atoms on the fullest rows.
    """
    odds = np.ones(len(cells), np.float32)
    for rows in cells.index:
        counts = np.bincount(rows)
        odds *= (counts[counts > 0].mean() / np.maximum(counts, 1)).astype(np.float32).take(rows)
    # Cells that are certain to be drawn leave some of their odds to the others.
    some, factor = odds[:: len(odds) // 20_000 + 1], count / len(cells)
    for _ in range(20):
        factor *= count / len(cells) / np.minimum(factor * some, 1).mean()
    return cells.select(places_of(random.random(len(odds), np.float32) < factor * odds))


def _drawn(block: Array | Cells, flat: Array, count: int, random: np.random.Generator) -> Cells:
    if len(flat) > count:  # one from each of `count` equal runs
        ends = np.arange(count + 1) * len(flat) // count
        flat = flat[ends[:-1] + (random.random(count) * np.diff(ends)).astype(int)]
    return block.select(flat) if isinstance(block, Cells) else listed(block, flat)


def _survey(
    block: Array | Cells,
    name: str,
    domain: Array | None,
    map_axes: tuple[int, ...],
    quota: int,
    random: np.random.Generator,
) -> Survey:
    block = within(block, domain)
    block = block if isinstance(block, Cells) else np.ascontiguousarray(block)
    values = block.values if isinstance(block, Cells) else block
    observed = values == values
    flat = places_of(observed)
    known = values.reshape(-1).take(flat)
    least, most = float(known.min(initial=np.inf)), float(known.max(initial=-np.inf))
    if least == -np.inf or most == np.inf:
        raise InputError(
            f"Variable {name!r} has infinite values. Replace them with NaN to have them filled, "
            f"or leave the variable out with --exclude {name}."
        )
    others = tuple(k for k in range(values.ndim) if k not in map_axes)
    seen = np.asarray(observed.any(others, keepdims=True)) if map_axes else None
    return Survey(np.array([len(flat)]), least, most, _drawn(block, flat, quota, random), seen)

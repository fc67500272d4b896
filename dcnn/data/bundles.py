"""Neighbouring blocks that are cached and contracted as one task, to spare the scheduler."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from dcnn.core.cells import Cells, look_up
from dcnn.core.grid import Box, extent
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling
from dcnn.data.survey import within
from dcnn.kernels import compiled, packed
from dcnn.kernels.blocks import (
    Block,
    DenseBlock,
    Residuals,
    SparseBlock,
    Tables,
    Working,
    listed,
    other_axes,
    places_of,
    rows_in,
)


@dataclass(frozen=True)
class Bundle:
    """Its tables cover all its blocks. A block that is not loaded is a function that reads it, so
    that only one at a time is in memory."""

    shape: tuple[int, ...]
    boxes: list[Box]  # counted from the bundle's corner
    blocks: list[Any]

    @property
    def nbytes(self) -> int:
        return sum(getattr(block, "nbytes", 0) for block in self.blocks)

    def loaded(self) -> Bundle:
        return replace(self, blocks=list(map(_loaded, self.blocks)))

    def minus(self, residuals: Residuals) -> Bundle:
        return self._changed("minus", residuals)

    def reweighted(self, residuals: Residuals, working: Working) -> Bundle:
        return self._changed("reweighted", residuals, working)

    def moments(
        self,
        axis: int,
        means: Tables,
        seconds: Tables | None = None,
        precisions: Tables | None = None,
    ) -> Array:
        means = [np.ascontiguousarray(rows, np.float64) for rows in other_axes(means, axis)]
        seconds = other_axes(seconds, axis) if seconds else [packed.outer(rows) for rows in means]
        ones = [np.ones(len(rows)) for rows in means]
        precisions = other_axes(precisions, axis) if precisions else ones
        others = list(map(compiled.moment_columns, means, seconds, precisions))
        ends = (1 + seconds[0].shape[1], others[0].shape[1] - 1)
        return self._summed(axis, others, lambda block, own: block.moments(own, ends, axis))

    def contract(self, axis: int, probes: Tables) -> Array:
        """Only for what `minus` gave."""
        others = other_axes(probes, axis)
        return self._summed(axis, others, lambda residuals, own: residuals.contract(own, axis))

    def _changed(self, method: str, residuals: Residuals, *rest: Any) -> Bundle:
        calls = [(methodcaller(method, residuals.within(box), *rest), b) for box, b in self._each()]
        return replace(self, blocks=[partial(_applied, *call) for call in calls])

    def _each(self) -> Iterator[tuple[Box, Any]]:
        return zip(self.boxes, self.blocks)

    def _summed(self, axis: int, others: Tables, kernel: Callable[[Any, Tables], Array]) -> Array:
        if [extent(box) for box in self.boxes] == [self.shape]:
            return kernel(_loaded(self.blocks[0]), others)
        total = np.zeros((self.shape[axis], others[0].shape[1]), np.float32)
        for box, block in self._each():
            sides = (box[:axis] + box[axis + 1 :]) or (slice(1),)
            total[box[axis]] += kernel(_loaded(block), rows_in(others, sides))
        return total


# Dask would take a bundle for a few bytes, and copy it from worker to worker at will.
sizeof.register(Bundle, lambda bundle: bundle.nbytes)


def _loaded(block: Any) -> Any:
    return block() if callable(block) else block


def _applied(change: Callable[[Block], Any], block: Any) -> Any:
    return change(_loaded(block))


@dataclass(frozen=True)
class Loader:
    """Turns a bundle's raw values into blocks, in the solvers' units and without `hidden` cells."""

    scaling: Scaling
    domain: Array | None
    hidden: Cells | None

    def block(self, read: Callable[[], Array | Cells], box: Box, is_dense: bool) -> Block:
        raw = within(read(), None if self.domain is None else look_up(self.domain, box))
        scaling, hidden = self.scaling.at(box), self.hidden and self.hidden.crop(box)
        if isinstance(raw, Cells):
            cells = raw.select(~among(raw, hidden)) if hidden else raw
        elif is_dense:
            return _dense(raw, scaling, hidden)
        else:
            observed = raw == raw
            if hidden:
                observed[*hidden.index] = False
            cells = listed(raw, places_of(observed))
        return SparseBlock.of(replace(cells, values=scaling.at(cells.index).forward(cells.values)))


def _dense(raw: Array, scaling: Scaling, hidden: Cells | None) -> DenseBlock:
    if scaling.kind.size == 1 and not scaling.kind.any():
        block = DenseBlock.of(raw, float(scaling.centre.item()), float(scaling.scale.item()))
    else:
        block = DenseBlock.of(scaling.forward(raw))
    if hidden:
        block.values[*hidden.index] = block.mask[*hidden.index] = 0
    return block


def among(cells: Cells, others: Cells) -> Array:
    """Which of the sorted `cells` are also in `others`."""
    own, wanted = cells.keys(), others.keys()
    found = np.zeros(len(own), bool)
    if len(own):
        places = np.minimum(np.searchsorted(own, wanted), len(own) - 1)
        found[places[own[places] == wanted]] = True
    return found

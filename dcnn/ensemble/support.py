"""How much the data say about a cell. Weights and error bars are functions of it.

A cell's *depth* along an ordered axis is the distance to the nearest observed cell. Along another,
it is the fibre's length over its observed cells, as far as those are few. A last depth counts the
steps in time to any observed cell at all.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dcnn.core.cells import look_up
from dcnn.core.grid import Box
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.core.scaling import Scaling
from dcnn.data.tiling import SHORT
from dcnn.data.windows import Window
from dcnn.kernels import gaps
from dcnn.lowrank.likelihoods import TAIL
from dcnn.predictors.protocol import Scene

_NEAR = 32  # cells that make a neighbourhood
_EXPECTED, _MET = 20, 2  # two columns are apart if so many rows should have both, and no more do


@record
class Support:
    """How far the hidden cells went."""

    deepest: Array  # per depth, short of `gaps.FAR`
    has_empty: Array  # per depth: some lay in a fibre without any observed cell
    has_roughness: bool  # among its features
    islands: Array  # table over the last axis: those of two islands were never observed together

    @classmethod
    def of(
        cls, variable: Variable, windows: Sequence[Window], depths: Array, has_roughness: bool
    ) -> Support:
        is_empty = depths == gaps.FAR
        deepest = np.where(is_empty, 1, depths).max(axis=1, initial=1)
        return cls(deepest, is_empty.any(axis=1), has_roughness, _islands(variable, windows))

    def moved(self, move: Move, variable: Variable) -> Support:
        return replace(self, islands=move.table(self.islands, variable.dims))

    def features(self, depths: Array, roughness: Array) -> Array:
        """(features, cells). Beyond what was tested, they stay as they were at its end."""
        is_empty = (depths == gaps.FAR) & self.has_empty[:, None]
        logs = np.log(np.minimum(depths, self.deepest[:, None]), dtype=np.float32)
        return np.vstack([logs * ~is_empty, is_empty, roughness], dtype=np.float32)

    def doubt(self, scene: Scene, tables: Sequence[Array]) -> Array | None:
        """0 for cells within what was tested, and towards 1 far beyond. None if all are within."""
        doubts = None
        for depths, deepest, has_empty in zip(tables, self.deepest, self.has_empty):
            if depths.max() > deepest:
                own = (1 - deepest / np.maximum(depths, deepest)).astype(np.float32)
                own = scene.pick(own * (depths < gaps.FAR) if has_empty else own)
                doubts = own if doubts is None else np.maximum(doubts, own)
        return doubts

    def are_unlinked(self, scene: Scene) -> Array | None:
        """Cells whose row has values, but none ever observed together with their column."""
        if self.islands.size == 1:
            return None
        box, values = scene.window
        islands, observed = (
            look_up(self.islands, box).ravel(),
            (values == values).astype(np.float32),
        )
        is_linked = observed @ (islands[:, None] == islands).astype(np.float32) > 0
        return scene.pick(~is_linked & observed.any(axis=-1, keepdims=True))


def depth_tables(variable: Variable, box: Box, observed: Array) -> list[Array]:
    """The depths, in a form that broadcasts to the box: per axis, and then in an outage of all."""
    tables = []
    for axis, (side, length) in enumerate(zip(box, variable.shape)):
        if axis in variable.ordered_axes:  # where the box ends, the data may go on
            tables.append(gaps.depth(observed, axis, (side.start > 0, side.stop < length)))
        else:
            counts = observed.sum(axis, np.int32, keepdims=True)
            # Hiding thins all long fibres alike, which must not set hidden cells apart from gaps.
            spacing = np.float32(min(observed.shape[axis], SHORT)) / np.clip(counts, 1, SHORT)
            tables.append(np.where(counts > 0, spacing, gaps.FAR))
    if (series := variable.series_axis) is None:
        return [*tables, np.ones((1,) * variable.order, np.float32)]
    is_seen = observed.any(tuple(k for k in range(variable.order) if k != series), keepdims=True)
    side = box[series]
    outage = gaps.depth(
        np.asarray(is_seen), series, (side.start > 0, side.stop < variable.shape[series])
    )
    return [*tables, np.minimum(outage + 1, gaps.FAR)]


def roughness(scene: Scene, scaling: Scaling) -> Array:
    """The logarithm of how much neighbours differ around each cell, over what is usual for them.
    It is 0 where none is near."""
    from scipy.ndimage import uniform_filter  # slow to import

    (box, values), variable = scene.window, scene.variable
    if not (axes := variable.ordered_axes):
        return np.zeros(len(scene))
    values = scaling.at(box).forward(values)
    sums, counts = np.zeros((2, *values.shape), np.float32)
    for axis in axes:
        steps = np.abs(np.diff(values, axis=axis, append=np.float32(np.nan)))
        counts += steps == steps
        sums += np.fmin(np.fmax(steps, 0), TAIL)
    others = tuple(k for k in range(values.ndim) if k not in variable.quantity_axes)
    sums /= sums.sum(others, keepdims=True) / (counts.sum(others, keepdims=True) + 1) + 1e-30
    side = 2 * round(_NEAR ** (1 / len(axes)) / 2) + 1
    near = (scene.pick(uniform_filter(own, side, axes=axes)) for own in (sums, counts))
    return np.log(np.divide(*(np.maximum(own, 0) + 2 / _NEAR for own in near)))


def _islands(variable: Variable, windows: Sequence[Window]) -> Array:
    count, islands = variable.shape[-1], np.zeros((1,) * variable.order, int)
    if (
        not windows
        or variable.order == 1
        or windows[0].values.shape[-1] != count
        or count > 4 * SHORT
    ):
        return islands
    rows = [(own.values == own.values).reshape(-1, count).astype(np.float32) for own in windows]
    met = np.sum([own.T @ own for own in rows], axis=0)
    is_apart = (met <= _MET) & (
        np.outer(met.diagonal(), met.diagonal()) >= _EXPECTED * sum(map(len, rows))
    )
    if not is_apart.any():
        return islands
    from scipy.sparse.csgraph import connected_components  # slow to import

    is_seen = met.diagonal() > 0
    _, labels = connected_components(met > _MET)
    return (
        labels.reshape(*islands.shape[1:], -1) if len(np.unique(labels[is_seen])) > 1 else islands
    )

"""Validation cells, shaped like the real gaps by shifting the gaps onto observed cells."""

from collections.abc import Sequence

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.grid import Box, relative
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.kernels import gaps
from dcnn.kernels.blocks import listed, places_of
from dcnn.kernels.filler import BLIND, classify
from dcnn.passes.study import StudyWindows
from dcnn.passes.survey import domain_of

_SHARE = 0.15
_MOST_CELLS = 45_000
_AUDIT = 1 / 3
_SCATTERED = 0.15  # of the cells, always: whole slices alone may say nothing about the atoms
_SHIFTS = 8
_PATCH = 32  # gaps that sprawl are cut into patches of this side


@record
class Holdout:
    cells: Cells
    is_audit: Array  # these cells choose nothing, so their error is honest
    depths: Array | None  # None for a list of cells, which has no gaps to speak of
    gap_axis: int
    tiles: tuple[tuple[tuple[int, int], ...], ...]

    @property
    def classes(self) -> Array:
        return np.full(len(self.cells), BLIND) if self.depths is None else classify(self.depths)

    @property
    def boxes(self) -> list[Box]:
        return [tuple(slice(*side) for side in tile) for tile in self.tiles]


def _target(observed: int) -> int:
    return int(min(_SHARE * observed, _MOST_CELLS))


def scattered_holdout(glance: Cells, random: np.random.Generator) -> Holdout:
    cells = glance.select(np.sort(random.permutation(len(glance))[: _target(len(glance))]))
    return Holdout(cells, random.random(len(cells)) < _AUDIT, None, 0, ())


def shaped_holdout(study: StudyWindows, random: np.random.Generator) -> Holdout:
    variable, windows = study.staged.variable, study.read()
    observed = [~np.isnan(values) for values in windows]
    missing = [_gaps(variable, box, known) for box, known in zip(study.boxes, observed)]
    axes = _gap_axes(observed, missing)
    ordered = [k for k, at in enumerate(variable.positions) if at is not None and len(at) > 1]
    gap_axis = axes[0] if axes else max(ordered, key=variable.shape.__getitem__, default=0)

    cores = [relative(tile, box) for tile, box in zip(study.tiles, study.boxes)]
    counts = [int(np.count_nonzero(known[core])) for known, core in zip(observed, cores)]
    parts, audits = [], []
    for tile, core, count, values, holes in zip(study.tiles, cores, counts, windows, missing):
        quota, own = _target(sum(counts)) * count // sum(counts), values[core].copy()
        flat, is_audit = _draw(own == own, holes[core], axes, quota, _SCATTERED, random)
        parts.append(listed(own, flat).placed(tile, variable.shape))
        audits.append(is_audit)
    cells, depths = Cells.joined(parts), []
    for part, box, known in zip(parts, study.boxes, observed):
        known[*cells.crop(box).index] = False
        depths.append(gaps.depth(known, gap_axis, gap_axis in ordered)[*part.crop(box).index])
    tiles = tuple(tuple((side.start, side.stop) for side in tile) for tile in study.tiles)
    return Holdout(cells, np.concatenate(audits), np.concatenate(depths), gap_axis, tiles)


def like_gaps(observed: Array, share: float, random: np.random.Generator) -> Array:
    """A mask of about `share` of a whole array's observed cells, shaped like its gaps."""
    missing = ~observed
    axes = _gap_axes([observed], [missing])
    flat, _ = _draw(observed.copy(), missing, axes, int(share * observed.sum()), 0, random)
    mask = np.zeros_like(observed)
    mask.flat[flat] = True
    return mask


def _gaps(variable: Variable, box: Box, observed: Array) -> Array:
    domain = domain_of(variable, box)
    return ~observed if domain is None else ~observed & domain


def _persistence(observed: Sequence[Array], missing: Sequence[Array], axis: int) -> float:
    """How much likelier a gap is next to a gap than next to a value; 0 if chance would do."""
    table = np.zeros((2, 2))
    first, second = ((slice(None),) * axis + (side,) for side in (slice(-1), slice(1, None)))
    for masks in zip(observed, missing):
        before, after = ([own[side].copy() for own in masks] for side in (first, second))
        table += [[np.count_nonzero(a & b) for b in after] for a in before]
    after_value, after_gap = table[:, 1] / np.maximum(table.sum(axis=1), 1)
    excess = after_gap - after_value
    return excess if excess > max(0.03, 4 / np.sqrt(table.sum() + 1)) else 0.0


def _gap_axes(observed: Sequence[Array], missing: Sequence[Array]) -> list[int]:
    """The axes along which gaps extend, the strongest first."""
    persistence = np.array([_persistence(observed, missing, k) for k in range(missing[0].ndim)])
    first, *others = (int(k) for k in np.argsort(-persistence, kind="stable"))
    bar = max(0.3, 0.7 * persistence[first])
    return [first, *(k for k in others if persistence[k] > bar)] if persistence[first] else []


def _draw(
    free: Array,
    missing: Array,
    axes: list[int],
    quota: int,
    scattered: float,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """Rising flat positions of about `quota` cells, and which of them are for the audit."""
    cells, audits = [], []
    room = int(quota * (1 - scattered))
    for _ in range(_SHIFTS if axes else 0):
        shifted = np.roll(missing, random.integers(missing.shape), tuple(range(missing.ndim)))
        flat = places_of(shifted & free)
        _, gap, sizes = np.unique(
            _gap_numbers(shifted, axes, flat), return_inverse=True, return_counts=True
        )
        # Whole gaps are taken or left: thinning them would give each cell easy neighbours.
        order = random.permutation(np.flatnonzero(sizes <= room))
        ends = np.cumsum(sizes[order])
        is_taken, is_audit = np.zeros((2, len(sizes)), bool)
        is_taken[order[ends <= room]] = True
        is_audit[order] = (np.arange(len(order)) + random.integers(3)) % 3 == 0
        cells.append(flat[is_taken[gap]])
        audits.append(is_audit[gap[is_taken[gap]]])
        free.flat[cells[-1]] = False
        if (room := room - len(cells[-1])) < quota // 20:
            break
    shaped = sum(map(len, cells))
    has_shapes = shaped > quota // 4  # if not, scattered cells have to serve the audit too
    count = int(quota * scattered) if has_shapes else quota - shaped
    cells.append(random.choice(places_of(free), count, replace=False))
    audits.append(random.random(count) < (0 if has_shapes else _AUDIT))
    order = np.argsort(np.concatenate(cells))
    return np.concatenate(cells)[order], np.concatenate(audits)[order]


def _gap_numbers(mask: Array, axes: list[int], flat: Array) -> Array:
    """For the cells at `flat`, a number that they share if they are in one gap of `mask`."""
    from scipy import ndimage  # slow to import, and scattered gaps never need it

    links = np.zeros((3,) * mask.ndim, bool)
    for axis in axes:
        links[tuple(slice(None) if k == axis else 1 for k in range(mask.ndim))] = True
    numbers = ndimage.label(mask, links)[0].reshape(-1)[flat].astype(np.int64)
    for axis, row in enumerate(np.unravel_index(flat, mask.shape)):
        is_sprawling = len(axes) > 1 and axis in axes
        if is_sprawling and not (mask.all(axis) == mask.any(axis)).all():
            numbers = numbers * (mask.shape[axis] // _PATCH + 1) + row // _PATCH
    return numbers

"""Compiled loops of the Gaussian process on a lattice: find a cell's neighbours, and fill it.

Values are (series, n0, n1, n2), with the longest axis first. Neighbours come from a pyramid, whose
blocks each name one known cell, so a search reaches any distance in a few steps.
"""

from typing import NamedTuple

import numpy as np

from dcnn.core.records import Array
from dcnn.kernels.conditioning import NOWHERE, Batch, batch_of, condition, inlined, kernel
from dcnn.kernels.lanes import LANES

_BITS, _MASK = 20, 2**20 - 1  # of each place in a packed cell; the first axis has the rest
_MARGIN = 3  # steps of a level's lattice, over which the wanted cells rest on others


class Pyramid(NamedTuple):
    """Its levels lie in one flat array, each within a border of empty blocks."""

    shifts: Array  # (levels, 3): a block's sides, as powers of two
    strides: Array  # (levels, 3): from block to block along two axes, and the place of the first
    stencils: Array  # (levels, offsets, 2): the nearest blocks first, each with its direction
    size: int
    per_direction: int  # the most neighbours that one direction may give
    neighbours: int
    finest: int  # the level down to which it fills


@inlined
def _packed(i: int, j: int, k: int) -> int:
    return (i << 2 * _BITS) | (j << _BITS) | k


@inlined
def _block(shifts: Array, strides: Array, level: int, i: int, j: int, k: int) -> int:
    row = (i >> shifts[level, 0]) * strides[level, 0] + (j >> shifts[level, 1]) * strides[level, 1]
    return strides[level, 2] + row + (k >> shifts[level, 2])


@inlined
def _enter(shifts: Array, strides: Array, blocks: Array, i: int, j: int, k: int) -> None:
    for level in range(len(shifts)):
        place = _block(shifts, strides, level, i, j, k)
        if blocks[place] >= 0:
            break
        blocks[place] = _packed(i, j, k)


@kernel
def _build(pyramid: Pyramid, blocks: Array, values: Array) -> None:
    blocks[:] = -1
    shifts, strides = pyramid.shifts, pyramid.strides
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            for k in range(values.shape[2]):
                if values[i, j, k] == values[i, j, k]:
                    _enter(shifts, strides, blocks, i, j, k)


@kernel
def _search(
    pyramid: Pyramid, blocks: Array, i: int, j: int, k: int, first: int, found: Array, taken: Array
) -> int:
    """Put the packed neighbours of a cell into `found`, from the level `first` up."""
    shifts, strides, stencils = pyramid.shifts, pyramid.strides, pyramid.stencils
    for place in range(len(taken)):
        taken[place] = 0
    count, itself = 0, _packed(i, j, k)
    for level in range(first, len(stencils)):
        middle, earlier = _block(shifts, strides, level, i, j, k), count
        for place in range(level == first, stencils.shape[1]):
            cell = blocks[np.uint64(middle + stencils[level, place, 0])]
            direction = np.uint64(stencils[level, place, 1])
            is_new = (cell >= 0) & (cell != itself) & (taken[direction] < pyramid.per_direction)
            for other in range(earlier if earlier and is_new else 0):
                is_new &= found[other] != cell
            found[np.uint64(count)] = cell  # without a branch, which could not be foreseen
            count += is_new
            taken[direction] += is_new
            if count == pyramid.neighbours:
                return count
    return count


@kernel
def _place(
    found: Array,
    count: int,
    cell: tuple[int, int, int],
    at: tuple,
    lags: Array,
    flat: Array,
    lane: int,
) -> None:
    """Write the neighbours' lags and flat places into one lane. Absent ones are far away."""
    first, second, third = at
    here, place = (first[cell[0]], second[cell[1]], third[cell[2]]), np.uint64(lane)
    for n in range(count):
        x, y, z = found[n] >> 2 * _BITS, (found[n] >> _BITS) & _MASK, found[n] & _MASK
        lags[n, 0, place], lags[n, 1, place] = first[np.uint64(x)] - here[0], second[y] - here[1]
        lags[n, 2, place], flat[place, n] = (
            third[z] - here[2],
            (x * len(second) + y) * len(third) + z,
        )
    for n in range(count, len(found)):
        lags[n, 0, lane], lags[n, 1, lane], lags[n, 2, lane] = NOWHERE * (n + 1), 0, 0
        flat[lane, n] = -1


@inlined
def _near(wanted: Array, axis: int, shift: int, length: int) -> range:
    """The places of one level's lattice on which the wanted ones rest."""
    first, margin = wanted[axis, 0] >> shift << shift, _MARGIN << shift
    return range(max(first - margin, 0), min(wanted[axis, 1] + margin, length), 1 << shift)


@kernel
def fill(
    values: Array,
    doubts: Array,
    exists: Array,
    wanted: Array,
    at: tuple,
    pyramid: Pyramid,
    matrices: Array,
    sills: Array,
    shocks: Array,
) -> None:
    """Fill gaps in place, from a coarse lattice to the finest, each from the observed cells and
    those filled before it. `wanted` is (3, 2): the ends of the box whose gaps are needed. `doubts`
    gets the standard deviations, without the nugget. `sills` is (series, 4), in the precision to
    work in. With `shocks`, one standard normal number a cell, it draws."""
    size, shifts, strides = pyramid.neighbours, pyramid.shifts, pyramid.strides
    blocks, found = np.empty(pyramid.size, np.int64), np.zeros(size, np.int64)
    batch, flat = batch_of(size, sills), np.zeros((LANES, size + 2), np.int64)
    lags, own_sills, taken, lanes = batch.lags, batch.sills, np.zeros(27, np.int64), 0
    _, n0, n1, n2 = values.shape
    for series in range(len(values)):
        _build(pyramid, blocks, values[series])
        for level in range(len(shifts) - 1, pyramid.finest - 1, -1):
            for i in _near(wanted, 0, shifts[level, 0], n0):
                for j in _near(wanted, 1, shifts[level, 1], n1):
                    for k in _near(wanted, 2, shifts[level, 2], n2):
                        is_known = blocks[_block(shifts, strides, 0, i, j, k)] >= 0
                        if is_known or not exists[series, i, j, k]:
                            continue
                        count = _search(pyramid, blocks, i, j, k, 0, found, taken)
                        _place(found, count, (i, j, k), at, lags, flat, lanes)
                        _enter(shifts, strides, blocks, i, j, k)
                        flat[lanes, size] = (i * n1 + j) * n2 + k
                        flat[lanes, size + 1] = series * n0 * n1 * n2
                        for part in range(4):
                            own_sills[part, lanes] = sills[series, part]
                        lanes += 1
                        if lanes == LANES:
                            _apply(values, doubts, shocks, flat, batch, matrices)
                            lanes = 0
    _apply(values, doubts, shocks, flat[:lanes], batch, matrices)


@kernel
def _apply(
    values: Array, doubts: Array, shocks: Array, flat: Array, batch: Batch, matrices: Array
) -> None:
    """In order, as a cell may rest on an earlier one. The errors of filled neighbours are taken
    to go together, but for their nuggets."""
    condition(batch, matrices)
    sills, root, weights = batch.sills, batch.root, batch.weights
    means, errors, size = values.reshape(-1), doubts.reshape(-1), len(weights)
    for lane in range(len(flat)):
        start, mean, shared, apart = flat[lane, size + 1], 0.0, 0.0, 0.0
        for n in range(size):
            if flat[lane, n] >= 0:
                place = np.uint64(start + flat[lane, n])
                weight, error = weights[n, lane], errors[place]
                mean += weight * means[place]
                shared += weight * error
                apart += weight * weight * min(error * 1e20, 1.0)
        cell, own = start + flat[lane, size], root[size, size, lane]
        means[cell] = mean + own * shocks[cell] if len(shocks) else mean
        variance = own * own + shared * shared + (apart - 1) * sills[3, lane]
        most = sills[0, lane] + sills[1, lane] + sills[2, lane]
        errors[cell] = np.sqrt(min(max(variance, 1e-20), most))


@kernel
def gather(values: Array, cells: Array, at: tuple, pyramid: Pyramid) -> tuple[Array, Array]:
    """The lags and values of the neighbours of observed cells and, last, of the cells themselves.
    `cells` is (cells, 5): a series, rising; three places; and the level at which to start."""
    size = pyramid.neighbours
    blocks, found = np.empty(pyramid.size, np.int64), np.zeros(size, np.int64)
    lags, flat = np.zeros((size + 1, 3, len(cells))), np.zeros((len(cells), size), np.int64)
    seen, taken = np.zeros((size + 1, len(cells))), np.zeros(27, np.int64)
    for term, (series, i, j, k, level) in enumerate(cells):
        if term == 0 or series != cells[term - 1, 0]:
            _build(pyramid, blocks, values[series])
        count = _search(pyramid, blocks, i, j, k, level, found, taken)
        _place(found, count, (i, j, k), at, lags, flat, term)
        own = values[series].reshape(-1)
        for n in range(count):
            seen[n, term] = own[flat[term, n]]
        seen[size, term] = values[series, i, j, k]
    return lags, seen

"""Compiled loops of the Gaussian process: find a cell's neighbours, and condition it on them.

Values are (series, n0, n1, n2), with the longest axis first. Neighbours come from a pyramid, whose
blocks each name one known cell, so a search reaches any distance in a few steps. The small
systems are solved a batch at a time, with the batch innermost, where it is vectorised. The
hot loops take its width from an array: given a constant, LLVM unrolls them and stays scalar.

The covariance is a nugget plus a Gaussian, a Cauchy and an exponential curve, each of its own
quadratic form of the lag.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from dcnn.core.records import Array

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
inlined = njit(inline="always")

CURVES, PRODUCTS = 3, 6  # a quadratic form has the terms xx, yy, zz, xy, xz and yz
_PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
_BATCH = 32
_BITS, _MASK = 20, 2**20 - 1  # of each place in a packed cell; the first axis has the rest
_NOWHERE = 1e9


class Pyramid(NamedTuple):
    shifts: Array  # (levels, 3): a block's sides, as powers of two
    shapes: Array  # (levels, 3), in blocks
    starts: Array  # of each level in one flat array, and the end of the last
    stencils: Array  # (levels, offsets, 4): the nearest blocks first, each with its direction
    per_direction: int  # the most neighbours that one direction may give
    neighbours: int


@inlined
def _enter(pyramid: Pyramid, blocks: Array, i: int, j: int, k: int) -> None:
    for level in range(len(pyramid.shifts)):
        a, b, c = pyramid.shifts[level, 0], pyramid.shifts[level, 1], pyramid.shifts[level, 2]
        row = (i >> a) * pyramid.shapes[level, 1] + (j >> b)
        place = pyramid.starts[level] + row * pyramid.shapes[level, 2] + (k >> c)
        if blocks[place] >= 0:
            break
        blocks[place] = (i << 2 * _BITS) | (j << _BITS) | k


@kernel
def _build(pyramid: Pyramid, blocks: Array, values: Array) -> None:
    blocks[:] = -1
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            for k in range(values.shape[2]):
                if values[i, j, k] == values[i, j, k]:
                    _enter(pyramid, blocks, i, j, k)


@kernel
def _search(
    pyramid: Pyramid, blocks: Array, i: int, j: int, k: int, first: int, found: Array, taken: Array
) -> int:
    """Put the packed neighbours of a cell into `found`, from the level `first` up."""
    taken[:] = 0
    count, stencils = 0, pyramid.stencils
    for level in range(first, len(stencils)):
        a, b, c = (
            i >> pyramid.shifts[level, 0],
            j >> pyramid.shifts[level, 1],
            k >> pyramid.shifts[level, 2],
        )
        n0, n1, n2 = pyramid.shapes[level, 0], pyramid.shapes[level, 1], pyramid.shapes[level, 2]
        start, earlier = pyramid.starts[level], count
        for place in range(level == first, stencils.shape[1]):
            x, y, z = (
                a + stencils[level, place, 0],
                b + stencils[level, place, 1],
                c + stencils[level, place, 2],
            )
            direction = stencils[level, place, 3]
            if (
                not (0 <= x < n0 and 0 <= y < n1 and 0 <= z < n2)
                or taken[direction] >= pyramid.per_direction
            ):
                continue
            cell = blocks[start + (x * n1 + y) * n2 + z]
            is_new = cell >= 0 and cell != (i << 2 * _BITS) | (j << _BITS) | k
            for other in range(earlier if is_new else 0):
                is_new &= found[other] != cell
            if is_new:
                found[count] = cell
                count += 1
                taken[direction] += 1
                if count == pyramid.neighbours:
                    return count
    return count


@inlined
def _place(
    found: Array,
    count: int,
    i: int,
    j: int,
    k: int,
    at: tuple,
    shape: tuple,
    lags: Array,
    flat: Array,
    lane: int,
) -> None:
    """Write the neighbours' lags and flat places into one lane. Absent ones are far away."""
    for n in range(len(found)):
        x, y, z = found[n] >> 2 * _BITS, (found[n] >> _BITS) & _MASK, found[n] & _MASK
        if n < count:
            lags[n, 0, lane], lags[n, 1, lane] = at[0][x] - at[0][i], at[1][y] - at[1][j]
            lags[n, 2, lane], flat[n, lane] = at[2][z] - at[2][k], (x * shape[2] + y) * shape[3] + z
        else:
            lags[n, 0, lane], lags[n, 1, lane], lags[n, 2, lane] = _NOWHERE * (n + 1), 0, 0
            flat[n, lane] = -1


@inlined
def _decay(x: float) -> float:
    """Like exp(-x), but it is vectorised. As a mixture of such curves, it is as valid."""
    y = 1 / (1 + x / 64)
    y *= y
    y *= y
    y *= y
    y *= y
    y *= y
    y *= y
    return y if y > 1e-30 else 0.0


@inlined
def _form(forms: Array, curve: int, x: float, y: float, z: float) -> float:
    own = forms[curve, 0] * x * x + forms[curve, 1] * y * y + forms[curve, 2] * z * z
    return abs(own + forms[curve, 3] * x * y + forms[curve, 4] * x * z + forms[curve, 5] * y * z)


@inlined
def _curve(curve: int, form: float) -> tuple[float, float]:
    """A Gaussian, a Cauchy or an exponential curve: its height, and its slope by the form."""
    if curve == 1:
        return 1 / (1 + form), -1 / (1 + form) ** 2
    x = min(form if curve == 0 else np.sqrt(form), 1e3)
    height = _decay(x)
    return height, -height / ((1 + x / 64) * (1.0 if curve == 0 else 2 * x + 1e-12))


@kernel
def _condition(lags: Array, forms: Array, sills: Array, root: Array, weights: Array) -> None:
    """The Cholesky `root` of the covariance of the neighbours and, last, the cell, whose lag is 0;
    and the `weights` of the neighbours in its mean."""
    size, rest, forms = len(lags), np.empty(root.shape[2]), forms.copy()
    for a in range(size):
        for b in range(a + 1):
            for lane in range(len(rest)):
                x, y = lags[a, 0, lane] - lags[b, 0, lane], lags[a, 1, lane] - lags[b, 1, lane]
                z = lags[a, 2, lane] - lags[b, 2, lane]
                rest[lane] = (
                    sills[0, lane] * _curve(0, _form(forms, 0, x, y, z))[0]
                    + sills[1, lane] * _curve(1, _form(forms, 1, x, y, z))[0]
                    + sills[2, lane] * _curve(2, _form(forms, 2, x, y, z))[0]
                )
            for c in range(b):
                for lane in range(len(rest)):
                    rest[lane] -= root[a, c, lane] * root[b, c, lane]
            if a == b:
                for lane in range(len(rest)):
                    root[a, a, lane] = np.sqrt(max(rest[lane], 0.0) + sills[3, lane])
            else:
                for lane in range(len(rest)):
                    root[a, b, lane] = rest[lane] / root[b, b, lane]
    weights[:] = root[size - 1, : size - 1]
    _solve_back(root, weights)


@kernel
def _solve_back(root: Array, x: Array) -> None:
    rest = np.empty(root.shape[2])
    for a in range(len(x) - 1, -1, -1):
        for lane in range(len(rest)):
            rest[lane] = x[a, lane]
        for b in range(a + 1, len(x)):
            for lane in range(len(rest)):
                rest[lane] -= root[b, a, lane] * x[b, lane]
        for lane in range(len(rest)):
            x[a, lane] = rest[lane] / root[a, a, lane]


@kernel
def fill(
    values: Array,
    doubts: Array,
    is_wanted: Array,
    at: tuple,
    pyramid: Pyramid,
    forms: Array,
    sills: Array,
    shocks: Array,
) -> None:
    """Fill the wanted gaps in place, from a coarse lattice to the finest, each from the observed
    cells and those filled before it. `doubts` gets the standard deviations, without the nugget.
    `sills` is (series, 4). With `shocks`, one standard normal number a cell, it draws."""
    size = pyramid.neighbours
    blocks, found = np.empty(pyramid.starts[-1], np.int64), np.zeros(size, np.int64)
    lags, flat = np.zeros((size + 1, 3, _BATCH)), np.zeros((size + 2, _BATCH), np.int64)
    own_sills, taken, lanes = np.ones((4, _BATCH)), np.zeros(27, np.int64), 0
    root, weights = np.empty((size + 1, size + 1, _BATCH)), np.empty((size, _BATCH))
    _, n0, n1, n2 = values.shape
    for series in range(len(values)):
        _build(pyramid, blocks, values[series])
        for level in range(len(pyramid.shifts) - 1, -1, -1):
            for i in range(0, n0, 1 << pyramid.shifts[level, 0]):
                for j in range(0, n1, 1 << pyramid.shifts[level, 1]):
                    for k in range(0, n2, 1 << pyramid.shifts[level, 2]):
                        cell = (i * n1 + j) * n2 + k
                        if blocks[cell] >= 0 or not is_wanted[series, i, j, k]:
                            continue
                        count = _search(pyramid, blocks, i, j, k, 0, found, taken)
                        _place(found, count, i, j, k, at, values.shape, lags, flat, lanes)
                        _enter(pyramid, blocks, i, j, k)
                        flat[size, lanes], flat[size + 1, lanes] = cell, series * n0 * n1 * n2
                        for part in range(4):
                            own_sills[part, lanes] = sills[series, part]
                        lanes += 1
                        if lanes == _BATCH:
                            _condition(lags, forms, own_sills, root, weights)
                            _apply(values, doubts, shocks, flat, own_sills, root, weights, lanes)
                            lanes = 0
    _condition(lags, forms, own_sills, root, weights)
    _apply(values, doubts, shocks, flat, own_sills, root, weights, lanes)


@kernel
def _apply(
    values: Array,
    doubts: Array,
    shocks: Array,
    flat: Array,
    sills: Array,
    root: Array,
    weights: Array,
    lanes: int,
) -> None:
    """In order, as a cell may rest on an earlier one. The errors of filled neighbours are taken
    to go together, but for their nuggets."""
    means, errors, size = values.reshape(-1), doubts.reshape(-1), len(weights)
    for lane in range(lanes):
        start, mean, shared, apart = flat[size + 1, lane], 0.0, 0.0, 0.0
        for n in range(size):
            if flat[n, lane] >= 0:
                weight, error = weights[n, lane], errors[start + flat[n, lane]]
                mean += weight * means[start + flat[n, lane]]
                shared += weight * error
                apart += weight * weight * (error > 0)
        cell, own = start + flat[size, lane], root[size, size, lane]
        means[cell] = mean + own * shocks[cell] if len(shocks) else mean
        variance = own * own + shared * shared + (apart - 1) * sills[3, lane]
        most = sills[0, lane] + sills[1, lane] + sills[2, lane]
        errors[cell] = np.sqrt(min(max(variance, 1e-20), most))


@kernel
def gather(values: Array, cells: Array, at: tuple, pyramid: Pyramid) -> tuple[Array, Array]:
    """The lags and values of the neighbours of observed cells and, last, of the cells themselves.
    `cells` is (cells, 5): a series, rising; three places; and the level at which to start."""
    size = pyramid.neighbours
    blocks, found = np.empty(pyramid.starts[-1], np.int64), np.zeros(size, np.int64)
    lags, flat = np.zeros((size + 1, 3, len(cells))), np.zeros((size, len(cells)), np.int64)
    seen, taken = np.zeros((size + 1, len(cells))), np.zeros(27, np.int64)
    for term, (series, i, j, k, level) in enumerate(cells):
        if term == 0 or series != cells[term - 1, 0]:
            _build(pyramid, blocks, values[series])
        count = _search(pyramid, blocks, i, j, k, level, found, taken)
        _place(found, count, i, j, k, at, values.shape, lags, flat, term)
        own = values[series].reshape(-1)
        for n in range(count):
            seen[n, term] = own[flat[n, term]]
        seen[size, term] = values[series, i, j, k]
    return lags, seen


@kernel
def score(lags: Array, seen: Array, forms: Array, sills: Array) -> Array:
    """(2, 1 + 4 + 18, terms): each term's error and its variance, followed by their derivatives
    by the logarithms of the sills and by the entries of the forms. `sills` is (4, terms)."""
    size, terms = len(lags) - 1, lags.shape[2]
    out = np.zeros((2, 5 + CURVES * PRODUCTS, terms))
    root, weights = np.empty((size + 1, size + 1, _BATCH)), np.empty((size, _BATCH))
    contrast, solved = np.ones((size + 1, _BATCH)), np.zeros((size + 1, _BATCH))
    for first in range(0, terms, _BATCH):
        lanes = np.minimum(np.arange(first, first + _BATCH), terms - 1)
        own, y, sill = lags[:, :, lanes].copy(), seen[:, lanes].copy(), sills[:, lanes].copy()
        _condition(own, forms, sill, root, weights)
        sums = np.zeros((2, out.shape[1], _BATCH))
        for a in range(size):
            for lane in range(_BATCH):
                rest = y[a, lane]
                for b in range(a):
                    rest -= root[a, b, lane] * solved[b, lane]
                solved[a, lane], contrast[a, lane] = rest / root[a, a, lane], -weights[a, lane]
        _solve_back(root, solved[:size])
        for a in range(size + 1):
            for lane in range(_BATCH):
                sums[0, 0, lane] += contrast[a, lane] * y[a, lane]
                sums[1, 0, lane] = root[size, size, lane] ** 2
                sums[0, 4, lane] -= solved[a, lane] * contrast[a, lane] * sill[3, lane]
                sums[1, 4, lane] += contrast[a, lane] ** 2 * sill[3, lane]
        _add_pairs(own, forms, sill, contrast, solved, sums)
        count = min(_BATCH, terms - first)
        out[:, :, first : first + count] = sums[:, :, :count]
    return out


@kernel
def _add_pairs(
    lags: Array, forms: Array, sills: Array, contrast: Array, solved: Array, sums: Array
) -> None:
    """What each entry of the covariance adds to the derivatives."""
    width, forms = sums.shape[2], forms.copy()
    pulls, products = np.empty((2, width)), np.empty((PRODUCTS, width))
    heights, slopes = np.empty((CURVES, width)), np.empty((CURVES, width))
    for a in range(len(lags)):
        for b in range(a + 1):
            half = 0.5 if a == b else 1.0
            for lane in range(width):
                mixed = solved[a, lane] * contrast[b, lane] + solved[b, lane] * contrast[a, lane]
                pulls[0, lane] = -half * mixed
                pulls[1, lane] = 2 * half * contrast[a, lane] * contrast[b, lane]
            for term in range(PRODUCTS):
                i, j = _PAIRS[term]
                for lane in range(width):
                    first = lags[a, i, lane] - lags[b, i, lane]
                    products[term, lane] = first * (lags[a, j, lane] - lags[b, j, lane])
            _curves(products, forms, sills, heights, slopes)
            for kind in range(2):
                for curve in range(CURVES):
                    for lane in range(width):
                        sums[kind, 1 + curve, lane] += pulls[kind, lane] * heights[curve, lane]
                    for term in range(PRODUCTS):
                        row = 5 + curve * PRODUCTS + term
                        for lane in range(width):
                            slope = slopes[curve, lane] * products[term, lane]
                            sums[kind, row, lane] += pulls[kind, lane] * slope


@inlined
def _curves(products: Array, forms: Array, sills: Array, heights: Array, slopes: Array) -> None:
    """The curves' heights, and their slopes by their quadratic forms."""
    slopes[:] = 0
    for curve in range(CURVES):
        for term in range(PRODUCTS):
            for lane in range(slopes.shape[1]):
                slopes[curve, lane] += forms[curve, term] * products[term, lane]
        for lane in range(slopes.shape[1]):
            height, slope = _curve(curve, abs(slopes[curve, lane]))
            heights[curve, lane] = sills[curve, lane] * height
            slopes[curve, lane] = sills[curve, lane] * slope

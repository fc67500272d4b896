"""Condition cells on their neighbours, sixteen at a time, and score a covariance by the result.

The covariance is a nugget plus a Gaussian, a Cauchy and an exponential curve. Each curve has its
own matrix, which stretches and shears the lag. The last axis of a batch's arrays is the lanes.
"""

from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from dcnn.core.records import Array
from dcnn.kernels.lanes import LANES, load, splat, store

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
inlined = njit(inline="always")

CURVES = 3
UPPER = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))  # the entries of a curve's matrix
NOWHERE = 1e9  # the lag of a neighbour that is lacking
_LARGEST_EXPONENT, _LARGEST_SQUARE = 30, 1e10  # so that float32 does not underflow
_SLOPES = 4 + CURVES * len(UPPER)


class Batch(NamedTuple):
    """The neighbours come first along the first axis, and the cell itself last."""

    lags: Array  # (cells, 3, lanes)
    sills: Array  # (4, lanes): of the curves, and the nugget
    points: Array  # (cells, 3 * curves, lanes): the lags as each curve sees them
    root: Array  # (cells, cells, lanes): Cholesky's factor of their covariance
    weights: Array  # (neighbours, lanes): in the cell's mean


@kernel
def batch_of(neighbours: int, like: Array) -> Batch:
    size, kind = neighbours + 1, like.dtype
    return Batch(
        np.zeros((size, 3, LANES), kind),
        np.ones((4, LANES), kind),
        np.empty((size, 3 * CURVES, LANES), kind),
        np.empty((size, size, LANES), kind),
        np.empty((neighbours, LANES), kind),
    )


@inlined
def entry(array: Array, a: int, b: int) -> Any:
    return load(array, (a * array.shape[1] + b) * LANES)


@inlined
def put(array: Array, a: int, b: int, value: Any) -> None:
    store(array, (a * array.shape[1] + b) * LANES, value)


@inlined
def _row(array: Array, a: int) -> Any:
    return load(array, a * LANES)


@inlined
def _square(points: Array, a: int, b: int, curve: int) -> Any:
    x = entry(points, a, 3 * curve) - entry(points, b, 3 * curve)
    y = entry(points, a, 3 * curve + 1) - entry(points, b, 3 * curve + 1)
    z = entry(points, a, 3 * curve + 2) - entry(points, b, 3 * curve + 2)
    return x * x + y * y + z * z


@inlined
def _decay(x: Any) -> Any:
    """Like exp(-x), but faster. As a mixture of such curves, it is as valid."""
    y = 64 / (64 + min(x, _LARGEST_EXPONENT))
    for _ in range(6):
        y = y * y
    return y


@inlined
def _curve(curve: int, square: Any) -> tuple[Any, Any]:
    """Its height at a squared distance, and how fast its logarithm falls with that square."""
    if curve == 0:
        return _decay(square), 64 / (64 + square)
    if curve == 1:
        return 1 / (1 + min(square, _LARGEST_SQUARE)), 1 / (1 + square)
    distance = sqrt(square)
    return _decay(distance), 32 / (64 * distance + square + 1e-12)


@kernel
def condition(batch: Batch, matrices: Array) -> None:
    """From the batch's lags and sills, all else in it. `matrices` is (curves, 3, 3)."""
    lags, sills, points, root, weights = batch
    size = len(lags)
    for row in range(3 * CURVES):
        x, y, z = matrices[row // 3, row % 3]
        for a in range(size):
            put(
                points,
                a,
                row,
                x * entry(lags, a, 0) + y * entry(lags, a, 1) + z * entry(lags, a, 2),
            )
    for a in range(size):
        for b in range(a + 1):
            smooth = _row(sills, 0) * _curve(0, _square(points, a, b, 0))[0]
            wide = _row(sills, 1) * _curve(1, _square(points, a, b, 1))[0]
            rough = _row(sills, 2) * _curve(2, _square(points, a, b, 2))[0]
            put(root, a, b, smooth + wide + rough)
    _factorise(root, _row(sills, 3))
    for a in range(size - 1):
        store(weights, a * LANES, entry(root, size - 1, a))
    _solve_back(root, weights)


@inlined
def _factorise(root: Array, nugget: Any) -> None:
    size = len(root)
    for b in range(size):
        rest = entry(root, b, b)
        for c in range(b):
            rest = rest - entry(root, b, c) * entry(root, b, c)
        put(root, b, b, sqrt(max(rest, 0) + nugget))
        inverse = 1 / entry(root, b, b)
        for a in range(b + 1, size, 2):  # two rows, as each subtraction waits for the last
            z = min(a + 1, size - 1)
            rest, other = entry(root, a, b), entry(root, z, b)
            for c in range(b):
                rest = rest - entry(root, a, c) * entry(root, b, c)
                other = other - entry(root, z, c) * entry(root, b, c)
            put(root, a, b, rest * inverse)
            put(root, z, b, other * inverse)


@inlined
def _solve_back(root: Array, x: Array) -> None:
    for a in range(len(root) - 2, -1, -1):
        rest = _row(x, a)
        for b in range(len(root) - 2, a, -1):
            rest = rest - entry(root, b, a) * _row(x, b)
        store(x, a * LANES, rest / entry(root, a, a))


@kernel
def _condition_terms(
    batch: Batch, values: Array, first: int, lags: Array, seen: Array, matrices: Array, sills: Array
) -> None:
    """Load the terms from the `first` on into the batch and its `values`, and condition them."""
    for lane in range(LANES):
        term = min(first + lane, lags.shape[2] - 1)
        for a in range(len(lags)):
            values[a, lane] = seen[a, term]
            for axis in range(3):
                batch.lags[a, axis, lane] = lags[a, axis, term]
        for part in range(4):
            batch.sills[part, lane] = sills[part, term]
    condition(batch, matrices)


@kernel
def krige(lags: Array, seen: Array, matrices: Array, sills: Array) -> Array:
    """(2, terms): each term's mean and standard deviation. It takes what `score` does."""
    size, terms = len(lags) - 1, lags.shape[2]
    out, batch, values = np.zeros((2, terms)), batch_of(size, sills), np.empty((size + 1, LANES))
    for first in range(0, terms, LANES):
        _condition_terms(batch, values, first, lags, seen, matrices, sills)
        for lane in range(min(LANES, terms - first)):
            for a in range(size):
                out[0, first + lane] += batch.weights[a, lane] * values[a, lane]
            out[1, first + lane] = batch.root[size, size, lane]
    return out


@kernel
def score(lags: Array, seen: Array, matrices: Array, sills: Array) -> Array:
    """(2, 1 + 4 + 18, terms): each term's error and its variance, followed by their derivatives by
    the logarithms of the sills and by the `UPPER` entries of the matrices. The terms lie along
    the last axis of each array."""
    size, terms = len(lags) - 1, lags.shape[2]
    out, batch = np.empty((2, 1 + _SLOPES, terms)), batch_of(size, sills)
    values, sums = np.empty((size + 1, LANES)), np.empty((2, 1 + _SLOPES, LANES))
    contrast, solved = np.ones((size + 1, LANES)), np.zeros((size + 1, LANES))
    for first in range(0, terms, LANES):
        _condition_terms(batch, values, first, lags, seen, matrices, sills)
        _start_sums(batch, values, contrast, solved, sums)
        for curve in range(CURVES):
            _add_slopes(batch, curve, contrast, solved, sums)
        for row in range(1 + _SLOPES):
            for lane in range(min(LANES, terms - first)):
                out[0, row, first + lane] = sums[0, row, lane]
                out[1, row, first + lane] = sums[1, row, lane]
    return out


@kernel
def _start_sums(batch: Batch, values: Array, contrast: Array, solved: Array, sums: Array) -> None:
    """With the `contrast` that gives the error, and the covariance `solved` for the values."""
    root, size, nugget = batch.root, len(batch.weights), _row(batch.sills, 3)
    for a in range(size):
        rest = _row(values, a)
        for b in range(a):
            rest = rest - entry(root, a, b) * _row(solved, b)
        store(solved, a * LANES, rest / entry(root, a, a))
        store(contrast, a * LANES, 0 - _row(batch.weights, a))
    _solve_back(root, solved)
    error = mixed = square = splat(0.0)
    for a in range(size + 1):
        error = error + _row(contrast, a) * _row(values, a)
        mixed = mixed - _row(contrast, a) * _row(solved, a)
        square = square + _row(contrast, a) * _row(contrast, a)
    sums[:] = 0
    put(sums, 0, 0, error)
    put(sums, 1, 0, entry(root, size, size) * entry(root, size, size))
    _add(sums, 4, mixed, square, nugget)


@kernel
def _add_slopes(batch: Batch, curve: int, contrast: Array, solved: Array, sums: Array) -> None:
    """What each entry of one curve's covariance adds to the derivatives."""
    lags, points = batch.lags, batch.points
    for a in range(len(lags)):
        for b in range(a + 1):
            height, fall = _curve(curve, _square(points, a, b, curve))
            height = height * _row(batch.sills, curve) * (0.5 if a == b else 1.0)
            mixed = 0 - _row(solved, a) * _row(contrast, b) - _row(solved, b) * _row(contrast, a)
            square, slope = 2 * _row(contrast, a) * _row(contrast, b), -2 * height * fall
            _add(sums, 1 + curve, mixed, square, height)
            for place in range(len(UPPER)):
                i, j = UPPER[place]
                apart = entry(points, a, 3 * curve + i) - entry(points, b, 3 * curve + i)
                change = slope * apart * (entry(lags, a, j) - entry(lags, b, j))
                _add(sums, 5 + curve * len(UPPER) + place, mixed, square, change)


@inlined
def _add(sums: Array, row: int, by_error: Any, by_variance: Any, change: Any) -> None:
    put(sums, 0, row, entry(sums, 0, row) + by_error * change)
    put(sums, 1, row, entry(sums, 1, row) + by_variance * change)

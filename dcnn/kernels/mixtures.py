"""Condition a mixture of Gaussians on the observed part of each row, sixteen components at a time.

Components are stored in groups, with the lanes last: means are (groups, columns, lanes), and
covariances (groups, columns, columns, lanes).
"""

from math import exp, log, sqrt

import numpy as np

from dcnn.core.records import Array
from dcnn.kernels.conditioning import entry, kernel, put
from dcnn.kernels.lanes import LANES, splat

_NEGLIGIBLE = 1e-3  # a component's weight in a row, beside the largest
_LEAST_VARIANCE = 1e-7


@kernel
def _observed_first(row: Array, order: Array) -> int:
    seen, last = 0, len(row)
    for column in range(len(row)):
        if row[column] == row[column]:
            order[seen], seen = column, seen + 1
        else:
            last -= 1
            order[last] = column
    return seen


@kernel
def _eliminate(
    row: Array, order: Array, seen: int, means: Array, covariances: Array, work: Array
) -> None:
    """Cholesky's steps for the observed columns. The last row of `work` becomes their scores, and
    then minus the means of the blanks. The corner of the blanks becomes their covariance."""
    size = len(order)
    for b in range(size):
        value = row[order[b]] if b < seen else np.float32(0)
        put(work, size, b, value - entry(means, 0, order[b]))
        for a in range(b, size):
            put(work, a, b, entry(covariances, order[a], order[b]))
        inverse = splat(np.float32(1))
        for a in range(b, size + 1, 2):  # two rows, as each subtraction waits for the last
            z = min(a + 1, size)
            rest, other = entry(work, a, b), entry(work, z, b)
            for c in range(min(b, seen)):
                rest = rest - entry(work, a, c) * entry(work, b, c)
                other = other - entry(work, z, c) * entry(work, b, c)
            if a == b and b < seen:
                rest = max(rest, _LEAST_VARIANCE)
                inverse = 1 / sqrt(rest)
            put(work, a, b, rest * inverse)
            put(work, z, b, other * inverse)


@kernel
def _weigh(work: Array, seen: int, log_shares: Array, weights: Array) -> None:
    """Each component's weight in the row."""
    for group in range(len(work)):
        for lane in range(LANES):
            squares, volume = 0.0, 1e150  # a product of many small deviations must not vanish
            for b in range(seen):
                squares += work[group, -1, b, lane] ** 2
                volume *= work[group, b, b, lane]
            weights[group, lane] = log_shares[group, lane] - squares / 2 - log(volume)
    most, total = weights.max(), 0.0
    for group in range(len(work)):
        for lane in range(LANES):
            own = weights[group, lane] - most
            weights[group, lane] = exp(own) if own > log(_NEGLIGIBLE) else 0.0
            total += weights[group, lane]
    weights /= total


@kernel
def _add_moments(
    moments: Array, weight: float, row: Array, order: Array, seen: int, work: Array, whole: Array
) -> None:
    """Of one component, whose filled row goes into `whole`."""
    for a in range(seen):
        whole[a] = row[order[a]]
    for a in range(seen, len(row)):
        whole[a] = -work[-1, a]
        moments[0, a] += weight * whole[a]
        moments[1, a] += weight * (whole[a] ** 2 + abs(work[a, a]))


@kernel
def _add_products(
    sums: Array, weight: float, whole: Array, order: Array, seen: int, doubts: Array
) -> None:
    sums[-1, -1] += weight
    for a in range(len(order)):
        sums[-1, order[a]] += weight * whole[a]
        for b in range(a + 1):
            sums[order[a], order[b]] += weight * whole[a] * whole[b]
        for b in range(seen, a + 1):
            sums[order[a], order[b]] += weight * doubts[a, b]


@kernel
def condition(
    rows: Array, log_shares: Array, means: Array, covariances: Array, sums: Array
) -> tuple[Array, Array]:
    """The rows with their blanks filled, and the variances of those.

    Unless it is empty, `sums` (components, columns + 1, columns + 1) gets the weighted products of
    the rows with themselves and with a last column of ones, in one triangle or the other.
    """
    groups, size = means.shape[:2]
    filled, variances = rows.copy(), np.zeros_like(rows)
    work, weights = np.zeros((groups, size + 1, size, LANES), np.float32), np.empty((groups, LANES))
    order, whole, moments = np.empty(size, np.int64), np.empty(size), np.empty((2, size))
    for place in range(len(rows)):
        row = rows[place]
        seen = _observed_first(row, order)
        for group in range(groups):
            _eliminate(row, order, seen, means[group], covariances[group], work[group])
        _weigh(work, seen, log_shares, weights)
        moments[:] = 0
        for component in range(groups * LANES):
            group, lane = component // LANES, component % LANES
            if weights[group, lane] > 0:
                own, weight = work[group, :, :, lane], weights[group, lane]
                _add_moments(moments, weight, row, order, seen, own, whole)
                if len(sums):
                    _add_products(sums[component], weight, whole, order, seen, own)
        for a in range(seen, size):
            filled[place, order[a]] = moments[0, a]
            variances[place, order[a]] = moments[1, a] - moments[0, a] ** 2 + _LEAST_VARIANCE
    return filled, variances

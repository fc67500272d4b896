"""Compiled loops. Those that call each other share a file: numba's cache misses edits in others.

The loops are serial and release the GIL: Dask supplies the parallelism.
"""

from typing import Any

import numpy as np
from numba import njit

from dcnn.core.records import Array
from dcnn.kernels.lanes import LANES, load, load_some, splat, store, store_some, total

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
inlined = njit(inline="always")


@kernel
def true_places(flags: Array, count: int) -> Array:
    """`np.flatnonzero` without the branch that scattered gaps would mispredict."""
    places, found = np.empty(count + 1, np.int64), np.uint64(0)
    for place in range(len(flags)):
        places[found] = place
        found += np.uint64(flags[place])
    return places[:count]


@kernel
def unravel(flat: Array, shape: Array) -> Array:
    """(order, cells) positions of flat ones. Floats divide many at a time, and exactly here."""
    index, rest = np.empty((len(shape), len(flat)), np.int32), flat.astype(np.float64)
    for axis in range(len(shape) - 1, -1, -1):
        length, own = float(shape[axis]), index[axis]
        for cell in range(len(flat)):
            line = np.floor(rest[cell] / length)
            own[cell], rest[cell] = np.int32(rest[cell] - line * length), line
    return index


@kernel
def group_by_row(index: Array, values: Array, axis: int, length: int) -> tuple[Array, Array, Array]:
    """A counting sort along `axis`: where each row's run starts, the cells' positions along the
    other axes, and their values."""
    starts, rows = np.zeros(length + 1, np.int64), index[axis]
    for row in rows:
        starts[row + 1] += 1
    for row in range(length):
        starts[row + 1] += starts[row]
    order, free = np.empty(len(rows), np.uint32), starts.astype(np.uint32)
    for cell in range(len(rows)):
        order[free[rows[cell]]] = cell
        free[rows[cell]] += np.uint32(1)
    others = np.zeros((max(len(index) - 1, 1), len(rows)), index.dtype)
    for k in range(len(index) - 1):
        _gather(index[k + (k >= axis)], order, others[k])
    return starts, others, _gather(values, order, np.empty_like(values))


@inlined
def _gather(source: Array, order: Array, out: Array) -> Array:
    for place in range(len(order)):
        out[place] = source[order[place]]
    return out


@kernel
def _strips(count: int, rows: int) -> Array:
    """Room for one strip of columns of each table. Lanes across two cache lines load slowly."""
    spare = np.zeros((count * rows + 1) * LANES, np.float32)
    skip = -np.int64(spare.ctypes.data) // 4 % LANES
    return spare[skip : skip + count * rows * LANES]


@kernel
def _cut_strip(table: Array, column: int, strips: Array, start: int) -> None:
    width = table.shape[1]
    for row in range(len(table)):
        strip = load_some(table, row * width + column, width - column)
        store(strips, (start + row) * LANES, strip)


@inlined
def _product(strips: Array, rows: int, index: Array, count: int, cell: int) -> Any:
    product = load(strips, index[0, np.uint64(cell)] * LANES)
    for k in range(1, count):
        product = product * load(strips, (k * rows + index[k, np.uint64(cell)]) * LANES)
    return product


@kernel
def contract_runs(
    starts: Array,
    index: Array,
    values: Array,
    weights: Array,
    tables: tuple[Array, ...],
    powers: Array,
) -> Array:
    """For each run of cells and each column, the sum of the product of the cells' rows of
    `tables`, times a power of their values: `powers[p]` is 1 in the columns of power p.
    Cells count by their `weights`, unless those are empty.

    It takes a strip of columns at a time, which fits the processor's first cache. `tables` is a
    tuple so that each order gets its own unrolled loop.
    """
    count, width, rows = len(tables), powers.shape[1], 0
    for table in tables:
        rows = max(rows, len(table))
    strips, out = _strips(count, rows), np.empty((len(starts) - 1, width), np.float32)
    for column in range(0, width, LANES):
        left = width - column
        for k in range(count):
            _cut_strip(tables[k], column, strips, k * rows)
        plain, linear = load_some(powers, column, left), load_some(powers, width + column, left)
        square = load_some(powers, 2 * width + column, left)
        has_powers = total(linear + square) > 0
        for run in range(len(out)):
            sums = other_sums = splat(np.float32(0))  # two, as each addition waits for the last
            for cell in range(starts[run], starts[run + 1]):
                product = _product(strips, rows, index, len(tables), cell)
                if len(weights):
                    product = product * splat(weights[np.uint64(cell)])
                if has_powers:
                    value = splat(values[np.uint64(cell)])
                    product = product * (plain + value * (linear + value * square))
                sums, other_sums = other_sums, sums + product
            store_some(out, run * width + column, left, sums + other_sums)
    return out


@kernel
def evaluate_runs(starts: Array, index: Array, weights: Array, tables: tuple[Array, ...]) -> Array:
    """For each cell, the product of its rows of `tables`, summed with its run's `weights`."""
    count, width, rows = len(tables), weights.shape[1], 0
    for table in tables:
        rows = max(rows, len(table))
    strips, out = _strips(count, rows), np.zeros(index.shape[1], np.float32)
    for column in range(0, width, LANES):
        for k in range(count):
            _cut_strip(tables[k], column, strips, k * rows)
        for run in range(len(weights)):
            own = load_some(weights, run * width + column, width - column)
            for cell in range(starts[run], starts[run + 1]):
                product = _product(strips, rows, index, len(tables), cell)
                out[np.uint64(cell)] += total(own * product)
    return out


@kernel
def moment_columns(means: Array, seconds: Array, precisions: Array) -> Array:
    """Per row: 1, and then its second moments, its means and 1, all times its precision."""
    split = 1 + seconds.shape[1]
    out = np.ones((len(means), split + means.shape[1] + 1), np.float32)
    for row in range(len(out)):
        out[row, -1] = precision = np.float32(precisions[row])
        first, second = out[row, 1:], out[row, split:]
        for column in range(seconds.shape[1]):
            first[column] = precision * seconds[row, column]
        for column in range(means.shape[1]):
            second[column] = precision * means[row, column]
    return out


@kernel
def split_gaps(raw: Array, centre: float, factor: float) -> tuple[Array, Array]:
    """Flat values, centred and scaled with 0 in the gaps, and their mask, in one read."""
    values, mask = np.empty(len(raw), np.float32), np.empty(len(raw), np.float32)
    for cell in range(len(raw)):
        is_known = raw[cell] == raw[cell]
        values[cell] = (raw[cell] - centre) * factor if is_known else 0
        mask[cell] = is_known
    return values, mask


@kernel
def fold_sides(partial: Array, before: Array, after: Array) -> Array:
    """Sum (before, rows, after, columns) over its first and third axes, against their tables."""
    out = np.zeros((partial.shape[1], partial.shape[3]), np.float32)
    for a in range(partial.shape[0]):
        for row in range(partial.shape[1]):
            for b in range(partial.shape[2]):
                for column in range(partial.shape[3]):
                    both = before[a, column] * after[b, column]
                    out[row, column] += partial[a, row, b, column] * both
    return out


@kernel
def pack_outer(rows: Array) -> Array:
    """Each row's outer product with itself, packed."""
    count, width = rows.shape
    out = np.empty((count, width * (width + 1) // 2), np.float32)
    for row in range(count):
        for i in range(width):
            target, source = out[row, i * (i + 1) // 2 :], rows[row]
            for j in range(i + 1):
                target[j] = source[i] * source[j]
    return out


@kernel
def factorise(packed: Array, ridges: Array, invert: bool) -> Array:
    """Per row, the packed Cholesky factor of the leading block of a packed matrix plus a
    diagonal; with `invert`, the packed inverse of that sum instead."""
    count, size = ridges.shape
    out = np.empty((count, size * (size + 1) // 2), packed.dtype)
    lower, inverse = np.zeros((size, size)), np.zeros((size, size))
    for row in range(count):
        for i in range(size):
            base = i * (i + 1) // 2
            for j in range(i + 1):
                rest = 0.0 + packed[row, base + j]
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                if j < i:
                    lower[i, j] = rest / lower[j, j]
                else:  # a pivot lost in float32's rounding would magnify it, so damp that column
                    pivot, entry = rest + ridges[row, i], packed[row, base + i] + ridges[row, i]
                    lower[i, i] = np.sqrt(pivot if pivot > 2e-6 * entry else entry + 1e-30)
                out[row, base + j] = lower[i, j]
        if not invert:
            continue
        for j in range(size):  # `inverse` is the transposed inverse of `lower`
            for i in range(j, size):
                rest = 1.0 if i == j else 0.0
                left, right = lower[i, j:i], inverse[j, j:i]
                for k in range(i - j):
                    rest -= left[k] * right[k]
                inverse[j, i] = rest / lower[i, i]
        for i in range(size):
            for j in range(i + 1):
                rest, left, right = 0.0, inverse[i, i:], inverse[j, i:]
                for k in range(size - i):
                    rest += left[k] * right[k]
                out[row, i * (i + 1) // 2 + j] = rest
    return out


@kernel
def substitute(factors: Array, targets: Array) -> Array:
    """Per row, solve L Lᵀ x = target, given the packed L."""
    out = targets.copy()
    for row in range(len(out)):
        x = out[row]
        for i in range(len(x)):
            line, rest = factors[row, i * (i + 1) // 2 :], 0.0
            for j in range(i):
                rest += line[j] * x[j]
            x[i] = (x[i] - rest) / line[i]
        for i in range(len(x) - 1, -1, -1):
            line = factors[row, i * (i + 1) // 2 :]
            x[i] = known = x[i] / line[i]
            for j in range(i):
                x[j] -= line[j] * known
    return out


@kernel
def _excess_pull(pulls: Array, curvatures: Array, size: float, price: float, is_max: bool) -> float:
    """Positive while an atom of this size would lower the objective by growing."""
    excess = 0.0
    for v in range(len(pulls)):
        if is_max:
            excess += max(abs(pulls[v]) - curvatures[v] * size, 0.0)
        elif pulls[v] != 0:
            excess += (pulls[v] / (curvatures[v] * size + price + 1e-300)) ** 2
    return excess - price if is_max else excess - 1


@kernel
def descend_weights(
    hessians: Array,
    slopes: Array,
    weights: Array,
    balls: Array,
    prices: Array,
    stiffness: Array,
    is_max: bool,
    sweeps: int,
) -> None:
    """Exact coordinate descent, an atom at a time, on a quadratic plus a price on atoms' sizes.

    `slopes` is minus the quadratic's gradient, and is kept so. Atom r pays the price of ball
    `balls[r]`, or none if that is -1. A ball's price rises by `stiffness` per unit of size that
    it gains, which is the penalty term of an augmented Lagrangian.
    """
    variables, atoms = weights.shape
    pulls, curvatures = np.empty(variables), np.empty(variables)
    for _ in range(sweeps):
        moved, scale = 0.0, 1e-300
        for r in range(atoms):
            old, low, high = 0.0, 0.0, 0.0
            for v in range(variables):
                curvatures[v] = hessians[v, r, r] + 1e-300
                pulls[v] = slopes[v, r] + hessians[v, r, r] * weights[v, r]
                high += abs(pulls[v]) / curvatures[v]
                weight = abs(weights[v, r])
                old = max(old, weight) if is_max else np.sqrt(old * old + weight * weight)
            size, price, ball = high, 0.0, balls[r]
            if ball >= 0:
                base = prices[ball] - stiffness[ball] * old
                if _excess_pull(pulls, curvatures, 0.0, max(base, 0.0), is_max) <= 0:
                    high = 0.0
                while high - low > 1e-9 * high:
                    size = (low + high) / 2
                    price = max(base + stiffness[ball] * size, 0.0)
                    if _excess_pull(pulls, curvatures, size, price, is_max) > 0:
                        low = size
                    else:
                        high = size
                size = high
                prices[ball] = base + stiffness[ball] * size
            for v in range(variables):
                if is_max or size == 0:
                    new = min(max(pulls[v] / curvatures[v], -size), size)
                else:
                    new = pulls[v] / (curvatures[v] + price / size)
                change, weights[v, r] = new - weights[v, r], new
                for other in range(atoms):
                    slopes[v, other] -= change * hessians[v, r, other]
                moved += curvatures[v] * change**2
                scale += curvatures[v] * new**2
        if moved < 1e-12 * scale:
            break


@kernel
def reach_back(observed: Array, far: int) -> Array:
    """Steps back along the middle of three axes to the last observed cell, or `far`."""
    out = np.empty(observed.shape, np.int32)
    for a in range(observed.shape[0]):
        for i in range(observed.shape[1]):
            for b in range(observed.shape[2]):
                steps = far if i == 0 else min(out[a, i - 1, b] + 1, far)
                out[a, i, b] = steps * (not observed[a, i, b])
    return out


@kernel
def depths(observed: Array, before: int, after: int, far: int) -> Array:
    """Steps along the middle of three axes to the nearest observed cell, given those at the places
    just before and after; at most `far`."""
    out, length = np.empty(observed.shape, np.int32), observed.shape[1]
    steps = np.empty(observed.shape[2], np.int32)
    for a in range(observed.shape[0]):
        steps[:] = before
        for i in range(length):
            for b in range(len(steps)):
                out[a, i, b] = steps[b] = min(steps[b] + 1, far) * (not observed[a, i, b])
        steps[:] = after
        for i in range(length - 1, -1, -1):
            for b in range(len(steps)):
                out[a, i, b] = steps[b] = min(steps[b] + 1, out[a, i, b])
    return out


@kernel
def join_dots(lines: Array, positions: Array) -> None:
    """Fill gaps along the middle of three axes with straight lines, level past the ends."""
    for a in range(lines.shape[0]):
        for b in range(lines.shape[2]):
            line, last = lines[a, :, b], -1
            for i in range(len(line)):
                if line[i] == line[i]:
                    start = i if last < 0 else last
                    slope = (line[i] - line[start]) / (positions[i] - positions[start] + 1e-300)
                    for gap in range(last + 1, i):
                        line[gap] = line[start] + slope * (positions[gap] - positions[start])
                    last = i
            for gap in range(last + 1, len(line)):
                line[gap] = line[last]


@kernel
def beside(lines: Array, cells: Array, least: Array, reach: int) -> tuple[Array, Array]:
    """For some flat cells of three axes, the median of up to three observed neighbours on each side
    along the middle one, and their second widest spread around it. Absent neighbours count as
    0 ± 2. A cell within its `least` of the next on both sides is spared the work."""
    values, (_, length, stride) = lines.reshape(-1), lines.shape
    medians, spreads, found = (
        values[cells],
        np.zeros(len(cells), np.float32),
        np.empty(6, np.float32),
    )
    for n, cell in enumerate(cells):
        row, count, sides = cell // stride % length, 0, 0
        for sign in (-1, 1):
            first = count
            for step in range(1, min(reach, row if sign < 0 else length - 1 - row) + 1):
                other = values[cell + sign * step * stride]
                if other == other:
                    found[count], count = other, count + 1
                    if count == first + 3:
                        break
            sides += count > first and abs(found[first] - medians[n]) <= least[n]
        if sides < 2:
            for pad in range(3 if count < 3 else 0):
                found[count], count = 2 * pad - 2, count + 1
            medians[n] = np.median(found[:count])
            spreads[n] = np.sort(np.abs(found[:count] - medians[n]))[-2]
    return medians, spreads


@kernel
def count_rises(values: Array) -> Array:
    """Along the middle of three axes. A line that ever falls gets -1."""
    counts = np.full((values.shape[0], 1, values.shape[2]), -1)
    for a in range(values.shape[0]):
        for b in range(values.shape[2]):
            last = -np.inf
            for value in values[a, :, b]:
                if value < last:
                    counts[a, 0, b] = -1
                    break
                if value > last:
                    last = value
                    counts[a, 0, b] += 1
    return counts

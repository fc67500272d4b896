"""How deep in a gap each cell lies, and straight lines across gaps."""

from math import prod

import numpy as np

from dcnn.core.cells import along
from dcnn.core.records import Array
from dcnn.kernels import compiled

FAR = 2**30  # no observed cell in that direction


def lines_of(array: Array, axis: int) -> Array:
    """With three axes, of which `axis` is the middle one. A view, if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(prod(array.shape[:axis]), array.shape[axis], -1)


def reach(observed: Array, axis: int) -> tuple[Array, Array]:
    """Steps back and steps forward along `axis` to an observed cell."""
    lines = lines_of(observed, axis)
    back = compiled.reach_back(lines, FAR)
    forward = compiled.reach_back(np.ascontiguousarray(lines[:, ::-1]), FAR)[:, ::-1]
    return back.reshape(observed.shape), forward.reshape(observed.shape)


def depth(observed: Array, axis: int, goes_on: tuple[bool, bool]) -> Array:
    """Steps along `axis` to the nearest observed cell, taking one to lie just beyond those ends
    at which the data go on."""
    lines = lines_of(observed, axis)
    first, last = (0 if own else FAR for own in goes_on)
    return compiled.depths(lines, first, last, FAR).reshape(observed.shape)


def usual_step(values: Array, axis: int) -> float:
    """How much standardised neighbours differ. Where there are few, it is taken to be about 1."""
    steps = np.abs(np.diff(values, axis=axis))
    return float((np.nansum(steps) + 10) / (np.count_nonzero(steps == steps) + 10))


def span(observed: Array, axis: int, positions: Array) -> Array:
    """The length of the gap that each cell is in, in usual steps: 1 for a single missing step."""
    back, forward = reach(observed, axis)
    rows = along(np.arange(len(positions)), axis, observed.ndim)
    edges = np.concatenate([[positions[0] - 1], positions, [positions[-1] + 1]])
    first, last = np.maximum(rows - back, -1), np.minimum(rows + forward, len(positions))
    return edges[last + 1] - edges[first + 1] - 1


def linear_fill(values: Array, axis: int, positions: Array, fallback: Array) -> Array:
    """Straight lines along `axis`, level past the ends, and `fallback` in empty fibres."""
    lines = lines_of(values, axis).copy()
    compiled.join_dots(lines, positions.astype(np.float64))
    filled = lines.reshape(values.shape)
    return np.where(np.isnan(filled), fallback, filled)

"""Boxes, and grids that cut an array into them."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from math import prod

from dcnn.core.records import record

Box = tuple[slice, ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def overlap(first: Box, second: Box) -> Box:
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second))


def relative(inner: Box, outer: Box) -> Box:
    """`inner`, counted from the corner of `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer))


def widen(box: Box, halo: Sequence[int], shape: Sequence[int]) -> Box:
    wide = tuple(slice(side.start - h, side.stop + h) for side, h in zip(box, halo))
    return overlap(wide, whole(shape))


def halve_to_fit(shape: Sequence[int], cells: int, eagerness: Sequence[float] = ()) -> list[int]:
    """Halve the longest side, weighted by `eagerness`, until a box holds at most `cells`."""
    step = list(shape)
    weights = eagerness or [1.0] * len(step)
    while prod(step) > cells:
        axis = max(range(len(step)), key=lambda k: (step[k] - 1) * weights[k])
        step[axis] = (step[axis] + 1) // 2
    return step


@record
class Grid:
    """Cuts along each axis, from 0 to its length."""

    edges: tuple[tuple[int, ...], ...]

    @classmethod
    def regular(cls, shape: Sequence[int], step: Sequence[int]) -> Grid:
        return cls(tuple((*range(0, n, s), n) for n, s in zip(shape, step)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(cuts[-1] for cuts in self.edges)

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(b - a for a, b in itertools.pairwise(cuts)) for cuts in self.edges)

    @property
    def step(self) -> tuple[int, ...]:
        return tuple(max(sizes) for sizes in self.chunks)

    def __len__(self) -> int:
        return prod(len(cuts) - 1 for cuts in self.edges)

    def box(self, index: Sequence[int]) -> Box:
        return tuple(slice(cuts[i], cuts[i + 1]) for cuts, i in zip(self.edges, index))

    def touching(self, box: Box) -> Iterator[tuple[int, ...]]:
        """The indices of the grid's boxes that overlap `box`, in C order."""
        spans = (
            range(bisect_right(cuts, side.start) - 1, bisect_left(cuts, side.stop))
            for cuts, side in zip(self.edges, box)
        )
        return itertools.product(*spans)

    def indices(self) -> Iterator[tuple[int, ...]]:
        return self.touching(whole(self.shape))

    def boxes(self) -> list[Box]:
        return [self.box(index) for index in self.indices()]

    def joined(self, most: int) -> Grid:
        """With up to `most` neighbouring boxes in each of its own, as near to cubes as may be."""
        counts = halve_to_fit([len(cuts) - 1 for cuts in self.edges], most, self.step)
        return Grid(tuple((*cuts[:-1:n], cuts[-1]) for cuts, n in zip(self.edges, counts)))

    def cut_by(self, other: Grid) -> Grid:
        return Grid(tuple(tuple(sorted({*a, *b})) for a, b in zip(self.edges, other.edges)))

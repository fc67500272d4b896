"""How a variable is cut up. It follows from the data alone, so resources never change a result."""

from dataclasses import dataclass
from math import prod

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.grid import Box, Grid, halve_to_fit, widen
from dcnn.core.problem import Variable
from dcnn.core.records import Array

LARGEST_BLOCK = 2**21  # cells: with its temporaries, a fraction of a 1 GB worker
LONG = 20_000  # rows from which their state, and not their cells, is what a dimension costs
_STUDY_TILE = 2**18
_SMALLEST_BLOCK = 2**17
_LISTED_BLOCK = 2**19
SHELVED_BLOCK, MOST_ROWS = 2**20, 2**16  # cells and rows of a block of a list on scratch
_FEWEST_BUNDLES, _LARGEST_BUNDLE = 48, 8  # the latter in blocks
SHORT = 256  # rows of an axis across which all pairs can be related
_HALO = 1 / 8  # of a tile's side


def dense_blocks(shape: tuple[int, ...]) -> Grid:
    cells = int(np.clip(prod(shape) / 3.5, _SMALLEST_BLOCK, LARGEST_BLOCK))
    return Grid.regular(shape, halve_to_fit(shape, cells))


def listed_blocks(cells: Cells) -> Grid:
    """Cuts along the first axis of a sorted list, with about as many cells between each two."""
    parts = max(-(-len(cells) // _LISTED_BLOCK), 1 + (len(cells) > _LISTED_BLOCK // 8))
    cuts = cells.index[0, np.arange(1, parts) * len(cells) // parts].tolist()
    first = tuple(sorted({0, *cuts, cells.shape[0]}))
    return Grid((first, *((0, n) for n in cells.shape[1:])))


def blocks_along(shape: tuple[int, ...], axis: int, counts: Array) -> Grid:
    """Cuts along one axis, whose rows have so many cells."""
    sizes = np.maximum(counts / SHELVED_BLOCK, 1 / MOST_ROWS)
    cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes).astype(int))) + 1
    return Grid(tuple((0, *cuts.tolist() * (k == axis), n) for k, n in enumerate(shape)))


def cut_axis(blocks: Grid) -> int | None:
    """The one along which a list is cut."""
    return next((axis for axis, cuts in enumerate(blocks.edges) if len(cuts) > 2), None)


def bundle_grid(blocks: Grid) -> Grid:
    return blocks.joined(int(np.clip(len(blocks) // _FEWEST_BUNDLES, 1, _LARGEST_BUNDLE)))


@dataclass(frozen=True)
class Tiling:
    """Tiles for the predictors that look at neighbours. A window is a tile with its halo."""

    grid: Grid
    halo: tuple[int, ...]

    @classmethod
    def for_output(cls, variable: Variable) -> Tiling:
        return cls._of(variable, LARGEST_BLOCK)

    @classmethod
    def for_study(cls, variable: Variable) -> Tiling:
        """Of a large variable, several small tiles say more than one large one."""
        return cls._of(variable, LARGEST_BLOCK if variable.size <= LARGEST_BLOCK else _STUDY_TILE)

    @classmethod
    def _of(cls, variable: Variable, cells: int) -> Tiling:
        # Short axes without order stay whole if they can: any two of their rows may correlate.
        ordered = [axis in variable.ordered_axes for axis in range(variable.order)]
        eagerness = [1 if o or n > SHORT else 1 / 16 for o, n in zip(ordered, variable.shape)]
        if variable.sites and variable.shape[variable.sites.axis] < LONG:
            eagerness[variable.sites.axis] = 1 / 256
        step = halve_to_fit(variable.shape, cells, eagerness)
        halo = tuple(max(int(_HALO * n), 1) * o for n, o in zip(step, ordered))
        return cls(Grid.regular(variable.shape, step), halo)

    def window(self, tile: Box) -> Box:
        return widen(tile, self.halo, self.grid.shape)


def whole_axes(variable: Variable) -> list[int]:
    """Those whose rows can all be related: uncut, and short also beside their fibres."""
    sides = [own(variable).grid.step for own in (Tiling.for_study, Tiling.for_output)]
    longest = min(SHORT, np.sqrt(variable.size / 4))
    return [
        k
        for k, n in enumerate(variable.shape)
        if 1 < n == sides[0][k] == sides[1][k] <= longest and k not in variable.map_axes
    ]

"""The ladder of nested subsets on which atoms are sought. Its last rung is all the cells."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.data.sources import Dense, Listed, Source

_PER_ROW = 150  # cells that show strong atoms, and settle a few dozen numbers a row
_FIRST_RUNG = (2**17, 2**22)  # cells: fewer save no time, and the driver holds them
MOST_LESSON = 2 * _FIRST_RUNG[1]  # cells
_STEP = 8  # from one rung to the next
_PER_ROOT = 100  # the oracle sees a tensor's atoms only among dozens of cells per root of its size
_SAVING = 3  # a listed cell costs about as much as three dense ones


@dataclass(frozen=True)
class Subset:
    """Some or all of a variable's cells."""

    variable: Variable
    source: Source
    counts: Array  # observed cells per block

    @classmethod
    def listing(cls, variable: Variable, cells: Cells) -> Subset:
        source = Listed(cells.sorted())
        cuts = np.searchsorted(source.cells.index[0], source.blocks.edges[0])
        return cls(variable, source, np.diff(cuts))

    @classmethod
    def of(cls, variable: Variable, cells: Cells) -> Subset:
        """As an array if that is not much larger than the list."""
        if variable.size > _SAVING * len(cells):
            return cls.listing(variable, cells)
        source = Dense(cells.dense())
        blocks = (source.array[box] for box in source.blocks.boxes())
        return cls(variable, source, np.array([np.count_nonzero(own == own) for own in blocks]))

    @property
    def observed(self) -> int:
        return int(self.counts.sum())

    @property
    def effort(self) -> float:
        """Of a pass, in listed cells."""
        dense = self.variable.size / _SAVING
        return self.observed if self.source.is_listed else min(self.observed, dense)

    def is_spared_by(self, cells: int) -> bool:
        """Whether a sample of so many cells is far cheaper, and still has some in every row."""
        return _SAVING * cells <= self.observed and _STEP * cells >= _PER_ROW * self._rows

    @property
    def _rows(self) -> int:
        return sum(self.variable.shape)


def rung_sizes(variable: Variable) -> tuple[int, int]:
    """The cells of the two rungs below the last."""
    first = int(np.clip(_PER_ROW * sum(variable.shape), *_FIRST_RUNG))
    second = min(_STEP * first, MOST_LESSON)
    return first, max(second, int(_PER_ROOT * sqrt(variable.size)))

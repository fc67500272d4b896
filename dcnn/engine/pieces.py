"""A staged array: raw files, cut so that neither its writers nor its readers waste a byte.

The source is read by its own chunks and the solvers read by blocks. Each file is the overlap of
one chunk with one block, so it has a single writer and is read whole.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
from fsspec import AbstractFileSystem

from dcnn.core.errors import RunError
from dcnn.core.grid import Box, Grid, extent, overlap, relative
from dcnn.core.records import Array
from dcnn.engine.files import Place

_ALL_GAPS = b"-"  # not an empty file, which is what a power cut can leave of any file


class StagingDamaged(RunError):
    """A staged file is lost or cut short. Staging again mends it."""


def damaged(file: str) -> StagingDamaged:
    return StagingDamaged(
        f"The staged file {file} is lost or damaged. "
        "The same command again stages the input anew, and resumes."
    )


@dataclass(frozen=True)
class PieceStore:
    fs: AbstractFileSystem
    path: str
    grid: Grid
    dtype: np.dtype

    def write(self, box: Box, values: Array) -> None:
        """Store a box whose sides lie on the grid."""
        for index in self.grid.touching(box):
            piece = values[relative(self.grid.box(index), box)]
            is_empty = np.isnan(piece).all()
            content = _ALL_GAPS if is_empty else piece.astype(self.dtype, copy=False).tobytes()
            self.fs.pipe_file(self._file(index), content)
            Place(self.fs, self._file(index)).sync()  # a checkpoint is about to vouch for it

    def read(self, box: Box) -> Array:
        first, *others = indices = list(self.grid.touching(box))
        if not others and self.grid.box(first) == box:
            return self._piece(first, box)
        out = np.empty(extent(box), self.dtype)
        for index in indices:
            place = self.grid.box(index)
            common = overlap(box, place)
            out[relative(common, box)] = self._piece(index, place)[relative(common, place)]
        return out

    def _piece(self, index: tuple[int, ...], place: Box) -> Array:
        try:
            content = self.fs.cat_file(self._file(index))
        except FileNotFoundError:
            content = b""
        if content == _ALL_GAPS:
            return np.broadcast_to(self.dtype.type(np.nan), extent(place))
        if len(content) != prod(extent(place)) * self.dtype.itemsize:
            raise damaged(self._file(index))
        return np.frombuffer(content, self.dtype).reshape(extent(place))

    def _file(self, index: tuple[int, ...]) -> str:
        return f"{self.path}/{'.'.join(map(str, index))}"

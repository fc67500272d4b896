"""Staged lists of cells: raw files of sections, each of which can be read on its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dcnn.core.cells import Cells
from dcnn.engine.files import Place
from dcnn.engine.pieces import damaged


@dataclass(frozen=True)
class Shelves:
    """A file starts with the places at which its sections start, and the end of the last."""

    folder: Place
    shape: tuple[int, ...]

    @staticmethod
    def cell_type(order: int) -> np.dtype:
        return np.dtype([("index", np.int32, order), ("value", np.float64)])

    def write(self, name: str, cells: Cells, ends: Sequence[int]) -> None:
        """`ends` says where each section ends among the cells."""
        records = np.empty(len(cells), self.cell_type(len(self.shape)))
        records["index"], records["value"] = cells.index.T, cells.values
        places = 8 * (len(ends) + 1) + records.itemsize * np.array([0, *ends], np.int64)
        (self.folder / name).write(places.tobytes() + records.tobytes())

    def read(self, name: str, section: int = 0) -> Cells:
        ends = np.frombuffer(self._bytes(name, 8 * section, 8 * section + 16), np.int64).tolist()
        records = np.frombuffer(self._bytes(name, *ends), self.cell_type(len(self.shape)))
        return Cells(records["index"].T.copy(), records["value"].copy(), self.shape)

    def _bytes(self, name: str, start: int, stop: int) -> bytes:
        file = self.folder / name
        try:
            content = file.fs.cat_file(file.path, start, stop) if stop > start else b""
        except FileNotFoundError:
            content = b""
        if len(content) != stop - start:
            raise damaged(file.path)
        return content

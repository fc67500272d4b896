"""A table's cells as they were saved, a batch of rows at a time."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import fsspec
import pandas as pd
import pyarrow as pa

from dcnn.core.errors import InputError
from dcnn.engine.files import Place
from dcnn.io import formats
from dcnn.io.groups import folded

BATCH_CELLS = 2**20
PART_BYTES = 2**25  # of a large table, that one task reads
ROW, ROW_NUMBER, TIME = "row", "row_number", "time"  # the names of an index that has none

Records = tuple[tuple[Any, ...], ...]
Batches = Callable[[], Iterator[pd.DataFrame]]


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    decimal: str = "."
    newline: str = "\n"
    encoding: str = "utf-8"
    preamble: str = ""  # all that stands before the header


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str  # for messages
    columns: tuple[str, ...]
    # Columns go by position, as names may be blank. Rows go by the number that a person sees.
    batches: Batches
    path: str | None = None
    dialect: Dialect | None = None  # of a text file, all of whose cells are text
    index: tuple[str, ...] = ()  # the columns that identify a row, if none are asked for
    is_guessed: bool = False  # that index
    frame: pd.DataFrame | None = None  # the DataFrame that it is
    schema: pa.Schema | None = None  # of a Parquet file
    title: str | None = None  # of a workbook's sheet
    above: Records = ()  # a workbook's rows above the header
    units: Records = ()  # the rows between the header and the data
    size: int = 0  # of a file: about the bytes of its cells
    parts: Callable[[], list[Batches]] | None = None  # if they can be read side by side

    def in_parts(self) -> list[Sheet]:
        assert self.parts is not None
        return [replace(self, batches=own, parts=None) for own in self.parts()]

    def of_batches(self, batches: list[pd.DataFrame]) -> Sheet:
        return replace(self, batches=batches.__iter__, parts=None)

    @property
    def decimal(self) -> str:
        return self.dialect.decimal if self.dialect else "."

    @property
    def has_row_numbers(self) -> bool:
        """Whether its own index only counts its rows, as the one does that pandas gives."""
        if self.frame is None:
            return self.index in ((ROW,), (ROW_NUMBER,)) and self.place(self.index[0]) is None
        index = self.frame.index
        return self.index == (ROW,) and index.name is None and index.dtype.kind in "iu"

    @property
    def is_tensor(self) -> bool:
        return formats.suffix(self.name) == ".tns"

    def place(self, name: str) -> int | None:
        """Where a column is. An exact spelling wins: Co is cobalt, and CO is not."""
        for spell in (str.strip, folded):
            if spell(name) in (names := [spell(column) for column in self.columns]):
                return names.index(spell(name))
        return 0 if name in (ROW, TIME) and name in self.index and not names[0] else None

    def where(self, row: int) -> str:
        return f"{self.name}, {'line' if self.dialect else 'row'} {row}"


def of_frame(name: str, frame: pd.DataFrame, index: tuple[str, ...]) -> Sheet:
    """The frame's own index comes last among the columns, if it is needed."""
    unnamed = TIME if isinstance(frame.index, pd.DatetimeIndex) else ROW
    names = [str(level or f"{unnamed}{k or ''}") for k, level in enumerate(frame.index.names)]
    columns = [str(column) for column in frame.columns]
    used = [k for k, n in enumerate(names) if n not in columns and (not index or n in index)]
    flat, own = frame.set_axis(range(len(columns)), axis=1), tuple(names[k] for k in used)
    flat = flat.reset_index(drop=True)
    for level in used:
        flat[flat.shape[1]] = frame.index.get_level_values(level)
    implied = tuple(name for name in names if name in (*columns, *own))
    return Sheet(name, (*columns, *own), lambda: iter([flat]), index=implied, frame=frame)


def as_batch(columns: list[Any], rows: Any) -> pd.DataFrame:
    """Of Arrow arrays, without a copy."""
    arrays = map(pd.arrays.ArrowExtensionArray, columns)
    return pd.DataFrame(dict(enumerate(arrays)), pd.Index(rows), copy=False)


def as_text(cells: pd.Series | pd.Index) -> pa.Array:
    """With "" in the blanks."""
    own = getattr(cells.dtype, "pyarrow_dtype", None)
    if own != pa.string() and cells.dtype.kind not in "iu":
        is_bytes = own is not None and (pa.types.is_nested(own) or "binary" in str(own))
        cells = cells.astype(object).map(str, "ignore") if is_bytes else cells
        cells = cells.astype("string[pyarrow]")
    text = pa.array(cells)
    text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    return text.cast(pa.string()).fill_null("")


def may_hold(cells: pa.Array, *marks: bytes) -> bool:
    """A quick look at all of a column's bytes. If it says no, no cell has any of the marks."""
    content = b"" if (buffer := cells.buffers()[2]) is None else buffer.to_pybytes()
    return any(mark in content for mark in marks)


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{path} mixes encodings ({error}). Save it as CSV (UTF-8).") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} ({error}). Is it whole, and a table?") from None


@contextmanager
def opened(path: str, mode: str = "rb", **text: Any) -> Iterator[Any]:
    compression = "gzip" if path.lower().endswith(".gz") else None
    place = Place.of(path)
    with (
        explained(path),
        fsspec.core.OpenFile(place.fs, place.path, mode, compression, **text) as file,
    ):
        yield file

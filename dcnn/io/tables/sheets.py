"""A table's cells as they were saved, a batch of rows at a time."""

import csv
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dcnn.core.errors import InputError
from dcnn.io import formats, stores
from dcnn.io.groups import folded
from dcnn.io.tables.numbers import decimal_mark

BATCH_CELLS = 2**20
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # lines
_HEAD_CHARACTERS = 2**20

Rows = Iterator[tuple[int, list[str]]]  # each with the number of its line


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    decimal: str = "."
    newline: str = "\n"
    preamble: str = ""  # all that stands before the header


@dataclass(frozen=True)
class Sheet:
    name: str  # for messages
    columns: tuple[str, ...]
    # Columns go by position, as names may be blank. Rows go by the number that a person sees.
    batches: Callable[[], Iterator[pd.DataFrame]]
    path: str | None = None
    dialect: Dialect | None = None  # of a text file, all of whose cells are text
    index: tuple[str, ...] = ()  # the columns that the format itself says identify a row
    frame: pd.DataFrame | None = None  # the DataFrame that it is

    @property
    def decimal(self) -> str:
        return self.dialect.decimal if self.dialect else "."

    @property
    def has_row_numbers(self) -> bool:
        """Whether its own index is the one that pandas gives by default, or what is left of it."""
        index = None if self.frame is None else self.frame.index
        return index is not None and index.name is None and index.dtype.kind in "iu"

    @property
    def is_tensor(self) -> bool:
        return formats.suffix(self.name) == ".tns"

    def place(self, name: str) -> int | None:
        """Where a column is. An exact spelling wins: Co is cobalt, and CO is not."""
        for spell in (str.strip, folded):
            if spell(name) in (names := [spell(column) for column in self.columns]):
                return names.index(spell(name))
        return None

    def where(self, row: int) -> str:
        return f"{self.name}, {'line' if self.dialect else 'row'} {row}"


def open_sheet(name: str, item: Any, index: Sequence[str], decimal: str | None = None) -> Sheet:
    if not isinstance(item, str):
        sheet = _of_frame(name, pd.DataFrame(item), index)
    elif formats.suffix(item) in formats.PARQUET:
        sheet = _of_parquet(item)
    elif formats.suffix(item) == ".tns":
        sheet = _of_tensor(item, index)
    else:
        sheet = _of_text(item, index, decimal)
    names = pd.Index([column.strip() for column in sheet.columns if column.strip()])
    if not names.is_unique:
        raise InputError(f"{name} has two columns {names[names.duplicated()][0]!r}. Rename one.")
    return sheet


def _of_frame(name: str, frame: pd.DataFrame, index: Sequence[str]) -> Sheet:
    """The frame's own index comes last among the columns, if it is needed."""
    unnamed = "time" if isinstance(frame.index, pd.DatetimeIndex) else "row"
    names = [str(level or f"{unnamed}{k or ''}") for k, level in enumerate(frame.index.names)]
    columns = [str(column) for column in frame.columns]
    used = [k for k, n in enumerate(names) if n not in columns and (not index or n in index)]
    flat, own = frame.set_axis(range(len(columns)), axis=1), tuple(names[k] for k in used)
    flat = flat.reset_index(drop=True)
    for level in used:
        flat[flat.shape[1]] = frame.index.get_level_values(level)
    implied = tuple(name for name in names if name in (*columns, *own))
    return Sheet(name, (*columns, *own), lambda: iter([flat]), index=implied, frame=frame)


@contextmanager
def _opened(path: str, mode: str = "rt") -> Iterator[Any]:
    text = {"encoding": "utf-8", "newline": ""} if mode == "rt" else {}
    compression = "gzip" if path.lower().endswith(".gz") else None
    fs, location = fsspec.url_to_fs(path)
    try:
        with fsspec.core.OpenFile(fs, location, mode, compression, **text) as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV (UTF-8).") from None
    except (OSError, EOFError, csv.Error, zlib.error, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} ({error}). Is it whole, and a table?") from None


def _of_parquet(path: str) -> Sheet:
    with _opened(path, "rb") as file:
        schema = pq.read_schema(file)

    def batches() -> Iterator[pd.DataFrame]:
        with _opened(path, "rb") as file:
            start = 1
            for batch in pq.ParquetFile(file).iter_batches(BATCH_CELLS // len(schema) + 1):
                frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                frame.index = pd.RangeIndex(start, start := start + len(frame))
                yield frame.set_axis(range(len(schema)), axis=1)

    stored = (schema.pandas_metadata or {}).get("index_columns", ())
    index = tuple(name for name in stored if isinstance(name, str))
    return Sheet(path, tuple(schema.names), batches, stores.absolute(path), index=index)


def _of_tensor(path: str, index: Sequence[str]) -> Sheet:
    """FROSTT's format: per line, positions from 1 and then a value; # starts a comment."""

    def rows() -> Rows:
        with _opened(path) as file:
            for number, line in enumerate(file, 1):
                if fields := line.partition("#")[0].split():
                    yield number, fields

    order = len(next(rows(), (0, []))[1]) - 1
    if order < 1:
        raise InputError(f"{path} lists no cell. Each line needs positions and then a value.")
    modes = tuple(index) if len(index) == order else tuple(f"mode{k + 1}" for k in range(order))
    batches = _batcher(path, rows, order + 1)
    return Sheet(path, (*modes, "value"), batches, stores.absolute(path), Dialect(" "), modes)


def _of_text(path: str, index: Sequence[str], decimal: str | None) -> Sheet:
    with _opened(path) as file:
        head = file.readlines(_HEAD_CHARACTERS)
    mark = "\ufeff" if head and head[0].startswith("\ufeff") else ""
    head[:1] = [line.removeprefix(mark) for line in head[:1]]
    start, separator = _find_header(path, head, index)
    # A space after each separator is layout, and would hide the quote that opens a field.
    form: dict[str, Any] = {"delimiter": separator}
    form["skipinitialspace"] = f"{separator} " in head[start]
    columns, *sample = csv.reader(head[start:], **form)

    def rows() -> Rows:
        with _opened(path) as file:
            reader = csv.reader(islice(file, start, None), **form)
            for fields in islice(reader, 1, None):
                if any(map(str.strip, fields)):
                    yield start + reader.line_num, fields

    decimal = decimal or decimal_mark([cell for row in sample for cell in row], separator)
    newline = head[start][len(head[start].rstrip("\r\n")) :] or "\n"
    dialect = Dialect(separator, decimal, newline, mark + "".join(head[:start]))
    batches = _batcher(path, rows, len(columns))
    return Sheet(path, tuple(columns), batches, stores.absolute(path), dialect)


def _find_header(path: str, head: list[str], index: Sequence[str]) -> tuple[int, str]:
    """The line and the separator that show the most of the index columns."""
    wanted, scores = set(map(folded, index)), {}
    for number, line in enumerate(head[:_HEADER_WITHIN]):
        for separator in _SEPARATORS:
            reader = csv.reader(io.StringIO(line[:100_000]), delimiter=separator)
            names = [folded(name).strip('"') for name in next(reader, []) if name.strip()]
            scores[number, separator] = (len(wanted.intersection(names)), len(names))
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or not any(map(str.strip, head)):
        raise InputError(f"{path} is empty. Export the table again.")
    if not scores[best][0]:
        widest = head[best[0]].strip()[:300]
        lack = f"has none of the columns {', '.join(index)}" if index else "is a table"
        raise InputError(
            f"{path} {lack}. Name the columns that identify a row with --index COLUMN,... "
            f"Its header seems to be: {widest}"
        )
    return best


def _batcher(
    path: str, rows: Callable[[], Rows], width: int
) -> Callable[[], Iterator[pd.DataFrame]]:
    def batches() -> Iterator[pd.DataFrame]:
        remaining = rows()
        while batch := list(islice(remaining, BATCH_CELLS // width + 1)):
            numbers, cells = zip(*batch)
            for number, fields in batch:
                if len(fields) != width and (
                    len(fields) < width or "".join(fields[width:]).strip()
                ):
                    raise InputError(
                        f"{path}, line {number} has {len(fields)} fields where {width} belong. "
                        "Complete or delete the line, or quote the text that holds a separator."
                    )
            columns = (pd.array(own, "string[pyarrow]") for own in islice(zip(*cells), width))
            yield pd.DataFrame(dict(enumerate(columns)), pd.Index(numbers))

    return batches

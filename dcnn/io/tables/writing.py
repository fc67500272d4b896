"""Write batches of rows as CSV, TSV, Parquet, a workbook or a FROSTT tensor."""

import gzip
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from math import prod
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from dcnn.engine.files import Place
from dcnn.io import formats, placing
from dcnn.io.arrays.packing import unpacked
from dcnn.io.labelling import suffixes_of
from dcnn.io.tables import filling
from dcnn.io.tables.parquet import join_parquet, write_parquet
from dcnn.io.tables.sheets import BATCH_CELLS, Dialect, Records, Sheet, as_text, may_hold
from dcnn.io.tables.table import Table

_FORMULA = r"^([=@\t\r]|[-+][^\d.,]|[-+].*[(|!])"


def write_table(table: Table, dataset: xr.Dataset, path: str) -> None:
    table = table.whole()
    fills, sheet = filling.fills_of(table, dataset), table.sheet
    write_rows(
        filling.header(table, fills), _filled(table, fills, formats.suffix(path)), path, sheet
    )


def _filled(table: Table, fills: dict[str, filling.Fills], suffix: str) -> Iterator[pd.DataFrame]:
    is_text = table.sheet.dialect is not None and suffix in (*formats.TEXT, ".tns")
    return filling.filled_batches(table, fills, is_text)


def as_part(table: Table, fills: dict[str, filling.Fills], suffix: str) -> bytes:
    """Some rows of an output, for `join_parts`."""
    batches, file = _filled(table, fills, suffix), io.BytesIO()
    if suffix in formats.PARQUET:
        write_parquet(filling.header(table, fills), batches, file, table.sheet.schema)
    else:
        file.writelines(text.encode() for text in _texts(batches, table.sheet, suffix))
    return file.getvalue()


def join_parts(header: list[str], parts: Sequence[Place], path: str, like: Sheet) -> None:
    with placing.replacing(path) as draft:
        if formats.suffix(path) in formats.PARQUET:
            return join_parquet(parts, draft)
        with _text_file(header, draft, like) as file:
            file.writelines(part.fs.cat_file(part.path).decode() for part in parts)


def write_frame(frame: pd.DataFrame, path: str) -> None:
    columns = [own.astype("string") if own.dtype.kind == "O" else own for _, own in frame.items()]
    write_rows(list(map(str, frame)), [pd.DataFrame(dict(enumerate(columns)))], path)


def write_long(dataset: xr.Dataset, names: Sequence[str], path: str) -> None:
    """Arrays with the same dimensions as a table with a row per cell."""
    dims = list(dataset[names[0]].dims)
    columns = [name + suffix for name in names for suffix in ("", *suffixes_of(dataset[name]))]

    def batches() -> Iterator[pd.DataFrame]:
        for index, values in _cells(dataset[columns].transpose(*dims)):
            labels = [dataset.get_index(dim)[row] for dim, row in zip(dims, index)]
            labels = [own.astype(str) if own.dtype.kind == "O" else own for own in labels]
            yield pd.DataFrame(dict(enumerate([*labels, *values])))

    write_rows([*map(str, dims), *columns], batches(), path)


def _cells(dataset: xr.Dataset) -> Iterator[tuple[Any, list[Any]]]:
    dataset = dataset.assign({name: unpacked(array.variable) for name, array in dataset.items()})
    first = next(iter(dataset.values()))
    if hasattr(first.data, "nnz"):
        yield first.data.coords, [array.data.data for array in dataset.values()]
        return
    step = max(BATCH_CELLS // prod(first.shape[1:]), 1)
    for start in range(0, first.shape[0], step):
        part = dataset.isel({first.dims[0]: slice(start, start + step)}).compute()
        index = np.indices(part[first.name].shape).reshape(first.ndim, -1)
        index[0] += start
        yield index, [array.values.ravel() for array in part.values()]


def write_rows(
    header: list[str], batches: Iterable[pd.DataFrame], path: str, like: Sheet | None = None
) -> None:
    """In the format of the path's suffix, and as far as that allows, in the manner of `like`."""
    suffix = formats.suffix(path)
    with placing.replacing(path) as draft:
        if suffix in formats.PARQUET:
            return write_parquet(header, batches, draft, like and like.schema)
        if suffix in formats.WORKBOOKS:
            from dcnn.io.tables.workbooks import write_workbook  # openpyxl is slow to import

            top = (*(like.above if like else ()), *_headings(header, like))
            return write_workbook(top, batches, draft, (like and like.title) or "filled")
        with _text_file(header, draft, like) as file:
            file.writelines(_texts(batches, like, suffix))


@contextmanager
def _text_file(header: list[str], path: str, like: Sheet | None) -> Iterator[TextIO]:
    """With all that stands above the rows."""
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    suffix = formats.suffix(path)
    with opener(path, "wt", encoding=_dialect(like, suffix).encoding, newline="") as file:
        if suffix != ".tns":
            write_text(header, [], file, like, suffix)
        yield file


def _headings(header: list[str], like: Sheet | None) -> Records:
    """The header and the rows of units, where an error bar has those of its column."""
    if like is None:
        return (tuple(header),)
    width = len(like.columns)
    owners = [like.place(re.sub(r"_(std|q\d+)$", "", name)) for name in header[width:]]
    rows = [(*row, *[None] * width)[:width] for row in like.units]
    return tuple(header), *(
        (*row, *(None if k is None else row[k] for k in owners)) for row in rows
    )


def write_text(
    header: list[str],
    batches: Iterable[pd.DataFrame],
    file: TextIO,
    like: Sheet | None,
    suffix: str,
) -> None:
    file.write(_dialect(like, suffix).preamble)
    file.writelines(
        _texts(chain([pd.DataFrame(_headings(header, like), dtype=object)], batches), like, suffix)
    )


def _texts(batches: Iterable[pd.DataFrame], like: Sheet | None, suffix: str) -> Iterator[str]:
    if suffix == ".tns" and like is not None:
        return (_lines(batch.iloc[:, : len(like.columns)], Dialect(" ")) for batch in batches)
    is_foreign = like is None or like.dialect is None  # a text file's own cells stay as they were
    return (_lines(batch, _dialect(like, suffix), is_foreign) for batch in batches)


def _dialect(like: Sheet | None, suffix: str) -> Dialect:
    own = like.dialect if like and like.dialect and not like.is_tensor else Dialect()
    if like and like.dialect and formats.suffix(like.name) == suffix:
        return own
    usual = "\t" if suffix in (".tsv", ".tab") else ";" if own.decimal == "," else ","
    return replace(own, separator=usual, encoding="utf-8", preamble="")


def _lines(batch: pd.DataFrame, dialect: Dialect, is_foreign: bool = False) -> str:
    """Arrow's own writer would quote all text, or none."""
    columns = []
    for _, cells in batch.items():
        text = as_text(cells)
        # A spreadsheet would run text such as =A1 as a formula, unless it starts with a quote.
        if is_foreign and cells.dtype.kind in "OU":
            text = pc.replace_substring_regex(text, _FORMULA, r"'\1")
        columns.append(_quoted(text, dialect.separator))
    lines = pc.binary_join_element_wise(*columns, dialect.separator)
    whole = pa.ListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(whole, dialect.newline)[0].as_py() + dialect.newline * bool(len(lines))


def _quoted(text: pa.Array, separator: str) -> pa.Array:
    if not may_hold(text, b'"', b"\n", b"\r", separator.encode()):
        return text
    is_special = pc.match_substring_regex(text, rf'["\r\n\x{ord(separator):02x}]')
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(is_special, quoted, text)

"""Write batches of rows as CSV, TSV, Parquet or a FROSTT tensor."""

import csv
import gzip
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from math import prod
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from dcnn.io import formats, placing
from dcnn.io.describing import SUFFIXES
from dcnn.io.tables import filling
from dcnn.io.tables.sheets import BATCH_CELLS, Dialect, Sheet
from dcnn.io.tables.table import Table

_FORMULA = r"^([=@\t\r]|[-+][^\d.,]|[-+].*[(|!])"


def write_table(table: Table, dataset: xr.Dataset, path: str) -> None:
    fills, sheet = filling.fills_of(table, dataset), table.sheet
    as_text = sheet.dialect is not None and formats.suffix(path) not in formats.PARQUET
    batches = filling.filled_batches(table, fills, as_text)
    write_rows(filling.header(table, fills), batches, path, sheet)


def write_frame(frame: pd.DataFrame, path: str) -> None:
    columns = [own.astype("string") if own.dtype.kind == "O" else own for _, own in frame.items()]
    write_rows(list(map(str, frame)), [pd.DataFrame(dict(enumerate(columns)))], path)


def write_long(dataset: xr.Dataset, names: Sequence[str], path: str) -> None:
    """Arrays with the same dimensions as a table with a row per cell."""
    dims = list(dataset[names[0]].dims)
    columns = [name + suffix for name in names for suffix in ("", *SUFFIXES)]

    def batches() -> Iterator[pd.DataFrame]:
        for index, values in _cells(dataset[columns].transpose(*dims)):
            labels = [dataset.get_index(dim)[row] for dim, row in zip(dims, index)]
            labels = [own.astype(str) if own.dtype.kind == "O" else own for own in labels]
            yield pd.DataFrame(dict(enumerate([*labels, *values])))

    write_rows([*map(str, dims), *columns], batches(), path)


def _cells(dataset: xr.Dataset) -> Iterator[tuple[Any, list[Any]]]:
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
    with placing.replacing(path) as draft:
        if formats.suffix(path) in formats.PARQUET:
            return _write_parquet(header, batches, draft)
        opener: Any = gzip.open if path.lower().endswith(".gz") else open
        with opener(draft, "wt", encoding="utf-8", newline="") as file:
            if formats.suffix(path) == ".tns" and like is not None:
                for batch in batches:
                    batch.iloc[:, : len(like.columns)].to_csv(file, sep=" ", **_BARE)
            else:
                write_text(header, batches, file, like, formats.suffix(path))


_BARE: dict[str, Any] = {"header": False, "index": False}


def write_text(
    header: list[str],
    batches: Iterable[pd.DataFrame],
    file: TextIO,
    like: Sheet | None,
    suffix: str,
) -> None:
    dialect = _dialect(like, suffix)
    if like is None or like.dialect is None:  # a text file's own cells stay as they were
        header, batches = _defused(pd.Series(header)).tolist(), map(_defused_batch, batches)
    file.write(dialect.preamble)
    csv.writer(file, delimiter=dialect.separator, lineterminator=dialect.newline).writerow(header)
    for batch in batches:
        batch.to_csv(file, sep=dialect.separator, lineterminator=dialect.newline, **_BARE)


def _dialect(like: Sheet | None, suffix: str) -> Dialect:
    own = like.dialect if like and like.dialect and not like.is_tensor else Dialect()
    if like and like.dialect and formats.suffix(like.name) == suffix:
        return own
    usual = "\t" if suffix in (".tsv", ".tab") else ";" if own.decimal == "," else ","
    return replace(own, separator=usual, preamble="")


def _defused(texts: pd.Series) -> pd.Series:
    """A spreadsheet would run text such as =A1 as a formula, unless it starts with a quote."""
    return texts.astype("string").str.replace(_FORMULA, r"'\1", regex=True)


def _defused_batch(batch: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({k: _defused(v) if v.dtype.kind in "OU" else v for k, v in batch.items()})


def _write_parquet(header: list[str], batches: Iterable[pd.DataFrame], path: str) -> None:
    tables = (
        pa.Table.from_arrays([pa.array(cells) for _, cells in batch.items()], header)
        for batch in batches
    )
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))

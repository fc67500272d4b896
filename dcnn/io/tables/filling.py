"""The table again, batch by batch, with its blanks filled and error bars and flags added."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from dcnn.core.records import Array
from dcnn.ensemble.filling import Flag
from dcnn.io.axes import snapped
from dcnn.io.describing import SUFFIXES
from dcnn.io.labelling import suffixes_of
from dcnn.io.tables.rows import distinct_rows
from dcnn.io.tables.sheets import as_text
from dcnn.io.tables.table import Table


class Fills(NamedTuple):
    """What goes into the blanks of one column."""

    rows: Array  # rising
    values: Array
    std: Array
    flags: Array
    quantiles: dict[str, Array]  # by suffix
    has_any: bool  # also where these are the fills of one part of it


def fills_of(table: Table, dataset: xr.Dataset) -> dict[str, Fills]:
    """By column, from the filled arrays."""
    indexes, fills = dataset.indexes, dict[str, Fills]()
    places = np.array(
        [
            indexes[dim]
            .get_indexer(snapped(axis.labels, indexes[dim]))
            .astype(np.int32)[axis.codes]
            for dim, axis in table.axes.items()
        ]
    )
    for group in (group for group in table.groups if group.name + SUFFIXES[0] in dataset):
        columns = [name for name in table.filled_columns if name in group.columns]
        rows = [np.flatnonzero(np.isnan(table.values[name])) for name in columns]
        if not columns:
            continue
        index = places[:, np.concatenate(rows)]
        counts = [len(own) for own in rows]
        if group.dim:
            index = np.vstack([index, np.repeat(list(map(group.columns.index, columns)), counts)])
        suffixes = ("", *suffixes_of(dataset[group.name]))
        arrays = dataset[[group.name + suffix for suffix in suffixes]].compute()
        found = _at([array.data for array in arrays.values()], index)
        parts = (np.split(part, np.cumsum(counts)[:-1]) for part in found)
        for name, own, values, std, flags, *more in zip(columns, rows, *parts):
            flags = np.maximum(flags, Flag.FILLED.value)  # it may be observed in a repeated row
            quantiles = dict(zip(suffixes[-len(more) :], more))
            fills[name] = Fills(own, values, std, flags, quantiles, len(own) > 0)
    return {name: fills[name] for name in table.filled_columns if name in fills}


def _at(arrays: list[Any], index: Array) -> list[Array]:
    if isinstance(arrays[0], np.ndarray):
        return [array[*index] for array in arrays]
    # The wanted cells are among the listed ones, which are distinct and in order.
    places = distinct_rows(np.hstack([arrays[0].coords, index]))[1][arrays[0].nnz :]
    return [array.data[places] for array in arrays]


def header(table: Table, fills: dict[str, Fills]) -> list[str]:
    added = (name + end for name, own in fills.items() for end in (*SUFFIXES, *own.quantiles))
    return [*table.sheet.columns, *added]


def filled_batches(table: Table, fills: dict[str, Fills], is_text: bool) -> Iterator[pd.DataFrame]:
    """With columns by position, as in `header`. As text, observed cells keep their spelling."""
    sheet = table.sheet
    for rows, batch in _with_added_rows(table):
        columns, extras = dict(batch.items()), []
        for name, own in fills.items():
            place, values = sheet.place(name), table.values[name][rows]
            is_blank = np.isnan(values)
            found = np.searchsorted(own.rows, rows[is_blank])
            std, flags = np.zeros(len(rows)), np.zeros(len(rows), np.int8)
            values[is_blank], std[is_blank], flags[is_blank] = (part[found] for part in own[1:4])
            is_new = is_blank & ~np.isnan(values)
            quantiles = [values.copy() for _ in own.quantiles]
            for column, part in zip(quantiles, own.quantiles.values()):
                column[is_blank] = part[found]
            if is_text:
                parts = (std, values, *quantiles)
                spelt = [spell(part[is_new], std[is_new], sheet.decimal) for part in parts]
                olds = chain(
                    [pc.if_else(pa.array(is_blank), "", "0")], repeat(as_text(batch[place]))
                )
                std, columns[place], *quantiles = map(_with, olds, repeat(is_new), spelt)
            elif sheet.dialect or own.has_any:
                columns[place] = _in_type(batch[place], values, is_new, own)
            extras += [std, flags, *quantiles]
        yield pd.DataFrame(dict(enumerate([*columns.values(), *extras])), batch.index)


def _with(cells: pa.Array, is_new: Array, new: pa.Array) -> Any:
    return pd.arrays.ArrowExtensionArray(pc.replace_with_mask(cells, pa.array(is_new), new))


def _in_type(cells: pd.Series, values: Array, is_new: Array, fills: Fills) -> Any:
    """As floats, but decimals stay exact."""
    kind = getattr(cells.dtype, "pyarrow_dtype", None)
    if not (kind and pa.types.is_decimal(kind)):
        is_single = cells.dtype.kind == "f" and cells.dtype.itemsize <= 4
        return values.astype(np.float32) if is_single else values
    # Rounding may carry, so a fill needs a digit more than it seems to.
    digits = len(f"{np.nanmax(np.abs(fills.values), initial=0) + 1:.0f}") + kind.scale
    if digits > kind.precision:
        kind = (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, kind.scale)
    old = pa.chunked_array(pa.array(cells)).combine_chunks().cast(kind)
    return _with(old, is_new, pa.array(values[is_new]).cast(kind))


def spell(values: Array, std: Array, decimal: str) -> pa.Array:
    """With digits to spare beyond what the error bar leaves certain."""
    values = values.astype(np.float64)
    sizes = np.where(values == 0, 1, np.abs(values))
    certain = np.log10(sizes / (std + 1e-15 * sizes))
    digits = np.clip(np.nan_to_num(certain) + 5, 6, 15).astype(int)
    places = np.clip(digits - 1 - np.floor(np.log10(np.nan_to_num(sizes, nan=1))), -300, 300)
    up, down = 10.0 ** places.clip(0), 10.0 ** (-places).clip(0)  # each is exact, unlike 0.1
    rounded = np.round(values * up / down) * down / up
    return pc.replace_substring(pa.array(rounded).cast(pa.string()), ".", decimal)


def _with_added_rows(table: Table) -> Iterator[tuple[Array, pd.DataFrame]]:
    """Batches, each with the numbers that its rows have in the table's arrays."""
    own_rows, start = table.rows - len(table.slots), 0
    for batch in table.sheet.batches():
        rows, stop = np.arange(start, start + len(batch)), start + len(batch)
        is_here = (table.slots >= start) & (table.slots < stop + (stop == own_rows))
        if is_here.any():
            added = own_rows + np.flatnonzero(is_here)
            order = np.argsort(np.append(rows, table.slots[is_here] - 0.5), kind="stable")
            rows, batch = np.append(rows, added)[order], _extended(table, batch, added).iloc[order]
        yield rows, batch.reset_index(drop=True)
        start = stop


def _extended(table: Table, batch: pd.DataFrame, added: Array) -> pd.DataFrame:
    """The batch and then the added rows, which are blank but for their index columns."""
    keys: dict[int, pd.Index] = {}
    for axis in table.axes.values():
        keys |= axis.spell(axis.labels[axis.codes[added]])
    columns = {}
    for place, cells in batch.reset_index(drop=True).items():
        if place in keys:
            is_closed = "categor" in str(cells.dtype) or "dictionary" in str(cells.dtype)
            cells = cells.astype(object).infer_objects() if is_closed else cells
            new = pd.Series(keys[place]).astype(cells.dtype)
            columns[place] = pd.concat([cells, new], ignore_index=True)
        else:  # whole numbers need a type that has a blank, or IDs would turn into floats
            cells = cells.convert_dtypes() if cells.dtype.kind in "iub" else cells
            columns[place] = cells.reindex(range(len(batch) + len(added)))
    return pd.DataFrame(columns)


def as_frame(table: Table, fills: dict[str, Fills]) -> pd.DataFrame:
    """The whole filled table. A DataFrame gets its own index and column names back."""
    filled = pd.concat(filled_batches(table, fills, is_text=False), ignore_index=True)
    filled.columns, frame = pd.Index(header(table, fills)), table.sheet.frame
    if frame is None:
        return filled
    levels = list(table.sheet.columns[frame.shape[1] :])
    if len(table.slots) and levels:
        names = frame.index.names if len(levels) == frame.index.nlevels else levels
        filled = filled.set_index(levels).rename_axis(names)
    else:
        filled = filled.drop(columns=levels)
        filled.index = filled.index if len(table.slots) else frame.index
    return filled.rename(columns=dict(zip(table.sheet.columns, frame.columns)))

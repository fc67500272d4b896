"""The table again, batch by batch, with its blanks filled and error bars and flags added."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.records import Array
from dcnn.ensemble.filling import Flag
from dcnn.io.axes import snapped
from dcnn.io.describing import SUFFIXES
from dcnn.io.tables.table import Table


class Fills(NamedTuple):
    """What goes into the blanks of one column."""

    rows: Array  # rising
    values: Array
    std: Array
    flags: Array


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
        arrays = dataset[[group.name + suffix for suffix in ("", *SUFFIXES)]].compute()
        values, std, flags = _at([array.data for array in arrays.values()], index)
        flags = np.maximum(flags, Flag.FILLED.value)  # a blank may be observed in a repeated row
        parts = (np.split(part, np.cumsum(counts)[:-1]) for part in (values, std, flags))
        fills |= {name: Fills(*own) for name, *own in zip(columns, rows, *parts)}
    return {name: fills[name] for name in table.filled_columns if name in fills}


def _at(arrays: list[Any], index: Array) -> list[Array]:
    if isinstance(arrays[0], np.ndarray):
        return [array[*index] for array in arrays]
    listed, wanted = (pd.MultiIndex.from_arrays(list(own)) for own in (arrays[0].coords, index))
    places = listed.get_indexer(wanted)
    return [array.data[places] for array in arrays]


def header(table: Table, fills: dict[str, Fills]) -> list[str]:
    return [*table.sheet.columns, *(name + suffix for name in fills for suffix in SUFFIXES)]


def filled_batches(table: Table, fills: dict[str, Fills], as_text: bool) -> Iterator[pd.DataFrame]:
    """With columns by position, as in `header`. As text, observed cells keep their spelling."""
    sheet = table.sheet
    for rows, batch in _with_added_rows(table):
        columns, extras = dict(batch.items()), []
        for name, own in fills.items():
            place, values = sheet.place(name), table.values[name][rows]
            is_blank = np.isnan(values)
            found = np.searchsorted(own.rows, rows[is_blank])
            std, flags = np.zeros(len(rows)), np.zeros(len(rows), np.int8)
            values[is_blank], std[is_blank], flags[is_blank] = (part[found] for part in own[1:])
            if as_text:
                is_new = is_blank & ~np.isnan(values)
                cells = batch[place].to_numpy(object, na_value="")
                cells[is_new] = spell(values[is_new], std[is_new], sheet.decimal)
                bars = np.where(is_blank, "", "0").astype(object)
                bars[is_new] = spell(std[is_new], std[is_new], sheet.decimal)
                columns[place], std = cells, bars
            elif is_blank.any() or sheet.dialect or len(own.rows):
                is_single = str(batch[place].dtype) in ("float32", "float[pyarrow]")
                columns[place] = values.astype(np.float32) if is_single else values
            extras += [std, flags]
        yield pd.DataFrame(dict(enumerate([*columns.values(), *extras])), batch.index)


def spell(values: Array, std: Array, decimal: str) -> list[str]:
    """With digits to spare beyond what the error bar leaves certain."""
    certain = np.log10((np.abs(values) + 1e-300) / (std + 1e-15 * np.abs(values) + 1e-300))
    digits = np.clip(np.nan_to_num(certain) + 5, 6, 15).astype(int)
    return [f"{value:.{n}g}".replace(".", decimal) for value, n in zip(values, digits)]


def _with_added_rows(table: Table) -> Iterator[tuple[Array, pd.DataFrame]]:
    """Batches, each with the numbers that its rows have in the table's arrays."""
    own_rows, start = table.codes.shape[1] - len(table.slots), 0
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
    filled = pd.concat(filled_batches(table, fills, as_text=False), ignore_index=True)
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

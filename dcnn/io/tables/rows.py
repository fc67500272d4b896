"""Add the rows that `--freq` and `--rows union` ask for."""

from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd

from dcnn.core.errors import InputError
from dcnn.core.records import Array
from dcnn.io.steps import MOST_GROWTH
from dcnn.io.tables.table import Table


def distinct_rows(codes: Array) -> tuple[Array, Array]:
    """The distinct columns of `codes` in C order, and which of them each one is."""
    shape, count = (codes.max(axis=1, initial=0).astype(np.int64) + 1).tolist(), codes.shape[1]
    if prod(shape) << (bits := count.bit_length()) < 2**63:  # numbers sort far faster than rows
        keys = np.sort(np.ravel_multi_index(tuple(codes), shape) << bits | np.arange(count))
        order, is_first = keys & (2**bits - 1), np.append(True, np.diff(keys >> bits) > 0)
    else:
        order = np.lexsort(codes[::-1])
        is_first = np.append(True, np.diff(codes[:, order]).any(axis=0))
    which = np.empty(len(order), np.intp)
    which[order] = np.cumsum(is_first) - 1
    return codes.take(order[is_first], 1), which


def with_rows(table: Table, dim: str, labels: pd.Index, only_new: bool) -> Table:
    """Give each series along `dim` all of `labels`, or only those that no row has."""
    axis, own = list(table.axes).index(dim), table.axes[dim]
    axes = table.axes | {dim: own.on(own.labels.union(labels))}
    codes = replace(table, axes=axes).codes
    wanted = axes[dim].labels.get_indexer(labels.difference(own.labels) if only_new else labels)
    series = distinct_rows(np.where(np.arange(len(codes))[:, None] == axis, 0, codes))[0]
    rows = codes.shape[1]
    if (count := series.shape[1] * len(wanted)) > max(MOST_GROWTH * rows, 10**6):
        raise InputError(
            f"Completing {dim!r} would give {table.sheet.name} {count:,} rows for its {rows:,}; "
            f"the limit is {MOST_GROWTH} times as many. Drop --freq or --rows union."
        )
    grid = np.repeat(series, len(wanted), axis=1)
    grid[axis] = np.tile(wanted, series.shape[1])
    which = distinct_rows(np.hstack([codes, grid]))[1]
    codes = np.hstack([codes, grid[:, ~np.isin(which[rows:], which[:rows])]])
    own_rows = rows - len(table.slots)
    order, slots = _in_place(codes, own_rows, axis) if not only_new else _at_end(table, codes)
    codes[:, own_rows:] = codes[:, order]
    blanks = np.full(codes.shape[1] - rows, np.nan)
    return replace(
        table,
        axes={name: replace(old, codes=row) for (name, old), row in zip(axes.items(), codes)},
        values={name: np.append(values, blanks) for name, values in table.values.items()},
        slots=slots,
    )


def _at_end(table: Table, codes: Array) -> tuple[Array, Array]:
    rows = table.codes.shape[1]
    own_rows = rows - len(table.slots)
    slots = np.append(table.slots, np.full(codes.shape[1] - rows, own_rows))
    return np.arange(own_rows, codes.shape[1]), slots


def _in_place(codes: Array, own_rows: int, axis: int) -> tuple[Array, Array]:
    """The order of the added rows and their slots: among the others if those are in an order."""
    series = pd.factorize(distinct_rows(np.vstack([np.delete(codes, axis, 0), 0 * codes[:1]]))[1])[
        0
    ]
    for time in (codes[axis], -codes[axis]):
        for keys in ((time, series), (series, time), (*np.delete(codes, axis, 0)[::-1], time)):
            order = np.lexsort(keys)
            is_own = order < own_rows
            if (np.diff(order[is_own]) > 0).all():
                return order[~is_own], np.cumsum(is_own)[~is_own]
    added = np.arange(own_rows, codes.shape[1])
    return added, np.full(len(added), own_rows)

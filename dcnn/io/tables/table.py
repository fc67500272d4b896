"""Read a sheet once: where each row lies, and the numbers of its measurement columns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.core.records import Array
from dcnn.io.axes import is_time
from dcnn.io.groups import Group, folded
from dcnn.io.roles import FILL, MOST_DIMS, PREDICTOR
from dcnn.io.screening import without_sentinels
from dcnn.io.sites import LATITUDES, LONGITUDES
from dcnn.io.tables.axes import Axis, axes_of
from dcnn.io.tables.columns import INDEX, POSITION, column_roles
from dcnn.io.tables.keys import KeyReader
from dcnn.io.tables.numbers import BLANKS, Column
from dcnn.io.tables.sheets import Sheet
from dcnn.io.tables.zones import in_utc

_LONGEST_MODE = 10**7


@dataclass(frozen=True)
class Bulk:
    """All the rows of a table that is too large to hold."""

    parts: list[Sheet]
    reader: Any  # a `PartReader`
    rows: int
    counts: dict[str, Array]  # by dimension, the rows of each label, in all tables like this one


@dataclass(frozen=True)
class Table:
    """Arrays over rows hold the sheet's own rows first, and then any that were added."""

    sheet: Sheet
    axes: dict[str, Axis]
    values: dict[str, Array]  # by measurement column, NaN in the gaps
    roles: dict[str, str]  # by column
    blanks: dict[str, int]  # by column that passes through
    groups: tuple[Group, ...] = ()
    # Per added row, how many of the sheet's own rows come before it.
    slots: Array = field(default_factory=lambda: np.zeros(0, int))
    bulk: Bulk | None = None  # with it, the arrays hold only the first rows
    sites: dict[str, pd.DataFrame] = field(default_factory=dict)  # see `dcnn.io.groups.SITES`

    @property
    def rows(self) -> int:
        return self.bulk.rows if self.bulk else len(next(iter(self.axes.values())).codes)

    def whole(self) -> Table:
        """With all its rows in memory."""
        if self.bulk is None:
            return self
        own = self.bulk.reader.table(self.sheet)
        axes = {dim: replace(axis, codes=own.axes[dim].codes) for dim, axis in self.axes.items()}
        return replace(self, axes=axes, values=own.values, bulk=None)

    @property
    def codes(self) -> Array:
        """(dimensions, rows)"""
        return np.array([axis.codes for axis in self.axes.values()])

    @property
    def filled_columns(self) -> list[str]:
        return [name for name in self.values if self.roles[name] == FILL]

    def group_of(self, column: str) -> tuple[Group, int]:
        """The group that a column is in, and its place there."""
        return next(
            (group, group.columns.index(column)) for group in self.groups if column in group.columns
        )


def index_places(sheet: Sheet, index: Sequence[str]) -> dict[str, int]:
    """Of those `index` columns that the sheet has, or else of its own."""
    places = {name: sheet.place(name) for name in index}
    if sheet.is_tensor or not index:
        places = {name: sheet.place(name) for name in sheet.index}
    found = {name: place for name, place in places.items() if place is not None}
    if not found and (index or not sheet.has_row_numbers):
        raise InputError(
            f"Name the columns that identify a row of {sheet.name} with --index COLUMN,... "
            f"It has: {', '.join(sheet.columns[:40])}."
        )
    return found


def read_keys(
    sheet: Sheet, index: Sequence[str], use: Callable[[pd.DataFrame], None]
) -> dict[str, KeyReader]:
    """One pass over the sheet, in which `use` gets each batch too."""
    readers = {name: KeyReader(sheet, place) for name, place in index_places(sheet, index).items()}
    rows = 0
    for batch in sheet.batches():
        rows += len(batch)
        for reader in readers.values():
            reader.add(batch[reader.place])
        use(batch)
    if not rows:
        raise InputError(f"{sheet.name} has a header but no rows. Export the table again.")
    return readers


def read_table(sheet: Sheet, options: Options, known: Collection[str] = ()) -> Table:
    readers, columns = read_columns(sheet, options, known)
    axes = axes_of({n: own.key(options.date_format) for n, own in readers.items()}, sheet.name)
    axes = in_utc(axes, options.timezone, sheet.name)
    if not axes:
        rows = np.arange(len(columns[0].numbers()), dtype=np.int32)
        axes = {sheet.index[0]: Axis(pd.Index(rows, np.int64), rows, lambda new: {})}
    axes = checked_axes(sheet, axes)
    roles = roles_in(sheet, readers, columns, options, known)
    degrees = {folded(sheet.columns[k]): columns[k] for k in columns if roles[k] == POSITION}
    return replace(table_of(sheet, axes, columns, roles, options), sites=_sites(axes, degrees))


def _sites(axes: dict[str, Axis], degrees: dict[str, Column]) -> dict[str, pd.DataFrame]:
    """Of the dimension whose labels each stay at one place, if there is one."""
    found = [[degrees[n] for n in names if n in degrees] for names in (LATITUDES, LONGITUDES)]
    if not all(found):
        return {}
    frame = pd.DataFrame(np.transpose([own[0].numbers() for own in found]))
    for dim, axis in axes.items():
        rows = frame.groupby(axis.codes)
        if not is_time(axis.labels) and (places := rows.min()).equals(rows.max()):
            return {dim: places.set_axis(axis.labels[places.index])}
    return {}


def read_columns(
    sheet: Sheet, options: Options, known: Collection[str] = ()
) -> tuple[dict[str, KeyReader], dict[int, Column]]:
    """Those of the index, and the others."""
    taken = index_places(sheet, options.index).values()
    asked = {sheet.place(name) for name in (*options.var, *options.predictor, *known)}
    columns = {
        place: Column(is_opaque=_is_opaque(sheet, place, place in asked))
        for place in range(len(sheet.columns))
        if place not in taken
    }
    blanks = {*BLANKS, *map(str.lower, options.na_values)}

    def collect(batch: pd.DataFrame) -> None:
        for place, column in columns.items():
            column.add(batch[place], sheet.decimal, blanks)

    return read_keys(sheet, options.index, collect), columns


def checked_axes(sheet: Sheet, axes: dict[str, Axis]) -> dict[str, Axis]:
    if len(axes) > MOST_DIMS:
        raise InputError(f"{sheet.name} has {len(axes)} index columns; the limit is {MOST_DIMS}.")
    return {dim: _from_one(sheet, own) for dim, own in axes.items()} if sheet.is_tensor else axes


def roles_in(
    sheet: Sheet,
    readers: dict[str, KeyReader],
    columns: dict[int, Column],
    options: Options,
    known: Collection[str] = (),
) -> dict[int, str]:
    index = {reader.place: INDEX for reader in readers.values()}
    return index | column_roles(sheet, columns, options, known)


def table_of(
    sheet: Sheet,
    axes: dict[str, Axis],
    columns: dict[int, Column],
    roles: dict[int, str],
    options: Options,
) -> Table:
    names = {place: sheet.columns[place].strip() for place in sorted(roles)}
    is_valid = _valid_rows(sheet, columns, options)
    values = {
        name: _measured(sheet, name, np.where(is_valid, columns[place].numbers(), np.nan), options)
        for place, name in names.items()
        if roles[place] in (FILL, PREDICTOR)
    }
    left = {names[p]: own.blanks() for p, own in columns.items() if names[p] not in values}
    return Table(sheet, axes, values, {name: roles[p] for p, name in names.items() if name}, left)


def _is_opaque(sheet: Sheet, place: int, is_asked: bool) -> bool:
    """Parquet says what is text. Numbers are read from that only if they are asked for."""
    if sheet.schema is None:
        return False
    kind = sheet.schema[place].type
    return not (is_asked and (pa.types.is_string(kind) or pa.types.is_large_string(kind)))


def _from_one(sheet: Sheet, axis: Axis) -> Axis:
    """A mode of a tensor has every position up to its last, listed or not."""
    labels = axis.labels
    if labels.dtype.kind != "i" or labels[0] < 1 or labels[-1] > _LONGEST_MODE:
        raise InputError(
            f"{sheet.name} has positions from {labels[0]} to {labels[-1]}. "
            f"They must be whole numbers from 1 to {_LONGEST_MODE:,}."
        )
    return axis.on(pd.Index(np.arange(1, labels[-1] + 1)))


def _valid_rows(sheet: Sheet, columns: dict[int, Column], options: Options) -> Array | bool:
    is_valid: Array | bool = True
    for condition in options.conditions:
        if (place := sheet.place(condition.name)) is not None:
            if place not in columns:
                raise InputError(f"--valid-where cannot use the index column {condition.name!r}.")
            is_valid = is_valid & condition.holds(columns[place].numbers())
    return is_valid


def _measured(sheet: Sheet, name: str, values: Array, options: Options) -> Array:
    if np.isinf(values).any():
        raise InputError(
            f"The column {name!r} of {sheet.name} has infinite values. Blank them to have them "
            f"filled, or leave the column as it is with --exclude '{name}'."
        )
    return without_sentinels(values, name, options.na_values)

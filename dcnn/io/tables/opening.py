"""Open several tables together: name their variables, add rows, and make arrays of them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.engine.scheduler import Engine
from dcnn.io import formats, steps
from dcnn.io.axes import calendar, is_time, snapped
from dcnn.io.groups import ORIGIN, Group, folded
from dcnn.io.roles import MOST_DIMS
from dcnn.io.tables.arrays import as_dataset, stacked
from dcnn.io.tables.axes import Axis
from dcnn.io.tables.rows import distinct_rows, with_rows
from dcnn.io.tables.scanning import scanned
from dcnn.io.tables.sheets import Sheet
from dcnn.io.tables.sources import are_unnamed, open_sheets
from dcnn.io.tables.table import Table, read_table
from dcnn.io.tables.unread import Origin
from dcnn.io.tables.zones import refuse_skipped_hours

_MOST_SERIES = 24


def open_tables(
    items: Sequence[tuple[str, Any]],
    arrays: Sequence[xr.Dataset],
    options: Options,
    note: Callable[[str], None],
    known: Sequence[Group],
    engine: Callable[[], Engine] | None,
) -> tuple[list[tuple[xr.Dataset, list[Table]]], list[Table]]:
    """Data sets, each with the tables that it was made of; and the tables without a measurement.
    `arrays` are the other inputs.

    Without an `engine` to scan them, even large tables are read whole.
    """
    sheets = open_sheets(items, options, note, known)
    options = replace(options, index=()) if are_unnamed(options.index, known) else options
    columns = [column for group in known for column in group.columns]
    large = scanned(sheets, options, engine) if engine else {}
    tables = [
        _on_time_axis(large.get(s) or read_table(s, options, columns), options.freq, note)
        for s in sheets
    ]
    for table in tables:
        if table.sheet.is_guessed:
            _refuse_repeated_times(table)
        is_alone = not (arrays or any(own.values for own in tables))
        if not table.values and (is_alone or not (options.var or table.sites)):
            found = "; ".join(f"{name}: {role}" for name, role in list(table.roles.items())[:40])
            raise InputError(
                f"{table.sheet.name} has no numeric measurement to fill ({found}). "
                "Leave it out, or name its columns with --var."
            )
    stacks = _stacks([table for table in tables if table.values])
    opened, taken = [], {str(name) for dataset in arrays for name in dataset.variables}
    for number, stack in enumerate(stacks, 1):
        if options.rows == "union" and len(stack) == 1:
            stack = [_with_all_labels(stack[0], tables, arrays)]
        name = _name(stack[0].sheet, number, taken) if len(stacks) > 1 or "table" in taken else ""
        whole = stacked(stack)
        are_series = len(stacks) == 1 and not arrays and _holds_series(whole)
        apart = whole.values if are_series or len(whole.axes) == MOST_DIMS else ()
        groups = _known_groups(whole, known) or _groups(whole, name, apart, taken)
        taken |= {group.name for group in groups}
        stack = [replace(table, groups=groups) for table in stack]
        dataset = as_dataset(replace(whole, groups=groups))
        for group in groups if whole.bulk else ():
            dataset.variables[group.name].encoding[ORIGIN] = Origin(stack, group)
        opened.append((dataset, stack))
    return opened, [table for table in tables if not table.values]


def _refuse_repeated_times(table: Table) -> None:
    """They may be different stations' or one row given twice."""
    (dim, axis), *others = table.axes.items()
    counts = np.bincount(axis.codes)
    if not others and is_time(axis.labels) and counts.max() > 1:
        raise InputError(
            f"{table.sheet.name} has the {dim} {axis.labels[counts.argmax()]} more than once. Name "
            f"all columns that identify a row with --index: {', '.join(table.sheet.columns[:40])}."
        )


def _on_time_axis(table: Table, freq: str | None, note: Callable[[str], None]) -> Table:
    for dim, axis in table.axes.items():
        if is_time(axis.labels) and freq:
            table = with_rows(table, dim, _regular(dim, axis, freq, table.sheet), only_new=False)
        elif is_time(axis.labels):
            steps.note_absent(dim, axis.labels, note)
    return table


def _regular(dim: str, axis: Axis, freq: str, sheet: Sheet) -> pd.Index:
    """Days and months follow the local clock."""
    if axis.zone is not None:
        local = axis.labels.tz_localize("UTC").tz_convert(axis.zone)
        return steps.regular(dim, local, freq).tz_convert(None)
    wanted = steps.regular(dim, axis.labels, freq)
    refuse_skipped_hours(axis.labels, wanted, sheet.name)
    return wanted


def _kinds(table: Table) -> list[tuple[str, str]]:
    return [(dim, calendar(axis.labels)) for dim, axis in table.axes.items()]


def _stacks(tables: list[Table]) -> list[list[Table]]:
    """Tables with the same columns and no row in common, as one per station, are one table."""
    alike: dict[Any, list[Table]] = {}
    for table in tables:
        alike.setdefault(
            (*_kinds(table), frozenset(table.values), table.bulk and table.bulk.reader), []
        ).append(table)
    stacks = []
    for own in alike.values():
        counts = [distinct_rows(t.codes)[0].shape[1] for t in (stacked(own), *own) if own[1:]]
        stacks += [own] if sum(counts[:1]) == sum(counts[1:]) else [[table] for table in own]
    return stacks


def _with_all_labels(table: Table, tables: list[Table], arrays: Sequence[xr.Dataset]) -> Table:
    for dim, axis in table.axes.items():
        others = [other.axes[dim].labels for other in tables if dim in other.axes]
        others += [dataset.indexes[dim] for dataset in arrays if dim in dataset.indexes]
        others = [snapped(labels, axis.labels) for labels in others]
        labels = reduce(pd.Index.union, (o for o in others if calendar(o) == calendar(axis.labels)))
        if len(labels) > len(axis.labels):
            table = with_rows(table, dim, labels, only_new=True)
    return table


def _name(sheet: Sheet, number: int, taken: set[str]) -> str:
    name = formats.stem(sheet.name) if sheet.path else f"table{number}"
    return f"{name}{number}" if name in taken or sheet.place(name) is not None else name


def _holds_series(table: Table) -> bool:
    """Whether the columns are a few series in time, which a netCDF file would hold as a variable
    each. They are fitted alike either way."""
    long, count = [a.labels for a in table.axes.values() if len(a.labels) > 1], len(table.values)
    if len(long) != 1 or not is_time(long[0]):
        return False
    return count <= _MOST_SERIES


def _groups(table: Table, name: str, alone: Collection[str], taken: set[str]) -> tuple[Group, ...]:
    """All columns lie along one dimension, but those that stand `alone`.

    `name` tells this table from others. Alone it has none: a file's name must not change a fit.
    """
    columns = sorted(table.values, key=folded)
    apart = [column for column in columns if column in alone]
    if len(together := tuple(c for c in columns if c not in apart)) == 1:
        apart, together = columns, ()
    used = {*taken, *table.axes}
    groups = [Group(f"{name or 'table'}:{c}" if c in used else c, (c,), None) for c in apart]
    if together:
        dim = f"{name}_column" if name else "measured" if "column" in table.axes else "column"
        groups.insert(0, Group(name or "table", together, dim))
    return tuple(groups)


def _known_groups(table: Table, known: Sequence[Group]) -> tuple[Group, ...]:
    """A model's groups, for those of the columns that it was fitted to."""
    spellings = {folded(column): column for column in table.values}
    groups = []
    # Where two of its tables had a column of one name, the better match takes it.
    for group in sorted(known, key=lambda g: -len(spellings.keys() & map(folded, g.columns))):
        if spellings.keys() & map(folded, group.columns):
            columns = tuple(spellings.pop(folded(column), column) for column in group.columns)
            groups.append(group._replace(columns=columns))
    return tuple(groups)

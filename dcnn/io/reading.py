"""Open inputs lazily, whatever form they come in."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.engine.files import Place
from dcnn.engine.scheduler import Engine
from dcnn.io import formats, series, steps
from dcnn.io.arrays import stores
from dcnn.io.arrays.decoding import decode
from dcnn.io.arrays.originals import Original, chunked
from dcnn.io.arrays.ragged import Ragged
from dcnn.io.groups import SITES, Group
from dcnn.io.sites import sites_of

if TYPE_CHECKING:
    from dcnn.io.tables.table import Table

_DEFAULTS = Options()


@dataclass(frozen=True)
class Input:
    dataset: xr.Dataset
    name: str  # for messages
    path: str | None = None
    parts: tuple[Input, ...] = ()  # the files that it was joined from
    table: Table | None = None  # what it was, if it is one of the parts of a table's input
    original: Original | None = None  # its files, as they are stored
    ragged: Ragged | None = None  # what it was, if its series were listed one after another
    aside: tuple[Input, ...] = ()  # tables that were read with it, and have no output

    @property
    def leaves(self) -> tuple[Input, ...]:
        return (*(self.parts or (self,)), *self.aside)

    @property
    def tables(self) -> list[Table]:
        return [part.table for part in self.parts if part.table is not None]


def open_inputs(
    inputs: Any,
    options: Options = _DEFAULTS,
    note: Callable[[str], None] = lambda text: None,
    known: Sequence[Group] = (),
    engine: Callable[[], Engine] | None = None,
) -> list[Input]:
    """A Dataset, a DataArray, a DataFrame or a path, or a sequence of them. Arrays come first.

    `known` are the groups of columns that a model was fitted to. With an `engine`, large lists
    of cells are left in their files.
    """
    items = _listed(inputs)
    arrays = [_open(item, name) for name, item in items if not _is_table(item)]
    opened = [_on_time_axis(item, options.freq, note) for item in _join_series(arrays)]
    if tables := [(name, item) for name, item in items if _is_table(item)]:
        measured, aside = _open_tables(tables, opened, options, note, known, engine)
        opened = [replace(item, aside=aside) for item in (*opened, *measured)]
        opened = _with_sites(opened)
    if options.freq and not any(steps.time_dims(item.dataset) for item in opened):
        raise InputError("--freq needs a dimension whose labels are times, and there is none.")
    return opened


def _with_sites(inputs: list[Input]) -> list[Input]:
    """Where any table places the rows of a dimension, all arrays that have it are told."""
    tables = [leaf.table for item in inputs for leaf in item.leaves if leaf.table]
    if not (sites := sites_of(own.sites for own in tables)):
        return inputs
    told = [replace(item, dataset=item.dataset.copy()) for item in inputs]
    for variable in (own for item in told for own in item.dataset.data_vars.values()):
        variable.encoding[SITES] = sites
    return told


def _listed(inputs: Any) -> list[tuple[str, Any]]:
    items = inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]
    if not items:
        raise InputError("No input was given. Pass a Dataset, a DataArray, a DataFrame or a path.")
    named: list[tuple[str, Any]] = []
    for number, item in enumerate(items, 1):
        if isinstance(item, str | os.PathLike):
            named += [(path, path) for path in formats.expand(os.fspath(item))]
        else:
            named.append((f"input {number}", item))
    return named


def _is_table(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, pd.DataFrame | pd.Series)
    if formats.suffix(item) in (".xls", ".ods"):
        raise InputError(f"dcnn cannot read {item}. Save it as .xlsx or as CSV, and give that.")
    return formats.suffix(item) in formats.TABLES or formats.is_parquet(item)


def _open(item: Any, name: str) -> Input:
    if isinstance(item, xr.DataArray):
        if item.name in item.coords:
            raise InputError(f"{item.name!r} is a coordinate. Pass the variable to fill.")
        item = item.to_dataset(name="values" if item.name is None else item.name)
    if isinstance(item, xr.Dataset):
        return _spread(Input(_chunked(item), name))
    if isinstance(item, str):
        dataset, original = decode(stores.open_tree(item))
        return _spread(Input(_chunked(dataset), name, str(Place.of(item)), original=original))
    raise InputError(
        f"Cannot fill a {type(item).__name__}. Pass an xarray Dataset or DataArray, "
        "a pandas DataFrame, or a path."
    )


def _chunked(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.assign({name: chunked(array.variable) for name, array in dataset.items()})


def _spread(item: Input) -> Input:
    ragged = Ragged.of(item.dataset, item.name)
    return replace(item, dataset=ragged.spread(), ragged=ragged) if ragged else item


def _join_series(inputs: list[Input]) -> list[Input]:
    """Files with the same variables are one input."""
    alike: dict[Any, list[Input]] = {}
    for item in inputs:
        alike.setdefault(frozenset(item.dataset) if item.path else item.name, []).append(item)
    joined = []
    for first, *others in alike.values():
        if others:
            parts = (first, *others)
            if len(files := {part.name: part.dataset for part in parts}) < len(parts):
                raise InputError(f"{first.name} or a file like it is given twice. Give it once.")
            if any(part.ragged for part in parts):
                raise InputError(f"{first.name} is ragged, and cannot be joined. Give it alone.")
            whole, dim = series.along_time(files)
            original = Original.joined([part.original for part in parts if part.original], dim)
            first = Input(whole, _name_of_all(parts), parts=parts, original=original)
        joined.append(first)
    return joined


def _name_of_all(parts: Sequence[Input]) -> str:
    return parts[0].name if len(parts) == 1 else f"{parts[0].name} … {parts[-1].name}"


def _on_time_axis(item: Input, freq: str | None, note: Callable[[str], None]) -> Input:
    dataset = item.dataset
    if item.ragged and freq:
        raise InputError(f"--freq cannot add steps to the ragged arrays of {item.name}. Drop it.")
    for dim in [] if item.ragged else steps.time_dims(dataset):
        if not freq:
            steps.note_absent(dim, dataset.indexes[dim], note)
        elif dataset.indexes[dim].is_unique:  # duplicates are refused when inputs are merged
            dataset = steps.with_all_steps(dataset, dim, freq)
    return replace(item, dataset=dataset)


def _open_tables(
    items: list[tuple[str, Any]],
    arrays: list[Input],
    options: Options,
    note: Callable[[str], None],
    known: Sequence[Group],
    engine: Callable[[], Engine] | None,
) -> tuple[list[Input], tuple[Input, ...]]:
    """And apart from those, the tables without a measurement."""
    from dcnn.io.tables import open_tables  # pyarrow is slow to import

    def part(dataset: xr.Dataset, table: Table) -> Input:
        return Input(dataset, table.sheet.name, table.sheet.path, table=table)

    stacks, others = open_tables(items, [a.dataset for a in arrays], options, note, known, engine)
    opened = []
    for dataset, tables in stacks:
        parts = tuple(part(dataset, table) for table in tables)
        opened.append(Input(dataset, _name_of_all(parts), parts=parts))
    return opened, tuple(part(xr.Dataset(), table) for table in others)

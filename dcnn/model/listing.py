"""Predictions at the cells that a table lists."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.io import formats, placing
from dcnn.io.axes import calendar
from dcnn.io.tables import writing
from dcnn.io.tables.axes import axes_of
from dcnn.io.tables.filling import spell
from dcnn.io.tables.keys import KeyReader, cleaned
from dcnn.io.tables.sheets import Sheet
from dcnn.io.tables.sources import open_sheet
from dcnn.io.tables.table import read_keys
from dcnn.io.tables.zones import in_utc
from dcnn.model.fitted import Fitted


def predict_at(
    model: Fitted, cells: str, output: str | None, options: Options, overwrite: bool
) -> None:
    """Write the table `cells` with `NAME`, `NAME_std` and `NAME_filled`; None means stdout."""
    if output is not None:
        formats.check_is_table(output, "Predictions")
        placing.check_place(output, [cells], overwrite)
    index = options.index or (*model.index, *_other_dims(model))
    sheet = open_sheet(cells, cells, index, options)
    labels = _labels(model, sheet, index, options)
    header, columns = list(sheet.columns), []
    for name in options.var or _covered(model, labels, cells):
        predicted = model.predict(
            name, **{d: labels[d] for d in model.dims_of(name) if d in labels}
        )
        title = name if sheet.place(name) is None else f"{name}_predicted"
        header += [title, f"{title}_std", f"{title}_filled"]
        columns.append((predicted.values, predicted.sd.values, predicted.flag.values))
    as_text = output is None or formats.suffix(output) in formats.TEXT

    def batches() -> Iterator[pd.DataFrame]:
        start = 0
        for batch in sheet.batches():
            rows = slice(start, start := start + len(batch))
            added: list[Any] = []
            for mean, std, flags in columns:
                for own in (mean[rows], std[rows]):
                    text = spell(own, std[rows], sheet.decimal)
                    added.append(pd.arrays.ArrowExtensionArray(text) if as_text else own)
                added.append(flags[rows])
            yield batch.join(pd.DataFrame(dict(enumerate(added, batch.shape[1])), batch.index))

    if output is None:
        writing.write_text(header, batches(), sys.stdout, sheet, formats.suffix(cells))
    else:
        writing.write_rows(header, batches(), output, sheet)


def _other_dims(model: Fitted) -> list[str]:
    columns = {group.dim for group in model.groups}
    dims = dict.fromkeys(dim for own in model.layout.members.values() for dim in own.dims)
    return [dim for dim in dims if dim not in (*model.index, *columns)]


def _labels(model: Fitted, sheet: Sheet, index: Sequence[str], options: Options) -> dict[str, Any]:
    """Per dimension, a label for each row. A table's columns are read as they were for the fit."""
    readers = read_keys(sheet, index, lambda batch: None)
    tabled = {name for name in readers if name in (options.index or model.index)}
    keys = {name: readers[name].key(options.date_format) for name in readers if name in tabled}
    axes = axes_of(keys, sheet.name)
    if zone := options.timezone or model.timezone:
        axes = in_utc(axes, zone, sheet.name)
    labels = {dim: axis.labels[axis.codes] for dim, axis in axes.items()}
    for dim in set(readers) - tabled:
        labels[dim] = _as_typed(readers[dim], model.labels.indexes.get(dim), options)
    return labels


def _as_typed(reader: KeyReader, known: pd.Index | None, options: Options) -> pd.Index:
    if known is not None and (calendar(known) == "text" or known.dtype.kind in "Om"):
        codes, cells = reader.cells()
        return cleaned(cells)[codes]
    key = reader.key(options.date_format)
    return key.labels[key.codes]


def _covered(model: Fitted, labels: dict[str, Any], source: str) -> list[str]:
    groups = {group.name: group.columns for group in model.groups}
    names = [own for name in sorted(model.layout.members) for own in groups.get(name, [name])]
    if not (covered := [name for name in names if set(model.dims_of(name)) <= set(labels)]):
        raise InputError(
            f"{source} needs a column for each dimension of a variable; for {names[0]!r} those "
            f"are {', '.join(model.dims_of(names[0]))}."
        )
    return covered

"""Open long tables that are too large to hold: workers report each part's labels and roles."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import dask
import numpy as np
import pyarrow as pa
from dask.utils import parse_bytes

from dcnn.core.options import Options
from dcnn.engine.scheduler import Engine, literal, run_each
from dcnn.io.groups import DENSE_WITHIN, MOST_DENSE_CELLS
from dcnn.io.roles import FILL, PREDICTOR
from dcnn.io.tables.axes import axes_of, calendar_parts
from dcnn.io.tables.bulk import PartReader, plain_cells
from dcnn.io.tables.keys import KeyReader
from dcnn.io.tables.sheets import Sheet, as_batch
from dcnn.io.tables.table import Bulk, Table, checked_axes, index_places, read_columns, roles_in

_SAMPLE = 2**16  # rows that stand in for the table where a few will do


class _Scan(NamedTuple):
    rows: int
    keys: dict[str, pa.Table]  # by index column: its distinct cells, and how often each occurs
    roles: dict[int, str]
    blanks: Counter[int | None]


def scanned(
    sheets: Sequence[Sheet], options: Options, engine: Callable[[], Engine]
) -> dict[Sheet, Table]:
    """Those of the sheets that are, with others like them, one large list of cells."""
    alike: dict[object, list[Sheet]] = {}
    adds_rows = options.freq or options.rows == "union"
    for sheet in [] if adds_rows or options.timezone else sheets:
        kind = (sheet.columns, sheet.decimal, sheet.schema and tuple(sheet.schema.types))
        alike.setdefault(kind, []).append(sheet)
    small, tables = parse_bytes(dask.config.get("dcnn.list-above", "256MiB")), dict[Sheet, Table]()
    for own in alike.values():
        is_large = all(sheet.parts for sheet in own) and sum(sheet.size for sheet in own) > small
        if is_large and len(index_places(own[0], options.index)) > 1:
            tables.update(zip(own, _tables(own, options, engine())))
    return tables


def _tables(sheets: list[Sheet], options: Options, engine: Engine) -> list[Table]:
    """None if they are to be read whole: as an array, or for a time that several columns spell."""
    first, parts = sheets[0], [sheet.in_parts() for sheet in sheets]
    scans, counts = _scans([part for own in parts for part in own], options, engine)
    readers = {
        name: KeyReader(first, at) for name, at in index_places(first, options.index).items()
    }
    for name in readers:
        readers[name].add(as_batch([counts[name]["cell"]], range(len(counts[name])))[0])
    keys = {name: own.key(options.date_format) for name, own in readers.items()}
    if calendar_parts(keys):
        return []
    axes, roles = checked_axes(first, axes_of(keys, first.name)), _roles(scans)
    measured = sum(role in (FILL, PREDICTOR) for role in roles.values())
    size, rows = prod(len(own.labels) for own in axes.values()), sum(own.rows for own in scans)
    if not measured or (
        size <= min(DENSE_WITHIN * rows, MOST_DENSE_CELLS // measured) and not first.is_tensor
    ):
        return []
    cells = {name: own["cell"].combine_chunks() for name, own in counts.items()}
    codes = {name: axis.codes for name, axis in axes.items()}
    reader = PartReader(options, roles, cells, codes)
    totals = {
        name: np.bincount(axis.codes, counts[name]["count"], len(axis.labels))
        for name, axis in axes.items()
    }
    tables, left = [], iter(scans)
    for sheet, own in zip(sheets, parts):
        own_scans = [next(left) for _ in own]
        head = next(sheet.batches())[: _SAMPLE // len(sheets) + 1]
        sample = reader.table(sheet.of_batches([head]))
        blanks = sum((scan.blanks for scan in own_scans), Counter())
        tables.append(
            replace(
                sample,
                sheet=sheet,
                axes={dim: replace(axes[dim], codes=a.codes) for dim, a in sample.axes.items()},
                blanks={name: blanks[sheet.place(name)] for name in sample.blanks},
                bulk=Bulk(own, reader, sum(scan.rows for scan in own_scans), totals),
            )
        )
    return tables


def _scans(
    parts: list[Sheet], options: Options, engine: Engine
) -> tuple[list[_Scan], dict[str, pa.Table]]:
    """Without their keys, which are joined as they come."""
    scans, counts, size = list[_Scan](), dict[str, pa.Table](), 2 * engine.threads
    for start in range(0, len(parts), size):
        calls = [(_scan, literal(part), literal(options)) for part in parts[start : start + size]]
        found: list[_Scan] = run_each(engine, "scan", calls)
        for name in found[0].keys:
            so_far = [counts[name]] if name in counts else []
            counts[name] = _totals([*so_far, *(scan.keys[name] for scan in found)])
        scans += [scan._replace(keys={}) for scan in found]
    return scans, counts


def _totals(counts: list[pa.Table]) -> pa.Table:
    groups = pa.concat_tables(counts).group_by("cell", use_threads=False)
    return groups.aggregate([("count", "sum")]).rename_columns({"count_sum": "count"})


def _scan(part: Sheet, options: Options) -> _Scan:
    readers, columns = read_columns(part, options)
    keys, rows = {}, 0
    for name, reader in readers.items():
        codes, cells = reader.cells()
        keys[name] = pa.table(
            {"cell": plain_cells(cells), "count": np.bincount(codes, minlength=len(cells))}
        )
        rows = len(codes)
    blanks = Counter[int | None]({place: column.blanks() for place, column in columns.items()})
    return _Scan(rows, keys, roles_in(part, readers, columns, options), blanks)


def _roles(scans: list[_Scan]) -> dict[int, str]:
    """What is measured in any part is measured. One part may hold nothing but its blanks."""
    return {
        place: max(
            (scan.roles[place] for scan in scans),
            key=lambda role: (role in (FILL, PREDICTOR), role != "no observed value"),
        )
        for place in scans[0].roles
    }

"""Whoever gave a table thinks in its columns, so the summary is restated in those."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dcnn.ensemble.filling import Flag
from dcnn.io import formats
from dcnn.io.reading import Input
from dcnn.io.roles import FILL
from dcnn.report.evidence import Evidence
from dcnn.report.summary import scores, shares

if TYPE_CHECKING:
    from dcnn.io.tables.table import Table


def titled_columns(inputs: Sequence[Input]) -> Iterator[tuple[str, Input, str]]:
    """Each column with a title that no other column or variable has, and its input."""
    own = [(item, name) for item in inputs if item.tables for name in item.tables[0].roles]
    counts = Counter(name for item, name in own if name in item.tables[0].values)
    counts.update(str(name) for item in inputs if not item.tables for name in item.dataset)
    for item, name in own:
        table = item.tables[0]
        is_clear = counts[name] <= (name in table.values)
        yield name if is_clear else f"{formats.stem(table.sheet.name)}:{name}", item, name


def _of_arrays(entries: dict[str, Any], inputs: Sequence[Input]) -> dict[str, Any]:
    tabled = {name for item in inputs if item.tables for name in item.dataset}
    return {name: entry for name, entry in entries.items() if name not in tabled}


def roles_of(roles: dict[str, str], inputs: Sequence[Input]) -> dict[str, str]:
    columns = {title: item.tables[0].roles[name] for title, item, name in titled_columns(inputs)}
    return _of_arrays(roles, inputs) | columns


def by_column(
    summary: dict[str, Any],
    inputs: Sequence[Input],
    dataset: xr.Dataset,
    evidence: Evidence,
    may_leave_gaps: bool,
) -> dict[str, Any]:
    variables = _of_arrays(summary["variables"], inputs)
    tables = [table for item in inputs for table in item.tables]
    left = {
        id(table): _left_missing(table, dataset)
        for table in tables
        if may_leave_gaps and not table.bulk
    }
    for title, item, name in titled_columns(inputs):
        if name not in (first := item.tables[0]).values:
            continue
        rows = sum(table.rows for table in item.tables)
        gaps = missing = _gaps(item.tables, name, evidence)
        if first.roles[name] == FILL:
            missing = sum(left.get(id(table), {}).get(name, 0) for table in item.tables)
        counts = {"observed": rows - gaps, "filled": gaps - missing, "left_missing": missing}
        variables[title] = counts | _scores(first, name, evidence)
    return summary | {"variables": variables, "roles": roles_of(summary["roles"], inputs)}


def _gaps(tables: Sequence[Table], column: str, evidence: Evidence) -> int:
    if not tables[0].bulk:
        return sum(int(np.isnan(table.values[column]).sum()) for table in tables)
    group, place = tables[0].group_of(column)
    if (record := evidence.records.get(group.name)) is None:
        return sum(table.rows for table in tables)
    return int((record.existing - record.observed).ravel()[place])


def _left_missing(table: Table, dataset: xr.Dataset) -> dict[str, int]:
    from dcnn.io.tables.filling import fills_of

    fills = fills_of(table, dataset).items()
    return {name: int(np.sum(own.flags == Flag.LEFT_MISSING)) for name, own in fills}


def _scores(table: Table, column: str, evidence: Evidence) -> dict[str, Any]:
    group, place = table.group_of(column)
    if (record := evidence.records.get(group.name)) is None:
        return scores(None)
    audited, suspect = (
        c.index[-1] == place if group.dim else np.ones(len(c), bool)
        for c in (record.audit.cells, record.suspects)
    )
    audit = record.audit.select(audited)
    return scores(audit) | {"predictors": shares(audit), "suspects": int(suspect.sum())}

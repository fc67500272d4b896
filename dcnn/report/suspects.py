"""Doubtful readings as a table, the most doubtful first."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from dcnn.ensemble.screen import Reason
from dcnn.ensemble.suspects import COLUMNS
from dcnn.io.groups import COLUMN_DIM
from dcnn.report.evidence import Record

_REASONS = np.array([reason.name.lower().replace("_", "-") for reason in Reason])


def suspects_of(records: Sequence[Record], dataset: xr.Dataset) -> pd.DataFrame:
    """A table's columns count as variables. A label is blank where one lacks that dimension."""
    frames = [_frame(record, dataset) for record in records]
    frame = pd.concat(frames or [pd.DataFrame(columns=["variable", *COLUMNS])], ignore_index=True)
    order = [*(column for column in frame if column not in COLUMNS), *COLUMNS]
    return frame[order].sort_values("score", ascending=False, kind="stable", ignore_index=True)


def _frame(record: Record, dataset: xr.Dataset) -> pd.DataFrame:
    cells, name = record.suspects, record.variable.name
    labels = {
        d: dataset.get_index(d)[rows].to_flat_index()
        for d, rows in zip(record.variable.dims, cells.index)
    }
    variable = labels.pop(dataset[name].encoding.get(COLUMN_DIM, ""), np.full(len(cells), name))
    taken = ("variable", *COLUMNS)
    labels = {f"{dim}_label" if dim in taken else dim: own for dim, own in labels.items()}
    frame = pd.DataFrame({"variable": variable, **labels, **dict(zip(COLUMNS, cells.values.T))})
    return frame.assign(reason=_REASONS[frame.reason.astype(int)])

"""Which variables and columns still have blanks, and the flag that would fill them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from dcnn.engine.fetching import fetched
from dcnn.io.reading import Input
from dcnn.io.roles import FILL, obstacle_of
from dcnn.report.columns import titled_columns

_MOST_READ = 10**7  # cells of a lazy array that are read only to count its blanks


def blanks_left(
    summary: dict[str, Any], inputs: Sequence[Input], dataset: xr.Dataset
) -> dict[str, dict[str, Any]]:
    """From a summary by columns. `cells` is None where they were not counted, and `flag` where
    nothing would fill them."""
    columns = {title: (item, name) for title, item, name in titled_columns(inputs)}
    found = {}
    for title, role in summary["roles"].items():
        entry, flag = summary["variables"].get(title), f"--var {title}"
        cells, why = entry.get("left_missing", 0) if entry else 0, role
        if title in columns:
            item, name = columns[title]
            cells = cells if entry else sum(table.blanks.get(name, 0) for table in item.tables)
            flag = "" if role == "text" else f"--var {name}"
        elif not (entry and entry["observed"]):
            cells, flag = _blanks(dataset[title]), "" if obstacle_of(dataset[title]) else flag
        if role == "no observed value" or (entry and not entry["observed"]):
            why, flag = "no observed value", ""
        elif entry and role == FILL and cells:
            why, flag = "gaps too long", "a larger --max-gap"
        elif entry and role == FILL:
            cells, why, flag = entry.get("outside_domain", 0), "outside the domain", "--domain all"
        if cells != 0:
            found[title] = {"cells": cells, "reason": why, "flag": flag or None}
    return found


def _blanks(array: xr.DataArray) -> int | None:
    if array.dtype.kind != "f":
        return 0
    return int(fetched(np.isnan(array.data).sum())) if array.size <= _MOST_READ else None

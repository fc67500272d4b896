"""What a run reports about each variable. Errors come from cells that chose nothing."""

from typing import Any

import numpy as np
import xarray as xr

from dcnn.core.cells import Cells
from dcnn.core.records import Array
from dcnn.data.slices import Slices
from dcnn.ensemble.auditing import Audit
from dcnn.ensemble.filling import Flag
from dcnn.ensemble.stacking import Z90
from dcnn.report.evidence import Record


def scores(audit: Audit | None) -> dict[str, Any]:
    """With the cells weighted to stand for the real gaps."""
    if audit is None or not len(audit.errors):
        return {"validation_cells": 0} | dict.fromkeys(("validation_rmse", "bias", "coverage_90"))
    errors, unit = audit.errors, np.abs(audit.errors).max() or 1.0  # squares might overflow

    def mean(values: Array) -> float:
        return float(np.average(values, weights=audit.weights))

    return {
        "validation_cells": len(errors),
        "validation_rmse": float(unit * np.sqrt(mean((audit.stretch * errors / unit) ** 2))),
        "bias": mean(errors),
        "coverage_90": mean(np.abs(errors) <= Z90 * audit.deviations),
    }


def shares(audit: Audit) -> dict[str, float]:
    """Each predictor's mean weight in the fills, the largest first."""
    if not len(audit.errors):
        return {}
    found = {
        k: round(float(np.average(own, weights=audit.weights)), 3)
        for k, own in audit.shares.items()
    }
    return {name: found[name] for name in sorted(found, key=lambda k: -found[k]) if found[name]}


def unfitted() -> dict[str, Any]:
    return {"observed": 0, "filled": 0, **scores(None)}


def summarise(record: Record, flags: Array | None, dataset: xr.Dataset) -> dict[str, Any]:
    """`flags` counts each flag's cells, if a pass has counted them."""
    variable, audit = record.variable, record.audit
    observed, existing = int(record.observed.sum()), int(record.existing.sum())
    filled = int(np.sum((record.existing - record.observed) * variable.rules.is_asked))
    if flags is not None:
        filled = int(flags[Flag.FILLED] + flags[Flag.FILLED_BEYOND_VALIDATION])
    summary = {
        "observed": observed,
        "filled": filled,
        "left_missing": existing - observed - filled,
        "outside_domain": 0 if isinstance(record.values, Cells) else variable.size - existing,
        **scores(audit),
        "predictors": shares(audit),
        "suspects": len(record.suspects),
        "units": str(dataset[variable.name].attrs.get("units", "")),
        "transforms": record.transforms,
        "local_correction": record.is_local,
    }
    if slices := by_slice(dataset, record, audit.cells.index):
        summary["slices"] = {label: scores(audit.select(own)) for label, own in slices}
    return summary


def by_slice(dataset: xr.Dataset, record: Record, index: Array) -> list[tuple[str, Array]]:
    """The label of each slice that has its own units, and which of the cells lie in it."""
    variable = record.variable
    slices = Slices(
        Cells(index, np.zeros(index.shape[1]), variable.shape), record.scaling.scale.shape
    )
    labels, found = [dataset[dim].values for dim in variable.dims], []
    order, counts = np.argsort(slices.numbers, stable=True), slices.counts.ravel().astype(int)
    for number, own in enumerate(
        np.split(order, np.cumsum(counts)[:-1]) if len(counts) > 1 else ()
    ):
        if len(own):
            places = zip(labels, np.unravel_index(number, slices.shape), slices.shape)
            found.append((", ".join(str(at[place]) for at, place, n in places if n > 1), own))
    return found

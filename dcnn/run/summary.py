"""What a run reports about each variable. Errors come from cells that chose nothing."""

from typing import Any

import numpy as np
import xarray as xr

from dcnn.core.cells import Cells
from dcnn.core.records import Array
from dcnn.core.scaling import Warp
from dcnn.kernels.filler import Filler
from dcnn.passes.filling import Flag
from dcnn.run.pipeline import Outcome
from dcnn.solve.blend import Z90
from dcnn.solve.units import Slices


def scores(errors: Array, deviations: Array) -> dict[str, Any]:
    if not len(errors):
        return {"validation_cells": 0} | dict.fromkeys(("validation_rmse", "bias", "coverage_90"))
    return {
        "validation_cells": len(errors),
        "validation_rmse": float(np.sqrt(np.mean(errors**2))),
        "bias": float(np.mean(errors)),
        "coverage_90": float(np.mean(np.abs(errors) <= Z90 * deviations)),
    }


def unfitted() -> dict[str, Any]:
    return {"observed": 0, "filled": 0, **scores(np.zeros(0), np.zeros(0))}


def summarise(outcome: Outcome, flags: Array | None, dataset: xr.Dataset) -> dict[str, Any]:
    """`flags` counts each flag's cells, if a pass has counted them."""
    prepared, filler = outcome.prepared, outcome.filler
    variable, observed = prepared.variable, prepared.staged.observed
    filled = 0 if variable.is_predictor else prepared.existing - observed
    if flags is not None:
        filled = int(flags[Flag.FILLED] + flags[Flag.FILLED_BEYOND_VALIDATION])
    audits = prepared.holdout.is_audit
    cells = prepared.holdout.cells.select(audits)
    errors = filler.errors(outcome.mean[audits], cells.values, cells.index)
    deviations = outcome.deviation[audits]
    kinds = np.unique([expert.scaling.kind for expert in filler.experts])
    summary = {
        "observed": observed,
        "filled": filled,
        "left_missing": prepared.existing - observed - filled,
        "outside_domain": 0 if prepared.staged.is_listed else variable.size - prepared.existing,
        **scores(errors, deviations),
        "units": str(dataset[variable.name].attrs.get("units", "")),
        "transforms": [Warp(kind).name.lower() for kind in kinds],
        "local_correction": filler.is_local,
    }
    if slices := by_slice(dataset, filler, cells.index):
        summary["slices"] = {label: scores(errors[own], deviations[own]) for label, own in slices}
    return summary


def by_slice(dataset: xr.Dataset, filler: Filler, index: Array) -> list[tuple[str, Array]]:
    """The label of each slice that has its own units, and which of the cells lie in it."""
    variable = filler.variable
    slices = Slices(Cells(index, np.zeros(index.shape[1]), variable.shape), filler.share.shape)
    labels, found = [dataset[dim].values for dim in variable.dims], []
    for number in np.flatnonzero(slices.counts) if slices.counts.size > 1 else ():
        places = zip(labels, np.unravel_index(number, slices.shape), slices.shape)
        label = ", ".join(str(own[place]) for own, place, n in places if n > 1)
        found.append((label, slices.numbers == number))
    return found

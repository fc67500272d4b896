"""The error on validation cells, beside that of the simple methods on the same cells."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dcnn.core.cells import Cells
from dcnn.core.records import Array
from dcnn.data.slices import Slices
from dcnn.ensemble.auditing import Audit
from dcnn.ensemble.ensemble import errors_of
from dcnn.report.samples import FEWEST_INDIVIDUALS, Sample
from dcnn.report.summary import scores

_MOST_CELLS = 4000
_MOST_SLICES = 15


def compare(sample: Sample, dataset: xr.Dataset) -> Iterator[dict[str, Any]]:
    """A row for the variable, or one for each of its quantities if they are few and tested."""
    audited, axis = sample.record.audit.cells, sample.quantity_axis
    chosen = np.flatnonzero(audited.inside(sample.box) if sample.box else np.ones(len(audited)))
    chosen = chosen[:: len(chosen) // _MOST_CELLS + 1]
    cells = audited.select(chosen)
    groups = np.zeros(len(cells), int) if axis is None else cells.index[axis]
    means, spreads = (table[groups] for table in _statistics(sample, axis))
    guesses = {"mean": means} | _interpolated(sample, sample.record.hidden, cells, means)
    errors = {
        k: errors_of(sample.variable, own, cells.values, cells.index) for k, own in guesses.items()
    }
    ours = replace(sample.record.audit.select(chosen), stretch=np.ones(len(chosen)))
    numbers, counts = np.unique(groups, return_counts=True)
    if len(cells) < FEWEST_INDIVIDUALS:
        return
    if axis is None:
        yield _row(sample.name, ours, errors)
    elif len(numbers) > _MOST_SLICES or counts.min() < FEWEST_INDIVIDUALS:
        scaled = {key: own / spreads for key, own in errors.items()}
        yield _row(
            f"{sample.name} (in sd of each quantity)",
            replace(ours, errors=ours.errors / spreads, deviations=ours.deviations / spreads),
            scaled,
        )
    else:
        labels = dataset[sample.variable.dims[axis]].values
        for number in numbers:
            own = {key: values[groups == number] for key, values in errors.items()}
            yield _row(f"{sample.name}: {labels[number]}", ours.select(groups == number), own)


def _row(name: str, ours: Audit, errors: dict[str, Array]) -> dict[str, Any]:
    rmse = {
        key: float(np.sqrt(np.average(own**2, weights=ours.weights))) for key, own in errors.items()
    }
    mean, best = rmse.pop("mean"), min(rmse, key=rmse.__getitem__, default=None)
    simple = {"mean": mean, "linear": rmse.get(best or ""), "along": best}
    return {"name": name} | scores(ours) | simple


def _statistics(sample: Sample, axis: int | None) -> tuple[Array, Array]:
    """The mean and the standard deviation of each quantity."""
    seen = sample.cells.select(~np.isnan(sample.cells.values))
    mean, spread, _ = Slices.along(seen, [] if axis is None else [axis]).standardise(seen.values)
    return mean.ravel(), np.where(spread > 0, spread, np.inf).ravel()


def _interpolated(sample: Sample, hidden: Cells, cells: Cells, fallback: Array) -> dict[str, Array]:
    """Along each ordered dimension, from the cells that the fit saw too."""
    if sample.view is None or sample.box is None:
        return {}
    seen, variable, lines = sample.view.before.values.copy(), sample.variable, {}
    seen[*hidden.crop(sample.box).index] = np.nan
    for axis, positions in enumerate(variable.positions):
        if positions is None:
            continue
        at, line = positions[sample.box[axis]], fallback.copy()
        for k, cell in enumerate(cells.crop(sample.box).index.T):
            fibre = seen[*cell[:axis], :, *cell[axis + 1 :]]
            if (is_known := ~np.isnan(fibre)).any():
                line[k] = np.interp(at[cell[axis]], at[is_known], fibre[is_known])
        lines[variable.dims[axis]] = line
    return lines

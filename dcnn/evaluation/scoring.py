"""`evaluate`: the errors of dcnn and of the simple methods on the same hidden cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from dcnn.api import complete
from dcnn.core.cells import Cells
from dcnn.core.draws import generator
from dcnn.core.errors import InputError
from dcnn.core.options import sort_keywords
from dcnn.core.records import Array
from dcnn.engine.progress import Watcher
from dcnn.ensemble.ensemble import errors_of
from dcnn.ensemble.stacking import Z90
from dcnn.evaluation.baselines import calendar_fills, mean_fill, nearest_fill
from dcnn.evaluation.hiding import WAYS, hidden_cells, masked_cells
from dcnn.io.arrays.packing import CODING, unpacked_attrs
from dcnn.io.axes import is_time
from dcnn.io.describing import Description, describe
from dcnn.io.matching import merge
from dcnn.io.quantiles import quantiles_of
from dcnn.io.reading import open_inputs
from dcnn.io.roles import FILL
from dcnn.kernels.gaps import linear_fill
from dcnn.report.summary import by_slice
from dcnn.result import Result

MOST_CELLS = 10**8
_LEVELS = (np.arange(40) + 0.5) / 40


def evaluate(
    inputs: Any,
    *,
    hide: str = "gaps",
    share: float = 0.2,
    along: str | None = None,
    block: Mapping[str, int] | None = None,
    mask: Any = None,
    watcher: Watcher | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Hide observed cells, fill them, and report each variable's errors on them.

    `hide` is "gaps" (shaped like the existing ones), "random", "fibres" (whole lines `along` a
    dimension) or "blocks" (with sides `block`); `mask` marks the cells instead. `settings` are
    those of `complete`. RMSE and MAE are given for dcnn, for the variable fitted alone, for
    linear interpolation, the nearest neighbour, the calendar and the mean; CRPS for dcnn.
    """
    options, _ = sort_keywords(settings)
    description = describe(merge(open_inputs(inputs, options), lambda note: None), options)
    _check(description, hide, share, [*(block or ()), *([along] if along else [])])
    dataset, truths, hidden = description.dataset.copy(), {}, {}
    for name in (name for name, role in description.roles.items() if role == FILL):
        array = dataset[name].copy(data=np.asarray(description.values[name]))
        array.attrs = unpacked_attrs(dataset[name], array.dtype)
        array.encoding = {k: v for k, v in array.encoding.items() if k not in (*CODING, "dtype")}
        if mask is None:
            member, problem = description.layout.members[name], description.problem
            random = generator(
                options.seed, "evaluate", problem.names.index(member.variable), member.place or 0
            )
            variable = description.layout.variable(name, problem[member.variable])
            cells = hidden_cells(array, variable, hide, share, along, block or {}, random)
        else:
            cells = masked_cells(array, mask)
        if cells.any():
            truths[name], hidden[name] = array.values, cells
            dataset[name] = array.copy(data=np.where(cells, np.nan, array.values))
    if not hidden:
        raise InputError("No observed cell was hidden. Raise --share, or check the mask's names.")

    together = complete(dataset, watcher=watcher, **settings)
    variables = {}
    for name in (name for name in hidden if name in together.names):
        alone = together
        if len(description.values) > 1:
            others = [other for other in description.values if other != name]
            own: dict[str, Any] = {
                "var": [name],
                "predictor": (),
                "exclude": [*options.exclude, *others],
            }
            own["radius"] = _own_radius(options.radius, name)
            alone = complete(dataset, watcher=watcher, **settings | own)
        variables[name] = _compare(name, truths[name], hidden[name], together, alone)
    return {"hide": hide if mask is None else "mask", "variables": variables}


def _check(description: Description, hide: str, share: float, dims: list[str]) -> None:
    if hide not in WAYS:
        raise InputError(f"--hide must be one of {', '.join(WAYS)}, not {hide!r}.")
    if not 0 < share < 1:
        raise InputError(f"--share must lie between 0 and 1, not {share}.")
    known = sorted({dim for own in description.layout.members.values() for dim in own.dims})
    if unknown := [dim for dim in dims if dim not in known]:
        raise InputError(f"There is no dimension {unknown[0]!r}. There are: {', '.join(known)}.")
    is_listed = any(isinstance(source, Cells) for source in description.values.values())
    if is_listed or sum(v.size for v in description.problem.variables) > MOST_CELLS:
        raise InputError(
            f"evaluate works in memory, on dense arrays of up to {MOST_CELLS:,} cells in all. "
            "Give it a part of the data, or read the validation error that `complete` reports."
        )


def _own_radius(radius: Any, name: str) -> Any:
    return radius[name] if isinstance(radius, Mapping) else radius


def _compare(
    name: str, truth: Array, hidden: Array, together: Result, alone: Result
) -> dict[str, Any]:
    record = together.evidence.records[name]
    ours = xr.Dataset({"mean": together.filled[name], "std": together.std[name]}).compute()
    seen = np.where(hidden, np.nan, truth)
    index = np.array(np.nonzero(hidden & ~np.isnan(ours["mean"].values)))
    level = mean_fill(seen, record.scaling.scale.shape)

    def errors(filled: Array) -> Array:
        return errors_of(record.variable, filled[*index].astype(np.float64), truth[*index], index)

    lines = {
        dim: errors(linear_fill(seen, axis, at, level))
        for axis, (dim, at) in enumerate(zip(record.variable.dims, record.variable.positions))
        if at is not None
    }
    cycles = {
        cycle: errors(filled)
        for axis, dim in enumerate(record.variable.dims)
        if is_time(times := together.dataset.get_index(dim))
        for cycle, filled in calendar_fills(seen, axis, times, level).items()
    }
    best_axis, best_cycle = (
        min(own, key=lambda key: np.sum(own[key] ** 2), default=None) for own in (lines, cycles)
    )
    methods = {
        "dcnn": errors(ours["mean"].values),
        "alone": errors((ours["mean"] if alone is together else alone.filled[name]).values),
    }
    if best_axis is not None:
        methods["linear"] = lines[best_axis]
        methods["nearest"] = errors(nearest_fill(seen, record.variable, level))
    if best_cycle is not None:
        methods["calendar"] = cycles[best_cycle]
    methods["mean"] = errors(level)
    mean, std = (own.values[*index] for own in ours.values())
    crps = _crps(together, name, mean, std, truth, index)
    is_covered = np.abs(methods["dcnn"]) <= Z90 * std

    def scores(cells: Array) -> dict[str, Any]:
        return {
            "hidden": len(cells),
            "rmse": {key: float(np.sqrt(np.mean(own[cells] ** 2))) for key, own in methods.items()},
            "mae": {key: float(np.mean(np.abs(own[cells]))) for key, own in methods.items()},
            "crps": float(crps[cells].mean()),
            "bias": float(methods["dcnn"][cells].mean()),
            "coverage_90": float(is_covered[cells].mean()),
        }

    report = scores(np.arange(index.shape[1])) | {
        "linear_along": best_axis,
        "calendar_by": best_cycle,
    }
    slices = by_slice(together.dataset, record, index)
    return report | ({"slices": {k: scores(cells) for k, cells in slices}} if slices else {})


def _crps(result: Result, name: str, mean: Array, std: Array, truth: Array, index: Array) -> Array:
    """Of each cell: twice the pinball loss of its quantiles, averaged over their levels."""
    layout, variable = result.model.layout, result.evidence.records[name].variable
    ensemble, total = result.model.ensembles[layout.members[name].variable], np.zeros(len(mean))
    for level, at in zip(_LEVELS, quantiles_of(layout, name, ensemble, _LEVELS.tolist()).values()):
        errors = errors_of(variable, at(mean, std, index).astype(float), truth[*index], index)
        total += errors * ((errors > 0) - level)
    return 2 * total / len(_LEVELS)

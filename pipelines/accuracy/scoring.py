"""Run one case, and measure dcnn, dcnn on each variable alone, and linear interpolation."""

import time
import warnings
from dataclasses import dataclass

import numpy as np
import xarray as xr

import dcnn
from pipelines.accuracy.cases import Case

Z90 = 1.6449


@dataclass(frozen=True)
class Run:
    rmse: dict[str, float]  # by variable, and under "all"
    covered: int
    hidden: int
    seconds: float


def rmse(case: Case, filled: xr.Dataset, masks: xr.Dataset) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # empty columns
        errors = {
            str(name): ((filled[name] - case.data[name]) / case.unit(str(name))).values[mask.values]
            for name, mask in masks.items()
        }
    errors["all"] = np.concatenate(list(errors.values()))
    return {name: float(np.sqrt(np.mean(own**2))) for name, own in errors.items()}


def run(case: Case, mask_seed: int, seed: int = 0) -> Run:
    masks = case.masks(mask_seed)
    given, began = case.given(masks), time.perf_counter()
    output = dcnn.complete(given, seed=seed, **case.settings).dataset.compute()
    seconds = time.perf_counter() - began
    inside = sum(
        int(((abs(output[name] - case.data[name]) <= Z90 * output[f"{name}_std"]) & mask).sum())
        for name, mask in masks.items()
    )
    hidden = sum(int(mask.sum()) for mask in masks.values())
    return Run(rmse(case, output, masks), inside, hidden, seconds)


def alone(case: Case, mask_seed: int) -> dict[str, float]:
    masks = case.masks(mask_seed)
    given = case.given(masks)
    fills = {name: dcnn.complete(given[name], **case.settings).filled[name] for name in masks}
    return rmse(case, xr.Dataset(fills).compute(), masks)


def linear(case: Case, mask_seed: int) -> dict[str, float]:
    """Per variable, along whichever axis does best, with the mean in empty fibres."""
    masks, best = case.masks(mask_seed), {}
    for name, array in case.given(masks)[list(masks)].items():
        level = array.mean([dim for dim in array.dims if dim not in (case.standardise or ())])
        fills = (lines(array, axis).fillna(level) for axis in range(array.ndim))
        best[str(name)] = min(rmse(case, fill.to_dataset(), masks[[name]])["all"] for fill in fills)
    return best


def lines(array: xr.DataArray, axis: int) -> xr.DataArray:
    def join(line: np.ndarray) -> np.ndarray:
        known = np.flatnonzero(~np.isnan(line))
        return np.interp(np.arange(len(line)), known, line[known]) if len(known) else line

    return array.copy(data=np.apply_along_axis(join, axis, array.values))


def wet_hours(air: xr.Dataset) -> float:
    """With 30% of the weather hidden: filled hours above 0.05 mm of rain, over the true count."""
    weather = air.weather.isel(day=slice(365))
    is_hidden = weather.notnull() & (np.random.default_rng(0).random(weather.shape) < 0.3)
    filled = dcnn.complete(weather.where(~is_hidden)).filled.weather
    counts = [((rain > 0.05) & is_hidden).sel(quantity="RAIN").sum() for rain in (filled, weather)]
    return float(counts[0] / counts[1])

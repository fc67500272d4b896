"""Fill a scenario with the default settings, and score its real gaps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

import dcnn
from pipelines.accuracy.scoring import Z90, lines
from pipelines.scenarios.cases import SCENARIOS, Scenario


class Verdict(NamedTuple):
    error: float  # RMSE over that of the best simple method
    holds: float  # the share of true values inside the 90% bar
    says: float | None  # the summary's RMSE over the real one
    faults: list[str]


def simple_fills(given: xr.DataArray) -> Iterator[xr.DataArray]:
    """Each series' mean, straight lines along each axis, and the usual value for the hour."""
    level = given.mean([dim for dim in given.dims if dim != "site"])
    yield given.fillna(level)
    yield from (lines(given, axis).fillna(level) for axis in range(given.ndim))
    if "time" in given.dims and given.time.dtype.kind == "M":
        yield given.groupby("time.hour").mean().sel(hour=given.time.dt.hour).fillna(level)


def judge(name: str, seed: int, draws: int, slack: float = 0.0) -> Verdict:
    """Pooled over some draws. `slack` widens the limits, for the chance in very few of them."""
    cases = [SCENARIOS[name](np.random.default_rng([seed, draw])) for draw in range(draws)]
    holds, said, is_sound, own, *simple = np.mean([_measure(case) for case in cases], axis=0)
    error, case = np.sqrt(own / min(simple)), cases[0]
    is_comparable = case.is_testable and case.recorded is None and not case.is_relative
    says = np.sqrt(said / own) if is_comparable else None
    least, most = (0.82, 0.97) if case.is_testable else (0.75, 1)
    checks = {
        "error": error <= case.most_error * (1 + slack),
        "bars": least - slack <= holds <= most + slack,
        "summary": says is None or 0.65 - slack <= says <= 1.6 + slack,
        "impossible fills": is_sound == 1,
    }
    return Verdict(error, holds, says, [check for check, is_met in checks.items() if not is_met])


def _measure(case: Scenario) -> list[float]:
    truth, gaps = case.truth.values, case.gaps
    given = case.truth.copy(data=truth if case.recorded is None else case.recorded).where(~gaps)
    result = dcnn.complete(given.rename("x"))
    filled, std = (result.dataset[name].values for name in ("x", "x_std"))
    low, high = float(given.min()), float(given.max())
    is_near = np.all(np.abs(filled - (low + high) / 2) <= 1.5 * (high - low))
    unit = truth if case.is_relative else 1
    rivals = [own.transpose(*given.dims).values for own in simple_fills(case.truth.where(~gaps))]
    return [
        np.mean((np.abs(case.errors(filled, truth)) <= Z90 * std)[gaps]),
        result.summary["variables"]["x"]["validation_rmse"] ** 2,
        bool(is_near) and case.is_possible(filled),
        *(np.mean((case.errors(own, truth) / unit)[gaps] ** 2) for own in (filled, *rivals)),
    ]

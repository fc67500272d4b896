"""Ten benchmarks of specialised methods, and what each predictor contributes to them."""

import argparse
import time
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr

import dcnn
from dcnn import pipeline
from dcnn.data.slices import Slices
from dcnn.engine.job import Job
from dcnn.ensemble.choosing import choose
from dcnn.ensemble.search import Findings
from pipelines.pages import markdown, write_tables

_LEVELS = (0.5, 0.9, 0.98)
# By the start of their names. The joint fit is every blend's fallback, and cannot be left out.
_KINDS = {
    "other low rank": "low rank,",
    "usual values": ("usual", "levels"),
    "folded": "folded",
    "lines": "straight",
    "nearest": "nearest",
    "process": "Gaussian",
    "spectral": "spectral",
    "stations": "kriging",
    "mixtures": "mixture",
    "trees": "boosted",
}


@dataclass(frozen=True)
class Benchmark:
    name: str
    measure: str  # MAE is of the median, and RMSE of the fill
    rival: str
    given: xr.DataArray
    truth: xr.DataArray  # where it is scored
    unit: Any = 1

    @classmethod
    def hiding(cls, *about: str, data: xr.DataArray, mask: Any, unit: Any = 1) -> Benchmark:
        mask = data.copy(data=np.broadcast_to(mask, data.shape))
        return cls(*about, data.where(~mask), data.where(mask), unit)


def benchmarks(folder: Path) -> Iterator[Benchmark]:
    def opened(name: str) -> xr.Dataset:
        return xr.load_dataset(folder / f"{name}.nc").drop_encoding()

    air = opened("aqi36")
    given = air.truth.where((air.time.dt.month % 3 > 0) | air.pm25.notnull())
    yield Benchmark("AQI-36", "MAE", "PriSTI 9.03", given, air.truth.where(given.isnull()))
    land = opened("heaton_lst")
    yield Benchmark("Heaton", "RMSE", "SPDE 1.53", land.lst, land.truth.where(land.lst.isnull()))
    ward = opened("physionet_a").value
    tenth, units = np.random.default_rng(1).random(ward.shape) < 0.1, ward.std(["stay", "hour"])
    yield Benchmark.hiding("PhysioNet", "MAE", "CSDI 0.217", data=ward, mask=tenth, unit=units)
    trips = opened("nyc_taxi").trips.astype(np.float32).where(lambda own: own > 0)
    cells = np.random.RandomState(1000).rand(*trips.shape) < 0.4
    yield Benchmark.hiding("taxi, cells", "RMSE", "BTMF 4.59", data=trips, mask=cells)
    days = cells[..., np.arange(trips.sizes["time"]) // 24]
    yield Benchmark.hiding("taxi, days", "RMSE", "BTMF 4.77", data=trips, mask=days)
    yield _flux(pd.read_csv(folder / "tables" / "de_tha_1998.csv"))
    dust = opened("german_pm10").pm10.loc["2005":"2008"].dropna("station", how="all")
    fifth = np.arange(dust.sizes["station"]) % 5 == 2
    yield Benchmark.hiding("new stations", "RMSE", "inverse distance 6.50", data=dust, mask=fifth)
    for name, rival in {"california": 0.544, "letter": 0.457, "power": 0.585}.items():
        numbers = pd.read_csv(folder / "tables" / f"{name}.csv.gz").select_dtypes("number")
        columns = {"column": [f"c{k}" for k in range(numbers.shape[1])]}
        data = xr.DataArray(numbers.to_numpy(float), columns, ("row", "column"))
        mask, units = np.random.default_rng(6).random(data.shape) < 0.3, data.std("row", ddof=1)
        yield Benchmark.hiding(name, "RMSE", f"forest {rival}", data=data, mask=mask, unit=units)


def _flux(tower: pd.DataFrame) -> Benchmark:
    """The instrument behind the first three columns fails for days. The first is scored."""
    times = xr.date_range("1998-01-01 00:30", periods=len(tower), freq="30min")
    data = xr.DataArray(tower.iloc[:, 3:].to_numpy(), {"time": times, "column": tower.columns[3:]})
    random = np.random.default_rng(5)
    is_out = random.random(len(tower)) < 0.03
    for start in np.flatnonzero(random.random(len(tower)) < 0.0012):
        is_out[start : start + random.integers(48, 240)] = True
    mask = np.outer(is_out, np.arange(data.shape[1]) < 3)
    own = Benchmark.hiding("carbon flux", "RMSE", "trees 2.88", data=data, mask=mask)
    return replace(own, truth=own.truth.where(data.column == data.column[0]))


def measured(case: Benchmark, seed: int) -> tuple[list[float], tuple[Job, Findings]]:
    """The error, the shares inside the intervals, and the seconds; and what the search found."""
    began = time.perf_counter()
    with patch.object(pipeline, "choose", wraps=choose) as spy:
        result = dcnn.complete(case.given.rename("x"), seed=seed)
    result = replace(result, dataset=result.dataset.compute())
    seconds, is_scored = time.perf_counter() - began, case.truth.notnull().values
    best = result.quantile(0.5) if case.measure == "MAE" else result.filled
    errors = np.abs((best.x - case.truth) / case.unit).values[is_scored]
    figures = [errors.mean() if case.measure == "MAE" else np.sqrt(np.mean(errors**2))]
    for level in _LEVELS:
        low, high = (result.quantile(0.5 + side * level / 2).x for side in (-1, 1))
        figures.append(((low <= case.truth) & (case.truth <= high)).values[is_scored].mean())
    return [*figures, seconds], spy.call_args.args


def contributions(job: Job, findings: Findings) -> list[str]:
    """By how much the audit's RMSE grows if the blend must do without each kind."""

    def error(without: Any) -> float:
        fewer = copy(findings)
        fewer.said = {
            branch: {name: own for name, own in said.items() if not name.startswith(without)}
            for branch, said in findings.said.items()
        }
        audit = choose(job, fewer)[1]
        slices = Slices.along(audit.cells, findings.subject.variable.quantity_axes)
        units = slices.spread(slices.standardise(audit.cells.values)[1])
        return np.sqrt(np.mean((audit.errors[units > 0] / units[units > 0]) ** 2))

    names, least = [name for own in findings.said.values() for name in own], error(())
    return [
        f"{error(kind) / least - 1:+.1%}" if any(name.startswith(kind) for name in names) else ""
        for kind in _KINDS.values()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the data sets of docs/accuracy.md")
    parser.add_argument("--seeds", type=int, default=3)
    arguments, rows, gains = parser.parse_args(), [], []
    for case in benchmarks(arguments.folder):
        figures, found = zip(*(measured(case, seed) for seed in range(arguments.seeds)))
        error, *shares, seconds = np.mean(figures, axis=0)
        inside = (f"{share:.1%}" for share in shares)
        rows.append([case.name, case.measure, case.rival, f"{error:#.3g}", *inside, round(seconds)])
        gains.append([case.name, *contributions(*found[0])])
        print(*rows[-1], *gains[-1], np.array(figures)[:, 0], sep=" | ", flush=True)
    header = ["case", "error", "best known", "dcnn", *(f"{own:.0%} holds" for own in _LEVELS)]
    table = f"{markdown([*header, 'seconds'], rows)}\n\nSeeds behind each mean: {arguments.seeds}."
    without = markdown(["case", *_KINDS], gains)
    write_tables("accuracy.md", {"specialists": table, "contributions": without})


if __name__ == "__main__":
    main()

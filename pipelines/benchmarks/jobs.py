"""Whole jobs: how their time grows, and how long each command and function takes."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import dcnn
from pipelines.benchmarks.cases import Case, synthetic
from pipelines.benchmarks.contestants import timed
from pipelines.pages import markdown
from pipelines.scale import measuring, tensors


def command(*arguments: object, **environment: str) -> float:
    line = [sys.executable, "-m", "dcnn", *map(str, arguments)]
    return timed(
        subprocess.run, line, check=True, capture_output=True, env=os.environ | environment
    )[0]


def _sparse(shape: tuple[int, ...], cells: float) -> float:
    """The coupled matrix has as many cells for every shape."""
    data = synthetic(shape, cells, columns=300_000 // shape[0]).data
    return float(np.median([timed(dcnn.complete, data, rank=10)[0] for _ in range(3)]))


def _on_workers(source: Path, **settings: object) -> tuple[float, float]:
    """The seconds of the fit, and of the whole command."""
    output = source.with_name("out.zarr")
    run = measuring.complete(source, output, **settings)
    shutil.rmtree(output)
    return run.stages["write"] - run.stages["low-rank fit"], run.seconds


def _gain(one: float, two: float) -> str:
    return f"{one:.0f} s to {two:.0f} s, {one / two:.2f}×"


@contextmanager
def _stored(rows: int, rank: int) -> Iterator[Path]:
    truth = tensors.LowRank.drawn({"a": rows, "b": 1000, "c": 1000}, rank).truth("abc", (250,) * 3)
    with tempfile.TemporaryDirectory() as scratch:
        yield tensors.store({"tensor": tensors.measured(truth)}, Path(scratch, "in.zarr"))


def _long_fit() -> str:
    with _stored(750, rank=30) as source:
        one, two = (timed(dcnn.complete, source, workers=n, memory_limit="4GB")[0] for n in (1, 2))
    return _gain(one, two)


def growth(folder: Path) -> str:
    base, fuller = (_sparse((1000, 1000, 200), cells) for cells in (1e6, 1e7))
    wider = _sparse((2154, 2154, 431), 1e6)
    with _stored(1500, rank=10) as source:
        one, two = (_on_workers(source, workers=n, memory_limit="2GB") for n in (1, 2))
    rows = [
        ["Sparse 1000×1000×200 with 10⁶ cells", "", f"{base:.2f} s"],
        ["Ten times the cells", "≤ 11×", f"{fuller / base:.1f}×"],
        ["Ten times the volume", "≤ 1.5×", f"{wider / base:.2f}×"],
        ["A call on 3 GB of rank 30, from one worker to two", "≥ 1.7×", _long_fit()],
        ["The short fit of 6 GB of rank 10, likewise", "", _gain(one[0], two[0])],
        ["Its whole command, with staging and writing", "", _gain(one[1], two[1])],
    ]
    return markdown(["measure", "goal", "dcnn"], rows)


def _calls(case: Case, scratch: Path) -> Iterator[tuple[str, float]]:
    source, model, cells = scratch / "in.nc", scratch / "model.nc", scratch / "cells.csv"
    case.data.to_netcdf(source)
    labels = dict(zip("abc", case.scored[:, :100_000]))
    pd.DataFrame(labels).to_csv(cells, index=False)
    rows = case.data.isel(a=slice(5)).assign_coords(a=np.arange(5) + 10**6)
    rows.to_netcdf(scratch / "new.nc")
    seconds, result = timed(dcnn.complete, case.data)
    yield "`dcnn.complete`", seconds
    yield "`result.dataset.compute`", timed(result.dataset.compute)[0]
    yield "`result.to_zarr`", timed(result.to_zarr, scratch / "a.zarr")[0]
    yield "`result.to_netcdf`", timed(result.to_netcdf, scratch / "a.nc")[0]
    yield "`result.report`", timed(result.report, scratch / "a.html")[0]
    yield "`model.factors`", timed(getattr, result.model, "factors")[0]
    yield "`model.predict`", timed(result.model.predict, "tensor", **labels)[0]
    yield "`model.complete`, 5 rows", timed(result.model.complete, rows)[0]
    yield "`model.save`", timed(result.model.save, model)[0]
    yield "`dcnn.load_model`", timed(dcnn.load_model, model)[0]
    yield "`dcnn.inspect`", timed(dcnn.inspect, case.data)[0]
    yield "`dcnn.evaluate`", timed(dcnn.evaluate, case.data)[0]
    yield "`dcnn complete`", command("complete", source, "-o", scratch / "b.zarr")
    yield "`dcnn inspect`", command("inspect", source)
    yield "`dcnn evaluate`", command("evaluate", source)
    yield "`dcnn predict --at`", command("predict", model, "--at", cells, "-o", scratch / "p.csv")
    yield (
        "`dcnn predict`, 5 rows",
        command("predict", model, scratch / "new.nc", "-o", scratch / "c.nc"),
    )


def calls(folder: Path) -> str:
    small = synthetic((20, 20, 20), 2400, rank=5, columns=30, seed=1)
    dcnn.complete(small.data).filled.compute()
    columns = []
    for case in (small, synthetic((300, 250, 200), 4.5e6, rank=7, seed=1)):
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(dict(_calls(case, Path(scratch))))
    rows = [[name, *(f"{column[name]:.3f}" for column in columns)] for name in columns[0]]
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (command("demo", NUMBA_CACHE_DIR=cache) for _ in range(2))
    return (
        f"{markdown(['seconds', '20³', '300×250×200'], rows)}\n\n`dcnn --help` takes "
        f"{command('--help'):.2f} s and `dcnn demo` {warm:.1f} s. The first run after installing "
        f"spends {cold - warm:.1f} s more on compiling the kernels, and says so."
    )

"""Break runs at seeded moments, run them again, and compare each with an unbroken run."""

import argparse
import errno
import multiprocessing
import os
import resource
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
import psutil
import xarray as xr

import dcnn
from dcnn.engine.progress import Status, Watcher
from pipelines.scale.figures import Figure
from pipelines.scale.measuring import workers_of
from pipelines.scenarios.cases import drift, hourly, runs

ROUNDING = 1e-4  # the data have unit variance
_CONFIG = {
    "dcnn.stage-above": "10kB",  # so that a small input takes the path of a large one
    "dcnn.round-trip": 0,
    "distributed.comm.timeouts.connect": "5s",  # for which Dask calls a dead worker
}
_LATEST = 0.02  # seconds after a step at which its fault may strike


@dataclass(frozen=True)
class Trial:
    source: Path
    output: Path
    until: str | None = None

    @property
    def checkpoint(self) -> Path:
        return Path(f"{self.output}.dcnn")

    @property
    def witness(self) -> Path:
        """It exists once the fault has struck."""
        return self.output.with_name("struck")

    def complete(self, watcher: Watcher | None = None, **settings: Any) -> dict:
        with dask.config.set(_CONFIG):
            settings |= {"rank": 3, "until": self.until, "watcher": watcher}
            run = dcnn.complete(self.source, self.output, **settings)
        return run.summary

    def answer(self) -> xr.Dataset:
        return xr.load_dataset(self.output, engine="zarr")


def kill_driver(trial: Trial, random: np.random.Generator) -> None:
    psutil.Process().kill()


def kill_worker(trial: Trial, random: np.random.Generator) -> None:
    workers = workers_of(psutil.Process())
    workers[random.integers(len(workers))].kill()


def fail_reads(trial: Trial, random: np.random.Generator) -> None:
    """Turn the input's chunks and the staged files into links to themselves, until `mend`."""
    for file in [*trial.source.glob("*/c/*/*"), *trial.checkpoint.glob("staged/*/*")]:
        os.link(file, f"{file}.kept")
        os.symlink(file.name, f"{file}.loop")
        os.replace(f"{file}.loop", file)


def fill_disk(trial: Trial, random: np.random.Generator) -> None:
    """From now on, the kernel cuts every write of this process short and then fails it."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(random.integers(300)), resource.RLIM_INFINITY))


def truncate_checkpoint(trial: Trial, random: np.random.Generator) -> None:
    """Cut the newest state short, and some other files of the checkpoint; then die."""
    states = sorted(trial.checkpoint.glob("states/*/*.npz"), key=os.path.getmtime)
    others = [*states, trial.checkpoint / "dcnn-run.json"]
    for file in [*states[-1:], *(file for file in others if random.random() < 0.3)]:
        os.truncate(file, random.integers(max(file.stat().st_size, 1)))
    kill_driver(trial, random)


Fault = Callable[[Trial, np.random.Generator], None]
FAULTS: list[Fault] = [kill_driver, kill_worker, fail_reads, fill_disk, truncate_checkpoint]


def mend(trial: Trial) -> None:
    for folder in (trial.source, trial.checkpoint):
        for kept in list(folder.rglob("*.kept")):
            os.replace(kept, kept.with_suffix(""))
        for leftover in [*folder.rglob("*.kept"), *folder.rglob("*.loop")]:
            leftover.unlink()


class Steps(Watcher):
    """Lists the stage of each step. At the `place`th of `stage` it starts the timer `strike`, for
    which the next step waits, so that no run ends before its fault."""

    def __init__(self, stage: str = "", place: int = 0, strike: Any = None) -> None:
        self.stages: list[str] = []
        self._moment, self._strike = (stage, place), strike

    def update(self, status: Status) -> None:
        if (status.stage, self.stages.count(status.stage)) == self._moment:
            self._strike.start()
        elif self._strike and self._strike.ident:
            self._strike.join()
        self.stages.append(status.stage)


def _broken_run(trial: Trial, fault: Fault, stage: str, place: int, seed: int) -> None:
    random = np.random.default_rng(seed)

    def strike() -> None:
        trial.witness.touch()
        fault(trial, random)

    steps = Steps(stage, place, threading.Timer(random.uniform(0, _LATEST), strike))
    try:
        trial.complete(steps, workers=2 if fault is kill_worker else None)
    except dcnn.RunError:
        sys.exit(errno.EIO)  # told in a sentence; any other exception exits with 1


@dataclass(frozen=True)
class Verdict:
    has_struck: bool
    exit_code: int
    difference: float  # from the unbroken run's answer
    false_output: bool  # something opened after the fault, and was not the answer
    leftovers: int


def series() -> xr.DataArray:
    """Five stations with a daily cycle and shared weather."""
    random, hours = np.random.default_rng(0), np.arange(24 * 40)[:, None]
    level = np.sin(hours * np.pi / 12) * random.uniform(1, 2, 5) + drift(random, 20, len(hours), 1)
    own = hourly(level + 0.2 * drift(random, 3, len(hours), 5)).rename("series")
    places = {name: ("site", random.uniform(40, 50, 5)) for name in ("lat", "lon")}
    return own.where(~runs(random, own.shape, 0.1, 4)).assign_coords(places)


def curves(rows: int, seed: int) -> pd.DataFrame:
    """Columns that follow from two of them, but not along lines."""
    random = np.random.default_rng(seed)
    x, y = random.uniform(-2, 2, (2, rows))
    columns = {"u": x, "v": y, "wave": np.sin(3 * x), "bowl": x * y, "step": np.sign(np.sin(9 * y))}
    return pd.DataFrame(columns) + random.normal(0, 0.03, (rows, 5))


def prepare(folder: Path, until: str | None = None) -> tuple[Trial, xr.Dataset, list[str]]:
    """The trial, its answer when nothing breaks, and the stage of each of its steps."""
    random = np.random.default_rng(0)
    # The counts call on the convex fit, the curves on the learners, the series on all others.
    counts = random.poisson(np.outer(random.gamma(1, 1, 5), random.gamma(0.2, 1, 300)))
    counts = np.where(runs(random, counts.shape, 0.1, 4), np.nan, counts)
    data = xr.Dataset({"series": series(), "counts": (("site", "kind"), counts)})
    table = curves(1200, 0).mask(random.random((1200, 5)) < 0.2)
    data = data.assign({name: ("row", column.to_numpy()) for name, column in table.items()})
    trial = Trial(folder / "input.zarr", folder / "filled.zarr", until)
    data.chunk(time=200).to_zarr(trial.source, consolidated=False)
    trial.complete(steps := Steps())
    answer = trial.answer()
    shutil.rmtree(trial.output)
    return trial, answer, steps.stages[:-1]


def break_and_rerun(
    trial: Trial, answer: xr.Dataset, fault: Fault, stage: str, place: int, seed: int
) -> Verdict:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "dcnn.api"])
    child = context.Process(target=_broken_run, args=(trial, fault, stage, place, seed))
    child.start()
    child.join()
    mend(trial)
    false_output = trial.output.exists() and not _difference(trial.answer(), answer) <= ROUNDING
    if child.exitcode and len(list(trial.output.parent.glob(f"{trial.output.name}.*"))):
        trial.complete()
    difference = _difference(trial.answer(), answer)
    shutil.rmtree(trial.output)
    leftovers = len(list(trial.output.parent.glob(f"{trial.output.name}*")))
    has_struck = trial.witness.exists()
    trial.witness.unlink(missing_ok=True)
    return Verdict(has_struck, child.exitcode or 0, difference, false_output, leftovers)


def _difference(found: xr.Dataset, answer: xr.Dataset) -> float:
    return float(
        np.max([np.abs(found[name].values - answer[name].values).max() for name in answer])
    )


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runs", type=int, default=50)


def run(folder: Path, runs: int) -> Iterator[Figure]:
    trial, answer, stages = prepare(folder)
    verdicts: dict[str, list[Verdict]] = {}
    for seed in range(runs):
        random, fault = np.random.default_rng(seed), FAULTS[seed % len(FAULTS)]
        stage = str(random.choice(sorted(set(stages))))  # short stages get their share
        place = int(random.integers(stages.count(stage)))
        verdict = break_and_rerun(trial, answer, fault, stage, place, seed)
        print(seed, fault.__name__, stage, place, verdict, file=sys.stderr)
        verdicts.setdefault(fault.__name__.replace("_", " "), []).append(verdict)
    for name, own in verdicts.items():
        yield Figure(
            f"{name}: of {len(own)} runs, needed a rerun", sum(bool(v.exit_code) for v in own)
        )
    every = [verdict for own in verdicts.values() for verdict in own]
    yield Figure(
        "largest difference from the unbroken run", np.max([v.difference for v in every]), ROUNDING
    )
    yield Figure("faults that did not strike", sum(not v.has_struck for v in every), 0)
    yield Figure("outputs that looked complete and were not", sum(v.false_output for v in every), 0)
    yield Figure("runs that ended in a traceback", sum(v.exit_code == 1 for v in every), 0)
    yield Figure("files left behind", sum(v.leftovers for v in every), 0)

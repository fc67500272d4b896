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

import dask
import numpy as np
import psutil
import xarray as xr

import dcnn
from dcnn.engine.progress import Status, Watcher
from pipelines.scale import tensors
from pipelines.scale.figures import Figure
from pipelines.scale.measuring import workers_of

ROUNDING = 1e-4  # the data have unit variance
_CONFIG = {
    "dcnn.stage-above": "10kB",  # so that a small input takes the path of a large one
    "distributed.comm.timeouts.connect": "5s",  # for which Dask calls a dead worker
}
_LATEST = 0.02  # seconds after a step at which its fault may strike


@dataclass(frozen=True)
class Trial:
    source: Path
    output: Path

    @property
    def checkpoint(self) -> Path:
        return Path(f"{self.output}.dcnn")

    def complete(self, watcher: Watcher | None = None, **settings: object) -> dict:
        with dask.config.set(_CONFIG):
            run = dcnn.complete(self.source, self.output, rank=3, watcher=watcher, **settings)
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
    for file in [*trial.source.glob("tensor/c/*/*/*"), *trial.checkpoint.glob("staged/*/*")]:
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
    """Lists the stage of each step, and calls `strike` at the `place`th step of `stage`."""

    def __init__(self, stage: str = "", place: int = 0, strike: Callable[[], None] = print) -> None:
        self.stages: list[str] = []
        self._moment, self._strike = (stage, place), strike

    def update(self, status: Status) -> None:
        if (status.stage, self.stages.count(status.stage)) == self._moment:
            self._strike()
        self.stages.append(status.stage)


def _broken_run(trial: Trial, fault: Fault, stage: str, place: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    timer = threading.Timer(random.uniform(0, _LATEST), fault, (trial, random))
    try:
        trial.complete(
            Steps(stage, place, timer.start), workers=2 if fault is kill_worker else None
        )
    except dcnn.RunError:
        sys.exit(errno.EIO)  # told in a sentence; any other exception exits with 1


@dataclass(frozen=True)
class Verdict:
    exit_code: int
    difference: float  # from the unbroken run's answer
    false_output: bool  # something opened after the fault, and was not the answer
    leftovers: int


def prepare(folder: Path) -> tuple[Trial, xr.Dataset, list[str]]:
    """The trial, its answer when nothing breaks, and the stage of each of its steps."""
    model = tensors.LowRank.drawn({"a": 100, "b": 80, "c": 70, "m": 20}, rank=3)
    arrays = {
        "tensor": tensors.measured(model.truth("abc", (25, 80, 70)), observed=0.1),
        "matrix": tensors.measured(model.truth("am", (100, 20))),
    }
    trial = Trial(tensors.store(arrays, folder / "input.zarr"), folder / "filled.zarr")
    trial.complete(steps := Steps())
    answer = trial.answer()
    shutil.rmtree(trial.output)
    return trial, answer, steps.stages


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
    return Verdict(child.exitcode or 0, difference, false_output, leftovers)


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
    yield Figure("outputs that looked complete and were not", sum(v.false_output for v in every), 0)
    yield Figure("runs that ended in a traceback", sum(v.exit_code == 1 for v in every), 0)
    yield Figure("files left behind", sum(v.leftovers for v in every), 0)

"""Real runs on more and more workers, and a replay of the first's tasks on simulated ones."""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

from dask.utils import parse_bytes

from pipelines.scale import large
from pipelines.scale.figures import Figure
from pipelines.scale.recording import record, replay

_GOALS = {2: 1.7, 16: 10}  # times as fast as one worker


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, nargs="?", help="default: the 8 GB tensor")
    parser.add_argument("--memory", type=parse_bytes, default="2GB", help="of a worker (2GB)")
    counts = {"type": int, "nargs": "+", "default": [1, 2]}
    parser.add_argument("--workers", **counts, help="one run for each; default: 1 2")


def run(folder: Path, source: Path | None, memory: int, workers: list[int]) -> Iterator[Figure]:
    source, runs = source or large.stored(folder, 2000, 1000)[1], {}
    for count in workers:
        runs[count] = record(source, folder / "filled.zarr", count, memory)
        shutil.rmtree(folder / "filled.zarr")
        yield Figure(f"{count} real: seconds", runs[count].seconds)
        for stage, seconds in runs[count].stages.most_common(5):
            yield Figure(f"{count} real: of which {stage}", seconds)
    first = runs[workers[0]]
    replays = {count: replay(first, count) for count in sorted({*workers, 1, 16, 64})}
    for count, spent in replays.items():
        yield Figure(f"{count} simulated: seconds", spent.total())
    for count in _GOALS.keys() & runs.keys() if 1 in runs else ():
        share = runs[count].seconds / runs[1].seconds
        yield Figure(f"{count} real: share of the time of 1", share, 1 / _GOALS[count])
    share = replays[16].total() / replays[1].total()
    yield Figure("16 simulated: share of the time of 1", share, 1 / _GOALS[16])
    yield Figure("of any number: the driver alone", sum(event.alone for event in first.events))
    for stage, seconds in replays[64].most_common(4):
        yield Figure(f"of 64: {stage}", seconds)

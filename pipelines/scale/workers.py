"""One worker against two, and a replay of the one's tasks on 16 and 64 simulated workers."""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

from dask.utils import parse_bytes

from pipelines.scale import large
from pipelines.scale.figures import Figure
from pipelines.scale.recording import record, replay


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, nargs="?", help="default: the 8 GB tensor")
    parser.add_argument("--memory", type=parse_bytes, default="2GB", help="of a worker (2GB)")


def run(folder: Path, source: Path | None, memory: int) -> Iterator[Figure]:
    source, runs = source or large.stored(folder, 2000, 1000)[1], {}
    for workers in (1, 2):
        runs[workers] = record(source, folder / "filled.zarr", workers, memory)
        shutil.rmtree(folder / "filled.zarr")
        yield Figure(f"{workers} real: seconds", runs[workers].seconds)
    yield Figure("2 real: share of the time of 1", runs[2].seconds / runs[1].seconds, 1 / 1.7)
    replays = {workers: replay(runs[1], workers) for workers in (1, 2, 16, 64)}
    for workers, spent in replays.items():
        yield Figure(f"{workers} simulated: seconds", spent.total())
    yield Figure(
        "16 simulated: share of the time of 1", replays[16].total() / replays[1].total(), 0.1
    )
    yield Figure("of any number: the driver alone", sum(event.alone for event in runs[1].events))
    for stage, seconds in replays[64].most_common(4):
        yield Figure(f"of 64: {stage}", seconds)

"""The memory of the scheduler, the workers and the driver over a thousand passes."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

import dcnn
from dcnn.engine.progress import Status, Watcher
from pipelines.scale.figures import Figure
from pipelines.scale.measuring import MB
from pipelines.scale.processes import separate_cluster
from pipelines.synthetic import coupled

_FLAT = 20  # MB


class Memory(Watcher):
    def __init__(self, processes: dict[str, psutil.Process]) -> None:
        self.processes, self.samples = processes, list[list[float]]()

    def update(self, status: Status) -> None:
        if "fit" in status.stage:
            self.samples.append([p.memory_info().rss / MB for p in self.processes.values()])


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--steps", type=int, default=32, help="of textbook Frank-Wolfe, about 33 passes each"
    )


def run(folder: Path, steps: int) -> Iterator[Figure]:
    data = coupled(0, shape=(60, 60, 60)).data
    with separate_cluster(folder) as (cluster, scheduler):
        workers = {f"worker {n}": cluster.start("worker.sh", "--no-nanny") for n in (1, 2)}
        memory = Memory({"scheduler": scheduler, **workers, "driver": psutil.Process()})
        settings = {"radius": 1000, "textbook_steps": steps, "scheduler_file": cluster.file}
        summary = dcnn.complete(data, watcher=memory, **settings).summary
    yield Figure("passes", summary["passes"])
    # The first tenth imports modules and loads compiled kernels.
    _, early, *_, late = (part.max(axis=0) for part in np.array_split(memory.samples, 10))
    for name, before, after in zip(memory.processes, early, late):
        yield Figure(f"{name}: peak in the second tenth, MB", before)
        yield Figure(f"{name}: peak in the last tenth, MB", after, before + _FLAT)

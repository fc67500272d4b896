"""An 8 GB tensor with a coupled matrix, and a tenth of it, on two workers of 1 GB."""

import argparse
import shutil
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import psutil

from pipelines.scale import tensors
from pipelines.scale.figures import Figure
from pipelines.scale.measuring import MB, Run, complete


def add_flags(parser: argparse.ArgumentParser) -> None:
    sizes = {"type": int, "nargs": "+", "default": [200, 2000]}
    parser.add_argument("--rows", **sizes, help="one run for each; default: 200 2000")
    parser.add_argument("--side", type=int, default=1000, help="of the other two dimensions")


def stored(folder: Path, length: int, side: int) -> tuple[tensors.LowRank, Path]:
    model = tensors.LowRank.drawn({"a": length, "b": side, "c": side, "m": 300}, rank=10)
    arrays = {
        "tensor": tensors.measured(model.truth("abc", (100, 250, 250))),
        "matrix": tensors.measured(model.truth("am", (length, 300))),
    }
    return model, tensors.store(arrays, folder / "input.zarr")


def run(folder: Path, rows: list[int], side: int) -> Iterator[Figure]:
    runs = []
    for length in rows:
        label = f"{length}×{side}×{side}"
        (model, source), output = stored(folder, length, side), folder / "filled.zarr"
        sent = _loopback_bytes()
        runs.append(own := complete(source, output, workers=2, memory_limit="1GB"))
        yield Figure(f"{label}: RMSE of the fills", tensors.error(output, "tensor", model), 0.005)
        yield from _figures(label, own)
        yield Figure(f"{label}: traffic, MB", (_loopback_bytes() - sent) / MB)
        for path in (source, output):
            shutil.rmtree(path)
    if len(runs) > 1:
        first, last = runs[0], runs[-1]
        yield Figure("growth in time", last.seconds / first.seconds, 1.2 * rows[-1] / rows[0])
        yield Figure("growth of the driver, MB", (last.driver_peak - first.driver_peak) / MB, 200)


def _figures(label: str, run: Run) -> Iterator[Figure]:
    yield Figure(f"{label}: seconds", run.seconds, 600)
    for (stage, start), (_, end) in pairwise([*run.stages.items(), ("", run.seconds)]):
        yield Figure(f"{label}: of which {stage}", end - start)
    yield Figure(f"{label}: passes", run.summary["passes"], 25)
    yield Figure(f"{label}: driver peak, MB", run.driver_peak / MB, 1000)
    yield from run.against_plan(label)
    moments, durations = zip(*run.saves)
    yield Figure(f"{label}: checkpointing, % of the time", 100 * sum(durations) / run.seconds, 3)
    yield Figure(
        f"{label}: most seconds between checkpoints", max(b - a for a, b in pairwise(moments))
    )
    yield Figure(f"{label}: read by the workers, MB", sum(run.worker_reads.values()) / MB)
    yield Figure(f"{label}: CPU seconds of the workers", sum(run.worker_cpu.values()))
    yield Figure(f"{label}: CPU seconds of the driver and scheduler", run.driver_cpu)


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

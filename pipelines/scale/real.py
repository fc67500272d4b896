"""Real data in one process and with `--workers 2`, through the command line."""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pipelines.scale.figures import Figure
from pipelines.scale.recording import record

_ROUNDS_OF = "hangzhou_metro"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", type=Path, nargs="+", help="netCDF files")


def run(folder: Path, sources: list[Path]) -> Iterator[Figure]:
    for source in sources:
        alone, spread = (_seconds(source, folder, *flags) for flags in ([], ["--workers=2"]))
        yield Figure(f"{source.stem}: seconds in one process", alone)
        yield Figure(f"{source.stem}: seconds on two workers", spread, 1.15 * alone + 5)
        if source.stem == _ROUNDS_OF:
            rounds = record(source, folder / "recorded.zarr", 2).rounds
            yield Figure(f"{source.stem}: rounds", rounds, 150)


def _seconds(source: Path, folder: Path, *flags: str) -> float:
    command = [sys.executable, "-m", "dcnn", "complete", source, "-o", folder / "filled.zarr"]
    began = time.perf_counter()
    subprocess.run([*command, "--overwrite", "--quiet", *flags], check=True)
    return time.perf_counter() - began

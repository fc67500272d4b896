"""A folder of Parquet files with 60 million cells, and twice that, on two workers of 2 GB."""

import argparse
import shutil
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from pipelines.scale.figures import Figure
from pipelines.scale.measuring import MB, complete
from pipelines.scale.ratings import DIMS, NOISE, Ratings

_SHAPE = (1_500_000, 100_000, 50)
_FILE_CELLS = 10**6


def add_flags(parser: argparse.ArgumentParser) -> None:
    sizes = {"type": int, "nargs": "+", "default": [60, 120]}
    parser.add_argument("--millions", **sizes, help="of cells; one run for each; default: 60 120")
    parser.add_argument("--seed", type=int, default=0, help="of the factors")


def run(folder: Path, millions: list[int], seed: int) -> Iterator[Figure]:
    peaks = []
    for files in millions:
        label, source, output = f"{files} million", folder / "cells", folder / "filled"
        truths = stored(Ratings.drawn(_SHAPE, 4, files, seed), source)
        own = complete(source, f"{output}/", index=",".join(DIMS), workers=2, memory_limit="2GB")
        blanks = [("rating_filled", "=", 1)]
        fills = pd.concat(pd.read_parquet(output / name, filters=blanks) for name in truths)
        errors = fills.rating.to_numpy() - np.concatenate(list(truths.values()))
        noisy = errors + NOISE * np.random.default_rng(0).normal(size=len(errors))
        yield Figure(f"{label}: RMSE of the fills", np.sqrt(np.mean(errors**2)), 0.1)
        yield Figure(
            f"{label}: share in the 90% bars", np.mean(abs(noisy) < 1.645 * fills.rating_std)
        )
        yield Figure(f"{label}: seconds", own.seconds, 900 * files / 60)
        for (stage, start), (_, end) in pairwise(
            [("scan", 0), *own.stages.items(), ("", own.seconds)]
        ):
            yield Figure(f"{label}: of which {stage}", end - start)
        yield Figure(f"{label}: driver peak, MB", own.driver_peak / MB, 1500)
        yield from own.against_plan(label)
        peaks.append(own.driver_peak)
        for path in (source, output):
            shutil.rmtree(path)
    if peaks[1:]:
        yield Figure("growth of the driver, MB", (peaks[-1] - peaks[0]) / MB, 200)


def stored(model: Ratings, folder: Path) -> dict[str, np.ndarray]:
    """By file, the true values of its blanks."""
    folder.mkdir()
    truths = {}
    for number in range(model.parts):
        frame, truth = model.part(number, _FILE_CELLS)
        frame.to_parquet(folder / (name := f"part-{number:03}.parquet"), index=False)
        truths[name] = truth[frame.rating.isna()]
    return truths

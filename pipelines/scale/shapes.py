"""Awkward shapes, and a lazy array of more than 2^32 cells whose values lie in its last chunks."""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

import dcnn
from pipelines.scale import tensors
from pipelines.scale.figures import Figure
from pipelines.scale.measuring import complete

SHAPES = ["12x6000x6000", "512x3x3x512", "2000000x20x5"]
_RANK = 3


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shapes", nargs="*", default=[*SHAPES, "huge"], help=f"default: {' '.join(SHAPES)} huge"
    )


def run(folder: Path, shapes: list[str]) -> Iterator[Figure]:
    for shape in shapes:
        yield from huge(folder) if shape == "huge" else awkward(folder, shape)


def awkward(folder: Path, label: str) -> Iterator[Figure]:
    """A misplaced cell would err by the data's own size, 1; these fills must beat the noise."""
    shape = tuple(map(int, label.split("x")))
    model = tensors.LowRank.drawn(dict(zip("abcdef", shape)), _RANK)
    chunks = da.empty(shape, dtype="f4").rechunk("auto", block_size_limit=2**24).chunksize
    data = tensors.measured(model.truth(list(model.factors), chunks))
    source, output = tensors.store({"tensor": data}, folder / "input.zarr"), folder / "filled.zarr"
    own = complete(source, output, workers=2, memory_limit="1GB")
    error = tensors.error(output, "tensor", model)
    yield Figure(f"{label}: RMSE of the fills", error, tensors.NOISE)
    yield Figure(f"{label}: seconds", own.seconds)
    yield from own.against_plan(label)
    for path in (source, output):
        shutil.rmtree(path)


def huge(folder: Path, rows: int = 4400, side: int = 1000, known: int = 8) -> Iterator[Figure]:
    """Only the last `known` rows, which lie beyond cell 2^32, have values."""
    model = tensors.LowRank.drawn({"a": known, "b": side, "c": side}, _RANK)
    truth = model.truth("abc", (known, side, side))
    tail = tensors.measured(truth)
    void = da.full((rows - known, side, side), np.nan, dtype="f4", chunks=tail.data.chunksize)
    array = xr.DataArray(da.concatenate([void, tail.data]), dims=tail.dims, name="tensor")
    result = dcnn.complete(array, checkpoint=folder / "checkpoint")
    filled, given = result.filled["tensor"][-known:].values, tail.values
    gaps, label = np.isnan(given), f"{rows}x{side}x{side}"
    error = np.sqrt(np.mean((filled - truth.values)[gaps] ** 2))
    counted = result.summary["variables"]["tensor"]["observed"]
    yield Figure(f"{label}: RMSE of the fills in the last rows", error, tensors.NOISE)
    yield Figure(f"{label}: observed cells changed", np.sum((filled != given)[~gaps]), 0)
    yield Figure(f"{label}: observed cells miscounted", abs(counted - np.sum(~gaps)), 0)

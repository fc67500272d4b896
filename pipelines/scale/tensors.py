"""Low-rank tensors that are made, and scored, a chunk at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

NOISE = 0.1


@dataclass(frozen=True)
class LowRank:
    """Standard normal factors, scaled to unit variance."""

    factors: dict[str, np.ndarray]

    @classmethod
    def drawn(cls, lengths: dict[str, int], rank: int, seed: int = 0) -> LowRank:
        random = np.random.default_rng(seed)
        return cls({d: random.standard_normal((n, rank), np.float32) for d, n in lengths.items()})

    def truth(self, dims: Sequence[str], chunks: Sequence[int]) -> xr.DataArray:
        factors = [self.factors[dim] for dim in dims]
        grid = da.empty([len(rows) for rows in factors], chunks=tuple(chunks)).chunks

        def chunk(block_info: dict) -> np.ndarray:
            spans = block_info[None]["array-location"]
            return _outer_sum([rows[slice(*span)] for rows, span in zip(factors, spans)])

        values = da.map_blocks(chunk, chunks=grid, meta=np.empty((0,) * len(dims), np.float32))
        return xr.DataArray(values, dims=list(dims))


def _outer_sum(factors: list[np.ndarray]) -> np.ndarray:
    rank = factors[0].shape[1]
    leading = np.full((1, rank), rank**-0.5, np.float32)
    for rows in factors[:-1]:
        leading = (leading[:, None] * rows).reshape(-1, rank)
    return (leading @ factors[-1].T).reshape([len(rows) for rows in factors])


def measured(truth: xr.DataArray, observed: float = 0.5) -> xr.DataArray:
    def chunk(values: np.ndarray, block_id: tuple[int, ...]) -> np.ndarray:
        random = np.random.default_rng([*values.shape, *block_id])
        noisy = values + NOISE * random.standard_normal(values.shape, np.float32)
        return np.where(random.random(values.shape, np.float32) < observed, noisy, np.nan)

    return truth.copy(data=truth.data.map_blocks(chunk, meta=truth.data._meta))


def store(arrays: dict[str, xr.DataArray], path: Path) -> Path:
    encoding = {name: {"compressors": None} for name in arrays}
    xr.Dataset(arrays).to_zarr(path, encoding=encoding, consolidated=False)
    return path


def error(output: Path, name: str, model: LowRank) -> float:
    """RMSE against the truth on the cells flagged as filled. NaN if a gap is left."""
    with xr.open_zarr(output) as filled:
        values, is_filled = filled[name], filled[f"{name}_filled"] > 0
        squares = (values - model.truth(values.dims, values.data.chunksize)) ** 2 * is_filled
        return float(np.sqrt(squares.astype(float).sum(skipna=False) / is_filled.sum()))

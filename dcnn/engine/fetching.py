"""Bring a user's Dask arrays to this process, also those that only a cluster can compute."""

import sys
from typing import Any

import dask.array as da
import numpy as np

from dcnn.core.records import Array


def _client_of(array: da.Array) -> Any:
    """Persisted chunks lie on a cluster, and a peer-to-peer rechunk runs nowhere else."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    if futures := distributed.futures_of(array):
        return futures[0].client
    # A lazy result holds its input's tasks without their layers.
    parts = (own.values() if own.is_materialized() else [own] for own in array.dask.layers.values())
    is_shuffled = any("P2P" in type(own).__name__ for part in parts for own in part)
    return distributed.Client.current() if is_shuffled else None


def fetched(array: Any, scheduler: str = "synchronous") -> Array:
    if not isinstance(array, da.Array):
        return np.asarray(array)
    return np.asarray(array.compute(scheduler=_client_of(array) or scheduler))


def store(arrays: list[da.Array], targets: list[Any], lock: Any = False) -> None:
    """Write each array to its target from this process, a few chunks at a time."""
    local = []
    for array, target in zip(arrays, targets):
        if (client := _client_of(array)) is None:
            local.append((array, target))
            continue
        held = client.persist(array)
        for index, box in zip(np.ndindex(held.numblocks), da.core.slices_from_chunks(held.chunks)):
            target[box] = fetched(held.blocks[index])
    if local:
        sources, own = map(list, zip(*local))
        da.store(sources, own, lock=lock, scheduler="threads")

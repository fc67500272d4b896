"""Estimate a run's memory and disk from shapes alone, and refuse what cannot fit.

The estimates are upper bounds for a fit that uses all the atoms that it may. docs/sizing.md
derives them, and `python -m pipelines.scale` holds them against measurements.
"""

import os
import shutil
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from dask.utils import format_bytes

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.core.problem import Problem, Variable
from dcnn.data.lists import Unread
from dcnn.data.sources import Dense, Given, Listed
from dcnn.data.staging import needs_staging, slabs_of
from dcnn.data.subsets import rung_sizes
from dcnn.data.tiling import SHELVED_BLOCK, Tiling, bundle_grid
from dcnn.engine.capacity import Capacity, machine_memory
from dcnn.engine.fetching import fetched
from dcnn.engine.files import Place
from dcnn.engine.scheduler import CACHE_SHARE
from dcnn.engine.shelves import Shelves
from dcnn.io.describing import Description
from dcnn.kernels import packed
from dcnn.kernels.blocks import SparseBlock
from dcnn.lowrank.fitting import most_atoms

_IDLE_WORKER, _IDLE_DRIVER = 280 * 2**20, 420 * 2**20  # Python, its libraries, compiled kernels
_UNTRIMMED = 200 * 2**20  # freed, but kept by malloc
_STUDY_BYTES = 250  # per cell of the sample and the validation windows, which the driver sorts
_LABEL_BYTES = 200  # per row of a large list
_PART_BYTES = 400 * 2**20  # to read or to write a part of a table
_USABLE_SHARE = 0.8  # Dask pauses a worker above this
_KILLED_SHARE = 0.95


@dataclass(frozen=True)
class Demand:
    """What one variable asks for, in bytes."""

    block: tuple[int, ...]
    blocks: int
    staged: int  # on scratch
    held: int  # on the driver
    loaded: int  # as blocks, if all were cached
    bundle: int  # the most that is cached in one piece
    output: int
    stage_task: int
    fit_task: int
    write_task: int

    @classmethod
    def of(cls, variable: Variable, source: Given, width: int, in_process: bool) -> Demand:
        grid = source.blocks
        if isinstance(source, Listed):
            size, cell = len(source.cells), 4 * variable.order + 8
            loaded = size * SparseBlock.bytes_per_cell(grid.step)
            task = 8 * cell * size // len(grid) + 16 * sum(grid.step) * width
            return cls(grid.step, len(grid), 0, 4 * cell * size, loaded, 0, 0, 0, task, 0)
        if isinstance(source, Unread):
            cell, loaded = (
                Shelves.cell_type(variable.order).itemsize,
                SparseBlock.bytes_per_cell(grid.step),
            )
            return cls(
                grid.step,
                len(grid),
                staged=2 * cell * source.size,
                held=_STUDY_BYTES // 2 * min(source.size, rung_sizes(variable)[0])
                + _LABEL_BYTES * sum(grid.shape),
                loaded=loaded * source.size,
                bundle=loaded * SHELVED_BLOCK,
                output=2 * cell * source.size,
                stage_task=_PART_BYTES,
                fit_task=8 * cell * SHELVED_BLOCK + 16 * sum(grid.step) * width,
                write_task=_PART_BYTES,
            )
        item, is_staged = source.dtype.itemsize, needs_staging(source, in_process)
        copies = source.is_in_memory + 3 * (not is_staged)
        studied = rung_sizes(variable)[1]
        tiling = Tiling.for_output(variable)
        window = [min(n + 2 * h, m) for n, h, m in zip(tiling.grid.step, tiling.halo, grid.shape)]
        return cls(
            grid.step,
            len(grid),
            staged=source.array.nbytes * is_staged,
            held=source.array.nbytes * copies + _STUDY_BYTES * min(variable.size, studied),
            loaded=8 * variable.size,
            bundle=8 * prod(bundle_grid(grid).step),
            output=(2 * item + 1) * variable.size * bool(variable.rules.is_asked.any()),
            stage_task=3
            * item
            * prod(slabs_of(source).step)
            * (is_staged and not source.is_in_memory),
            fit_task=(12 + 3 * item) * prod(grid.step) + _table_bytes(grid.step, width),
            write_task=(40 + 5 * item) * prod(window) + _table_bytes(tuple(window), width),
        )


def _fewest_cells(source: Given) -> float:
    if isinstance(source, Dense):
        return min(source.array.size / 10, 1e6)
    return len(source.cells) if isinstance(source, Listed) else min(source.size, 1e6)


def _table_bytes(shape: tuple[int, ...], width: int) -> int:
    """A block is contracted as a matrix, with a table for each of its two sides."""
    return 8 * width * min(prod(shape[:k]) + prod(shape[k:]) for k in range(len(shape) + 1))


@dataclass(frozen=True)
class Plan:
    problem: Problem
    capacity: Capacity
    atoms: int
    has_rank: bool  # from the user
    demands: dict[str, Demand]

    @classmethod
    def of(cls, description: Description, options: Options, capacity: Capacity) -> Plan:
        problem, sources = description.problem, description.sources
        # Fewer cells allow more atoms. A large array is fitted on a sample of a million or more.
        few = sum(map(_fewest_cells, sources.values()))
        atoms = most_atoms(problem, options, max(few, 1))
        demands = {
            v.name: Demand.of(v, sources[v.name], _width(atoms), not capacity.workers)
            for v in problem.variables
        }
        return cls(problem, capacity, atoms, options.rank is not None, demands)

    @property
    def cache_bytes(self) -> int:
        """For blocks, over all workers: what their tasks leave free."""
        memory = self.capacity.memory
        free = _USABLE_SHARE * memory - _IDLE_WORKER - _UNTRIMMED - self._tasks("fit_task")
        return int(np.clip(free, 0, CACHE_SHARE * memory)) * max(self.capacity.workers, 1)

    @property
    def worker_bytes(self) -> int:
        # Blocks of an array that is not staged are always kept, and spilt by Dask if need be.
        own = sum(d.loaded for d in self.demands.values() if not d.staged)
        cached = max(min(self._total("loaded"), self.cache_bytes), own)
        fitting = (cached + _sums_bytes(self.problem, self.atoms)) // max(self.capacity.workers, 1)
        fitting += max(d.bundle for d in self.demands.values())  # they are not shared out evenly
        tasks = self._tasks("stage_task"), self._tasks("write_task")
        return _IDLE_WORKER + _UNTRIMMED + max(*tasks, fitting + self._tasks("fit_task"))

    @property
    def driver_bytes(self) -> int:
        work = 0 if self.capacity.workers else self.worker_bytes - _IDLE_WORKER
        return _IDLE_DRIVER + self._total("held") + self.row_bytes + work

    @property
    def row_bytes(self) -> int:
        return _row_bytes(self.problem, self.atoms)

    @property
    def scratch_bytes(self) -> int:
        """The staged input, the output before compression, and two generations of checkpoint."""
        return self._total("staged") + self._total("output") + self.row_bytes + 2**26

    def check_memory(self) -> None:
        capacity, kinds = self.capacity, ("stage_task", "fit_task", "write_task")
        kind = max(kinds, key=self._tasks)
        # Few tasks reach their bound, and a job that might fit deserves its try.
        need = int((_IDLE_WORKER + self._tasks(kind) / 2) / _KILLED_SHARE)
        if need > capacity.memory:
            other = "give the input smaller chunks" if kind == "stage_task" else "lower --rank"
            raise InputError(
                f"{capacity.name} needs at least {format_bytes(need)} for {capacity.threads} "
                f"thread(s), but has {format_bytes(capacity.memory)}. Raise --memory-limit"
                + (f", or {other}." if capacity.memory * _KILLED_SHARE > _IDLE_WORKER else ".")
            )
        # A long dimension may turn out to need few atoms: `pipeline.py` asks again.
        check_rows(self.problem, self.atoms if self.has_rank else 1)

    def check_disk(self, place: Place, sources: dict[str, Given]) -> None:
        """Chunks of gaps take no room and outputs compress, so it refuses by a lower bound."""
        if not place.is_local or (free := _free_bytes(place.path)) >= self.scratch_bytes:
            return
        need = 0
        for name, demand in self.demands.items():
            if demand.staged:
                own = sources[name]
                share = np.mean(observed_shares(own.array) > 0) if isinstance(own, Dense) else 1
                need += int(share * demand.staged) + demand.output // 8
        if need > free:
            raise InputError(
                f"The run needs at least {format_bytes(need)} of scratch, but the disk of {place} "
                f"has {format_bytes(free)} free. Free some, or give a --checkpoint elsewhere."
            )

    def _total(self, field: str) -> int:
        return sum(getattr(demand, field) for demand in self.demands.values())

    def _tasks(self, field: str) -> int:
        """The largest tasks of a kind, on as many threads as there are blocks to keep busy."""
        threads = self.capacity.threads
        return max(getattr(d, field) * min(threads, d.blocks) for d in self.demands.values())


def check_rows(problem: Problem, atoms: int) -> None:
    if (need := _IDLE_DRIVER + _row_bytes(problem, atoms)) > machine_memory():
        dim, rows = max(problem.lengths.items(), key=lambda item: item[1])
        raise InputError(
            f"The driver needs about {format_bytes(need)} for {atoms} atoms and the "
            f"{rows:,} rows of {dim!r}, but this machine has "
            f"{format_bytes(machine_memory())}. Lower --rank, or use a larger machine."
        )


def _row_bytes(problem: Problem, atoms: int) -> int:
    """Per-row state: the fits that are kept, and the row systems of the pass under way."""
    rows, variables = sum(problem.lengths.values()), problem.variables
    alone = sum(sum(variable.shape) for variable in variables) * (len(variables) > 1)
    return 16 * (rows + alone) * _width(atoms) + 5 * _sums_bytes(problem, atoms)


def _sums_bytes(problem: Problem, atoms: int) -> int:
    return 8 * sum(max(variable.shape) for variable in problem.variables) * _width(atoms)


def _width(atoms: int) -> int:
    """The columns of one row's sums."""
    return packed.length(atoms + 1) + atoms + 3


def _free_bytes(path: str) -> int:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return shutil.disk_usage(path).free


def observed_shares(source: Any, chunks: int = 16) -> np.ndarray:
    """The share of observed cells in some evenly spaced chunks of an array."""
    if isinstance(source, np.ndarray):
        return np.array([np.mean(source == source)])
    places = np.unique(np.linspace(0, source.npartitions - 1, chunks).astype(int))
    parts = (source.blocks[np.unravel_index(place, source.numblocks)] for place in places)
    return np.array([fetched((part == part).mean()) for part in parts])

"""The threads and memory that a run may count on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from dcnn.core.errors import InputError
from dcnn.core.options import Resources

_UNSTATED = 2**32  # bytes assumed of a worker that has no limit


@dataclass(frozen=True)
class Capacity:
    workers: int  # 0: the driver does the work itself
    threads: int  # of one worker
    memory: int  # of one worker
    name: str = "A worker"

    @classmethod
    def asked(cls, resources: Resources) -> Capacity:
        """Of this process, or of the workers that it would start."""
        workers = resources.workers or 0
        memory = memory_limit(resources) or machine_memory() // max(workers, 1)
        return cls(workers, 1, memory) if workers else cls(0, CPU_COUNT, memory, "This process")

    @classmethod
    def of_workers(cls, workers: Mapping[str, Any]) -> Capacity:
        """As if all were like the one with the least memory per thread."""
        own = [
            cls(len(workers), w["nthreads"], w["memory_limit"] or _UNSTATED, f"Worker {w['name']}")
            for w in workers.values()
        ]
        return min(own, key=lambda capacity: capacity.memory / capacity.threads)


def memory_limit(resources: Resources) -> int | None:
    try:
        return None if resources.memory_limit is None else parse_bytes(resources.memory_limit)
    except ValueError:
        raise InputError(f"--memory-limit {resources.memory_limit} is no size. Try 4GB.") from None


def machine_memory() -> int:
    """Or that of this container, if it is less."""
    try:
        with open("/sys/fs/cgroup/memory.max") as limit:
            return min(int(limit.read()), psutil.virtual_memory().total)
    except OSError, ValueError:
        return psutil.virtual_memory().total

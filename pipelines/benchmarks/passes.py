"""One pass beside the machine's own limits. No public call is a single pass, so this one study
reaches below the public API."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
import fsspec
import numpy as np
from distributed import Client, get_task_stream
from threadpoolctl import threadpool_limits

from dcnn.core.fit import Fit
from dcnn.core.grid import extent
from dcnn.core.problem import Variable
from dcnn.core.scaling import Scaling
from dcnn.data.sources import Staged
from dcnn.data.subsets import Subset
from dcnn.data.tiling import dense_blocks
from dcnn.data.training import TrainingSet
from dcnn.engine.cluster import local_cluster
from dcnn.engine.pieces import PieceStore
from dcnn.engine.scheduler import Engine, InProcess, OnCluster
from pipelines.benchmarks.contestants import timed
from pipelines.pages import markdown

ATOMS = 10
_COLUMNS = ((ATOMS + 1) * (ATOMS + 2) // 2 + 1, ATOMS + 1, 1)  # of a pass's three products


def _store(folder: str, shape: tuple[int, ...], is_real: bool = True) -> Subset:
    variable = Variable.plain("t", dict(zip("abc", shape)))
    grid, random = dense_blocks(shape), np.random.default_rng(0)
    store = PieceStore(fsspec.filesystem("file"), folder, grid, np.dtype(np.float32))
    values = np.where(random.random(grid.step) < 0.5, random.normal(size=grid.step), np.nan)
    for box in grid.boxes() if is_real else ():
        store.write(box, values[tuple(map(slice, extent(box)))])
    return Subset(variable, Staged(store), np.full(len(grid), values.size // 2))


def _sweep(engine: Engine, staged: Subset, cache_bytes: int) -> Callable[[], Any]:
    """One pass to each of the three dimensions."""
    engine.cache_bytes = cache_bytes
    data = TrainingSet.load(engine, [(staged, Scaling.identity(3), None)])
    random = np.random.default_rng(0)
    factors = {dim: random.normal(size=(n, ATOMS + 1)) for dim, n in data.problem.lengths.items()}
    fit = Fit(data.problem, factors, np.ones((1, ATOMS + 1)))
    return lambda: [data.moments(round_, fit) for round_ in data.problem.rounds()]


def _best(work: Callable[[], Any]) -> float:
    return min(timed(work)[0] for _ in range(3)) / 3


def _on_one_core(staged: Subset) -> list[list[str]]:
    engine, step = InProcess(), staged.source.blocks.step
    engine.threads = 1
    cached, from_disk = (_best(_sweep(engine, staged, room)) for room in (2**40, 0))
    files = sorted(Path(staged.source.store.path).iterdir())
    read = _best(lambda: [len(np.fromfile(file, np.float32)) for file in files * 3])
    blocks = [np.ones((step[0], step[1] * step[2]), np.float32) for _ in range(2 * len(files))]
    tables = [np.ones((blocks[0].shape[1], width), np.float32) for width in _COLUMNS]
    pairs = [
        (b, t) for mask, y in zip(blocks[::2], blocks[1::2]) for b, t in zip((mask, y, y), tables)
    ]
    gemm = _best(lambda: [block @ table for block, table in pairs * 3])
    cost = 1e9 / staged.variable.size
    return [
        [
            "A cached pass; its bare products (ns a cell)",
            "",
            f"{cached * cost:.2f}; {gemm * cost:.2f}",
        ],
        ["The pass's share of the bare speed", "≥ 60%", f"{gemm / cached:.0%}"],
        [
            "A pass from files; the bare read (ns a cell)",
            "",
            f"{from_disk * cost:.2f}; {read * cost:.2f}",
        ],
        [
            "That pass over the read plus the cached pass",
            "≤ 1.25",
            f"{from_disk / (read + cached):.2f}",
        ],
    ]


def _scheduling(staged: Subset) -> list[str]:
    with local_cluster(2) as cluster, Client(cluster) as client:
        sweep = _sweep(OnCluster(client), staged, 0)
        sweep()
        with get_task_stream(client) as stream:
            seconds, _ = timed(sweep)
            time.sleep(0.5)
    spans = [span for task in stream.data for span in task["startstops"]]
    busy = sum(span["stop"] - span["start"] for span in spans if span["action"] == "compute")
    return ["Two workers' time outside tasks, in a pass", "< 10%", f"{1 - busy / 2 / seconds:.0%}"]


@dataclass
class _Weigher:
    """An engine that runs nothing, and notes the size of each graph."""

    threads: int = 1
    cache_bytes: int = 0
    sizes: list[tuple[int, int, int]] = field(default_factory=list)

    def compute(self, graph: dict, keys: list, work: float = 0) -> list[float]:
        self.sizes.append((len(graph), len(cloudpickle.dumps(graph)), len(keys)))
        return [0.0] * len(keys)

    def keep(self, graph: dict, keys: list, work: float = 0) -> list:
        return []


def _graph() -> list[str]:
    staged, engine = _store("unused", (4000, 2000, 2500), is_real=False), _Weigher()
    _sweep(engine, staged, 0)()
    tasks, sent, results = np.max(engine.sizes, axis=0)
    returned = results * max(staged.source.blocks.step) * sum(_COLUMNS) * 8
    return [
        f"A pass over {len(staged.source.blocks):,} blocks: tasks; MB sent; MB returned",
        "",
        f"{tasks:,}; {sent / 1e6:.0f}; {returned / 1e6:.0f}",
    ]


def passes(folder: Path) -> str:
    with tempfile.TemporaryDirectory() as small, threadpool_limits(1):
        rows = _on_one_core(_store(small, (512, 512, 512)))
    with tempfile.TemporaryDirectory() as large:
        rows.append(_scheduling(_store(large, (2048, 1024, 512))))
    return markdown(["measure", "goal", "dcnn"], [*rows, _graph()])

"""What every stage of a run has at hand."""

from dataclasses import dataclass, field

import dask
import numpy as np
from dask.utils import parse_bytes

from dcnn.core.cells import Cells
from dcnn.core.options import Options
from dcnn.core.problem import Problem, Variable
from dcnn.engine.graphs import Source
from dcnn.engine.scheduler import Engine, InProcess
from dcnn.engine.workspace import Workspace
from dcnn.io import publishing
from dcnn.run.driver import Driver


def needs_staging(source: Source, in_process: bool) -> bool:
    """Whether to copy an array to scratch. A small one may as well pass through the driver."""
    small = parse_bytes(dask.config.get("dcnn.stage-above", "64MiB"))
    if isinstance(source, Cells) or source.nbytes <= small:
        return False
    return not (isinstance(source, np.ndarray) and in_process)


@dataclass(frozen=True)
class Job:
    problem: Problem
    options: Options
    engine: Engine
    driver: Driver
    workspace: Workspace | None
    notes: list[str] = field(default_factory=list)

    @property
    def may_glance(self) -> bool:
        """Whether a rough fit will do, as it will for a start of the Bayesian refit."""
        return self.options.runs("bayes") and self.options.radius is None

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.driver.watcher.note(text)

    def reserve(self, output: str) -> None:
        """Call before writing `output`, so that this run may replace it if it has to resume."""
        if self.workspace is not None and self.driver.is_checkpointed:
            self.driver.save()
            publishing.reserve(output, self.workspace.identity)

    def is_staged(self, source: Source) -> bool:
        return needs_staging(source, isinstance(self.engine, InProcess))

    def count_read(self, variable: Variable, share: float) -> None:
        """Record that `share` of a variable was read."""
        self.driver.passes += share * variable.size / sum(v.size for v in self.problem.variables)

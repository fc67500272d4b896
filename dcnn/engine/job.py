"""What every stage of a run has at hand."""

from dataclasses import dataclass, field, replace

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.options import Options
from dcnn.core.problem import Problem, Variable
from dcnn.engine.driver import Driver
from dcnn.engine.scheduler import Engine
from dcnn.engine.workspace import Workspace


@dataclass(frozen=True)
class Job:
    problem: Problem
    options: Options
    engine: Engine
    driver: Driver
    workspace: Workspace | None = None
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.driver.watcher.note(text)

    def locally(self) -> Job:
        """For a quick look at what the driver holds, which costs less than sending it."""
        return replace(self, engine=self.engine.local)

    def number(self, variable: Variable) -> int:
        """What stands for a variable in seeds and in states' names, as its own name must not."""
        return self.problem.names.index(variable.name)

    def random(self, *purpose: str | int) -> np.random.Generator:
        return generator(self.options.seed, *purpose)

    def count_read(self, variable: Variable, share: float) -> None:
        """Record that `share` of a variable was read."""
        self.driver.passes += share * variable.size / self.problem.sizes.sum()

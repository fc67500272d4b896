"""The little that a run keeps, beside its result, to show how well it did."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling, Warp
from dcnn.engine.progress import Status, Watcher
from dcnn.ensemble.auditing import Audit
from dcnn.io.layout import Layout
from dcnn.pipeline import Outcome


@dataclass(frozen=True)
class Record:
    """Of one of the user's arrays, in its own layout."""

    variable: Variable
    values: Any  # as the fit saw them: an array, or `Cells`
    scaling: Scaling
    hidden: Cells  # all cells that the fit did not see
    audit: Audit
    suspects: Cells
    observed: Array  # tables over its quantities
    existing: Array
    transforms: list[str]
    is_local: bool

    @classmethod
    def of(cls, name: str, layout: Layout, values: Any, outcome: Outcome) -> Record:
        ensemble, prepared = outcome.ensemble, outcome.prepared
        is_own, cells = layout.cells(name, outcome.audit.cells)
        kinds = [
            layout.table(name, ensemble.branches[b].scaling.kind) for b in ensemble.near.blends
        ]
        return cls(
            layout.variable(name, ensemble.variable),
            values,
            Scaling(*(layout.table(name, own) for own in vars(ensemble.scaling).values())),
            layout.cells(name, outcome.hidden)[1],
            replace(outcome.audit.select(is_own), cells=cells),
            layout.cells(name, outcome.suspects)[1],
            layout.table(name, prepared.survey.observed),
            layout.table(name, prepared.existing),
            [Warp(kind).name.lower() for kind in np.unique(np.concatenate(kinds, None))],
            ensemble.is_local,
        )


@dataclass(frozen=True)
class Evidence:
    records: dict[str, Record] = field(default_factory=dict)
    history: list[Status] = field(default_factory=list)


class Recorder(Watcher):
    """Passes everything on, and remembers each change of the validation error."""

    def __init__(self, inner: Watcher) -> None:
        self._inner, self.history = inner, list[Status]()

    def note(self, text: str) -> None:
        self._inner.note(text)

    def update(self, status: Status) -> None:
        if status.error is not None and status.error not in [s.error for s in self.history[-1:]]:
            self.history.append(status)
        self._inner.update(status)

"""The hidden cells that tell a fit when to stop growing."""

from dataclasses import dataclass

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.lowrank import predict

_TRUSTED = 200  # cells from which a variable counts in full
_EXACT = 1e-7  # mean squared error, of standardised data, that float32 cannot improve


@dataclass(frozen=True)
class Validation:
    cells: dict[str, Cells]  # in the solvers' units
    bulk: float = 1.0  # the share of the errors that count, from the smallest up

    def errors(self, fit: Fit) -> Array:
        """Per variable, the mean squared error."""
        errors = np.ones(len(fit.weights))
        for v, name in enumerate(fit.problem.names):
            if len(cells := self.cells[name]):
                squares = (predict.mean(fit, name, cells.index) - cells.values) ** 2
                count = round(self.bulk * len(cells))
                errors[v] = np.partition(squares, count - 1)[:count].mean()
        return errors + _EXACT

    def pooled(self, fit: Fit, errors: Array) -> float | None:
        """The geometric mean of the variables' RMSE; None without a cell."""
        trust = [min(len(self.cells[name]), _TRUSTED) for name in fit.problem.names]
        return float(np.exp(np.average(np.log(errors), weights=trust) / 2)) if any(trust) else None

    def error(self, fit: Fit) -> float | None:
        return self.pooled(fit, self.errors(fit))

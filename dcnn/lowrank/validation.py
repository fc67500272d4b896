"""The hidden cells that tell a fit when to stop growing."""

from dataclasses import dataclass
from math import gamma, pi, sqrt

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
    power: float = 2.0  # of the errors. Below 2, spikes and the deepest gaps count for less

    def errors(self, fit: Fit) -> Array:
        """Per variable, the mean squared error that Gaussian errors like these would have."""
        errors = np.ones(len(fit.weights))
        usual = 2 ** (self.power / 2) * gamma((self.power + 1) / 2) / sqrt(pi)
        for v, name in enumerate(fit.problem.names):
            if len(cells := self.cells[name]):
                sizes = np.abs(predict.mean(fit, name, cells.index) - cells.values) ** self.power
                errors[v] = (sizes.mean() / usual) ** (2 / self.power)
        return errors + _EXACT

    def pooled(self, fit: Fit, errors: Array) -> float | None:
        """The geometric mean of the variables' RMSE; None without a cell."""
        trust = [min(len(self.cells[name]), _TRUSTED) for name in fit.problem.names]
        return float(np.exp(np.average(np.log(errors), weights=trust) / 2)) if any(trust) else None

    def slack(self, fit: Fit) -> float:
        """The share by which the pooled error may rise by chance."""
        return 1.0 / sqrt(min(len(self.cells[name]) for name in fit.problem.names) + 1)

    def error(self, fit: Fit) -> float | None:
        return self.pooled(fit, self.errors(fit))

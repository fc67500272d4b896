"""A sum of atoms, with its uncertainty if it has been through the Bayesian refit.

Every table has one column per atom and a last column for the offset, which is an atom whose
vectors are all ones. Symmetric matrices are packed, as in `dcnn.kernels.packed`.
"""

import numpy as np

from dcnn.core.problem import Problem
from dcnn.core.records import Array, record


@record
class Prior:
    """Per atom, the distribution of one dimension's rows: a stationary AR(1) chain."""

    mean: Array
    variance: Array
    correlation: Array  # between rows one usual step apart; 0 without order


@record
class Posterior:
    seconds: dict[str, Array]  # per dimension, (rows, packed): E[u uᵀ]
    weight_seconds: Array  # (variables, packed): E[w wᵀ]
    priors: dict[str, Prior]
    # A cell's noise precision is its variable's level times one factor per axis.
    noise_levels: Array
    noise_factors: tuple[tuple[Array, ...], ...]


@record
class Fit:
    problem: Problem
    factors: dict[str, Array]  # per dimension, (rows, atoms + 1)
    weights: Array  # (variables, atoms + 1)
    posterior: Posterior | None = None

    @classmethod
    def empty(cls, problem: Problem) -> Fit:
        factors = {dim: np.ones((n, 1)) for dim, n in problem.lengths.items()}
        return cls(problem, factors, np.zeros((len(problem.variables), 1)))

    @property
    def atoms(self) -> int:
        return self.weights.shape[1] - 1

    def energies(self) -> Array:
        """(variables, atoms): the mean square that each atom gives a variable's cells."""
        power = {dim: np.mean(rows**2, axis=0) for dim, rows in self.factors.items()}
        spread = [np.prod([power[dim] for dim in v.dims], axis=0) for v in self.problem.variables]
        return (self.weights**2 * spread)[:, :-1]

    def keep(self, atoms: Array) -> Fit:
        """The point estimate with only the atoms at these positions."""
        columns = np.append(atoms, self.atoms)
        factors = {dim: rows[:, columns] for dim, rows in self.factors.items()}
        return Fit(self.problem, factors, self.weights[:, columns])

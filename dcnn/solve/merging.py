"""Say what a fit says with fewer atoms. It needs no pass, only the atoms' inner products."""

from math import prod

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.solve.strength import strongest

_ALIKE = 0.6
_SWEEPS = 12


def without_twins(fit: Fit, cells: Array) -> Fit | None:
    """`fit` without each atom that, in some tensor, differs from a stronger one along one
    dimension only: alternating updates merge those very slowly. None if there is no such atom."""
    cosines, order = {}, strongest(fit, cells)
    for dim, rows in fit.factors.items():
        units = rows[:, order] / (np.linalg.norm(rows[:, order], axis=0) + 1e-300)
        cosines[dim] = np.abs(units.T @ units)
    is_twin = np.zeros(fit.atoms, bool)
    for variable, energies in zip(fit.problem.variables, fit.energies()[:, order]):
        if variable.order >= 3:
            alike = np.sort([cosines[dim] for dim in variable.dims], axis=0)[1:].prod(axis=0)
            is_used = energies > 1e-4
            is_twin |= np.triu((alike > _ALIKE) & np.outer(is_used, is_used), 1).any(axis=0)
    return merged_into(fit, order[~is_twin], cells) if is_twin.any() else None


def merged_into(fit: Fit, atoms: Array, cells: Array) -> Fit:
    """These atoms, moved by alternating least squares to stand in for the others as well."""
    merged, variables = fit.keep(atoms), fit.problem.variables
    old, new = ({d: rows[:, :-1] for d, rows in own.factors.items()} for own in (fit, merged))
    old_weights, weights = fit.weights[:, :-1], merged.weights[:, :-1]

    def system(v: int, without: str | None) -> Array:
        """The inner products of the new atoms with themselves, and then with the old ones."""
        return prod((inner[dim] for dim in variables[v].dims if dim != without), start=shares[v])

    def inner_products(dim: str) -> Array:
        return new[dim].T @ np.hstack([new[dim], old[dim]])

    def solve(products: Array, target: Array, now: Array) -> Array:
        own, mixed = np.hsplit(products, [len(atoms)])
        drag = np.diag(1e-6 * own.diagonal() + 1e-30)
        return np.linalg.solve(own + drag, mixed @ target.T + drag @ now.T).T

    inner = {dim: inner_products(dim) for dim in new}
    shares = cells / [float(variable.size) for variable in variables]
    for _ in range(_SWEEPS):
        for dim in new:
            products = [
                system(v, dim) * np.outer(weights[v], np.append(weights[v], old_weights[v]))
                for v, variable in enumerate(variables)
                if dim in variable.dims
            ]
            new[dim][:] = solve(np.sum(products, axis=0), old[dim], new[dim])
            inner[dim] = inner_products(dim)
        for v in range(len(variables)):
            weights[v] = solve(system(v, None), old_weights[v], weights[v])
    return merged

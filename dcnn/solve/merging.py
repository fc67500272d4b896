"""Say what a fit says with fewer atoms. It needs no pass, only the atoms' inner products."""

from math import prod

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.solve.strength import strength_per_energy, strengths

_SWEEPS, _PROGRESS = 12, 0.9  # the share of the distance that so many sweeps may leave
_HOPELESS, _LOSSLESS = 200, 3  # strengths: of what only one atom holds, and of what merging loses


def without_repeats(fit: Fit, precisions: Array, cells: Array) -> Fit | None:
    """`fit` without the atoms that the others can stand in for; None if there are none.

    Sweeps over the data would merge them only very slowly.
    """
    merged = fit
    while merged.atoms > 1:
        own = (strengths(merged, precisions, cells) * _own_shares(merged)).max(axis=0)
        if own.min() > _HOPELESS:
            break
        start = merged.keep(np.delete(np.arange(merged.atoms), own.argmin()))
        if (fewer := _lossless(merged, start, precisions, cells)) is None:
            break
        merged = fewer
    return None if merged is fit else merged


def _lossless(fit: Fit, fewer: Fit, precisions: Array, cells: Array) -> Fit | None:
    """`fewer`, once it says what `fit` does; None if it stops getting nearer."""
    scale, before = strength_per_energy(fit, precisions, cells), np.inf
    while True:
        fewer = merged_into(fit, fewer, cells)
        if (lost := (_distances(fit, fewer) * scale).max()) <= _LOSSLESS:
            return fewer
        if not lost < _PROGRESS * before:
            return None
        before = lost


def _own_shares(fit: Fit) -> Array:
    """(variables, atoms): the share of an atom's energy that the other atoms cannot take over by
    changing along one dimension."""
    units = {
        d: u[:, :-1] / (np.linalg.norm(u[:, :-1], axis=0) + 1e-300) for d, u in fit.factors.items()
    }
    cosines, unit = {dim: rows.T @ rows for dim, rows in units.items()}, np.eye(fit.atoms)

    def along(free: str, dims: tuple[str, ...]) -> Array:
        others = prod((cosines[dim] for dim in dims if dim != free), start=np.ones_like(unit))
        return 1 / np.linalg.inv(others + 1e-9 * unit).diagonal()

    variables = fit.problem.variables
    return np.array([np.min([along(dim, v.dims) for dim in v.dims], axis=0) for v in variables])


def _distances(first: Fit, second: Fit) -> Array:
    """Per variable, the mean square of the difference between two fits."""
    both = {dim: np.hstack([rows, second.factors[dim]]) for dim, rows in first.factors.items()}
    inner = {dim: rows.T @ rows / len(rows) for dim, rows in both.items()}
    pairs = zip(first.problem.variables, np.hstack([first.weights, -second.weights]))
    return np.array([w @ np.prod([inner[dim] for dim in v.dims], axis=0) @ w for v, w in pairs])


def merged_into(fit: Fit, fewer: Fit, cells: Array) -> Fit:
    """The atoms of `fewer`, moved by alternating least squares to stand in for those of `fit`."""
    merged, variables = fewer.keep(np.arange(fewer.atoms)), fit.problem.variables
    old, new = ({d: rows[:, :-1] for d, rows in own.factors.items()} for own in (fit, merged))
    old_weights, weights = fit.weights[:, :-1], merged.weights[:, :-1]

    def system(v: int, without: str | None) -> Array:
        """The inner products of the new atoms with themselves, and then with the old ones."""
        return prod((inner[dim] for dim in variables[v].dims if dim != without), start=shares[v])

    def inner_products(dim: str) -> Array:
        return new[dim].T @ np.hstack([new[dim], old[dim]])

    def solve(products: Array, target: Array, now: Array) -> Array:
        own, mixed = np.hsplit(products, [fewer.atoms])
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

"""The one rule that keeps or drops an atom.

An atom stays if, in some variable, the others cannot make up for it to within what pure noise
would give it. That needs no pass, only the atoms' inner products.
"""

from math import prod

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.lowrank.posterior import inherited, posterior_of, with_only

_NOISE = 1.2  # the strength that an atom of pure noise may reach
_WEAKEST, _STRONG = 0.05, 10.0  # an atom that its prior has switched off; one beyond doubt
_TWIN = 3 * _NOISE  # two copies of an atom fit noise between them, along each of its vectors
_BELOW_FLOOR, _ABOVE_FLOOR = 0.6, 1.05  # slopes that admit an atom, in noise floors
_SWEEPS, _PROGRESS = 4, 0.95  # the share of the distance that so many sweeps may leave
_HOPELESS = 60  # what only one atom holds is an upper bound. Beside far stronger ones, it is looser


def strengths(fit: Fit, evidence: Array) -> Array:
    """(variables, atoms): each atom's energy, over that of an atom fitted to noise.

    A variable's `evidence` is its cells over their noise variance.
    """
    return fit.energies() * (evidence / _costs(fit))[:, None]


def ends_above_noise(fit: Fit, evidence: Array) -> Array:
    """Per variable, whether it has atoms and the weakest of them is far above the noise.

    Real data have atoms of every strength, and then those below the noise floor still help.
    """
    own = strengths(fit, evidence)
    is_used = own > _NOISE
    return is_used.any(axis=1) & ((own.max(axis=0, initial=0) > _STRONG) | ~is_used).all(axis=1)


def admission(fit: Fit, evidence: Array, is_strict: bool = False) -> float:
    """The slope that a new atom needs, in noise floors."""
    return (
        _ABOVE_FLOOR
        if is_strict or ends_above_noise(fit, evidence)[evidence.argmax()]
        else _BELOW_FLOOR
    )


def _costs(fit: Fit) -> Array:
    # Noise has a spectral norm of Σ√n. Fitting its n numbers a side shrinks the atom by Σn.
    shapes = [variable.shape for variable in fit.problem.variables]
    return np.array([np.sqrt(shape).sum() ** 2 - sum(shape) * (len(shape) > 1) for shape in shapes])


def pruned(fit: Fit, cells: Array, limit: int, is_strict: bool = False) -> Fit:
    """Without the atoms that are too weak or are repeated, and then the weakest above `limit`."""
    evidence = cells * posterior_of(fit).noise_levels
    has_gap = is_strict or ends_above_noise(fit, evidence)[cells.argmax()]
    fit = _only(fit, strengths(fit, evidence).max(axis=0) > (_NOISE if has_gap else _WEAKEST))
    while has_gap and fit.atoms > 1:
        own = (strengths(fit, evidence) * _own_shares(fit)).max(axis=0)
        kept = np.delete(np.arange(fit.atoms), own.argmin())
        is_hopeless = own.min() > max(_HOPELESS, np.median(own) / 4)
        if is_hopeless or (fewer := _standing_in(fit, fit.keep(kept), cells)) is None:
            break
        fit = inherited(fewer, fit, kept)
    return _only(fit, np.argsort(np.argsort(-evidence @ fit.energies(), kind="stable")) < limit)


def _only(fit: Fit, is_kept: Array) -> Fit:
    return fit if is_kept.all() else with_only(fit, np.flatnonzero(is_kept))


def _standing_in(fit: Fit, fewer: Fit, cells: Array) -> Fit | None:
    """`fewer`, once it says what `fit` does; None if it stops getting nearer."""
    scale, before = cells * posterior_of(fit).noise_levels / _costs(fit), np.inf
    while True:
        fewer = _merged_into(fit, fewer, cells)
        if (lost := (_distances(fit, fewer) * scale).max()) <= _TWIN:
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


def _merged_into(fit: Fit, fewer: Fit, cells: Array) -> Fit:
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
    shares = cells / fit.problem.sizes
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

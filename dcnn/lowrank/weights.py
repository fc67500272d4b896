"""The best weights for fixed atoms: a small convex problem, solved on the driver."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array, record
from dcnn.data.training import Moments
from dcnn.kernels import compiled, packed
from dcnn.lowrank.norms import Norm

_SWEEPS = 100
_MULTIPLIER_STEPS = 40


@record
class Quadratic:
    """One variable's squared error as a function of its weights: wᵀHw - 2 bᵀw + c."""

    hessian: Array
    target: Array
    constant: float

    @classmethod
    def of(cls, moments: Moments, rows: Array) -> Quadratic:
        hessian = packed.unpack(np.einsum("ip,ip->p", moments.gram, packed.outer(rows)))
        return cls(hessian, np.sum(moments.cross * rows, axis=0), float(moments.square.sum()))

    def keep(self, columns: Array) -> Quadratic:
        return Quadratic(self.hessian[columns][:, columns], self.target[columns], self.constant)

    def at(self, weights: Array) -> float:
        return float(weights @ (self.hessian @ weights - 2 * self.target) + self.constant)


@record
class Iterate:
    """A point of the convex problem."""

    fit: Fit  # with unit vectors
    balls: Array  # the ball of each atom
    prices: Array  # per ball: what a unit of size costs, or its constraint's multiplier
    pulls: Array  # (variables, atoms): each variable's share of what an atom costs
    losses: Array  # per variable, half the squared error
    objective: float
    has_offsets: bool
    quadratics: tuple[Quadratic, ...] = ()  # for these atoms, so that new radii need no pass

    @classmethod
    def zero(cls, fit: Fit, norm: Norm, has_offsets: bool) -> Iterate:
        prices = np.full(len(norm.radii), 0.0 if norm.is_bounded else 1.0)
        nothing = np.zeros((len(fit.weights), 0))
        losses = np.full(len(fit.weights), np.inf)
        return cls(fit, np.zeros(0, int), prices, nothing, losses, np.inf, has_offsets)


def reweigh(iterate: Iterate, norm: Norm, quadratics: Sequence[Quadratic]) -> Iterate:
    """Solve for the weights and the offsets, and drop the atoms that are left with none."""
    offsets = np.full((len(quadratics), 1), float(iterate.has_offsets))
    units = np.hstack([norm.radii[iterate.balls].T, offsets])
    hessians = np.array([q.hessian for q in quadratics]) * units[:, :, None] * units[:, None, :]
    targets = np.array([q.target for q in quadratics]) * units
    relative = np.divide(iterate.fit.weights, units, out=np.zeros(units.shape), where=units > 0)
    prices = _descend(hessians, targets, relative, iterate, norm)

    slopes = targets - np.einsum("vrs,vs->vr", hessians, relative)
    explained = np.sum(relative * (targets + slopes), axis=1)
    losses = np.maximum([q.constant for q in quadratics] - explained, 0) / 2
    atoms = relative[:, :-1]
    sizes = norm.sizes(atoms)
    shares = np.maximum(atoms * slopes[:, :-1], 0) if norm.is_max else atoms**2
    pulls = shares / (shares.sum(axis=0) + 1e-300) * prices[iterate.balls] * sizes
    alive = np.flatnonzero(sizes > 0)
    return Iterate(
        replace(iterate.fit, weights=relative * units).keep(alive),
        iterate.balls[alive],
        prices,
        pulls[:, alive],
        losses,
        float(losses.sum() + (0 if norm.is_bounded else sizes.sum())),
        iterate.has_offsets,
        tuple(quadratic.keep(np.append(alive, len(sizes))) for quadratic in quadratics),
    )


def _descend(
    hessians: Array, targets: Array, weights: Array, iterate: Iterate, norm: Norm
) -> Array:
    """Improve `weights` in place and return the prices; by the method of multipliers if bounded."""
    hessians, prices = np.ascontiguousarray(hessians), iterate.prices.copy()
    slopes = np.ascontiguousarray(targets - np.einsum("vrs,vs->vr", hessians, weights))
    arguments = (hessians, slopes, weights, np.append(iterate.balls, -1), prices)
    if not norm.is_bounded:
        compiled.descend_weights(*arguments, np.zeros(len(prices)), norm.is_max, _SWEEPS)
        return prices

    def per_ball(values: Array) -> Array:
        return np.bincount(iterate.balls, values, len(prices))

    curvatures = np.einsum("vrr->r", hessians)[:-1]
    stiffness = 4 * per_ball(curvatures) / np.maximum(per_ball(np.ones(len(curvatures))), 1) ** 2
    excess = per_ball(norm.sizes(weights[:, :-1])) - 1
    for _ in range(_MULTIPLIER_STEPS):
        prices += stiffness * excess
        compiled.descend_weights(*arguments, stiffness, norm.is_max, _SWEEPS)
        np.maximum(prices, 0, out=prices)
        excess = per_ball(norm.sizes(weights[:, :-1])) - 1
        if np.all(np.where(prices > 0, np.abs(excess), excess) < 1e-7):
            break
    weights[:, :-1] /= np.maximum(excess + 1, 1)[iterate.balls]
    return np.where(excess > -1, prices, 0)

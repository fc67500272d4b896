"""A fit's atoms in a form that can be read and compared between runs."""

from typing import Any

import numpy as np
import xarray as xr

from dcnn.core.fit import Fit
from dcnn.core.problem import Problem
from dcnn.core.records import Array
from dcnn.io.layout import Layout


def labelled_factors(joint: Fit, layout: Layout) -> xr.Dataset:
    """Unit vectors whose largest entry is positive; the weights carry size and sign."""
    fit, noises = _by_member(joint, layout)
    sizes = {dim: _signed_lengths(rows[:, :-1]) for dim, rows in fit.factors.items()}
    products = [np.prod([sizes[dim] for dim in v.dims], axis=0) for v in fit.problem.variables]
    shares = _variance_shares(fit, noises)
    order = np.argsort(-shares.sum(axis=0), kind="stable")
    atom, variable = (_free(name, fit) for name in ("atom", "variable"))
    arrays: dict[str, Any] = {
        f"{dim}_factor": ((dim, atom), (rows[:, :-1] / sizes[dim])[:, order])
        for dim, rows in fit.factors.items()
    }
    arrays["weights"] = ((variable, atom), (fit.weights[:, :-1] * products)[:, order])
    arrays["variance_share"] = ((variable, atom), shares[:, order])
    return xr.Dataset(arrays, {variable: list(fit.problem.names), atom: np.arange(fit.atoms)})


def _by_member(fit: Fit, layout: Layout) -> tuple[Fit, list[float | None]]:
    """With a variable for each of the user's arrays, by name; and the noise of each."""
    variables, weights, noises = [], [], []
    for name, member in sorted(layout.members.items()):
        v = fit.problem.names.index(member.variable)
        variables.append(layout.variable(name, own := fit.problem.variables[v]))
        weights.append(
            fit.weights[v]
            * (1 if member.place is None else fit.factors[own.dims[-1]][member.place])
        )
        noises.append(_noise(fit, v, member.place))
    problem = Problem(tuple(variables))
    factors = {dim: fit.factors[dim][layout.ranks.get(dim, slice(None))] for dim in problem.lengths}
    return Fit(problem, factors, np.array(weights)), noises


def _free(name: str, fit: Fit) -> str:
    """`Dataset.to_dataarray`, for one, makes a dimension called "variable"."""
    return f"fitted_{name}" if name in fit.factors else name


def _signed_lengths(rows: Array) -> Array:
    largest = np.take_along_axis(rows, np.abs(rows).argmax(axis=0)[None], axis=0)[0]
    return np.where(largest < 0, -1, 1) * (np.linalg.norm(rows, axis=0) + 1e-300)


def _variance_shares(fit: Fit, noises: list[float | None]) -> Array:
    """(variables, atoms). Atoms overlap, so what they explain together is dealt out to them in
    proportion to their own variances. The rest, up to 1, is noise."""
    vectors = {dim: rows[:, :-1] for dim, rows in fit.factors.items()}
    grams = {dim: rows.T @ rows / len(rows) for dim, rows in vectors.items()}
    shares = []
    for v, variable in enumerate(fit.problem.variables):
        weights = fit.weights[v, :-1]
        means = weights * np.prod([vectors[dim].mean(axis=0) for dim in variable.dims], axis=0)
        squares = np.outer(weights, weights) * np.prod([grams[d] for d in variable.dims], axis=0)
        covariance = squares - np.outer(means, means)
        own, together = np.maximum(covariance.diagonal(), 0), max(covariance.sum(), 0)
        noise = noises[v] or max(1 - together, 0)  # a standardised variable has variance 1
        explained = together / (together + noise + 1e-300)
        shares.append(explained * own / (own.sum() + 1e-300))
    return np.array(shares)


def _noise(fit: Fit, v: int, place: int | None) -> float | None:
    if fit.posterior is None:
        return None
    *others, last = fit.posterior.noise_factors[v]
    slices = [np.mean(1 / factor) for factor in (*others, last if place is None else last[place])]
    return float(np.prod(slices) / fit.posterior.noise_levels[v])

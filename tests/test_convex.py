"""The convex fit against independent solvers."""

import cvxpy as cp
import numpy as np
import pytest
import xarray as xr

import dcnn
from pipelines.synthetic import coupled


def matrices(seed, widths, rows=7):
    """Noisy matrices with gaps that share one strong component, and have one of their own."""
    random = np.random.default_rng(seed)
    shared, variables = random.normal(size=(rows, 1)), {}
    for k, width in enumerate(widths):
        left = np.hstack([shared, random.normal(size=(rows, 1))])
        values = left @ random.normal(size=(2, width)) + 0.3 * random.normal(size=(rows, width))
        values[random.random(values.shape) < 0.3] = np.nan
        variables[f"m{k}"] = (("row", f"column{k}"), values)
    return xr.Dataset(variables)


def loss_of_atoms(result, data):
    """Half the squared error of the model's atoms, summed densely."""
    factors, total = result.model.factors, 0.0
    for name, array in data.items():
        vectors = [factors[f"{dim}_factor"] for dim in array.dims]
        fitted = xr.dot(factors.weights.sel(variable=name), *vectors, dim="atom")
        total += float(((fitted - array) ** 2).sum()) / 2
    return total


def projected_gradient(values, radius):
    """The least loss in a nuclear-norm ball, by projecting singular values."""
    observed, target, x = ~np.isnan(values), np.nan_to_num(values), np.zeros(values.shape)
    for _ in range(3000):
        u, s, vt = np.linalg.svd(np.where(observed, target, x), full_matrices=False)
        cut = max(np.max((np.cumsum(s) - radius) / np.arange(1, len(s) + 1)), 0)
        x = u * np.maximum(s - cut, 0) @ vt
    return np.sum((x - target)[observed] ** 2) / 2


def semidefinite_optimum(data, radii, latent, is_coupled=True):
    rows = data.sizes["row"]
    shared, loss, constraints = cp.Variable((rows, rows), symmetric=True), 0, []
    for name, array in data.items():
        x, q = cp.Variable(array.shape), cp.Variable((array.shape[1],) * 2, symmetric=True)
        p = shared if is_coupled else cp.Variable((rows, rows), symmetric=True)
        constraints += [cp.bmat([[p, x], [x.T, q]]) >> 0, cp.trace(p) <= 1, cp.trace(q) <= 1]
        fitted = radii[name] * x
        if name in latent:
            private = cp.Variable(array.shape)
            constraints.append(cp.normNuc(private) <= radii[f"{name}:private"])
            fitted = fitted + private
        misses = cp.multiply(array.notnull().values, fitted - array.fillna(0).values)
        loss += cp.sum_squares(misses) / 2
    return cp.Problem(cp.Minimize(loss), constraints).solve(cp.CLARABEL)


@pytest.mark.parametrize("widths", [[12], [9, 6]])
@pytest.mark.parametrize("radius", [5.0, 15.0, 22.0])
def test_auto_is_the_nuclear_norm_of_the_concatenation(widths, radius):
    data = matrices(0, widths, rows=14)
    result = dcnn.complete(data, radius=radius)
    best = projected_gradient(np.hstack([array.values for array in data.values()]), radius)
    assert loss_of_atoms(result, data) == pytest.approx(best, rel=1e-3)
    assert np.linalg.norm(result.model.factors.weights, axis=0).sum() <= radius * (1 + 1e-6)
    assert result.summary["stop_reason"] == "converged"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("norm", "latent"),
    [("ccp-1", []), ("ccp-2", ["m0"]), ("ccp-3", ["m1"]), ("ccp-4", ["m0", "m1"])],
)
def test_the_papers_norms_match_their_semidefinite_form(norm, latent, seed):
    data = matrices(seed, [6, 5])
    radii = {"m0": 5.0, "m1": 4.0} | {f"{name}:private": 1.0 for name in latent}
    best = semidefinite_optimum(data, radii, latent)
    assert best > 1.01 * semidefinite_optimum(data, radii, latent, is_coupled=False)
    result = dcnn.complete(data, norm=norm, radius=radii)
    assert loss_of_atoms(result, data) == pytest.approx(best, rel=1e-3)


def test_textbook_steps_descend_towards_the_same_optimum():
    data = matrices(1, [6, 5])
    best = loss_of_atoms(dcnn.complete(data, norm="ccp-1", radius=4), data)
    slow = dcnn.complete(data, norm="ccp-1", radius=4, textbook_steps=60)
    assert slow.summary["stop_reason"] == "step_limit"
    assert best * 0.999 <= loss_of_atoms(slow, data) <= best * 1.1


def test_the_papers_case_is_recovered_and_coupling_helps():
    errors = []
    for case in map(coupled, range(10)):
        together = dcnn.complete(case.data, until="convex").filled
        alone = dcnn.complete(case.data[["matrix"]], until="convex").filled
        pairs = [(together, "tensor"), (together, "matrix"), (alone, "matrix")]
        errors.append([case.error(*pair) for pair in pairs])
    tensor, matrix, matrix_alone = np.mean(errors, axis=0)
    assert tensor <= 0.08
    assert matrix <= min(0.5, 0.65 * matrix_alone)


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (1, 273)])
def test_a_change_of_units_changes_nothing_else(factor, shift):
    data = coupled(0).data
    plain = dcnn.complete(data, until="convex").filled
    moved = dcnn.complete(data.assign(matrix=data.matrix * factor + shift), until="convex").filled
    np.testing.assert_allclose(moved.tensor, plain.tensor, atol=2e-3)
    np.testing.assert_allclose((moved.matrix - shift) / factor, plain.matrix, atol=2e-3)


@pytest.mark.parametrize("norm", ["ccp-1", "ccp-4"])
def test_the_papers_norms_follow_a_path_without_a_radius(norm):
    case = coupled(0)
    assert case.error(dcnn.complete(case.data, norm=norm, until="convex").filled, "tensor") < 0.2

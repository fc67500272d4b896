"""Data that are exactly low-rank, where the least possible error is known."""

import numpy as np
import pytest
import xarray as xr

import dcnn
from dcnn.core.fit import Fit
from dcnn.core.grid import whole
from dcnn.core.problem import Problem, Variable
from dcnn.lowrank import predict
from dcnn.lowrank.posterior import with_posterior
from dcnn.lowrank.pruning import pruned
from pipelines.benchmarks.cases import NOISE, synthetic

CASES = {
    "correlated": {"shape": (120, 110, 100), "cells": 5e5, "rank": 8, "correlation": 0.6},
    "order 4": {"shape": (50, 45, 40, 35), "cells": 5e5, "rank": 12},
    "uneven rows": {"shape": (900, 800, 200), "cells": 1e6, "rank": 5, "skew": 0.7},
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("knows_rank", [False, True])
def test_the_error_is_that_of_least_squares_on_the_true_rank(name, knows_rank):
    settings = CASES[name]
    case = synthetic(**settings, seed=3)
    result = dcnn.complete(case.data, rank=case.rank if knows_rank else None)
    said = result.model.predict("tensor", **dict(zip(case.data.tensor.dims, case.scored))).values
    least = NOISE * np.sqrt(case.rank * sum(settings["shape"]) / settings["cells"])
    assert case.error(said) < 1.1 * least
    assert result.summary["atoms"] <= case.rank + 1


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "cells"), [((1500, 1000, 1000), 4.5e6), ((600, 500, 400), 3e5)])
def test_a_vast_tensor_shows_its_atoms_without_a_coupled_matrix(shape, cells):
    """The first is lost in a sample that only counts rows, the second without the cap."""
    case = synthetic(shape, cells)
    result = dcnn.complete(case.data[["tensor"]])
    said = result.model.predict("tensor", **dict(zip("abc", case.scored))).values
    assert case.error(said) < 1.2 * NOISE * np.sqrt(case.rank * sum(shape) / cells)


def test_an_atom_that_is_split_in_two_is_merged_without_loss():
    random, shape = np.random.default_rng(0), (9, 8, 7)
    factors = {dim: random.normal(size=(n, 5)) for dim, n in zip("ijk", shape)}
    for dim, rows in factors.items():
        rows[:, -1] = 1
        rows[:, 3] = rows[:, 3] if dim == "j" else -2 * rows[:, 0]
    problem = Problem((Variable.plain("t", dict(zip("ijk", shape))),))
    fit = Fit(problem, factors, np.array([[3.0, 2, 2, 0.5, 1]]))
    merged = pruned(with_posterior(fit, np.array([0.01])), np.array([500]), 10)
    assert merged.atoms == 3
    before, after = (predict.mean(own, "t", whole(shape)) for own in (fit, merged))
    np.testing.assert_allclose(after, before, atol=1e-2)


def test_an_atom_too_weak_for_the_sample_is_found_among_all_cells():
    random = np.random.default_rng(0)
    factors = random.normal(size=(3, 400, 6)).astype("f4")
    values = np.einsum("r,ar,br,cr->abc", np.float32([1] * 5 + [0.1]), *factors, optimize=True)
    index = random.integers(400, size=(3, 5000))
    truth = values[*index]
    values += random.standard_normal(values.shape, "f4")
    values[random.random(values.shape, "f4") < 0.5] = np.nan
    result = dcnn.complete(xr.DataArray(values, dims=list("abc"), name="v"))
    assert result.evidence.history[-1].atoms == 5  # in the sample
    assert result.summary["atoms"] >= 6
    assert np.std(result.model.predict("v", **dict(zip("abc", index))) - truth) < 0.02

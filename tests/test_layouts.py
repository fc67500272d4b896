"""The same numbers give the same fills, however they are named, ordered or laid out."""

import numpy as np
import pytest
import xarray as xr

import dcnn
from pipelines.scenarios.cases import SCENARIOS
from pipelines.synthetic import coupled


@pytest.fixture(scope="module")
def sensors():
    case = SCENARIOS["recalibrations"](np.random.default_rng(0))
    given = case.truth.where(~case.gaps)[:700].rename("x")
    return given, dcnn.complete(given).filled.x.values


def as_wide_table(given):
    return dcnn.complete(given.to_pandas().rename_axis(columns=None)).filled.values


def as_long_table(given):
    return dcnn.complete(given.to_dataframe()).filled.x.values.reshape(given.shape)


def as_variables(given):
    return dcnn.complete(given.to_dataset("site")).filled.to_dataarray().values.T


def transposed(given):
    return dcnn.complete(given.T).filled.x.values.T


def shuffled_in_time(given):
    order = np.random.default_rng(0).permutation(len(given))
    return dcnn.complete(given[order]).filled.x.values[np.argsort(order)]


@pytest.mark.parametrize(
    "layout", [as_wide_table, as_long_table, as_variables, transposed, shuffled_in_time]
)
def test_a_layout_changes_no_fill(sensors, layout):
    given, expected = sensors
    np.testing.assert_allclose(layout(given), expected, atol=2e-3)


def test_names_and_the_order_of_coupled_arrays_change_no_fill():
    data = coupled(0).data
    names = {"tensor": "phase_heading", "matrix": "z"}
    other = data.rename(names)[["z", "phase_heading"]].transpose("c", "m", "b", "a")
    filled = dcnn.complete(other).filled.rename({new: old for old, new in names.items()})
    xr.testing.assert_allclose(filled, dcnn.complete(data).filled, atol=2e-3, check_dim_order=False)

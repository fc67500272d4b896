"""Data at the edges of what the solvers assume."""

import numpy as np
import pytest
import sparse
import xarray as xr

import dcnn

ODD = {
    "one value": ((2,), lambda x: x),
    "a vector": ((30,), lambda x: x),
    "order six": ((3, 2, 3, 4, 2, 3), lambda x: x),
    "length one": ((1, 9, 1), lambda x: x),
    "huge": ((9, 8), lambda x: (1e30 * x).astype("f4")),
    "tiny": ((9, 8), lambda x: (1e-30 * x).astype("f4")),
    "outliers": ((30, 30), lambda x: np.exp(8 * x)),
    "column-major": ((9, 8, 7), np.asfortranarray),
}


def gappy(shape, change):
    random = np.random.default_rng(0)
    values = change(random.normal(size=shape))
    values[random.random(shape) < 0.3] = np.nan
    values.flat[0], values.flat[1] = np.nan, 0
    return xr.DataArray(values, name="v")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ODD)
def test_every_gap_gets_a_value_and_a_bar(name):
    data = gappy(*ODD[name])
    output = dcnn.complete(data).dataset.compute()
    assert np.isfinite(output.v).all() and np.isfinite(output.v_std).all()
    xr.testing.assert_equal(output.v.where(data.notnull()), data)


def test_a_small_signal_survives_a_large_offset():
    random = np.random.default_rng(0)
    truth = 1e7 + 1e-3 * np.outer(random.normal(size=20), random.normal(size=20))
    filled = dcnn.complete(gappy(truth.shape, lambda _: truth.copy())[1:]).filled.v
    np.testing.assert_allclose(filled, truth[1:], rtol=0, atol=1e-5)


def test_a_radius_refuses_values_whose_squares_overflow():
    with pytest.raises(dcnn.InputError, match="drop --radius"):
        dcnn.complete(gappy(*ODD["huge"]), radius=2)


@pytest.mark.slow
def test_a_list_with_few_cells_per_row_is_still_fitted():
    random, shape = np.random.default_rng(0), (2000,) * 3
    factors = random.normal(1, 0.3, (3, 2000))
    index = random.integers(2000, size=(3, 41_000))
    truth = np.prod(np.take_along_axis(factors, index, 1), axis=0)
    values = truth[1000:] + 0.01 * random.normal(size=40_000)
    cells = xr.DataArray(sparse.COO(index[:, 1000:], values, shape, fill_value=np.nan), name="v")
    found = dcnn.complete(cells).model.predict("v", **dict(zip(cells.dims, index[:, :1000])))
    assert np.std(found - truth[:1000]) < 0.3 * truth.std()

"""A dimension so long that it is studied on an excerpt, and filled a window of rows at a time."""

import numpy as np
import pytest
import sparse
import xarray as xr
from runs import Script, assert_same, interrupt, staging_everything

import dcnn
from dcnn.data import excerpts
from dcnn.ensemble import filling

ROWS = 24_000


@pytest.fixture(autouse=True)
def small_excerpts(monkeypatch):
    monkeypatch.setattr(excerpts, "CELLS", 40_000)


def made(roughness=0.0, sides=(10, 6)):
    """The long dimension is not the first. `roughness` adds what only neighbours can tell."""
    random = np.random.default_rng(0)
    a, rows, b, m = (random.normal(size=(n, 2)) for n in (sides[0], ROWS, sides[1], 4))
    phases = random.uniform(0, 7, (2, sides[0], 1, sides[1]))
    waves = np.sin(np.arange(ROWS)[:, None] * (0.05 + phases[0] / 50) + phases[1])
    tensor = np.einsum("ar,tr,br->atb", a, rows, b) + roughness * waves
    truth = xr.Dataset({"tensor": (["a", "t", "b"], tensor), "side": (["t", "m"], rows @ m.T)})
    noisy = truth.map(lambda own: own + 0.05 * random.normal(size=own.shape))
    return noisy.map(lambda own: own.where(random.random(own.shape) < 0.6)), truth


def error(result, data, truth, name="tensor"):
    return float(
        np.sqrt(((result.filled[name] - truth[name]) ** 2).where(data[name].isnull()).mean())
    )


def test_rows_outside_the_excerpt_are_filled_as_well_as_least_squares_could():
    data, truth = made()
    result = dcnn.complete(data)
    assert result.summary["atoms"] == 2
    assert result.summary["passes"] < 50  # all rows would take over 150
    assert error(result, data, truth) < 1.5 * 0.05 * np.sqrt(2 / 36)
    assert error(result, data, truth, "side") < 0.03
    hidden = result.evidence.records["tensor"].hidden
    np.testing.assert_array_equal(data.tensor.values[*hidden.index], hidden.values)
    inside = abs(result.filled.tensor - truth.tensor) < 1.645 * result.std.tensor
    assert inside.where(data.tensor.isnull()).mean() > 0.9


def test_a_list_of_cells_has_an_excerpt_too():
    data, truth = made()
    listed = data.tensor.copy(data=sparse.COO.from_numpy(data.tensor.values, fill_value=np.nan))
    result = dcnn.complete(listed)
    index = np.nonzero(np.isnan(data.tensor.values))
    said = result.model.predict("tensor", **dict(zip("atb", index))).values
    assert result.summary["passes"] < 50
    assert np.sqrt(np.mean((said - truth.tensor.values[index]) ** 2)) < 0.02


def test_the_local_correction_reaches_every_row_whether_or_not_the_model_is_cropped(monkeypatch):
    monkeypatch.setattr(excerpts, "CELLS", 20_000)
    data, truth = made(roughness=1.0, sides=(4, 3))
    result = dcnn.complete(data[["tensor"]], rank=2, until="local")
    assert result.summary["variables"]["tensor"]["local_correction"]
    assert result.evidence.records["tensor"].hidden.index[1].max() > 0.9 * ROWS
    said = result.summary["variables"]["tensor"]["validation_rmse"]
    assert error(result, data, truth) == pytest.approx(said, rel=0.1)
    assert error(result, data, truth) < 0.5  # the waves alone have 0.7
    monkeypatch.setattr(filling, "LONG", 2 * ROWS)
    whole = dcnn.complete(data[["tensor"]], rank=2, until="local")
    np.testing.assert_allclose(result.filled.tensor, whole.filled.tensor, atol=1e-4)
    np.testing.assert_allclose(result.std.tensor, whole.std.tensor, atol=1e-4)


def test_a_staged_run_resumes_in_the_final_fit(tmp_path, client):
    data, _ = made()
    with staging_everything():
        with pytest.raises(KeyboardInterrupt):
            dcnn.complete(data, tmp_path / "out.zarr", watcher=Script("final fit", interrupt, 3))
        assert dcnn.complete(data, tmp_path / "out.zarr", client=client).summary["resumed"]
    assert_same(tmp_path / "out.zarr", dcnn.complete(data).filled)


def test_fold_in_fills_a_long_run_of_new_rows():
    data, truth = made()
    data, truth = (own.assign_coords(t=np.arange(ROWS)) for own in (data, truth))
    new = {"t": slice(2000, None)}
    result = dcnn.complete(data.isel(t=slice(2000))).model.complete(data.isel(new))
    assert error(result, data.isel(new), truth.isel(new)) < 0.02

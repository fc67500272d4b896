import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorly
import xarray as xr

import dcnn
from pipelines.synthetic import Synthetic, coupled

FIXTURES = Path(__file__).parent / "fixtures"
OLD, NEW = {"a": slice(0, 48)}, {"a": slice(48, 60)}


@pytest.fixture(scope="module")
def case():
    plain = coupled(0, (60, 12, 10), columns=20, rank=3, observed=0.5)
    labels = {
        "a": [f"s{k}" for k in range(60)],
        "b": xr.date_range("2024-01-01", periods=12),
        "c": np.linspace(0.1, 1, 10, dtype="f4"),
    }
    data, truth = ((3 * own + 20).assign_coords(labels) for own in (plain.data, plain.truth))
    return Synthetic(data, truth, plain.shared)


@pytest.fixture(scope="module")
def model(case):
    return case.data.isel(OLD).dcnn.complete().model


def error(case, filled, name):
    misses = (filled[name] - case.truth[name]).where(case.data[name].isnull())
    return float(np.sqrt((misses.sel(a=case.data.a[NEW["a"]]) ** 2).mean()))


def test_predictions_go_by_label_however_it_is_typed(case, model):
    predicted = model.predict("tensor", a=["s3", "s7"], b="2024-01-05", c=[0.1, 0.3])
    truth = case.truth.tensor.values[[3, 7], 4, [0, 2]]
    assert (abs(predicted - truth) < predicted.sd).all() and (predicted.sd < 0.5).all()
    with pytest.raises(dcnn.InputError, match="lengths"):
        model.predict("matrix", a=["s1", "s2"], m=[0, 1, 2])


def test_an_unseen_label_gets_the_prior_and_a_flag(case, model):
    new = case.truth.matrix.isel(NEW).stack(cell=["a", "m"])
    said = model.predict("matrix", a=["s3", *new.a.values], m=[0, *new.m.values])
    assert said.flag.values.tolist() == [1] + [2] * new.size
    assert said[0] == model.predict("matrix", a="s3", m=0)[0]
    assert 0.8 < np.mean(abs(said.values[1:] - new.values) < 1.645 * said.sd.values[1:]) < 0.98
    convex = dcnn.complete(case.data.isel(OLD), until="convex").model
    with pytest.raises(dcnn.InputError, match="no a s59"):
        convex.predict("matrix", a="s59", m=0)


@pytest.mark.parametrize("name", ["model.nc", "model.zarr"])
def test_a_saved_model_opens_in_xarray_and_does_the_same(case, model, tmp_path, name):
    model.save(tmp_path / name)
    stored, loaded = xr.load_dataset(tmp_path / name), dcnn.load_model(tmp_path / name)
    assert stored.dcnn_model_format == 2
    xr.testing.assert_equal(stored[list(model.factors)], model.factors)
    xr.testing.assert_equal(*(m.complete(case.data.isel(NEW)).dataset for m in (model, loaded)))
    with pytest.raises(dcnn.InputError, match="exists"):
        model.save(tmp_path / name)
    stored.assign_attrs(dcnn_model_format=3).drop_encoding().to_netcdf(tmp_path / "later.nc")
    with pytest.raises(dcnn.InputError, match="Upgrade"):
        dcnn.load_model(tmp_path / "later.nc")


def test_fold_in_is_nearly_as_good_as_a_refit(case, model):
    refit = dcnn.complete(case.data).filled
    new = case.data.isel(NEW).isel(b=slice(None, None, -1)).transpose("c", "m", "a", "b")
    folded = model.complete(new)
    xr.testing.assert_identical(folded.filled.where(new.notnull()).compute(), new)
    for name in ("tensor", "matrix"):
        assert error(case, folded.filled, name) < 1.2 * error(case, refit, name)


def test_a_side_variable_alone_places_new_subjects(case, model):
    result = model.complete(case.data[["matrix"]].isel(NEW))
    assert error(case, result.filled, "tensor") < 0.15 * case.truth.tensor.std()
    blind = model.complete(case.data[["matrix"]].isel(NEW) * np.nan)
    assert float(blind.std.tensor.mean()) == pytest.approx(float(case.truth.tensor.std()), rel=0.2)
    assert result.std.tensor.mean() < blind.std.tensor.mean() / 2


def test_new_days_fold_in_and_known_rows_stay_fixed(case):
    model = dcnn.complete(case.data.isel(b=slice(0, 9))).model
    result = model.complete(case.data[["tensor"]].isel(b=slice(7, None)))
    assert error(case, result.filled, "tensor") < 0.2
    known = {"a": "s1", "b": "2024-01-08", "c": 0.5}
    xr.testing.assert_allclose(*(own.predict("tensor", **known) for own in (model, result.model)))


def test_fold_in_refuses_what_it_cannot_place(case, model):
    later = case.data.isel(NEW).assign_coords(b=case.data.indexes["b"].shift(30))
    with pytest.raises(dcnn.InputError, match="both 'a' and 'b'"):
        model.complete(later)
    with pytest.raises(dcnn.InputError, match="--along"):
        model.complete(case.data.isel(OLD).drop_vars("a"))
    with pytest.raises(dcnn.InputError, match="none of the model's variables"):
        model.complete(case.data.matrix.rename("other"))


def test_factors_are_ordered_signed_and_tell_shared_from_private():
    random = np.random.default_rng(0)
    shared, private, b, c, d = (random.normal(size=n) for n in (40, 40, 15, 15, 12))
    wide = 3 * np.einsum("a,b,d->abd", shared, b, d) + np.einsum("a,b,d->abd", private, c, d[::-1])
    data = xr.Dataset({"x": (list("abd"), wide), "y": (list("ac"), np.outer(shared, c))})
    model = dcnn.complete(data.map(lambda v: v + random.normal(0, 0.1, v.shape)), rank=2).model
    factors = model.factors
    shares = factors.variance_share.values
    assert shares[:, 0].min() > 0.7 and shares[0, 1] > 0.03 and shares[1, 1] < 0.01
    assert (shares.sum(axis=1) <= 1).all() and (np.diff(shares.sum(axis=0)) <= 0).all()
    assert (factors.a_factor.max("a") == abs(factors.a_factor).max("a")).all()
    np.testing.assert_allclose((factors.a_factor**2).sum("a"), 1)
    np.testing.assert_allclose(tensorly.cp_to_tensor(model.to_tensorly("x")), wide, atol=0.3)


def test_the_commands_predict_listed_cells_and_fold_in(cli, case, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.nc")
    (tmp_path / "cells.csv").write_text("note;a;b;c\nx;s3;05.01.2024;0,1\ny;t;05.01.2024;0,1\n")
    listed = pd.read_csv(
        io.StringIO(cli("predict", "model.nc", "--at", "cells.csv").stdout), sep=";", decimal=","
    )
    expected = model.predict("tensor", a="s3", b="2024-01-05", c=0.1)
    assert list(listed) == ["note", "a", "b", "c", "tensor", "tensor_std", "tensor_filled"]
    assert listed.tensor_filled.tolist() == [1, 2]
    np.testing.assert_allclose(listed.iloc[0, 4:6].tolist(), [expected[0], expected.sd[0]], 1e-5)
    case.data.isel(NEW).to_netcdf("new.nc")
    assert cli("predict", "model.nc", "new.nc", "-o", "filled.nc").returncode == 0
    assert error(case, xr.load_dataset("filled.nc"), "tensor") < 0.2


def test_a_tables_model_speaks_of_columns(case, tmp_path):
    frame = case.data.matrix.to_pandas().add_prefix("assay").rename_axis("subject")
    dcnn.complete(frame[:48], model=tmp_path / "model.nc")
    model = dcnn.load_model(tmp_path / "model.nc")
    predicted = model.predict("assay3", subject="s5")
    assert abs(predicted - case.truth.matrix[5, 3]) < 2 * predicted.sd
    new = frame[48:].assign(assay3=np.nan).drop(columns="assay4").iloc[:, ::-1]
    filled = model.complete(new).filled
    assert list(filled) == list(new) and filled.index.equals(new.index)
    assert np.std(filled.assay3.values - case.truth.matrix.values[48:, 3]) < 0.5


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("model-*.nc")), ids=lambda path: path.name)
def test_models_of_every_released_format_still_work(path):
    model, truth = dcnn.load_model(path), runpy.run_path(FIXTURES / "make_model.py")["truth"]()
    predicted = model.predict("daily", subject="c", day="2024-01-04")
    assert predicted.item() == pytest.approx(truth.daily.values[2, 3], abs=0.1)
    assert 0.005 < predicted.sd < 0.2
    folded = model.complete(truth[["daily"]].isel(subject=[10, 11])).filled
    np.testing.assert_allclose(folded.labs, truth.labs[10:], atol=0.2)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("mixed-?.nc")), ids=lambda path: path.name)
def test_a_released_model_predicts_what_it_did_also_once_saved_again(path, tmp_path):
    predictions = runpy.run_path(FIXTURES / "make_mixed_model.py")["predictions"]
    said = xr.load_dataset(path.with_stem(f"{path.stem}-said"))
    dcnn.load_model(path).save(tmp_path / "again.nc")
    for own in (path, tmp_path / "again.nc"):
        now = predictions(dcnn.load_model(own), said.isel(moment=0))
        for name in said:
            unit = said[name].std("site")
            xr.testing.assert_allclose(now[name] / unit, said[name] / unit, atol=1e-4)

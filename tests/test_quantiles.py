"""Quantiles: that they hold, that they keep within bounds, and that every output has them."""

import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr
from runs import QUICK, QUICK_FLAGS, small

import dcnn
from dcnn.core.errors import InputError


def skewed(seed):
    random = np.random.default_rng(seed)
    logs = random.normal(size=(400, 2)) @ random.normal(0, 0.6, (2, 40))
    truth = xr.DataArray(np.exp(logs + random.normal(0, 0.7, logs.shape)), dims=("a", "b"))
    return truth, random.random(truth.shape) < 0.25


def test_they_hold_on_skewed_data_and_stay_above_zero():
    levels, shares = [0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99], []
    for truth, gaps in map(skewed, range(4)):
        result = dcnn.complete(truth.where(~gaps).rename("v"), until="bayes")
        found = np.array([result.quantile(level).v for level in levels])
        shares.append((truth.values < found)[:, gaps].mean(axis=1))
        assert (np.diff(found, axis=0) >= 0).all() and (found > 0).all()
        assert (found == truth.values)[:, ~gaps].all()
        assert (result.filled.v - 1.645 * result.std.v < 0).values[
            gaps
        ].mean() > 0.1  # symmetric bars
    np.testing.assert_allclose(np.mean(shares, axis=0), levels, atol=0.03)


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_arrays_get_them_written(name, cli, tmp_path):
    data = small().assign(whole=(("p", "q"), np.arange(12.0).reshape(3, 4) ** 0.5))
    data.to_netcdf(tmp_path / "in.nc")
    flags = ("--quantiles", "0.5,0.025", *QUICK_FLAGS)
    assert cli("complete", tmp_path / "in.nc", "-o", tmp_path / name, *flags).returncode == 0
    written, result = xr.load_dataset(tmp_path / name), dcnn.complete(data, **QUICK)
    for suffix, level in [("_q50", 0.5), ("_q025", 0.025)]:
        for own, expected in result.quantile(level).items():
            np.testing.assert_allclose(written[own + suffix], expected, rtol=1e-5, atol=1e-5)
    assert written.tensor.ancillary_variables.endswith("tensor_filled tensor_q025 tensor_q50")
    assert set(dcnn.complete(data, quantiles=[0.5], **QUICK).filled) == set(data)


def test_a_table_gets_them_in_its_own_spelling(cli, tmp_path):
    rows = [f"r{k};{k % 7},50;{'' if k % 5 == 0 else k % 7 * 2 + k % 3}" for k in range(60)]
    (source := tmp_path / "in.csv").write_text("\n".join(["name;x;y", *rows, ""]))
    flags = ("--index", "name", "--quantiles", "0.05,0.95", "--model", tmp_path / "m.nc")
    assert cli("complete", source, "-o", tmp_path / "out.csv", *flags).returncode == 0
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[0].endswith("x_filled;x_q05;x_q95;y_std;y_filled;y_q05;y_q95")
    assert lines[2] == "r1;1,50;3;0;0;1,50;1,50;0;0;3;3"
    fills = pd.read_csv(tmp_path / "out.csv", sep=";", decimal=",")[::5]
    assert ((fills.y_q05 <= fills.y) & (fills.y < fills.y_q95)).all()
    result = dcnn.complete(source, index="name", quantiles=0.05)
    assert list(result.quantile(0.95)) == list(result.filled) == ["name", "x", "y"]
    np.testing.assert_allclose(result.quantile(0.95).y[::5], fills.y_q95, rtol=1e-4)

    source.write_text(source.read_text().replace("\nr", "\nnew"))
    flags = ("-o", tmp_path / "new.csv", "--quantiles", "0.5")
    assert cli("predict", tmp_path / "m.nc", source, *flags).returncode == 0
    assert pd.read_csv(tmp_path / "new.csv", sep=";").y_q50.notna().all()


def test_a_list_gets_them_as_a_list():
    truth, gaps = skewed(0)
    cells = sparse.COO(np.argwhere(gaps).T, truth.values[gaps], truth.shape, fill_value=np.nan)
    cells.data[::10] = np.nan
    result = dcnn.complete(xr.DataArray(cells, dims=truth.dims, name="v"), rank=2)
    low, high = (result.quantile(level).v.data.data for level in (0.1, 0.9))
    assert (low < high)[::10].all() and np.count_nonzero(low != high) == len(low[::10])


def test_bad_levels_and_taken_names_are_refused():
    for level in (0, 1, 95, "half", np.nan):
        with pytest.raises(InputError, match="between 0 and 1"):
            dcnn.complete(small(), quantiles=[level])
    with pytest.raises(InputError, match="already has 'tensor_q50'"):
        dcnn.complete(small().assign(tensor_q50=1), quantiles=[0.5])

"""What the CF conventions and zarr say of a file's structure."""

import os
from pathlib import Path

import iris_sample_data
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from test_files import QUICK, field
from test_netcdf_rules import assert_same_attrs, random_file

import dcnn

SAMPLES = sorted(Path(iris_sample_data.path).rglob("*.nc"))


@pytest.mark.parametrize("source", SAMPLES, ids=lambda path: path.stem)
def test_nothing_is_lost_of_the_iris_samples(tmp_path, source):
    dcnn.complete(source, tmp_path / "out.nc", until="convex", rank=1)
    with netCDF4.Dataset(source) as before, netCDF4.Dataset(tmp_path / "out.nc") as after:
        assert_same_attrs(before, after)
        assert repr(before.dimensions) == repr(after.dimensions)
        for name, own in before.variables.items():
            restated = ("_FillValue", "missing_value", "ancillary_variables", "actual_range")
            assert_same_attrs(own, after[name], restated * (f"{name}_std" in after.variables))
            assert set(own.ncattrs()) <= set(after[name].ncattrs())
            is_seen = ~np.ma.getmaskarray(values := own[...])
            np.testing.assert_array_equal(after[name][...][is_seen], values[is_seen])


def test_terms_meshes_and_times_pass_through_but_a_sea_level_is_filled(tmp_path):
    data = field().rename(sst="zeta")
    data["depth"], data["nodes"] = data.zeta[0].drop_vars("time"), data.zeta[1].drop_vars("time")
    data["mesh"] = ((), 0, {"face_node_connectivity": "nodes"})
    data["wait"] = data.zeta.copy(
        data=pd.to_timedelta(data.zeta.values.ravel(), "s").values.reshape(data.zeta.shape)
    ).drop_attrs()
    data.coords["lev"] = ("lev", [-0.5], {"formula_terms": "sigma: lev eta: zeta depth: depth"})
    data.to_netcdf(tmp_path / "in.nc")
    assert dcnn.complete(tmp_path / "in.nc", tmp_path / "out.nc", **QUICK).names == ("zeta",)
    filled = xr.load_dataset(tmp_path / "out.nc")
    xr.testing.assert_identical(filled[["lev", "depth", "wait"]], data[["lev", "depth", "wait"]])


def test_groups_survive_zarr_and_a_model(tmp_path):
    field().to_netcdf(source := tmp_path / "in.nc", group="day")
    field(steps=5).to_netcdf(source, "a", group="night")
    result = dcnn.complete(source, tmp_path / "out.zarr", model=tmp_path / "m.nc", rank=2)
    assert result.names == ("day/sst", "night/sst")
    night = xr.open_datatree(tmp_path / "out.zarr", engine="zarr")["night"]
    assert night.sst.shape == (5, 6, 7) and night.sst.notnull().all() and night.title == "made up"
    folded = dcnn.load_model(tmp_path / "m.nc").complete(source)
    assert folded.filled["night/sst"].notnull().all()
    xr.open_datatree(source).to_zarr(tmp_path / "in.zarr", consolidated=False)
    assert dcnn.complete(tmp_path / "in.zarr", **QUICK).names == result.names


def test_zarr_refuses_vectors_before_the_fit(tmp_path):
    random_file(tmp_path / "in.nc", 4)
    with pytest.raises(dcnn.InputError, match="vary in length"):
        dcnn.complete(tmp_path / "in.nc", tmp_path / "out.zarr", na_values="none")


@pytest.mark.parametrize("shares_times", [True, False])
@pytest.mark.parametrize("form", ["contiguous", "indexed"])
def test_ragged_stations_are_not_mixed(tmp_path, form, shares_times):
    random, counts = np.random.default_rng(0), [50, 40, 50, 45, 50, 50, 30, 50]
    station, step = np.repeat(np.arange(8), counts), np.concatenate([*map(np.arange, counts)])
    truth = 30.0 * (station % 2) + np.sin(step / 5) + random.normal(0, 0.05, len(step))
    is_gap = (random.random(len(step)) < 0.05) | (step >= np.repeat(counts, counts) - 2) & (
        station < 2
    )
    days = step + (not shares_times) * station / 10
    data = xr.Dataset(
        {
            "temp": ("obs", np.where(is_gap, np.nan, truth)),
            "truth_id": ("obs", np.arange(len(step))),
        },
        {"time": ("obs", days, {"units": "days since 2000-01-01"})},
    )
    data["name"] = ("station", list("abcdefgh"), {"cf_role": "timeseries_id"})
    if form == "indexed":
        data["which"] = ("obs", station, {"instance_dimension": "station"})
        data = data.isel(obs=np.argsort(days, kind="stable"))
    else:
        data["row_size"] = ("station", counts, {"sample_dimension": "obs"})
    data.to_netcdf(tmp_path / "in.nc")
    result = dcnn.complete(tmp_path / "in.nc", tmp_path / "out.nc")
    filled = xr.load_dataset(tmp_path / "out.nc", decode_times=False)
    xr.testing.assert_identical(filled[list(data)].drop_vars("temp"), data.drop_vars("temp"))
    assert np.abs(filled.temp - truth[filled.truth_id]).max() < 1
    assert np.array_equal(result.flags.temp > 0, data.temp.isnull())
    assert result.summary["variables"]["temp"]["filled"] == is_gap.sum()


def test_files_in_other_units_are_not_joined(tmp_path):
    field().isel(time=slice(4)).to_netcdf(tmp_path / "a.nc")
    later = field().isel(time=slice(4, None))
    later.assign(sst=(later.sst - 273.15).assign_attrs(units="degC")).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(dcnn.InputError, match=r"in K in .*a.nc, but in degC in .*b.nc"):
        dcnn.complete(tmp_path)


def test_a_series_of_files_keeps_long_ids_and_unsigned_flags(tmp_path):
    (folder := tmp_path / "days").mkdir()
    ids = 2**60 + np.arange(8)
    flags = np.arange(200, 208).astype("i1")
    whole = field().assign(track=("time", ids), qc=("time", flags, {"_Unsigned": "true"}))
    for name, steps in {"a": [4, 5, 7], "b": [0, 1, 2, 3]}.items():
        whole.isel(time=steps).to_netcdf(folder / f"{name}.nc")
    dcnn.complete(folder, tmp_path / "out.nc", freq="1D", **QUICK)
    with netCDF4.Dataset(tmp_path / "out.nc") as filled:
        assert filled["track"][:].tolist() == [*ids[:6], None, ids[7]]
        assert filled["qc"][:].tolist() == [*range(200, 206), None, 207]


def test_an_inserted_month_has_its_own_length(tmp_path):
    starts = pd.date_range("2000", periods=9, freq="MS")
    data = field().assign_coords(
        time=starts[:8], ends=(("time", "nv"), np.c_[starts[:8], starts[1:]])
    )
    data.time.attrs["bounds"], data.time.encoding["units"] = "ends", "days since 2000-01-01"
    data.drop_isel(time=1).to_netcdf(tmp_path / "in.nc")
    dcnn.complete(tmp_path / "in.nc", tmp_path / "out.nc", freq="MS", **QUICK)
    assert (xr.load_dataset(tmp_path / "out.nc").ends == data.ends).all()


def test_packed_limits_that_lost_their_packing_blank_nothing(tmp_path):
    data = field()
    data.sst.attrs["valid_range"] = np.int8([-127, 127])
    packing = {"dtype": "i1", "scale_factor": 0.1, "add_offset": 284.0, "_FillValue": -128}
    data.to_netcdf(tmp_path / "in.nc", encoding={"sst": packing})
    opened = xr.load_dataset(tmp_path / "in.nc")
    dcnn.complete(opened.where(opened.sst > 0), tmp_path / "out.nc", **QUICK)
    with netCDF4.Dataset(tmp_path / "out.nc") as filled:
        assert np.array_equal(filled["sst_filled"][:] > 0, data.sst.isnull())
        assert not np.ma.is_masked(filled["sst"][:])


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_the_actual_range_covers_the_fills(tmp_path, name):
    data = field()
    data.sst.attrs["actual_range"] = [0.0, 1.0]
    dcnn.complete(data, tmp_path / name, **QUICK)
    filled = xr.load_dataset(tmp_path / name).sst
    assert list(filled.actual_range) == [filled.min(), filled.max()]


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_fill_values(tmp_path, version):
    rain = np.maximum(field().sst.values - 283, 0)

    def store(fill):
        dims, path = ["time", "y", "x"], tmp_path / f"{fill}.zarr"
        names = (
            {"dimension_names": dims}
            if version == 3
            else {"attributes": {"_ARRAY_DIMENSIONS": dims}}
        )
        group = zarr.open_group(path, mode="w", zarr_format=version)
        own = group.create_array(
            "rain", shape=rain.shape, chunks=(1, 6, 7), dtype="f8", fill_value=fill, **names
        )
        own[:7] = rain[:7]
        return path

    def observed(path, **settings):
        return dcnn.complete(path, **settings, **QUICK).summary["variables"]["rain"]["observed"]

    assert observed(store(-1)) == np.sum(rain[:7] >= 0)
    with pytest.raises(dcnn.InputError, match="zarr fill value"):
        observed(store(0))
    assert observed(store(0), na_values=0) == np.sum(rain[:7] > 0)
    assert observed(store(0), na_values="none") == np.sum(rain[:7] >= 0) + rain[7].size


def test_an_input_under_another_name_is_no_output(tmp_path):
    """A hard link is to any disk what another letter case is to some."""
    field().to_netcdf(tmp_path / "data.nc")
    os.link(tmp_path / "data.nc", tmp_path / "other.nc")
    with pytest.raises(dcnn.InputError, match="alter an input"):
        dcnn.complete(tmp_path / "data.nc", tmp_path / "other.nc", overwrite=True)
    with pytest.raises(dcnn.InputError, match="over another output"):
        dcnn.complete(tmp_path / "data.nc", tmp_path / "out.nc", model=tmp_path / "OUT.nc")

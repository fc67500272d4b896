"""Random netCDF files, held against what netCDF4-python reads from them."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import dcnn

QUICK = {"until": "convex", "rank": 2}
STEPS, SITES = 24, 7
CLASSIC = ["i1", "i2", "i4", "f4", "f8"]
FORMATS = {
    "NETCDF3_CLASSIC": CLASSIC,
    "NETCDF3_64BIT_OFFSET": CLASSIC,
    "NETCDF4_CLASSIC": CLASSIC,
    "NETCDF3_64BIT_DATA": [*CLASSIC, "u1", "u2", "u4", "i8", "u8"],
    "NETCDF4": [*CLASSIC, "u1", "u2", "u4", "i8", "u8"],
}


def add_numbers(random, group, name, kind, **attrs):
    """With a random choice of packing, `_Unsigned`, marks for gaps and limits."""
    dtype, meant = np.dtype(kind), np.dtype(kind)
    if kind in ("i1", "i2", "i4") and random.random() < 0.5:
        attrs["_Unsigned"], meant = "true", np.dtype(f"u{dtype.itemsize}")
    middle = min(np.iinfo(meant).max * 0.7, 3e9) if meant.kind != "f" else 80

    def stored(values):
        return np.asarray(values).astype(meant).view(dtype)

    values = stored(middle + 20 * np.outer(np.sin(np.arange(STEPS) / 3), random.random(SITES)))
    marks, fill = [netCDF4.default_fillvals[kind]] * (meant == dtype), None
    if random.random() < 0.6:
        marks = [fill := stored(middle + 35)[()]]
    if random.random() < 0.4:
        attrs["missing_value"] = stored(middle - 31 - np.arange(random.integers(1, 3)))
        marks += list(attrs["missing_value"])
    if random.random() < 0.5:
        ends = stored([middle - 21, middle + 21])
        limits = [{"valid_range": ends}, {"valid_max": ends[1]}][random.integers(2)]
        attrs, marks = attrs | limits, [*marks, stored(middle + 22)]
        values[0, 0] = ends[1]
    if random.random() < 0.5:
        scale, offset = random.choice([0.01, -0.5, 2]), random.choice([0, 273.15])
        precision = [np.float32, np.float64][random.integers(2) or dtype.itemsize > 2]
        attrs |= {"scale_factor": precision(scale), "add_offset": precision(offset)}
    for mark in marks:
        values[random.random(values.shape) < 0.05] = mark
    variable = group.createVariable(name, dtype, ("time", "site"), fill_value=fill)
    variable.set_auto_maskandscale(False)
    variable.setncatts(attrs)
    variable[:] = values


def add_odd_types(group):
    group.createDimension("letters", 3)
    group.createDimension("unused", 2)
    group.createVariable("label", "S1", ("site", "letters"), fill_value=b" ")[:] = b"a"
    group.createVariable("crs", "S1", ()).grid_mapping_name = "latitude_longitude"
    if group.data_model != "NETCDF4":
        return
    group.createVariable("text", str, "site", fill_value="?")[:] = np.array(list("abcdéf?"), object)
    group.createVariable("track", "i8", "site", fill_value=-1)[:] = [-1, *2**60 + np.arange(6)]
    sky = group.createEnumType("u1", "sky_t", {"clear": 0, "cloudy": 1})
    group.createVariable("sky", sky, ("time", "site"))[:3] = np.ones((3, SITES), "u1")
    pair = np.dtype([("a", "f4"), ("b", "i4")])
    pairs = group.createVariable("pair", group.createCompoundType(pair, "pair_t"), "site")
    pairs[:] = np.array([(k / 2, k) for k in range(SITES)], pair)
    vectors = group.createVariable("vector", group.createVLType("i2", "vector_t"), "site")
    for site in range(SITES):
        vectors[site] = np.arange(site + 1, dtype="i2")


def random_file(path, seed, days=None):
    random = np.random.default_rng(seed)
    form = list(FORMATS)[min(seed % 7, 4)]
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.setncatts({"title": "made up", "weights": np.float32([0.1, 0.2]), "n": np.int16(3)})
        file.createDimension("time", [STEPS, None][random.integers(2)])
        file.createDimension("site", SITES)
        time = file.createVariable("time", "f8", "time")
        time.units = "days since 2000-1-1 0:0:0"
        time[:] = np.arange(STEPS) / 3 if days is None else days
        groups = [file]
        if form == "NETCDF4":
            groups += [file.createGroup("inner"), file.createGroup("inner/deeper")]
            groups[1].note = np.float32(1.5)
            file.createGroup("empty").note = "nothing"
        for group in groups:
            add_numbers(random, group, "x", random.choice(FORMATS[form]), units="K")
            add_numbers(random, group, "quality_flag", random.choice(FORMATS[form]))
        add_odd_types(groups[-1])


def paired(before, after):
    yield before, after
    assert set(before.groups) == set(after.groups)
    for name, group in before.groups.items():
        yield from paired(group, after.groups[name])


def assert_same_attrs(before, after, but=()):
    assert set(before.ncattrs()) - set(but) == set(after.ncattrs()) - set(but)
    for key in set(before.ncattrs()) - set(but):
        np.testing.assert_array_equal(after.getncattr(key), before.getncattr(key), strict=True)


def assert_filled(before, after, flags):
    is_gap = np.ma.getmaskarray(before)
    assert np.array_equal(flags > 0, is_gap) and not np.ma.is_masked(after)
    np.testing.assert_allclose(after[~is_gap], before[~is_gap], rtol=1e-6, atol=1e-4)
    assert np.ptp(after) <= 3 * np.ptp(before.compressed().astype(float))


@pytest.mark.parametrize("seed", range(28))
def test_what_netcdf4_reads_is_fitted_and_all_else_is_copied(tmp_path, seed):
    random_file(source := tmp_path / "in.nc", seed)
    dcnn.complete(source, tmp_path / "out.nc", na_values="none", **QUICK)
    with netCDF4.Dataset(source) as first, netCDF4.Dataset(tmp_path / "out.nc") as second:
        for before, after in paired(first, second):
            assert_same_attrs(before, after)
            assert repr(before.dimensions) == repr(after.dimensions)
            for name, own in before.variables.items():
                if name == "x":
                    assert_filled(own[:], after[name][:], after["x_filled"][:])
                    continue
                assert_same_attrs(own, after[name])
                assert (repr(own.datatype), own.dimensions) == (
                    repr(after[name].datatype),
                    after[name].dimensions,
                )
                for variable in (own, after[name]):
                    variable.set_auto_maskandscale(False)
                np.testing.assert_equal(after[name][...].tolist(), own[...].tolist())


@pytest.mark.parametrize("seed", range(14))
def test_values_that_pass_through_survive_inserted_steps(tmp_path, seed):
    days = np.arange(STEPS) + (np.arange(STEPS) > 9)
    random_file(source := tmp_path / "in.nc", seed, days)
    dcnn.complete(source, tmp_path / "out.nc", freq="1D", na_values="none", **QUICK)
    with netCDF4.Dataset(source) as first, netCDF4.Dataset(tmp_path / "out.nc") as second:
        for before, after in paired(first, second):
            for name in {"quality_flag", "sky"} & set(before.variables):
                own, wider = before[name][:], after[name][:]
                assert np.ma.getmaskarray(wider[10]).all()
                assert np.array_equal(np.ma.getmaskarray(wider[days]), np.ma.getmaskarray(own))
                np.testing.assert_allclose(wider[days].compressed(), own.compressed(), rtol=1e-6)
            if "x" in before.variables:
                assert_filled(before["x"][:], after["x"][:][days], after["x_filled"][:][days])


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize("seed", [k for k in range(21) if k % 7 < 4])
@pytest.mark.parametrize("is_decoded", [False, True])
def test_a_dataset_gives_what_its_file_does(tmp_path, seed, is_decoded):
    random_file(source := tmp_path / "in.nc", seed)
    with xr.open_dataset(source, mask_and_scale=is_decoded) as opened:
        dcnn.complete(opened, tmp_path / "out.zarr", na_values="none", **QUICK)
    filled = xr.load_dataset(tmp_path / "out.zarr")
    with netCDF4.Dataset(source) as file:
        assert_filled(file["x"][:], filled.x.values, filled.x_filled.values)
        flags = file["quality_flag"][:]
        np.testing.assert_allclose(
            filled.quality_flag.values[~np.ma.getmaskarray(flags)], flags.compressed(), rtol=1e-6
        )

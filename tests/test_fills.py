"""Kinds of data on which a fill could be wrong and look right."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dcnn
from dcnn.core.problem import Variable
from dcnn.data.holdout import like_gaps
from pipelines.scenarios.cases import blobs, drift, hourly, runs, scenes, weather


@pytest.fixture
def random():
    return np.random.default_rng(0)


def rmse(filled, truth, gaps):
    return np.sqrt(np.mean((np.asarray(filled) - np.asarray(truth))[gaps] ** 2))


def holds(filled, std, truth, gaps):
    return np.mean(np.asarray(abs(filled - truth) <= 1.645 * std)[gaps])


def people(random, rows=500):
    values = random.normal(size=(rows, 2)) @ random.normal(size=(2, 8))
    truth = pd.DataFrame(values + random.normal(0, 0.2, values.shape)).add_prefix("x")
    return truth, random.random(truth.shape) < 0.2


@pytest.mark.parametrize("name", ["phase_b_volts", "bearing_speed", "sensor_7", "patient_weight"])
def test_a_name_makes_no_angle_and_no_code(random, name):
    truth, gaps = np.round(700 + 20 * drift(random, 20, 400)), random.random(400) < 0.2
    table = pd.DataFrame({name: np.where(gaps, np.nan, truth)}, pd.date_range("2023", periods=400))
    assert rmse(dcnn.complete(table).filled[name], truth, gaps) < 8


def test_an_angle_is_known_by_its_units_or_its_wrapping(random):
    truth = xr.DataArray(25 * drift(random, 30, 1000) % 360, {"t": np.arange(1000)}, name="v")
    given = truth.where(random.random(1000) > 0.2)
    for array in (given, given.assign_attrs(units="degrees")):
        assert abs((dcnn.complete(array).filled.v - truth + 180) % 360 - 180).max() < 30


@pytest.mark.parametrize("unit", [1e-60, 1e45])
def test_units_beyond_single_precision_change_nothing(random, unit):
    given = hourly(values := weather(random)[:500]).where(~runs(random, values.shape, 0.1, 5))
    usual, scaled = (dcnn.complete(given.rename("v") * own).dataset for own in (1, unit))
    for name in ("v", "v_std"):
        np.testing.assert_allclose(scaled[name] / unit, usual[name], atol=2e-3)


def test_wide_clouds_get_an_honest_summary_and_no_seam(random):
    truth = blobs(random, (1500, 1500), (25, 25)) + random.normal(0, 0.01, (1500, 1500))
    gaps, at = blobs(random, truth.shape, (20, 20)) > 0.6, np.arange(1500.0)
    result = dcnn.complete(
        xr.DataArray(np.where(gaps, np.nan, truth), {"y": at, "x": at}, name="v")
    )
    output, said = result.dataset.compute(), result.summary["variables"]["v"]["validation_rmse"]
    assert 0.5 < said / rmse(output.v, truth, gaps) < 2
    assert holds(output.v, output.v_std, truth, gaps) > 0.8
    assert sum(map(len, result.dataset.v.chunks)) > 2
    for axis in range(2):
        is_inside = np.delete(gaps, 0, axis) & np.delete(gaps, -1, axis)
        steps = np.mean(np.abs(np.diff(output.v, axis=axis)), 1 - axis, where=is_inside)
        assert np.nanmax(steps) < 3 * np.nanmedian(steps)


def test_a_bending_trend_goes_on_past_the_end(random):
    years = np.arange(200)[:, None, None]
    truth = scenes(6 * (years / 200) ** 2 + 0.5 * blobs(random, (200, 8, 9), (0, 2, 2)))
    gaps = np.broadcast_to(years >= 185, truth.shape)
    output = dcnn.complete(truth.where(~gaps).rename("v")).dataset.compute()
    assert rmse(output.v, truth, gaps) < rmse(0 * truth + truth[175:185].mean("time"), truth, gaps)
    assert holds(output.v, output.v_std, truth, gaps) > 0.75


def test_one_wild_cell_spoils_neither_the_fills_nor_fold_in(random):
    truth = scenes(15 + blobs(random, (1, 80, 80), (0, 5, 5)) + random.normal(0, 0.02, (1, 80, 80)))
    gaps = blobs(random, truth.shape, (0, 2, 2)) > 0.5
    given = truth.where(~gaps).rename("v").squeeze(drop=True)
    clean = rmse(dcnn.complete(given).filled.v, truth, gaps)
    given[*np.argwhere(~gaps[0])[2000]] = -400
    result = dcnn.complete(given)
    assert rmse(result.filled.v, truth, gaps) < 1.2 * clean
    assert result.suspects.value[0] == -400 and result.filled.v.min() == -400
    north = given[:6].assign_coords(lat=given.lat[:6] + 4)
    assert rmse(result.model.complete(north).filled.v, truth[0, :6], gaps[0, :6]) < 0.3


def test_suspects_are_ranked_named_and_written(random, cli, tmp_path):
    table = hourly(20 + 2 * weather(random)).to_pandas().rename_axis(columns=None)
    table.iloc[100, 0], table.iloc[300:305, 1], table.iloc[600:660, 2] = 200, 0, table.iloc[600, 2]
    table.iloc[800:804] += 15  # a true extreme, which all sites see
    table.iloc[900::7, 3] = np.nan
    table.to_csv(source := tmp_path / "in.csv")
    arguments = ("complete", source, "--index", "time", "--suspects")
    assert "End" in cli(*arguments, tmp_path / "suspects.nc").stderr
    assert "suspects" in cli(*arguments, tmp_path / "suspects.csv").stdout
    suspects = pd.read_csv(tmp_path / "suspects.csv")
    assert suspects.score.is_monotonic_decreasing
    found = suspects.groupby(["variable", "reason"]).size().to_dict()
    assert found == {("s0", "spike"): 1, ("s1", "drop-out"): 5, ("s2", "stuck"): 60}


def test_bounds_hold(random):
    truth = np.clip(weather(random)[:600], -0.999, None)
    given = hourly(truth).where(truth > -0.999).rename("v")
    assert dcnn.complete(given).filled.v.min() < -1
    assert dcnn.complete(given, bounds={"v": (-1, None)}).filled.v.min() >= -1


def test_var_fills_one_column_from_all(random):
    truth, gaps = people(random)
    result = dcnn.complete(truth.mask(gaps).rename_axis("person"), var=["x0"])
    assert rmse(result.filled.x0, truth.x0, gaps[:, 0]) < 0.5 * truth.x0.std()
    assert result.filled.x1.isna().sum() == gaps[:, 1].sum()


def test_all_that_keeps_its_blanks_is_listed_with_the_flag_that_fills_it(random):
    truth, gaps = people(random, 100)
    codes = np.where(gaps[:, 0], np.nan, random.integers(5, size=100))
    table = truth.mask(gaps).assign(ward_code=codes, note=[None] + ["well"] * 99, qc_1=1)
    result = dcnn.complete(table.rename_axis("person"), exclude=["x[67]"])
    left, blanks = result.summary["blanks_left"], result.filled.isna().sum()
    assert {name: own["cells"] for name, own in left.items()} == blanks[blanks > 0].to_dict()
    assert [own["flag"] for own in left.values()] == [
        "--var x6",
        "--var x7",
        "--var ward_code",
        None,
    ]
    assert "--var ward_code would fill them" in repr(result)
    arrays = xr.Dataset({name: (("a", "b"), truth.mask(gaps)) for name in ("v", "cloud_mask")})
    assert dcnn.complete(arrays).summary["blanks_left"]["cloud_mask"]["cells"] == gaps.sum()


def test_a_detection_limit_is_not_offered_as_a_gap(random, tmp_path):
    table = np.exp(people(random)[0]).round(2).rename_axis("id")
    table.assign(x0=table.x0.astype(str).mask(table.x0 < 0.5, "<0.5")).to_csv(tmp_path / "in.csv")
    with pytest.raises(dcnn.InputError, match="bound") as error:
        dcnn.complete(tmp_path / "in.csv", index="id")
    assert "--na-values" not in str(error.value)


def test_rows_with_a_default_index_are_new(random):
    truth, gaps = people(random)
    model, new = dcnn.complete(truth.mask(gaps)[:350]).model, truth.mask(gaps)[350:]
    filled = model.complete(new.reset_index(drop=True)).filled
    np.testing.assert_allclose(filled, model.complete(new).filled, atol=1e-4)
    assert rmse(filled, truth[350:], gaps[350:]) < 0.4


@pytest.mark.parametrize("columns", [3, 12])
def test_the_last_days_fold_in_nearly_as_well_as_a_refit(random, columns):
    hours = np.arange(1800)[:, None]
    shared = 2 + np.sin(hours * np.pi / 12) + drift(random, 30, 1800, 1) / 2
    values = shared * random.uniform(1, 4, columns) + 0.3 * drift(random, 5, 1800, columns)
    truth, gaps = hourly(values).to_pandas(), runs(random, values.shape, 0.15, 6)
    given = truth.mask(gaps)
    result = dcnn.complete(given[:1500])
    folded, refit = result.model.complete(given[1500:]).filled, dcnn.complete(given).filled[1500:]
    assert result.summary["atoms"]
    assert rmse(folded, truth[1500:], gaps[1500:]) < 1.1 * rmse(refit, truth[1500:], gaps[1500:])


@pytest.mark.slow
def test_a_panel_of_countries_gets_no_zero_and_beats_straight_lines(shared_data):
    table = pd.read_csv(shared_data / "tables" / "gapminder.csv").set_index(["country", "year"])
    gdp = table.gdp.unstack("country")
    errors = []
    for random in map(np.random.default_rng, range(3)):
        is_hidden = gdp.notna() & runs(random, gdp.shape, 0.15, 6)
        given = table.assign(gdp=gdp.mask(is_hidden).unstack())
        filled = dcnn.complete(given).filled.gdp.unstack("country")
        assert filled.min(axis=None) > 0
        lines = gdp.mask(is_hidden).interpolate(limit_direction="both")
        scored = is_hidden & lines.notna()
        errors.append([rmse(np.log(own), np.log(gdp), scored) for own in (filled, lines)])
    ours, linear = np.mean(errors, axis=0)
    assert ours <= linear


def test_a_column_without_any_value_gets_usable_units_beside_transformed_ones():
    random = np.random.default_rng(0)
    values = random.normal(size=(150, 1, 1)) + 0.3 * random.normal(size=(150, 4, 5))
    values[:, :3] = 1e4 * np.exp(values[:, :3]) * np.logspace(0, 2, 5)
    values[:, 3] = 3e5 * (9 + values[:, 3])
    labels = {"receptor": list("abcd"), "antigen": list("vwxyz")}
    given = xr.DataArray(values, labels, ("subject", "receptor", "antigen"), "x")
    given[:, 0, 0] = np.nan
    output = dcnn.complete(given.where(random.random(values.shape) > 0.1)).dataset.compute()
    assert output.x_std.max() < given.max()
    assert output.x[:, 0, 0].max() < given.max()


def test_a_rare_and_vast_kind_of_gap_does_not_take_over_the_holdout():
    for random in map(np.random.default_rng, range(5)):
        observed = np.repeat(random.random((77, 30, 1)) > 0.6, 18, axis=2)
        observed[20:45, :3] = observed[50:58] = False
        variable = Variable.plain("x", dict(zip("abc", observed.shape)))
        variable = replace(variable, positions=(np.arange(77.0), None, np.arange(18.0)))
        hidden = like_gaps(variable, observed, 0.15, random)
        assert 0.1 < hidden.sum() / observed.sum() < 0.23


@pytest.mark.parametrize("seed", range(3))
def test_counts_among_zeros_keep_one_unit_and_get_finite_fills(seed):
    random = np.random.default_rng(seed)
    rates = np.einsum("a,b,c->abc", *(random.lognormal(-2.5, 1.5, n) for n in (60, 50, 5)))
    given = xr.DataArray(random.poisson(rates).astype(float), dims=("a", "b", "c"), name="x")
    result = dcnn.complete(given.where(random.random(given.shape) < 0.6))
    assert "slices" not in result.summary["variables"]["x"]
    assert np.isfinite(result.dataset[["x", "x_std"]].to_dataarray()).all()


@pytest.mark.parametrize("seed", range(3))
def test_counts_among_zeros_are_not_taken_for_bad_readings(seed, tmp_path):
    random = np.random.default_rng(seed)
    rates = np.einsum("ar,br,cr->abc", *(random.gamma(0.15, 1, (n, 4)) for n in (70, 50, 20)))
    rates, gaps = 0.05 * rates / rates.mean(), random.random(rates.shape) < 0.4
    given = xr.DataArray(random.poisson(rates).astype(float), dims=("a", "b", "c"), name="x")
    result = dcnn.complete(given.where(~gaps), model=tmp_path / "m.nc")
    folded = dcnn.load_model(tmp_path / "m.nc").complete(given.where(~gaps), along="a")
    for filled in (result.filled.x, folded.filled.x):
        assert rmse(filled, rates, gaps) < 0.5 * rates[gaps].std()

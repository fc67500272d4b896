"""What the default settings promise, on small made-up data."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import dcnn
from pipelines.accuracy import made_up


def smooth(shape, width, seed=0):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), width)
    return field / field.std()


def punch(truth, share=0.3, seed=1):
    hidden = np.random.default_rng(seed).random(truth.shape) < share
    return truth.where(~hidden), hidden


def rmse(filled, truth, cells):
    return np.sqrt(np.mean((filled.values - truth.values)[cells] ** 2))


def test_the_papers_case_comes_close_to_the_best_possible():
    scores = made_up.papers_case()
    assert scores["tensor"] <= 0.045
    assert scores["matrix"] <= 1.1 * scores["best matrix"]
    assert scores["5 or 6 atoms"] >= 0.8


def test_a_large_variable_of_noise_does_no_harm():
    assert max(made_up.beside_noise(seeds=1).values()) <= 1.03


def test_a_side_matrix_fills_slices_that_are_wholly_missing():
    assert made_up.missing_slices(0) < 0.5


def test_a_log_normal_total_is_unbiased():
    assert np.mean([made_up.log_normal_total(seed) for seed in range(5)]) == pytest.approx(
        1, abs=0.03
    )


def test_a_smooth_field_beats_interpolation_with_honest_bars():
    noise = 0.05 * np.random.default_rng(2).normal(size=(24, 30, 30))
    data = xr.DataArray(smooth(noise.shape, 1.5) + noise, dims=("t", "i", "j"), name="v")
    scores = dcnn.evaluate(data, hide="random", share=0.3, rank=8)["variables"]["v"]
    assert scores["rmse"]["dcnn"] < 0.5 * scores["rmse"]["linear"] < scores["rmse"]["mean"]
    assert 0.86 <= scores["coverage_90"] <= 0.95


@pytest.mark.parametrize("spacing", ["even", "uneven"])
def test_a_lone_series_is_no_worse_than_a_straight_line(spacing):
    random = np.random.default_rng(0)
    steps = np.ones(1500) if spacing == "even" else random.integers(1, 8, 1500)
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.cumsum(steps), "h")
    walk = np.cumsum(random.normal(size=1500) * np.sqrt(steps))
    series = xr.DataArray(walk, {"time": times}, name="v")
    errors = dcnn.evaluate(series, hide="random")["variables"]["v"]["rmse"]
    assert errors["dcnn"] <= 1.03 * errors["linear"]


def test_ids_in_order_are_not_smoothed_unless_the_data_agree():
    random = np.random.default_rng(0)
    values = random.normal(size=(300, 2)) @ random.normal(size=(2, 12))
    truth = xr.DataArray(values, {"id": np.arange(300)}, ("id", "assay"), "v")
    result = dcnn.complete(punch(truth + 0.1 * random.normal(size=values.shape))[0])
    assert not result.model.main.posterior.priors["id"].correlation.any()


def test_slices_with_their_own_units_are_filled_and_reported_apart():
    random = np.random.default_rng(0)
    values = random.normal(size=(150, 2)) @ random.normal(size=(2, 6))
    values = values / values.std(axis=0) + 0.1 * random.normal(size=values.shape)
    units = 10.0 ** np.arange(-2, 4)
    truth = xr.DataArray(
        values * units + 5 * units, {"assay": list("abcdef")}, ("id", "assay"), "v"
    )
    data, hidden = punch(truth, 0.2)
    result = dcnn.complete(data)
    assert rmse(result.filled.v / units, truth / units, hidden) < 0.35
    assert set(result.summary["variables"]["v"]["slices"]) == set("abcdef")


def test_an_angle_is_not_averaged_across_north():
    angles = (40 * smooth((200, 8), (6, 3))) % 360
    truth = xr.DataArray(
        angles, dims=("t", "mast"), name="wind_direction", attrs={"units": "degree"}
    )
    data, hidden = punch(truth)
    filled = dcnn.complete(data, rank=4).filled.wind_direction.values
    assert filled.min() >= 0 and filled.max() <= 360
    assert np.abs((filled - angles + 180) % 360 - 180)[hidden].max() < 20


def test_rain_gets_no_drizzle_and_no_negative_amounts():
    noise = 0.3 * np.random.default_rng(3).normal(size=(600, 10))
    rain = np.maximum(smooth(noise.shape, (3, 2)) + noise - 1.3, 0)
    data, hidden = punch(xr.DataArray(rain, dims=("t", "gauge"), name="rain"))
    fills = dcnn.complete(data, rank=4).filled.rain.values[hidden]
    assert fills.min() == 0
    assert 0.5 < np.mean(fills > 0) / np.mean(rain[hidden] > 0) < 2


def test_fills_respect_the_valid_range():
    values = np.clip(smooth((40, 40), 3), -0.8, 0.8)
    data, _ = punch(xr.DataArray(values, name="v", attrs={"valid_range": [-0.8, 0.8]}))
    assert np.abs(dcnn.complete(data, rank=4).filled.v).max() <= 0.8


@pytest.mark.parametrize("transform", ["log", "sqrt", "none"])
def test_the_user_can_force_a_transform(transform):
    data, _ = punch(xr.DataArray(np.exp(smooth((30, 30), 3)), name="v"))
    summary = dcnn.complete(data, transform={"v": transform}, rank=3).summary
    assert summary["variables"]["v"]["transforms"] == [transform]


def test_all_four_flags_and_the_longest_gap():
    times = pd.date_range("2020-01-01", periods=400, freq="h")
    data = xr.DataArray(smooth((400, 4), (8, 1)), {"time": times}, ("time", "site"), "v")
    data[5::7, 0] = data[100:130, 1] = data[200:290, 2] = np.nan
    result = dcnn.complete(data, max_gap={"time": "30h"}, rank=3)
    flags, std = result.flags.v.values, result.std.v.values
    assert (flags[5::7, 0] == 1).all() and (flags[:, 3] == 0).all()
    assert set(flags[100:130, 1]) <= {1, 2} and (flags[200:290, 2] == 3).all()
    np.testing.assert_array_equal(np.isnan(result.filled.v), flags == 3)
    assert (std[flags == 0] == 0).all() and (std[(flags == 1) | (flags == 2)] > 0).all()
    assert result.summary["variables"]["v"]["left_missing"] == 90

    data[50:390, 2] = np.nan  # longer than all that validation could hide
    assert (dcnn.complete(data, rank=3).flags.v[220, 2] == 2).all()


def test_land_stays_missing_unless_the_domain_says_otherwise():
    data, _ = punch(xr.DataArray(smooth((12, 14, 14), 2), dims=("time", "lat", "lon"), name="sst"))
    data[:, :3, :4] = np.nan
    result = dcnn.complete(data, rank=3)
    assert result.filled.sst.isnull().sum() == 12 * 12
    assert result.summary["variables"]["sst"]["outside_domain"] == 12 * 12
    assert dcnn.complete(data, rank=3, domain="all").filled.sst.notnull().all()
    scene = dcnn.complete(data[0], rank=3)
    assert scene.filled.sst.notnull().all()
    assert "too few time steps" in scene.summary["notes"][0]


def test_evaluate_scores_the_baselines_as_their_formulas_do():
    random, times = np.random.default_rng(0), pd.date_range("2024", periods=24 * 20, freq="h")
    values = 3 * np.sin(times.hour.to_numpy() * np.pi / 6) + random.normal(size=len(times))
    series, is_hidden = pd.Series(values, times), np.arange(len(times)) % 11 // 2 == 3
    data = xr.DataArray(values, {"time": times}, name="v")
    scores = dcnn.evaluate(data, mask=data.copy(data=is_hidden).to_dataset())["variables"]["v"]
    seen = series.mask(is_hidden)
    rivals = {
        "calendar": seen.groupby(times.hour).transform("mean"),
        "nearest": seen.dropna().reindex(times, method="nearest"),
    }
    for name, filled in rivals.items():
        assert scores["mae"][name] == pytest.approx((filled - series)[is_hidden].abs().mean())
    assert scores["calendar_by"] == "time of day"
    result = dcnn.complete(data.where(~is_hidden))
    levels = np.arange(0.005, 1, 0.01)
    draws = np.array([result.quantile(level).v.values[is_hidden] for level in levels])
    energy = np.abs(draws - values[is_hidden]).mean() - np.abs(draws - draws[:, None]).mean() / 2
    assert scores["crps"] == pytest.approx(energy, rel=0.01)

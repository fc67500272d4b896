"""Stations that never reported are filled from their positions, wherever those come from."""

import numpy as np
import pytest
import xarray as xr
from runs import QUICK_FLAGS

import dcnn
from dcnn.predictors.process.stations import NAME

SILENT = np.arange(40) % 6 == 0


def network(seed=0, middle=10):
    """The truth, and what kriging with the true covariance errs by at the silent stations."""
    random = np.random.default_rng(seed)
    lat, lon = random.uniform(-3, 3, (2, len(SILENT)))
    kernel = np.exp(-np.hypot(lat[:, None] - lat, lon[:, None] - lon) / 4) + 0.01 * np.eye(len(lat))
    values = random.normal(size=(60, len(lat))) @ np.linalg.cholesky(kernel).T
    weights = np.linalg.solve(kernel[~SILENT][:, ~SILENT], kernel[~SILENT][:, SILENT])
    labels = {"time": xr.date_range("2024", periods=60), "station": [f"s{k:02}" for k in range(40)]}
    places = {"lat": ("station", lat), "lon": ("station", (lon + middle + 180) % 360 - 180)}
    truth = xr.DataArray(values, labels, name="v").assign_coords(places)
    return truth, error(values[:, ~SILENT] @ weights, truth)


def error(fills, truth):
    return np.sqrt(np.mean((np.asarray(fills) - truth.values[:, SILENT]) ** 2))


@pytest.fixture(scope="module")
def fitted():
    return dcnn.complete(network()[0].where(~SILENT))


@pytest.mark.parametrize(("seed", "middle"), [(1, 10), (2, 180), (3, -90)])
def test_they_come_close_to_kriging_with_the_true_covariance(seed, middle):
    truth, least = network(seed, middle)
    result = dcnn.complete(truth.where(~SILENT))
    assert error(result.filled.v[:, SILENT], truth) < 1.12 * least
    assert NAME in result.summary["variables"]["v"]["predictors"]


@pytest.mark.parametrize("is_apart", [False, True])
def test_positions_come_from_columns_or_from_a_second_table(is_apart, fitted):
    rows = network()[0].where(~SILENT).to_dataframe().reset_index()
    places = rows[["station", "lat", "lon"]].drop_duplicates()[::-1].rename(columns={"lat": "Lat"})
    given = [rows.drop(columns=["lat", "lon"]), places] if is_apart else rows
    filled = dcnn.complete(given, index="time,station").filled
    np.testing.assert_allclose(filled.v, fitted.filled.v.values.ravel(), atol=1e-4)


def test_a_table_of_positions_is_not_written_over(cli, tmp_path):
    rows = network()[0].where(~SILENT).to_dataframe().reset_index()
    rows[["time", "station", "v"]].to_csv(readings := tmp_path / "readings.csv", index=False)
    rows[["station", "lat", "lon"]][:40].to_csv(places := tmp_path / "places.csv", index=False)
    before, flags = places.read_bytes(), ("--index", "time,station", "--overwrite", *QUICK_FLAGS)
    assert cli("complete", readings, places, "-o", places, *flags).returncode == 2
    assert places.read_bytes() == before


def test_a_station_without_a_position_spoils_no_other():
    truth, least = network()
    result = dcnn.complete(
        truth.where(~SILENT).assign_coords(lat=truth.lat.where(truth.station != "s01"))
    )
    assert error(result.filled.v[:, SILENT], truth) < 1.25 * least


def test_fold_in_places_new_stations(fitted):
    truth, least = network()
    new = truth.where(~SILENT).assign_coords(station=[f"n{k}" for k in range(40)])
    assert error(fitted.model.complete(new).filled.v[:, SILENT], truth) < 1.25 * least

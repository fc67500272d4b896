"""The scenarios. Each is drawn anew from a generator, sizes included."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from numpy.random import Generator
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter


@dataclass(frozen=True)
class Scenario:
    truth: xr.DataArray
    gaps: np.ndarray
    recorded: np.ndarray | None = None  # if the instrument did not record the truth
    most_error: float = 1.05  # over that of the best simple method
    is_testable: bool = True  # if not, no hidden cell can be like the gaps
    is_possible: Callable[[np.ndarray], bool] = lambda filled: True
    errors: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.subtract  # in the data's units
    is_relative: bool = False  # errors count in proportion to the truth


SCENARIOS: dict[str, Callable[[Generator], Scenario]] = {}


def scenario(make: Callable[[Generator], Scenario]) -> Callable[[Generator], Scenario]:
    SCENARIOS[make.__name__.replace("_", " ")] = make
    return make


def drift(random: Generator, memory: float, *shape: int) -> np.ndarray:
    """Noise of variance 1 that forgets over `memory` steps of the first axis."""
    kept, lead = np.exp(-1 / memory), int(3 * memory)
    shocks = random.normal(0, np.sqrt(1 - kept**2), (lead + shape[0], *shape[1:]))
    return lfilter([1], [1, -kept], shocks, axis=0)[lead:]


def runs(random: Generator, shape: tuple[int, ...], share: float, length: int) -> np.ndarray:
    """Gaps along the first axis, of about this length."""
    starts = random.random(shape) < share / length
    gaps = np.zeros(shape, bool)
    for row, *others in np.argwhere(starts):
        gaps[row : row + random.integers(length // 2, length * 3 // 2 + 1), *others] = True
    return gaps


def blobs(random: Generator, shape: tuple[int, ...], widths: tuple[float, ...]) -> np.ndarray:
    field = gaussian_filter(random.normal(size=shape), widths, mode="wrap")
    return (field - field.mean()) / field.std()


def hourly(values: np.ndarray) -> xr.DataArray:
    time = xr.date_range("2023-03-06", periods=len(values), freq="h")
    return xr.DataArray(values, {"time": time, "site": [f"s{k}" for k in range(values.shape[1])]})


def scenes(values: np.ndarray) -> xr.DataArray:
    days, rows, columns = values.shape
    labels = {"lat": np.arange(rows) / 20, "lon": np.arange(columns) / 20}
    return xr.DataArray(values, {"time": xr.date_range("2023", periods=days), **labels})


def weather(random: Generator) -> np.ndarray:
    """(hours, sites): what all sites share, and what each has alone."""
    hours, sites = random.integers(1500, 2500), random.integers(5, 10)
    shared = drift(random, 30, hours, 2) @ random.uniform(0.2, 1, (2, sites))
    return shared + 0.3 * drift(random, 4, hours, sites)


def with_outages(random: Generator, values: np.ndarray, length: int = 20) -> Scenario:
    return Scenario(hourly(values), runs(random, values.shape, 0.15, length))


@scenario
def power_cuts(random: Generator) -> Scenario:
    values = 20 + weather(random)
    cuts = runs(random, (len(values), 1), 0.15, 16)
    return Scenario(hourly(values), np.broadcast_to(cuts, values.shape))


@scenario
def growth_past_the_end(random: Generator) -> Scenario:
    values = weather(random)
    hours = np.indices(values.shape)[0]
    case = with_outages(random, values + hours / 40)
    return replace(case, gaps=case.gaps | (hours > 0.95 * len(values)), is_testable=False)


@scenario
def garbled_readings(random: Generator) -> Scenario:
    case = with_outages(random, values := 20 + weather(random))
    factors = random.choice([1, 10, -1], values.shape, p=[0.995, 0.003, 0.002])
    return replace(case, recorded=values * factors, most_error=0.7)


@scenario
def overcast(random: Generator) -> Scenario:
    shape = (6, *random.integers(70, 100, 2))
    values = 15 + blobs(random, shape, (1, 6, 6)) + random.normal(0, 0.05, shape)
    gaps = blobs(random, shape, (0, 8, 8)) > 0.5
    return Scenario(scenes(values), gaps & ~gaps.all(axis=0), most_error=0.9)


@scenario
def separate_studies(random: Generator) -> Scenario:
    people = random.integers(200, 400)
    values = random.normal(size=(people, 2)) @ random.normal(size=(2, 12))
    values += random.normal(0, 0.3, values.shape)
    gaps = (np.arange(people)[:, None] % 2) == (np.arange(12) < 6)
    return Scenario(xr.DataArray(values, dims=("person", "site")), gaps, None, 1.1, False)


@scenario
def towns_and_cities(random: Generator) -> Scenario:
    shape = (random.integers(40, 70), 60)
    rates = random.normal(0.02, 0.02, 60) + 0.02 * drift(random, 3, *shape)
    values = np.exp(random.normal(10, 2, 60) + rates.cumsum(axis=0))
    truth = hourly(values).assign_coords(time=1950 + np.arange(shape[0]))
    return Scenario(truth, runs(random, shape, 0.2, 5), is_relative=True)


@scenario
def tides(random: Generator) -> Scenario:
    hours = np.arange(random.integers(3000, 4000))[:, None]
    heights = {12.4206: 1.5, 12.0: 0.5, 25.8193: 0.3}
    waves = sum(h * np.cos(2 * np.pi * (hours / p + random.random())) for p, h in heights.items())
    case = with_outages(random, waves + 0.15 * drift(random, 20, len(hours), 1), 48)
    return replace(case, most_error=0.3)


@scenario
def meter_registers(random: Generator) -> Scenario:
    use = np.exp(weather(random) / 2) * (random.random(1) + 0.5)
    case = with_outages(random, 5000 + use.cumsum(axis=0))
    return replace(case, is_possible=lambda filled: bool((np.diff(filled, axis=0) >= 0).all()))


@scenario
def saturated_humidity(random: Generator) -> Scenario:
    case = with_outages(random, np.minimum(88 + 12 * weather(random), 100))
    return replace(case, most_error=0.7, is_possible=lambda filled: bool(filled.max() <= 100))


@scenario
def stuck_and_dead_sensors(random: Generator) -> Scenario:
    case = with_outages(random, values := 20 + 3 * weather(random))
    is_stuck, rows = runs(random, values.shape, 0.01, 40), np.indices(values.shape)[0]
    recorded = np.take_along_axis(values, np.maximum.accumulate(rows * ~is_stuck), 0)
    recorded[runs(random, values.shape, 0.01, 8)] = 0
    return replace(case, recorded=recorded, most_error=0.7)


@scenario
def showers(random: Generator) -> Scenario:
    case = with_outages(random, np.maximum(weather(random) - 0.8, 0) ** 1.5 * 4, 8)
    return replace(case, most_error=0.9, is_possible=lambda filled: bool(filled.min() >= 0))


@scenario
def three_hourly_reports(random: Generator) -> Scenario:
    values = drift(random, 60, random.integers(1500, 2500), 3)
    hours = np.arange(len(values))[:, None]
    values += 3 * np.sin(hours * np.pi / 12 + random.random(3))
    return Scenario(hourly(values), np.tile(hours % 3 > 0, 3), most_error=0.95, is_testable=False)


@scenario
def late_stations(random: Generator) -> Scenario:
    values = weather(random)
    values += random.normal(10, 3, values.shape[1])
    opened = random.uniform(0.1, 0.5, values.shape[1]) * (np.arange(values.shape[1]) % 2)
    gaps = np.arange(len(values))[:, None] < opened * len(values)
    return Scenario(hourly(values), gaps, most_error=0.6, is_testable=False)


@scenario
def recalibrations(random: Generator) -> Scenario:
    values = weather(random)
    jumps = (random.random(values.shape) < 0.001) * random.normal(0, 2, values.shape)
    return replace(with_outages(random, values + jumps.cumsum(axis=0)), most_error=0.9)


@scenario
def uneven_times(random: Generator) -> Scenario:
    values = drift(random, 200, 20_000, 2)
    minutes = np.unique(np.cumsum(random.lognormal(1.5, 1.2, 2500)).astype(int) % len(values))
    time = np.datetime64("2023-03-06", "ns") + minutes * np.timedelta64(1, "m")
    truth = hourly(values[minutes]).assign_coords(time=time)
    return Scenario(truth, runs(random, truth.shape, 0.2, 4))


@scenario
def scan_lines(random: Generator) -> Scenario:
    shape = (4, *random.integers(80, 110, 2))
    values = blobs(random, shape, (0, 2, 2)) + random.normal(0, 0.05, shape)
    day, row, column = np.indices(shape)
    gaps = (row + 5 * day + column // 9) % 20 < np.abs(column / shape[2] - 0.5) * 10
    return Scenario(scenes(values), gaps, most_error=0.7)


@scenario
def patients_who_leave(random: Generator) -> Scenario:
    people, visits = random.integers(200, 300), np.arange(8)[:, None, None]
    starts, slopes = random.normal(size=(2, people, 2)) @ random.normal(size=(2, 5))
    values = starts + slopes * visits / 8 + random.normal(0, 0.3, (8, people, 5))
    labels = {"time": 30 * visits.ravel(), "person": [f"p{k}" for k in range(people)]}
    truth = xr.DataArray(values, labels, ("time", "person", "site"))
    gaps = (visits >= random.integers(3, 14, (people, 1))) | (random.random(values.shape) < 0.05)
    return Scenario(truth, gaps)


@scenario
def solar_panels(random: Generator) -> Scenario:
    sky = 1 / (1 + np.exp(-1 - weather(random)))
    sun = np.maximum(-np.cos(np.arange(len(sky)) * np.pi / 12), 0)[:, None].round(6)
    case = with_outages(random, sun * sky * random.uniform(3, 9, sky.shape[1]), 30)
    return replace(case, most_error=0.7, is_possible=lambda filled: bool(filled.min() >= 0))


@scenario
def wind_vanes(random: Generator) -> Scenario:
    case = with_outages(random, (10 + 40 * weather(random)) % 360, 8)
    return replace(case, most_error=0.5, errors=lambda a, b: (a - b + 180) % 360 - 180)

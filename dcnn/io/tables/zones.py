"""Local time. Where clocks change for daylight saving, one hour is skipped and one comes twice."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from dcnn.core.errors import InputError
from dcnn.core.records import Array
from dcnn.io.tables.axes import Axis

# Between them, these change their clocks when nearly all zones do.
_USUAL = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York"),
    *("America/Santiago", "Australia/Sydney", "Pacific/Auckland"),
)
_HOUR = pd.Timedelta(hours=1)
_CHANCE = 0.02  # that a gap falls just there
_WAY_OUT = "If these are local times, pass --timezone ZONE, such as {}"


def in_utc(axes: Mapping[str, Axis], zone: str | None, source: str) -> dict[str, Axis]:
    """Dates without a time of day stay as they are."""
    found = dict(axes)
    for dim, axis in axes.items():
        if axis.labels.dtype.kind != "M" or (axis.labels == axis.labels.normalize()).all():
            continue
        others = [other.codes for name, other in axes.items() if name != dim]
        if axis.zone is not None:
            found[dim] = replace(axis, zone=zone or axis.zone)
        elif zone:
            found[dim] = _localised(axis, others, zone, source)
        else:
            _refuse_repeated_hours(axis, others, source)
    return found


def _localised(axis: Axis, others: list[Array], zone: str, source: str) -> Axis:
    local = axis.labels
    first, second = (
        local.tz_localize(zone, np.full(len(local), is_summer), "NaT").tz_convert(None)
        for is_summer in (True, False)
    )
    if first.hasnans:
        raise InputError(
            f"{source} has the time {local[first.isna()][0]}, which daylight saving skips in "
            f"{zone}. If its clock never changes, give a fixed zone such as --timezone Etc/GMT-1."
        )
    codes, rows = axis.codes.copy(), np.flatnonzero((first != second)[axis.codes])
    rows = rows if codes[0] <= codes[-1] else rows[::-1]
    series = [local.normalize()[codes[rows]], *(own[rows] for own in others)]
    codes[rows] += len(local) * _is_second_pass(codes[rows], series)
    used, codes = np.unique(codes, return_inverse=True)
    places, labels = pd.factorize(first.append(second)[used], sort=True)

    def spell(new: pd.Index) -> dict[int, pd.Index]:
        return axis.spell(new.tz_localize("UTC").tz_convert(zone).tz_localize(None))

    return Axis(labels, places.astype(np.int32)[codes], spell, zone)


def _is_second_pass(times: Array, series: list) -> Array:
    """Of rows in the repeated hour: those after the clock went back or, in a table that is
    sorted by its local times, the second of each pair."""
    steps = pd.Series(times).groupby(series).diff()
    is_sorted = ~(steps < 0).groupby(series).transform("any")
    is_later = np.where(is_sorted, steps == 0, (steps < 0).groupby(series).cummax())
    return is_later.astype(np.int32)


def _changing(times: pd.Index, **rule: str) -> Iterator[tuple[str, Array]]:
    """For each usual zone, which of the times it skips, or has twice."""
    rules = {"ambiguous": np.ones(len(times), bool), "nonexistent": "shift_forward"} | rule
    for zone in _USUAL if len(times) else ():
        yield zone, times.tz_localize(zone, **rules).isna()


def _refuse_repeated_hours(axis: Axis, others: list[Array], source: str) -> None:
    labels = axis.labels
    places = np.flatnonzero((labels.day_of_week >= 5) & ((labels.hour < 4) | (labels.hour == 23)))
    rows = np.isin(axis.codes, places)
    keys = pd.DataFrame(np.transpose([own[rows] for own in (axis.codes, *others)]))
    twice = labels[np.unique(keys[0][keys.duplicated()])]
    for zone, is_doubled in _changing(twice, ambiguous="NaT"):
        if is_doubled.all():
            raise InputError(
                f"{source} has {twice[0]} twice, when clocks go back after daylight saving. "
                f"{_WAY_OUT.format(zone)}; if not, delete one of the rows."
            )


def refuse_skipped_hours(times: pd.Index, steps: pd.Index, source: str) -> None:
    """Where the `steps` that `times` lack are the hours that daylight saving skips, and chance
    would hardly have put its gaps there."""
    hours = steps.floor("h").unique()
    is_absent = ~hours.isin(times.floor("h"))
    is_lone = is_absent & ~np.roll(is_absent, 1) & ~np.roll(is_absent, -1)
    if not is_lone.any() or steps[1] - steps[0] > _HOUR:
        return
    for zone, is_skipped in _changing(hours, nonexistent="NaT"):
        chance = np.mean(is_lone & ~is_skipped) ** is_skipped.sum()
        if is_lone[is_skipped].all() and chance < _CHANCE:
            raise InputError(
                f"{source} lacks the hour from {hours[is_skipped][0]}, which daylight saving "
                f"skips. {_WAY_OUT.format(zone)}; to have it filled, --timezone UTC."
            )

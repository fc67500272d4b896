"""Decide which variables are measurements, and which only pass through."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from glob import has_magic

import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.io.arrays.packing import is_too_long
from dcnn.io.arrays.trees import counts_time, described, leaf, linked
from dcnn.io.groups import ASKED, COLUMNS, among_columns, folded
from dcnn.io.sites import LATITUDES, LONGITUDES
from dcnn.io.steps import time_dims

FILL, PREDICTOR = "filled", "predictor"
MOST_DIMS = 6

BOOKKEEPING = re.compile(
    r"(^|[_ .])((land|sea|cloud)?mask|lsm|landsea|flags?|qc|qa|quality(_level)?|id|code|counter"
    r"|n_?obs|bnds|bounds)($|[_ .])"
)
POSITIONS = (*LATITUDES, *LONGITUDES)
_NOT_MEASURED = ("binary_mask", "_flag", "number_of_observations", "latitude", "longitude")
JUDGE = "used by --valid-where"
TOO_LONG = "whole numbers that a float would round"
_STRUCTURE = {"cf_role", "sample_dimension", "instance_dimension"}
_GEOMETRY = r"\w+_(coordinates|connectivity)|(part_)?node_count|interior_ring"


def assign_roles(dataset: xr.Dataset, options: Options) -> dict[str, str]:
    """Per data variable: `FILL`, `PREDICTOR`, or the reason why it passes through."""
    if odd := [name for name in (*dataset.variables, *dataset.dims) if not isinstance(name, str)]:
        raise InputError(f"The name {odd[0]!r} is not text. Rename it with Dataset.rename.")
    arrays = {str(name): array for name, array in dataset.data_vars.items()}
    judges = {condition.name for condition in options.conditions}
    asked = {
        *options.var,
        *options.predictor,
        *options.exclude,
        *options.transform,
        *options.bounds,
    }
    columns = set[str]().union(*(among_columns(asked | judges, a) for a in arrays.values()))
    known = {*arrays, *(own for a in arrays.values() for own in a.encoding.get(COLUMNS, ()))}
    patterns = {
        own
        for own in filter(has_magic, options.exclude)
        if any(fnmatchcase(name, spelt) for name in known for spelt in (own, folded(own)))
    }
    check_names(asked - columns - patterns, list(arrays))
    check_names(judges - columns, list(map(str, dataset.variables)))
    supports = _supports(dataset)
    roles = {name: _role(name, array, options, supports, known) for name, array in arrays.items()}
    return with_judges(roles, judges - {*options.var, *options.predictor})


def _supports(dataset: xr.Dataset) -> dict[str, str]:
    """What other variables' attributes name as a part of their description."""
    times = set(time_dims(dataset))
    # A term that varies in time, such as the sea level, is measured.
    terms = [n for n in linked(dataset, "formula_terms") if not times & set(dataset[n].dims)]
    return (
        dict.fromkeys(terms, "a term of a coordinate")
        | dict.fromkeys(linked(dataset, _GEOMETRY), "a mesh or geometry")
        | dict.fromkeys(linked(dataset, "ancillary_variables"), "ancillary data")
    )


def is_excluded(name: str, options: Options, known: Collection[str]) -> bool:
    """By its name or by a shell pattern. An exact name wins: one of the `known` names is no
    pattern, and a pattern spares what another flag names."""
    if name in (*options.exclude, *options.var, *options.predictor):
        return name in options.exclude
    return any(fnmatchcase(name, pattern) for pattern in options.exclude if pattern not in known)


def with_judges(roles: dict[str, str], judges: set[str]) -> dict[str, str]:
    """What tells good values from poor ones stays as it is, unless nothing else is measured."""
    measured = {name for name, role in roles.items() if role in (FILL, PREDICTOR)}
    if FILL not in roles.values():
        found = "; ".join(f"{name}: {role}" for name, role in roles.items()) or "it is empty"
        raise InputError(f"The input has no numeric measurement to fill ({found}). Use --var NAME.")
    return roles | dict.fromkeys(
        judges & measured if any(roles[n] == FILL for n in measured - judges) else (), JUDGE
    )


def _role(
    name: str,
    array: xr.DataArray,
    options: Options,
    supports: dict[str, str],
    known: Collection[str],
) -> str:
    if is_excluded(name, options, known):
        return "excluded"
    obstacle = obstacle_of(array)
    if COLUMNS in array.encoding:  # its columns were chosen when the table was read
        return FILL if array.encoding[ASKED] else PREDICTOR
    if name in (*options.var, *options.predictor):
        if obstacle:
            raise InputError(f"{name!r} cannot be fitted: {obstacle}. Leave it out.")
        return PREDICTOR if name in options.predictor else FILL
    if name == options.domain:
        return "the domain"
    reason = supports.get(name) or obstacle or _bookkeeping(name, array)
    return reason or (
        TOO_LONG if is_too_long(array.variable) else PREDICTOR if options.var else FILL
    )


def is_measurement(array: xr.DataArray) -> bool:
    return not (obstacle_of(array) or _bookkeeping(str(array.name), array))


def check_names(asked: Iterable[str], known: list[str]) -> None:
    if unknown := sorted(set(asked) - set(known)):
        raise InputError(f"There is no variable {unknown[0]!r}. The input has: {', '.join(known)}.")


def obstacle_of(array: xr.DataArray) -> str | None:
    if array.dtype.kind not in "fiub":
        return "not real numbers"
    if not array.ndim or not array.size:
        return "a single value" if array.size else "no cells"
    if len(set(array.dims)) < array.ndim:
        return "it has one dimension twice"
    if array.ndim > MOST_DIMS:
        raise InputError(
            f"{array.name!r} has {array.ndim} dimensions, and the limit is {MOST_DIMS}. "
            "Stack some of them, or drop the variable."
        )
    return None


def _bookkeeping(name: str, array: xr.DataArray) -> str | None:
    if COLUMNS in array.encoding:  # its columns were chosen when the table was read
        return None
    name = leaf(name)
    if _STRUCTURE & set(array.attrs):
        return "an identifier or an index"
    if counts_time(array.attrs):
        return "times"
    if name.lower() in POSITIONS or str(array.attrs.get("standard_name")).endswith(_NOT_MEASURED):
        return "a position, mask or count"
    has_flags = {"flag_values", "flag_masks", "flag_meanings"} & set(array.attrs)
    if array.dtype.kind == "b" or has_flags or "enum" in described(array.variable):
        return "a mask or flags"
    is_measured = str(array.attrs.get("units", "1")).lower() not in ("1", "", "none", "(0 - 1)")
    return "a mask, flag or code" if BOOKKEEPING.search(name.lower()) and not is_measured else None

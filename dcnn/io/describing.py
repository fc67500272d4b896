"""Take the labels off: from a Dataset to a problem and the sources of its values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dcnn.core.cells import Cells
from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.core.problem import Problem, Rules, Sites, Variable
from dcnn.core.records import Array
from dcnn.data.sources import Given, source_of
from dcnn.io import axes, screening
from dcnn.io.arranging import arrange, quantity_dim
from dcnn.io.arrays.packing import decoded, without_invalid
from dcnn.io.groups import COLUMNS, LISTED, ORIGIN
from dcnn.io.layout import Layout, stacked
from dcnn.io.roles import FILL, PREDICTOR, assign_roles, check_names
from dcnn.io.rules import rules_of
from dcnn.io.sites import located

SUFFIXES = ("_std", "_filled")


@dataclass(frozen=True)
class Description:
    dataset: xr.Dataset
    roles: dict[str, str]
    values: dict[str, Any]  # of the user's arrays that are fitted: arrays, or `Cells`
    layout: Layout
    problem: Problem
    sources: dict[str, Given]  # by variable


def describe(dataset: xr.Dataset, options: Options) -> Description:
    roles = assign_roles(dataset, options)
    names = [name for name, role in roles.items() if role in (FILL, PREDICTOR)]
    for name in (name for name in names if roles[name] == FILL):
        refuse_taken_names(name, dataset)
    max_gaps = {dim: axes.gap_in_steps(dataset, dim, gap) for dim, gap in options.max_gap.items()}
    domain = _domain(dataset, options.domain, names)
    _check_conditions(dataset, options, names)
    values = {name: values_of(dataset[name], dataset, options) for name in names}
    layout, stacks = arrange(dataset, values, options)
    labels, variables, sources = sorted_labels(dataset, layout), [], {}
    for name, members in stacks.items():
        first = layout.members[name]
        dims, extra = [first.dims[k] for k in np.argsort(first.axes)], len(members) > 1

        def joined(tables: Sequence[Array], members: list[str] = members) -> Array:
            return stacked([layout.arranged(own, table) for own, table in zip(members, tables)])

        rules = [rules_of(dataset[own], options, roles[own] == FILL) for own in members]
        domains = [
            _table(_listed_rows(dataset[own]) if domain is None else domain, dataset[own].dims)
            for own in members
        ]
        has_domain = any(table is not None for table in domains)
        is_listed = any(
            isinstance(values[own], Cells) or COLUMNS in dataset[own].encoding for own in members
        )
        if place := located(dataset, name):
            sites = Sites(dims.index(place.dim), place.degrees[layout.orders.get(place.dim, ...)])
        variable = Variable(
            tuple(members),
            (*dims, *[f"variables beside {name}"] * extra),
            (*(dataset.sizes[dim] for dim in dims), *[len(members)] * extra),
            (*(axes.positions(labels, dim) for dim in dims), *[None] * extra),
            Rules(*map(joined, zip(*(vars(own).values() for own in rules)))),
            sites=sites if place else None,
            has_quantities=extra or quantity_dim(dataset, name, values) is not None,
            named_axes=tuple(k for k, dim in enumerate(dims) if axes.is_named(dataset, dim)),
            clock=axes.clock(labels, dims),
            map_axes=(
                map_axes := tuple(sorted(first.axes[k] for k in axes.map_axes(dataset[name])))
            ),
            domain=joined(
                [np.ones((1,) * len(dims), bool) if own is None else own for own in domains]
            )
            if has_domain
            else None,
            infers_domain=bool(map_axes)
            and not (has_domain or is_listed or options.domain == "all"),
            max_gaps=tuple(
                (dims.index(dim), steps) for dim, steps in max_gaps.items() if dim in dims
            ),
        )
        variables.append(variable)
        if origin := dataset[name].encoding.get(ORIGIN):
            sources[name] = origin.source(dataset, layout)
        else:
            sources[name] = source_of(stacked([layout.arranged(n, values[n]) for n in members]))
    return Description(dataset, roles, values, layout, Problem(tuple(variables)), sources)


def sorted_labels(dataset: xr.Dataset, layout: Layout) -> xr.Dataset:
    """The dimensions' labels alone, in the problem's order. One without any counts its rows."""
    labels = {dim: dataset.get_index(dim).to_flat_index() for dim in dataset.dims}
    return xr.Dataset(
        coords={
            d: own[layout.orders[str(d)]] if d in layout.orders else own
            for d, own in labels.items()
        }
    )


def refuse_taken_names(name: str, dataset: xr.Dataset) -> None:
    if taken := [name + suffix for suffix in SUFFIXES if name + suffix in dataset]:
        raise InputError(
            f"The input already has {taken[0]!r}, which filling {name!r} would replace. "
            f"Rename or drop it, or pass --exclude {name}."
        )


def values_of(array: xr.DataArray, dataset: xr.Dataset, options: Options) -> Any:
    """The values as floats, with NaN for every gap."""
    data = (array := decoded(array)).data
    dtype = np.result_type(data.dtype, np.float32)
    if hasattr(data, "nnz"):
        if not np.isnan(data.fill_value):
            raise InputError(
                f"The sparse array {array.name!r} says that unlisted cells are {data.fill_value}. "
                "If they are gaps, build it with fill_value=np.nan; if not, make it dense."
            )
        listed = data.asformat("coo")
        values = _screened(array, listed.data.astype(dtype), options)
        return Cells(listed.coords.astype(np.int32), values, array.shape)
    values = screening.where_valid(array, data.astype(dtype, copy=False), dataset, options)
    return _screened(array, values, options)


def _screened(array: xr.DataArray, values: Any, options: Options) -> Any:
    if COLUMNS in array.encoding:  # a table is screened column by column as it is read
        return values
    values = screening.without_unwritten(array, without_invalid(array, values), options.na_values)
    return screening.without_sentinels(values, str(array.name), options.na_values)


def _check_conditions(dataset: xr.Dataset, options: Options, used: list[str]) -> None:
    arrays = [dataset[name] for name in used]
    for judge in (dataset[c.name] for c in options.conditions if c.name in dataset.variables):
        judged = [array for array in arrays if set(judge.dims) <= set(array.dims)]
        if judge.dtype.kind not in "fiub" or not judged:
            raise InputError(
                f"--valid-where needs numbers on dimensions that a variable to fill has too, "
                f"and {judge.name!r} is {judge.dtype} on {', '.join(map(str, judge.dims))}."
            )
        if any(hasattr(array.data, "nnz") and COLUMNS not in array.encoding for array in judged):
            raise InputError("--valid-where needs dense arrays or a table. Blank the cells first.")


def _listed_rows(array: xr.DataArray) -> xr.DataArray | None:
    """A table asks only for its own rows."""
    rows = array.coords.get(array.encoding.get(LISTED))
    return None if rows is None or (rows == 1).all() else rows == 1


def _domain(dataset: xr.Dataset, name: str | None, used: list[str]) -> xr.DataArray | None:
    if name in (None, "all"):
        return None
    check_names([str(name)], [str(known) for known in dataset.variables])
    mask = decoded(dataset[name]).compute()
    if mask.dtype.kind not in "fiub" or not np.isin(mask.fillna(0), (0, 1)).all():
        raise InputError(f"--domain {name} must hold only 0 and 1, or False and True.")
    if not any(set(mask.dims) <= set(dataset[other].dims) for other in used):
        raise InputError(f"--domain {name} has dimensions that no variable to fill has all of.")
    return mask == 1


def _table(mask: xr.DataArray | None, dims: tuple[Any, ...]) -> Array | None:
    if mask is None or not set(mask.dims) <= set(dims):
        return None
    return np.ascontiguousarray(mask.variable.set_dims(dims).values)

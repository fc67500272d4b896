"""What a fit has learnt, with its labels."""

import os
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.fit import Fit
from dcnn.core.moving import Move
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.filling import Flag
from dcnn.io.groups import Group
from dcnn.io.layout import Layout
from dcnn.io.lookup import find
from dcnn.io.roles import check_names
from dcnn.model import storing
from dcnn.model.factors import labelled_factors


@dataclass(frozen=True, repr=False)
class Fitted:
    labels: xr.Dataset  # the coordinates of those fitted dimensions that have any
    layout: Layout
    ensembles: dict[str, Ensemble]
    groups: tuple[Group, ...] = ()  # the variables that were columns of tables
    index: tuple[str, ...] = ()  # the columns that identified those tables' rows
    timezone: str | None = None  # of their times

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        stored, (layout, ensembles, groups, *reading) = storing.load(os.fspath(path))
        dims = sorted({dim for member in layout.members.values() for dim in member.dims})
        own = {dim: stored.variables.get(storing.escaped(dim)) for dim in dims}
        coords = {d: (d, v.values, v.attrs, v.encoding) for d, v in own.items() if v is not None}
        return cls(
            xr.Dataset(coords=coords), layout, ensembles, tuple(Group(*g) for g in groups), *reading
        )

    def __repr__(self) -> str:
        members = sorted(self.layout.members.items())
        variables = "; ".join(f"{name} ({', '.join(own.dims)})" for name, own in members)
        return f"<dcnn.Model of {self.main.atoms} atoms: {variables}>"

    @property
    def main(self) -> Fit:
        """The fit of all variables together."""
        return next(iter(self.ensembles.values())).joint.fit

    def is_table(self, name: str) -> bool:
        return any(group.name == name for group in self.groups)

    @cached_property
    def factors(self) -> xr.Dataset:
        """The atoms of the joint fit, the most important first.

        `DIM_factor` has a unit column per atom. `weights` and `variance_share` have a row per
        variable. Both refer to the standardised variables: see docs/model.md.
        """
        return labelled_factors(self.main, self.layout).assign_coords(self.labels.coords)

    def to_tensorly(self, name: str) -> Any:
        """One variable's joint fit as a TensorLy `CPTensor`, in the variable's units.

        Its last component is the offset. Where the values were transformed, or units differ along
        several dimensions, no CP form has the data's units, and this one is standardised.
        """
        from tensorly.cp_tensor import CPTensor

        check_names([name], list(self.layout.members))
        member = self.layout.members[name]
        own = vars(self.ensembles[member.variable].scaling).values()
        scaling = Scaling(*(self.layout.table(name, table) for table in own))
        offset = self.main.weights[self.main.problem.names.index(member.variable), -1]
        weights = np.append(self.factors.weights[sorted(self.layout.members).index(name)], 1)
        tables = [self.factors[f"{dim}_factor"].values for dim in member.dims]
        tables = [np.c_[table, np.ones(len(table))] for table in tables]
        table = tables[int(np.argmax(scaling.scale.shape))]
        table[:, -1] = offset
        if scaling.scale.size == max(scaling.scale.shape) and not scaling.kind.any():
            table *= scaling.scale.reshape(-1, 1)
            table[:, -1] += scaling.centre.ravel()
        return CPTensor((weights, tables))

    def dims_of(self, name: str) -> tuple[str, ...]:
        """The dimensions that `predict` needs labels of."""
        variable, fixed = self._locate(name)
        return tuple(dim for dim in self.layout.members[variable].dims if dim not in fixed)

    def predict(self, name: str, /, **labels: Any) -> xr.DataArray:
        """A variable, or a table's column, at listed cells, without help from their neighbours.

        Each keyword gives one dimension's label for every cell, or a single label for all. The
        standard deviation, noise included, is the coordinate `sd` of the result. Its coordinate
        `flag` is 2 where a label is unknown, so that the value is the prior's, and else 1.
        """
        (variable, fixed), dims = self._locate(name), self.dims_of(name)
        if set(labels) != set(dims):
            raise InputError(f"Give labels for exactly these dimensions: {', '.join(dims)}.")
        member = self.layout.members[variable]
        ensemble = self.ensembles[member.variable]
        rows = [self._rows(dim, (labels | fixed)[dim]) for dim in member.dims]
        if len(counts := {len(own) for own in rows} - {1}) > 1:
            raise InputError(
                f"The lists of labels have the lengths {sorted(counts)}. "
                "Give each dimension one label per cell, or a single label for all."
            )
        listed = np.array(np.broadcast_arrays(*rows))
        index, is_new = self.layout.index(variable, np.maximum(listed, 0)), listed < 0
        said = np.zeros((2, index.shape[1]))
        for pattern in np.unique(is_new[:, is_new.any(axis=0)], axis=1).T:
            cells = (pattern == is_new.T).all(axis=1)
            unseen = list(compress(member.dims, pattern))
            index[np.ix_(list(compress(member.axes, pattern)), cells)] = 0
            move = Move(dict.fromkeys(unseen, np.array([-1])), unplaced=frozenset(unseen))
            said[:, cells] = ensemble.moved(move).predict(index[:, cells])
        if (is_known := ~is_new.any(axis=0)).any():
            said[:, is_known] = ensemble.predict(index[:, is_known])
        flags = np.where(is_known, Flag.FILLED, Flag.FILLED_BEYOND_VALIDATION).astype(np.int8)
        coords = {"sd": ("cell", said[1]), "flag": ("cell", flags)}
        return xr.DataArray(said[0], coords, "cell", name)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """As a zarr store if the name ends in .zarr, and otherwise as netCDF."""
        state = (self.layout, self.ensembles, self.groups, self.index, self.timezone)
        storing.save(self.factors, state, os.fspath(path), overwrite)

    def _locate(self, name: str) -> tuple[str, dict[str, str]]:
        """The variable that holds `name`, and the label that picks it if it is a column."""
        if name in self.layout.members:
            return name, {}
        groups = [group for group in self.groups if group.name in self.layout.members]
        check_names([name], [*self.layout.members, *(c for group in groups for c in group.columns)])
        first, *others = (group for group in groups if name in group.columns)
        if others:
            raise InputError(f"Several tables have a column {name!r}. Ask for {first.name!r}.")
        return first.name, {first.dim: name} if first.dim else {}

    def _rows(self, dim: str, labels: Any) -> Array:
        wanted = np.atleast_1d(labels).ravel()
        rows = find(self.labels.indexes.get(dim), self.main.problem.lengths[dim], wanted)
        if (rows < 0).any() and self.main.posterior is None:
            raise InputError(
                f"The model has no {dim} {wanted[rows < 0][0]}, and a convex fit has no prior for "
                "new ones. Check the label, or fit without --until convex or --radius."
            )
        return rows

"""A piece of each variable, small enough to draw, and which of its dimensions may be shown."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import xarray as xr

from dcnn.core.cells import Cells
from dcnn.core.grid import Box, whole
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.data.survey import domain_of
from dcnn.data.tiling import Tiling
from dcnn.io import axes
from dcnn.io.restoring import listed_arrays
from dcnn.kernels.blocks import listed
from dcnn.model.fitted import Fitted
from dcnn.report.evidence import Record

FEWEST_INDIVIDUALS = 5  # behind any mean or bar that is drawn
_MOST_CELLS = 2**22
_MOST_LISTED = 10**5
# Any other dimension may list people, whatever it is called.
_IMPERSONAL = re.compile(
    r"time(step)?|date|year|month|week|day|hour|minute|slot|step|visit|lat(itude)?|lon(gitude)?"
    r"|lev(el)?|depth|height|altitude|band|channel|wavelength|frequency|pollutant|quantity"
    r"|variable|parameter|species|assay|analyte|feature|gene|antigen|receptor|(.*_)?column"
)


def impersonal_dims(dataset: xr.Dataset) -> set[str]:
    times = {dim for dim, index in dataset.indexes.items() if axes.is_time(index)}
    maps = {array.dims[axis] for array in dataset.values() for axis in axes.map_axes(array)}
    named = {dim for dim in dataset.dims if _IMPERSONAL.fullmatch(str(dim).lower())}
    return set(map(str, times | maps | named))


@dataclass(frozen=True)
class Sample:
    """Cells of one variable. Those of a dense one are a box of it, and `view` has its labels."""

    record: Record
    shown: set[str]  # the dimensions whose rows may be told apart
    cells: Cells  # before filling, with NaN in the gaps
    after: Array
    box: Box | None = None
    view: xr.Dataset | None = None  # `before`, `after` and `sd`

    @property
    def variable(self) -> Variable:
        return self.record.variable

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def quantity_axis(self) -> int | None:
        """Along which the variable is several quantities, as the columns of a table are."""
        variable = self.variable
        for axis, dim in reversed(list(enumerate(variable.dims))):
            has_units = self.record.scaling.scale.shape[axis] > 1
            if dim in self.shown and variable.positions[axis] is None and has_units:
                return axis
        return None


def draw(dataset: xr.Dataset, model: Fitted, record: Record, shown: set[str]) -> Sample:
    variable, source, name = record.variable, record.values, record.variable.name
    if isinstance(source, Cells):
        cells = source.select(slice(None, None, len(source) // _MOST_LISTED + 1))
        ensemble = model.ensembles[model.layout.members[name].variable]
        return Sample(
            record, shown, cells, listed_arrays(model.layout, name, ensemble, cells)[0].data
        )
    box = _box(variable, record.audit.cells)
    filled = {"after": dataset[name], "sd": dataset[f"{name}_std"]}
    view = xr.Dataset(filled).isel(dict(zip(variable.dims, box))).compute()
    before = np.asarray(source[box], float)
    view["before"] = (variable.dims, before)
    domain = domain_of(variable, box)
    existing = np.flatnonzero(np.broadcast_to(True if domain is None else domain, before.shape))
    if len(existing) > 10 * _MOST_LISTED:
        existing = np.random.default_rng(0).choice(existing, 10 * _MOST_LISTED, replace=False)
    existing = np.sort(existing)
    cells = listed(before, existing).placed(box, variable.shape)
    return Sample(record, shown, cells, view.after.values.ravel()[existing], box, view)


def _box(variable: Variable, audited: Cells) -> Box:
    """All of a small variable; of a large one, a tile of the output that has validation cells."""
    if variable.size <= _MOST_CELLS:
        return whole(variable.shape)
    grid = Tiling.for_output(variable).grid
    cell = audited.index[:, 0] if len(audited) else [0] * variable.order
    return grid.box([int(place) // step for place, step in zip(cell, grid.step)])


def anonymous(view: xr.Dataset, shown: set[str]) -> tuple[xr.Dataset, list[str]]:
    """Averaged over the dimensions that may not be shown, and the names of those."""
    hidden = [str(dim) for dim in view.after.dims if dim not in shown]
    if not hidden:
        return view, []
    pair = view[["before", "after"]]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        means = pair.mean(hidden).where(pair.count(hidden) >= FEWEST_INDIVIDUALS)
    gaps = (view.before.isnull() & view.after.notnull()).mean(hidden)
    return means.assign(gaps=gaps), hidden

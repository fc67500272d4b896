"""From what a file stores to a Dataset, much as xarray would open it."""

import warnings

import xarray as xr

from dcnn.io.arrays.originals import Original
from dcnn.io.arrays.packing import CODING, is_too_long, unpacked
from dcnn.io.arrays.trees import ROOT, Tree, counts_time, found, home, linked

LINKS = ("coordinates", "grid_mapping", "bounds", "cell_measures", "climatology")


def decode(tree: Tree) -> tuple[xr.Dataset, Original]:
    variables = {name: variable.copy(deep=False) for name, variable in tree.variables.items()}
    for name, variable in variables.items():
        for key in ("bounds", "climatology"):  # they share its units, and need not say so
            bounds = found(str(variable.attrs.get(key)), home(name), variables)
            if bounds and counts_time(variable.attrs):
                shared = {k: v for k, v in variable.attrs.items() if k in ("units", "calendar")}
                variables[bounds].attrs = shared | variables[bounds].attrs
    users = [variable for variable in variables.values() if variable.ndim]
    text_dims = {variable.dims[-1] for variable in users} - set(variables)
    for variable in users:
        text_dims -= set(variable.dims[: -1 if variable.dtype == "S1" else None])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)  # outputs are copied undecoded
        variables = {name: _decoded(own, text_dims) for name, own in variables.items()}
    attrs = dict(tree.groups[ROOT])
    loose = set(str(attrs.pop("coordinates", "")).split()) & set(variables)
    dataset = xr.Dataset(variables, attrs=attrs)
    dataset = dataset.set_coords(sorted(linked(dataset, "|".join(LINKS)) | loose))
    for variable in dataset.variables.values():
        variable.encoding |= {k: variable.attrs.pop(k) for k in LINKS if k in variable.attrs}
    return dataset, Original(tree, {str(dim): index for dim, index in dataset.indexes.items()})


def _decoded(variable: xr.Variable, text_dims: set) -> xr.Variable:
    is_duration = str(variable.attrs.get("dtype")).startswith("timedelta")
    is_number = variable.dtype.kind in "fiu" and not (counts_time(variable.attrs) or is_duration)
    if is_number and set(CODING) & set(variable.attrs):
        return variable if is_too_long(variable) else unpacked(variable)
    variable = variable.copy(deep=False)
    if variable.dtype.kind in "SO":  # a gap in text stays the text that marks it
        variable.attrs = {k: own for k, own in variable.attrs.items() if k not in CODING}
    is_text = bool(variable.ndim) and variable.dims[-1] in text_dims
    durations = xr.coders.CFTimedeltaCoder(decode_via_units=False, decode_via_dtype=True)
    try:
        return xr.conventions.decode_cf_variable(
            "", variable, decode_timedelta=durations, stack_char_dim=is_text
        )
    except ValueError, OverflowError:  # no calendar has "months since", but they are in order
        return unpacked(variable)

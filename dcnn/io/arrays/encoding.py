"""From a Dataset to what a file will store. What has not changed is copied undecoded."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from dcnn.io.arrays.decoding import LINKS
from dcnn.io.arrays.originals import Original
from dcnn.io.arrays.packing import CODING, EXACT, as_unsigned, with_one_fill
from dcnn.io.arrays.trees import ROOT, Tree, described

FILLED = "was_filled"  # a key in the encoding of a variable whose values are no longer the file's
ALL_LINKS = (*LINKS, *xr.conventions.CF_RELATED_DATA)
# A file's codecs and chunks may not fit another.
_PORTABLE = ("units", "calendar", "dtype", FILLED, *CODING, *ALL_LINKS)


def encode(dataset: xr.Dataset, originals: Sequence[Original] = ()) -> Tree:
    trees = [original.tree for original in originals]
    # A file's variables say for themselves which coordinates are theirs.
    from_files = {name for tree in trees for name in tree.variables}
    plain = dataset.reset_coords(sorted(from_files & set(dataset.coords) - set(dataset.xindexes)))
    own, attrs = xr.conventions.encode_dataset_coordinates(plain)
    copies = {str(name): _copy(str(name), dataset, originals) for name in own}
    others = {
        name: _portable(variable, name in dataset.coords)
        for name, variable in own.items()
        if copies[str(name)] is None
    }
    others = xr.conventions.cf_encoder(others, {})[0]
    order = [name for tree in trees for name in tree.variables if name in copies]
    variables = {
        name: others[name] if (copy := copies[name]) is None else copy
        for name in dict.fromkeys([*order, *copies])
    }
    groups = {path: own for tree in trees for path, own in tree.groups.items()}
    loose = " ".join(str(own.get("coordinates", "")) for own in [attrs, *_roots(trees)]).split()
    attrs = dict(attrs) | ({"coordinates": " ".join(dict.fromkeys(loose))} if loose else {})
    unlimited = frozenset(dataset.encoding.get("unlimited_dims", ()))
    tree = Tree(variables, groups | {ROOT: attrs}, unlimited.union(*(t.unlimited for t in trees)))
    sizes = [*(tree.sizes for tree in trees), *(own.sizes for own in variables.values())]
    return replace(tree, sizes={str(dim): size for own in sizes for dim, size in own.items()})


def _roots(trees: list[Tree]) -> list[dict]:
    return [tree.groups[ROOT] for tree in trees]


def _copy(name: str, dataset: xr.Dataset, originals: Sequence[Original]) -> xr.Variable | None:
    variable = dataset.variables[name]
    owners = [own for own in originals if name in own.tree.variables]
    may_pad = len(owners) == 1 and name not in dataset.coords  # else new rows may have values
    for original in owners if FILLED not in variable.encoding else ():
        if (copy := original.stored(name, dataset, may_pad)) is not None:
            copy.attrs |= {k: v for k, v in variable.attrs.items() if k == "ancillary_variables"}
            return copy
    return None


def _portable(variable: xr.Variable, is_coordinate: bool) -> xr.Variable:
    variable = with_one_fill(variable.to_base_variable())
    encoding = {key: variable.encoding[key] for key in _PORTABLE if key in variable.encoding}
    encoding = {key: own for key, own in encoding.items() if key not in variable.attrs}
    is_text = "units" not in encoding and "vlen_name" not in described(variable)
    if variable.dtype.kind in "OUST" and is_text:
        encoding = {key: own for key, own in encoding.items() if key in ALL_LINKS}
    if encoding.get("_Unsigned") == "true":  # both formats have unsigned types of their own
        signed = np.dtype(encoding["dtype"])
        variable.attrs, encoding = (
            {k: as_unsigned(v, encoding) if np.asarray(v).dtype == signed else v for k, v in own}
            for own in (variable.attrs.items(), encoding.items())
        )
        encoding["dtype"] = np.dtype(f"u{signed.itemsize}")
    encoding.pop("_Unsigned", None)
    stored = np.dtype(encoding.get("dtype", float))
    if variable.dtype.kind == "f" and stored.kind in "iu" and stored.itemsize == 8:
        marks = [key for key in ("_FillValue", "missing_value") if key in encoding]
        if any(abs(int(encoding[key] or 0)) >= EXACT for key in marks):  # xarray would round it
            encoding |= dict.fromkeys(marks, stored.type(EXACT))
    if is_coordinate and variable.dtype.kind == "f" and "_FillValue" not in variable.attrs:
        encoding.setdefault("_FillValue", None)
    variable.encoding = encoding
    return variable

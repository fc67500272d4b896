"""A file's content as it is stored. What lies in a group is named by its path: `group/name`."""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

ROOT = ""


@dataclass(frozen=True)
class Tree:
    variables: dict[str, xr.Variable]  # undecoded
    groups: dict[str, dict[str, Any]]  # their attributes, by path
    unlimited: frozenset[str] = frozenset()
    sizes: dict[str, int] = field(default_factory=dict)  # also of dimensions that nothing uses

    def own(self, group: str) -> dict[str, xr.Variable]:
        """One group's variables, under the names that they and their dimensions have there."""
        return {
            leaf(name): on_dims(variable, [leaf(dim) for dim in variable.dims])
            for name, variable in self.variables.items()
            if home(name) == group
        }


def joined(groups: Mapping[str, xr.Dataset], dims: Mapping[str, Mapping[str, Any]]) -> Tree:
    """From each group's variables and, where the format says so, the dimensions that it defines.

    Elsewhere a name means one dimension, unless a group gives it its own labels or length.
    """
    sizes = {path(g, name): len(dim) for g, own in dims.items() for name, dim in own.items()}
    unlimited = {path(g, n) for g, own in dims.items() for n, d in own.items() if d.isunlimited()}
    variables = {}
    for group, dataset in sorted(groups.items()):
        for dim, size in ((str(d), n) for d, n in dataset.sizes.items() if not dims):
            known = found(dim, group, sizes)
            is_own = dim in dataset.variables or (known and sizes[known] != size)
            sizes.setdefault(path(group, dim) if is_own else known or dim, size)
        for name, variable in dataset.variables.items():
            own = [found(str(dim), group, sizes) or str(dim) for dim in variable.dims]
            variables[path(group, str(name))] = on_dims(variable, own)
        unlimited |= {
            found(dim, group, sizes) or dim for dim in dataset.encoding.get("unlimited_dims", ())
        }
    attrs = {group: dict(dataset.attrs) for group, dataset in groups.items()}
    return Tree(variables, attrs, frozenset(unlimited), sizes)


def on_dims(variable: xr.Variable, dims: list[str]) -> xr.Variable:
    variable = variable.to_base_variable()
    variable.dims = tuple(dims)
    return variable


def described(variable: xr.Variable) -> Mapping[str, Any]:
    """What is known of a type that a file has defined: an enum, a vlen or a compound."""
    own = getattr(variable.encoding.get("dtype"), "metadata", None)
    return own or getattr(variable.dtype, "metadata", None) or {}


def counts_time(attrs: Mapping[Any, Any]) -> bool:
    """Whether its units are those of a time, such as "days since 2000-01-01"."""
    return " since " in str(attrs.get("units"))


def path(group: str, name: str) -> str:
    return posixpath.normpath(posixpath.join("/", group, name)).lstrip("/")


def home(name: object) -> str:
    return str(name).rpartition("/")[0]


def leaf(name: object) -> str:
    return str(name).rpartition("/")[2]


def found(reference: str, group: str, names: Collection[Any]) -> str | None:
    """What a name means in a group: its own, or else that of the nearest group above (CF 2.7)."""
    if (own := path(group, reference)) in names:
        return own
    return found(reference, home(group), names) if group else None


def linked(dataset: xr.Dataset, keys: str) -> set[str]:
    """The variables named by those attributes that match the pattern `keys`."""
    references = (
        (word, home(name))
        for name, variable in dataset.variables.items()
        for key, text in (variable.encoding | variable.attrs).items()
        if isinstance(text, str) and re.fullmatch(keys, str(key))
        # Before a colon stands the name of a term, but in a grid mapping that of a variable.
        for word in (text.replace(":", " ") if key == "grid_mapping" else text).split()
    )
    return {own for word, group in references if (own := found(word, group, dataset.variables))}

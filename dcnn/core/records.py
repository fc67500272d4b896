"""Frozen dataclasses that turn into JSON plus arrays and back, so nothing is ever pickled."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, cast, dataclass_transform

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_RECORDS: dict[str, type] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def record[T](cls: type[T]) -> type[T]:
    """Make `cls` storable. Its name and its fields' names are part of the stored formats."""
    _RECORDS[cls.__name__] = cls
    return dataclass(frozen=True, eq=False)(cls)


def flatten(value: Any) -> tuple[Any, dict[str, Array]]:
    """Split `value` into a JSON tree and the arrays that the tree names."""
    arrays: dict[str, Array] = {}
    names: dict[int, str] = {}

    def walk(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            name = names.setdefault(id(item), f"a{len(names)}")
            arrays[name] = item
            return {"array": name}
        if _RECORDS.get(type(item).__name__) is type(item):
            parts = {
                field.name: walk(getattr(item, field.name)) for field in fields(cast(Any, item))
            }
            return {"record": type(item).__name__, "fields": parts}
        if isinstance(item, dict):
            return {"items": [[key, walk(part)] for key, part in item.items()]}
        if isinstance(item, tuple | list):
            return [walk(part) for part in item]
        return item.item() if isinstance(item, np.generic) else item

    return walk(value), arrays


def unflatten(tree: Any, arrays: Mapping[str, Array], kinds: Mapping[str, Any] = _RECORDS) -> Any:
    """The inverse of `flatten`. Sequences come back as tuples. `kinds` make the records."""
    match tree:
        case {"array": name}:
            return arrays[name]
        case {"record": name, "fields": parts}:
            return kinds[name](
                **{key: unflatten(part, arrays, kinds) for key, part in parts.items()}
            )
        case {"items": items}:
            return {key: unflatten(part, arrays, kinds) for key, part in items}
        case list():
            return tuple(unflatten(part, arrays, kinds) for part in tree)
    return tree

"""How the columns of a table appear among arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from dcnn.core.cells import Cells
from dcnn.core.errors import InputError
from dcnn.core.records import Array

# Keys in the encoding of a variable that was a table, which no output keeps.
COLUMNS = "table_columns"  # all of the table's columns, by `folded` name
ASKED = "table_asked"  # those of its own columns that are to be filled
COLUMN_DIM = "table_dim"  # along which its columns lie, if it has several
ROW_NUMBERS = "table_numbers"  # the dimension whose labels only count the rows, if there is one
LISTED = "table_rows"  # the name of a coordinate that is 1 where the table has a row
SITES = "table_sites"  # by dimension, a frame of latitudes and longitudes with its labels
ORIGIN = "table_origin"  # of a table that is too large to hold

# Only a dense array gets the local correction, which is worth some empty cells.
DENSE_WITHIN = 5  # times as many places as listed rows
MOST_DENSE_CELLS = 2**28


class Group(NamedTuple):
    """Measurement columns that are fitted as one variable."""

    name: str
    columns: tuple[str, ...]
    dim: str | None  # along which the columns lie; None for a column on its own

    def cells(self, places: Array, block: Array, shape: Sequence[int]) -> Cells:
        """Of rows at these places, with a column of `block` for each of its own."""
        if self.dim:
            rows, width = block.shape
            columns = np.tile(np.arange(width, dtype=places.dtype), rows)
            places, shape = (
                np.vstack([np.repeat(places, width, axis=1), columns]),
                [*shape[: len(places)], width],
            )
        return Cells(places, block.ravel(), tuple(shape))


def listed_twice(table: str, column: str, cell: Mapping[str, object], *values: float) -> InputError:
    place = ", ".join(f"{dim}={label}" for dim, label in cell.items())
    return InputError(
        f"{table} lists {column!r} at {place} twice, as {values[0]:.15g} and {values[1]:.15g}. "
        "Add the column that tells the rows apart to --index, or delete one."
    )


def folded(name: object) -> str:
    """A column's name without what differs between two savings of one table."""
    return str(name).strip().casefold()


def among_columns(names: Iterable[str], array: xr.DataArray) -> set[str]:
    """Those of `names` that are columns of the table which `array` came from."""
    return {name for name in names if folded(name) in array.encoding.get(COLUMNS, ())}

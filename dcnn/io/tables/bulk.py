"""Read one part of a large table, with the labels and the roles that were found for all of it."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.core.records import Array
from dcnn.io.tables.axes import Axis
from dcnn.io.tables.columns import refuse_strays
from dcnn.io.tables.sheets import Sheet
from dcnn.io.tables.table import Table, read_columns, table_of


@dataclass(frozen=True, eq=False)
class PartReader:
    options: Options
    roles: dict[int, str]
    # By dimension: the distinct cells of its column, and the row that each stands for.
    cells: dict[str, pa.Array]
    rows: dict[str, Array]

    def table(self, part: Sheet) -> Table:
        """Its axes have no labels."""
        readers, columns = read_columns(part, self.options)
        refuse_strays(part, columns, self.roles, self.options)
        axes = {}
        for dim, reader in readers.items():
            codes, distinct = reader.cells()
            if (places := pc.index_in(plain_cells(distinct), self.cells[dim])).null_count:
                raise InputError(f"{part.name} has changed during the run. Start it again.")
            axes[dim] = Axis(pd.Index([]), self.rows[dim][places.to_numpy()][codes], lambda new: {})
        return table_of(part, axes, columns, self.roles, self.options)


def plain_cells(cells: pd.Index) -> pa.Array:
    own = pa.chunked_array(pa.array(cells)).combine_chunks()
    return own.dictionary_decode() if pa.types.is_dictionary(own.type) else own

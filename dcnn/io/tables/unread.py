"""A large table's group of columns as a variable whose cells only the workers read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import xarray as xr

from dcnn.core.cells import Cells
from dcnn.core.errors import InputError
from dcnn.data.lists import Unread
from dcnn.data.tiling import blocks_along
from dcnn.io.axes import snapped
from dcnn.io.groups import Group, listed_twice
from dcnn.io.layout import Layout
from dcnn.io.tables.bulk import PartReader
from dcnn.io.tables.sheets import Sheet
from dcnn.io.tables.table import Table


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a variable's cells are. Its array holds only a sample of them."""

    tables: list[Table]
    group: Group

    def __deepcopy__(self, memo: object) -> Origin:  # as xarray does with an encoding
        return self

    def source(self, dataset: xr.Dataset, layout: Layout) -> Unread:
        first, name, indexes = self.tables[0], self.group.name, dataset.indexes
        assert first.bulk is not None
        shape, member, reader = dataset[name].shape, layout.members[name], first.bulk.reader
        places = {
            dim: indexes[dim].get_indexer(snapped(axis.labels, indexes[dim])).astype(np.int32)
            for dim, axis in first.axes.items()
        }
        reader = replace(reader, rows={dim: places[dim][own] for dim, own in reader.rows.items()})
        dim, width = max(places, key=dataset.sizes.__getitem__), len(self.group.columns)
        counts = np.bincount(places[dim], width * first.bulk.counts[dim], dataset.sizes[dim])
        blocks = blocks_along(
            tuple(shape[k] for k in np.argsort(member.axes)),
            member.axes[member.dims.index(dim)],
            counts[layout.orders.get(dim, slice(None))],
        )
        pa.default_memory_pool().release_unused()  # or it keeps what sorting the labels took
        return Unread(
            [part for table in self.tables if table.bulk for part in table.bulk.parts],
            partial(_cells, reader, self.group, layout, shape),
            blocks,
            width * sum(table.rows for table in self.tables),
            partial(self._refusal, dataset, layout),
        )

    def _refusal(self, dataset: xr.Dataset, layout: Layout, twins: Cells) -> InputError:
        first, rows = self.tables[0], layout.cells(self.group.name, twins)[1].index[:, 0]
        cell = {dim: dataset.indexes[dim][row] for dim, row in zip(first.axes, rows)}
        column = self.group.columns[rows[-1] if self.group.dim else 0]
        return listed_twice(first.sheet.name, column, cell, *twins.values)


def _cells(
    reader: PartReader, group: Group, layout: Layout, shape: tuple[int, ...], part: Sheet
) -> Cells:
    table = reader.table(part)
    block = np.stack([table.values[name] for name in group.columns], axis=1)
    return layout.arranged(group.name, group.cells(table.codes, block, shape))


def lazy_arrays(
    source: Unread, layout: Layout, name: str, shape: tuple[int, ...], fill: Callable[[Cells], Any]
) -> list[Any]:
    """The arrays that `fill` makes of all the cells, if someone should ask for them in memory."""
    import sparse

    def arrays() -> Any:
        cells = layout.cells(name, Cells.joined(list(map(source.read, source.parts))))[1]
        cells = cells.select(np.argsort(np.isnan(cells.values), stable=True)).sorted()
        return fill(cells.select(cells.are_first()))

    whole = dask.delayed(arrays)()
    return [
        da.from_delayed(whole[part], shape, meta=sparse.zeros((0,) * len(shape), kind))
        for part, kind in enumerate((source.dtype, source.dtype, np.int8))
    ]

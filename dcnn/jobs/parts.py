"""Write large tables: workers read, fill and spell the parts, and the driver joins them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, cast

import numpy as np

from dcnn.core.options import quantile_suffix
from dcnn.data.lists import Shelved
from dcnn.data.sources import Source
from dcnn.engine.batches import in_batches
from dcnn.engine.files import Place
from dcnn.engine.job import Job
from dcnn.engine.scheduler import Graph, kept, literal
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.filling import Flag
from dcnn.io import formats
from dcnn.io.layout import Layout
from dcnn.io.tables import filling, writing
from dcnn.io.tables.bulk import PartReader
from dcnn.io.tables.filling import Fills
from dcnn.io.tables.sheets import Sheet
from dcnn.io.tables.table import Bulk, Table


@dataclass(frozen=True)
class PartWriter:
    job: Job
    layout: Layout
    fills: Mapping[str, tuple[Ensemble, Source]]  # of the variables that are filled

    def write(self, tables: Sequence[Table], paths: Sequence[str]) -> list[partial[None]]:
        """Write the parts of tables that are one list. Gives, for each, what joins its parts."""
        assert self.job.workspace is not None
        bulks, first = [cast(Bulk, table.bulk) for table in tables], tables[0]
        parts = [(p, formats.suffix(path)) for own, path in zip(bulks, paths) for p in own.parts]
        name = f"write/{self.job.problem.names.index(first.groups[0].name)}"
        folder = self.job.workspace.place("output", name.replace("/", "-"))
        files = [folder / f"{number}{suffix}" for number, (_, suffix) in enumerate(parts)]
        if (state := self.job.driver.known(name)) and not all(
            map(Place.exists, files[: state.done])
        ):
            self.job.driver.forget(name)
        reader = kept(self.job.engine, "reader", bulks[0].reader)

        def calls(graph: Graph, numbers: Sequence[int]) -> list[tuple[Any, ...]]:
            own = ((parts[k][0], self._fills(first, k), files[k]) for k in numbers)
            return [(_write_part, reader, *map(literal, arguments)) for arguments in own]

        in_batches(self.job, name, range(len(parts)), calls, lambda *_: None, later=0.5)
        ends = [0, *accumulate(len(own.parts) for own in bulks)]
        header = filling.header(first, self._fills(first, 0))
        return [
            partial(writing.join_parts, header, files[start:stop], path, table.sheet)
            for table, path, start, stop in zip(tables, paths, ends, ends[1:])
        ]

    def _fills(self, table: Table, part: int) -> dict[str, Fills]:
        found = {}
        for group in (own for own in table.groups if own.name in self.fills):
            ensemble, source = self.fills[group.name]
            blanks = cast(Shelved, source).blanks_of(part)
            totals = self.layout.table(group.name, cast(Shelved, source).blanks).ravel()
            rows, places = np.divmod(blanks.values.astype(int), len(group.columns))
            mean, deviation = ensemble.predict(blanks.index)
            quantiles = {
                quantile_suffix(level): ensemble.quantile(level)(mean, deviation, blanks.index)
                for level in self.job.options.quantiles
            }
            for place, column in enumerate(group.columns):
                own = np.flatnonzero(places == place)
                flags = np.full(len(own), Flag.FILLED, np.int8)
                has_any = totals[min(place, len(totals) - 1)] > 0
                found[column] = Fills(
                    rows[own],
                    mean[own],
                    deviation[own],
                    flags,
                    {suffix: values[own] for suffix, values in quantiles.items()},
                    has_any,
                )
        return {name: found[name] for name in table.filled_columns if name in found}


def _write_part(reader: PartReader, part: Sheet, fills: dict[str, Fills], file: Place) -> None:
    table = reader.table(part.of_batches(list(part.batches())))
    file.write(writing.as_part(table, fills, formats.suffix(file.path)))

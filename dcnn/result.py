"""What `complete` returns."""

import os
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.options import level_of
from dcnn.io import formats, outputs, placing
from dcnn.io.arrays.encoding import FILLED
from dcnn.io.arrays.trees import leaf
from dcnn.io.describing import SUFFIXES
from dcnn.io.labelling import suffixes_of
from dcnn.io.quantiles import applied, quantiles_of
from dcnn.io.reading import Input
from dcnn.model.fitted import Fitted
from dcnn.report import text
from dcnn.report.evidence import Evidence
from dcnn.report.suspects import suspects_of

if TYPE_CHECKING:
    from dcnn.io.tables.table import Table

Path = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Result[M: Fitted]:
    """`filled`, `std` and `flags` are lazy Datasets, or DataFrames if the input was one table."""

    dataset: xr.Dataset  # lazy, as it is written: `NAME`, `NAME_std` and `NAME_filled`
    summary: dict[str, Any]
    model: M
    inputs: tuple[Input, ...]
    names: tuple[str, ...]  # of the variables that were filled
    evidence: Evidence

    def __repr__(self) -> str:
        return f"<dcnn.Result>\n{text.completion(self.summary)}"

    def _repr_html_(self) -> str:
        header, rows = text.variable_rows(self.summary)
        cells = pd.DataFrame([list(map(text.cell, row)) for row in rows], columns=header)
        notes = "".join(f"<p>{escape(line)}</p>" for line in text.footnotes(self.summary))
        title = f"<p><b>dcnn.Result</b>: {escape(text.headline(self.summary))}</p>"
        return title + cells.to_html(index=False, border=0) + notes

    @property
    def filled(self) -> Any:
        """The input with its gaps filled."""
        if table := self._table:
            return self._frame(table).iloc[
                :, : -len(table.filled_columns) * len(self._suffixes) or None
            ]
        filled = self._arrays.drop_vars([n + end for n in self.names for end in self._suffixes])
        filled = filled.copy()
        for name in self.names:
            listed = filled[name].attrs.pop("ancillary_variables")
            if own := listed.rpartition(leaf(name) + SUFFIXES[0])[0].strip():
                filled[name].attrs["ancillary_variables"] = own
        return filled

    @property
    def std(self) -> Any:
        """The standard deviation of each filled cell, noise included; 0 at observed cells."""
        return self._beside("_std")

    @property
    def flags(self) -> Any:
        """0 observed, 1 filled, 2 filled deeper in a gap than was validated, 3 left missing."""
        return self._beside("_filled")

    def quantile(self, level: float) -> Any:
        """Like `filled`, with the values that the truths lie below with the chance `level`."""
        dataset, layout = self.dataset.copy(), self.model.layout
        for name in (name for name in self.names if FILLED in dataset[name].encoding):
            ensemble = self.model.ensembles[layout.members[name].variable]
            [own] = quantiles_of(layout, name, ensemble, [level_of(level)]).values()
            data = applied(own, dataset[name].data, dataset[name + SUFFIXES[0]].data)
            dataset[name] = dataset[name].variable.copy(deep=False, data=data)
        return replace(self, dataset=dataset).filled

    @property
    def suspects(self) -> pd.DataFrame:
        """Observed values that are probably wrong, the most doubtful first. None is changed."""
        return suspects_of(list(self.evidence.records.values()), self.dataset)

    @property
    def per_input(self) -> list[Any]:
        """Each input on its own labels, with `NAME_std` and `NAME_filled`: a Dataset, or for a
        table a DataFrame. Arrays come before tables."""
        return [
            self._frame(own.table) if own.table else outputs.own_part(self.dataset, self.names, own)
            for own in outputs.pieces(self.inputs)
        ]

    def write(self, path: Path, overwrite: bool = False) -> None:
        """As `-o` does: in the format of the suffix, or into a folder if the name ends in /."""
        destination = outputs.Destination.of(os.fspath(path), self.inputs, overwrite)
        destination.check_fits(self.dataset, self.names, len(self._suffixes) - len(SUFFIXES))
        destination.write(self.dataset, self.names)

    def to_zarr(self, path: Path, overwrite: bool = False) -> None:
        self.write(_ending_in(path, ".zarr"), overwrite)

    def to_netcdf(self, path: Path, overwrite: bool = False) -> None:
        self.write(_ending_in(path, *formats.NETCDF), overwrite)

    def report(self, path: Path, overwrite: bool = False, details: bool = False) -> None:
        """Write one HTML page. Only with `details` does it show an individual's label or values."""
        from dcnn.report.page import Run, write_page  # matplotlib is slow to import

        placing.check_place(os.fspath(path), outputs.sources(self.inputs), overwrite)
        write_page(
            Run(self.dataset, self.summary, self.model, self.evidence), os.fspath(path), details
        )

    def write_suspects(self, path: Path, overwrite: bool = False) -> None:
        """As `--suspects` does."""
        from dcnn.io.tables.writing import write_frame  # pyarrow is slow to import

        formats.check_is_table(os.fspath(path), "Suspects")
        placing.check_place(os.fspath(path), outputs.sources(self.inputs), overwrite)
        write_frame(self.suspects, os.fspath(path))

    @property
    def _suffixes(self) -> tuple[str, ...]:
        return suffixes_of(self.dataset[self.names[0]]) if self.names else SUFFIXES

    @property
    def _table(self) -> Table | None:
        first, *others = outputs.pieces(self.inputs)
        return None if others else first.table

    @property
    def _arrays(self) -> xr.Dataset:
        """A lone ragged input comes back ragged."""
        first, *others = self.inputs
        return self.per_input[0] if first.ragged and not others else self.dataset

    def _frame(self, table: Table) -> pd.DataFrame:
        from dcnn.io.tables import filling

        table = table.whole()
        return filling.as_frame(table, filling.fills_of(table, self.dataset))

    def _beside(self, suffix: str) -> Any:
        if table := self._table:
            names = {name + suffix: name for name in table.filled_columns}
            return self._frame(table)[list(names)].rename(columns=names)
        arrays = self._arrays
        return xr.Dataset({name: arrays[name + suffix] for name in self.names})


def _ending_in(path: Path, *suffixes: str) -> Path:
    if formats.suffix(os.fspath(path)) not in suffixes:
        raise InputError(f"End the name {path} in {suffixes[0]}, or use Result.write.")
    return path

"""Where a result goes: one file in the format of its suffix, or a folder with a file per input."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.options import quantile_suffix
from dcnn.engine.files import Place
from dcnn.ensemble.filling import Flag
from dcnn.io import formats, placing, publishing
from dcnn.io.arrays.encoding import encode
from dcnn.io.arrays.originals import Original
from dcnn.io.arrays.trees import Tree
from dcnn.io.describing import SUFFIXES
from dcnn.io.fingerprint import files_of
from dcnn.io.labelling import suffixes_of
from dcnn.io.matching import on_own_labels
from dcnn.io.reading import Input

_MOST_ROWS = 10**9
_WORKBOOK = (2**20 - 100, 2**14)  # rows below a header, and columns


def pieces(inputs: Sequence[Input]) -> list[Input]:
    """What comes back separately: each table, and each data set however many files it was."""
    return [piece for item in inputs for piece in (item.parts if item.tables else [item])]


def check_names_are_free(inputs: Sequence[Input], levels: Sequence[float]) -> None:
    """Those that quantiles would get."""
    for piece in pieces(inputs) if levels else ():
        own = piece.table.sheet.columns if piece.table else piece.dataset.variables
        names = {str(name).strip() for name in own}
        if taken := names & {name + quantile_suffix(level) for name in names for level in levels}:
            raise InputError(
                f"{piece.name} already has {min(taken)!r}, which --quantiles would add. Rename it."
            )


def sources(inputs: Sequence[Input]) -> list[str]:
    return files_of([leaf for item in inputs for leaf in item.leaves])


def own_part(dataset: xr.Dataset, names: Sequence[str], item: Input) -> xr.Dataset:
    """The variables of one input in the filled `dataset`, on that input's labels."""
    names = [name for name in names if name in item.dataset]
    own = [name + suffix for name in names for suffix in ("", *suffixes_of(dataset[name]))]
    part = on_own_labels(dataset, item.dataset, own)
    return item.ragged.gathered(part, own, Flag.LEFT_MISSING) if item.ragged else part


class Target(NamedTuple):
    path: str
    piece: Input | None  # None stands for all inputs together


@dataclass(frozen=True)
class Destination:
    """Checked before the fit, so that no fit is made in vain."""

    path: str
    targets: list[Target]
    originals: list[Original]  # of the inputs that are netCDF or zarr
    is_of_files: bool  # all inputs are files, whose changes a checkpoint notices

    @classmethod
    def of(cls, output: str, inputs: Sequence[Input], overwrite: bool) -> Destination:
        path, own, files = output.rstrip("/") or "/", pieces(inputs), sources(inputs)
        has_format = formats.suffix(path) in (*formats.ARRAYS, *formats.TABLES)
        is_bare = len(own) > 1 and not formats.suffix(path)
        if not has_format and (output.endswith("/") or is_bare or formats.is_folder(path)):
            targets = _in_folder(path, own, files)
        elif not has_format:
            raise InputError(
                f"Cannot tell the format of {output}. End its name in .zarr, .nc, .csv or "
                ".parquet, or in / for a folder."
            )
        else:
            targets = [Target(path, _sole_piece(path, own))]
        for target in targets:
            if target.path == path or Place.of(path).exists():
                placing.check_place(target.path, files, overwrite)
        originals = [piece.original for piece in own if piece.original]
        return cls(path, targets, originals, all(leaf.path for item in own for leaf in item.leaves))

    @property
    def is_one_store(self) -> bool:
        return self.targets[0].piece is None and formats.suffix(self.path) in formats.ARRAYS

    def encoded(self, dataset: xr.Dataset, piece: Input | None = None) -> Tree:
        own = [o for o in self.originals if piece is None or o is piece.original]
        return encode(dataset, own)

    def check_fits(self, dataset: xr.Dataset, names: Sequence[str], quantiles: int) -> None:
        """Refuse a format that cannot hold the variables `names`, each with so many quantiles."""
        groups = [group for original in self.originals for group in original.tree.groups]
        for path, piece in self.targets:
            if formats.suffix(path) in formats.ARRAYS:
                placing.check_storable(piece.dataset if piece else dataset, path, groups)
            if piece and piece.table:
                added = (len(SUFFIXES) + quantiles) * len(piece.table.filled_columns)
                _check_size(path, piece.table.rows, len(piece.table.sheet.columns) + added)
            else:
                _check_format(path, [dataset[n] for n in names if not piece or n in piece.dataset])

    def write(
        self,
        dataset: xr.Dataset,
        names: Sequence[str],
        announce: Callable[[str], None] = lambda path: None,
        ready: Mapping[str, Callable[[], None]] | None = None,
    ) -> None:
        """`ready` has, for some paths, what writes them."""
        if self.targets[0].path != self.path:
            folder = Place.of(self.path)
            folder.fs.makedirs(folder.path, exist_ok=True)
        for path, piece in self.targets:
            announce(path)
            if ready and path in ready:
                ready[path]()
                continue
            if formats.suffix(path) in formats.ARRAYS:
                part = own_part(dataset, names, piece) if piece else dataset
                placing.write_arrays(self.encoded(part, piece), path)
                continue
            from dcnn.io.tables import writing  # pyarrow is slow to import

            if piece and piece.table:
                writing.write_table(piece.table, dataset, path)
            else:
                writing.write_long(dataset, names, path)


def _sole_piece(path: str, own: list[Input]) -> Input | None:
    """The input whose own form the one output has, if that is not the form that was fitted."""
    suffix, tables = formats.suffix(path), [piece for piece in own if piece.table]
    if suffix == ".tns" and not (len(own) == 1 and formats.suffix(own[0].name) == suffix):
        raise InputError("Only a .tns input can be written as .tns. End the name in .csv.")
    kind, special = "table", tables
    if suffix in formats.ARRAYS:
        kind, special = "ragged data set", [piece for piece in own if piece.ragged]
    if special and len(own) > 1:
        raise InputError(f"{path} can hold one {kind}, not {len(own)} inputs. Give -o FOLDER/.")
    return special[0] if special else None


def _in_folder(folder: str, own: list[Input], files: list[str]) -> list[Target]:
    publishing.check_apart(Place.of(folder), files, "output")
    if not formats.is_url(folder):
        if os.path.isfile(folder):
            raise InputError(f"{folder} is a file, not a folder. Choose another name.")
        if not os.path.isdir(home := os.path.dirname(os.path.abspath(folder))):
            raise InputError(f"The folder {home} does not exist. Create it first.")
    names = [_file_name(piece) for piece in own]
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(f"Two inputs have one name, so {folder} cannot hold both. Rename one.")
    return [Target(f"{folder}/{name}", piece) for name, piece in zip(names, own)]


def _file_name(piece: Input) -> str:
    if piece.parts:
        return (formats.stem(piece.parts[0].name).rstrip("0123456789-_. ") or "series") + ".nc"
    if piece.path is None:
        return piece.name.replace(" ", "") + (".csv" if piece.table else ".nc")
    name = os.path.basename(piece.path)
    has_format = formats.suffix(name) in (*formats.ARRAYS, *formats.TABLES)
    return name if has_format else name + (".parquet" if piece.table else ".nc")


def _check_format(path: str, arrays: list[xr.DataArray]) -> None:
    listed = [array for array in arrays if hasattr(getattr(array.data, "_meta", array.data), "nnz")]
    if formats.suffix(path) in formats.ARRAYS:
        if listed:
            raise InputError(
                f"{listed[0].name!r} is a list of cells, and {path} would hold all "
                f"{listed[0].size:,} of its places. Write .csv or .parquet."
            )
    elif len({frozenset(array.dims) for array in arrays}) > 1 or (listed and len(arrays) > 1):
        raise InputError(
            f"The variables do not have the same cells, so they are not one table, as {path} "
            "would be. Write .nc or .zarr, or choose one with --var."
        )
    else:
        rows = listed[0].data.nnz if listed else arrays[0].size
        _check_size(path, rows, arrays[0].ndim + (1 + len(SUFFIXES)) * len(arrays))


def _check_size(path: str, rows: int, columns: int) -> None:
    if formats.suffix(path) in formats.WORKBOOKS and (
        rows > _WORKBOOK[0] or columns > _WORKBOOK[1]
    ):
        raise InputError(f"{path} cannot hold {rows:,} rows of {columns:,} columns. Write .csv.")
    if rows > _MOST_ROWS:
        raise InputError(f"{path} would have over {_MOST_ROWS:,} rows. Write .zarr or .nc.")

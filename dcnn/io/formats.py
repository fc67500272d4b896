"""Tell formats by their suffixes, and find the files that a folder or a pattern stands for."""

import glob
import os
from pathlib import PurePath

from dcnn.core.errors import InputError
from dcnn.engine.files import Place

NETCDF = (".nc", ".nc4", ".cdf")
ARRAYS = (".zarr", *NETCDF)
PARQUET = (".parquet", ".pq")
TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat")
WORKBOOKS = (".xlsx",)
TABLES = (*TEXT, *PARQUET, *WORKBOOKS, ".tns")
_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def _plain(path: str) -> PurePath:
    return PurePath(path[:-3] if path.lower().endswith(".gz") else path)


def suffix(path: str) -> str:
    return _plain(path).suffix.lower()


def stem(path: str) -> str:
    return _plain(path).stem


def check_is_table(path: str, content: str) -> None:
    if suffix(path) not in (*TEXT, *PARQUET, *WORKBOOKS):
        raise InputError(f"{content} are a table. End {path} in .csv, .tsv or .parquet.")


def is_url(path: str) -> bool:
    return "://" in path


def is_folder(path: str) -> bool:
    """A directory that is no zarr store."""
    is_store = any(os.path.exists(os.path.join(path, marker)) for marker in _ZARR_MARKERS)
    return os.path.isdir(path) and not is_store and suffix(path) != ".zarr"


def is_parquet(path: str) -> bool:
    """A file, or a folder that is one table in parts."""
    parts = (glob.iglob(f"{glob.escape(path)}/*=*/**/*{own}", recursive=True) for own in PARQUET)
    return suffix(path) in PARQUET or any(any(found) for found in parts)


def _in_bucket(pattern: str) -> list[str]:
    place = Place.of(pattern)
    try:
        return list(map(place.fs.unstrip_protocol, place.fs.glob(place.path)))
    except Exception as error:  # each object store has errors of its own
        raise InputError(f"Cannot list {place} ({error}). Check your access to it.") from None


def expand(path: str) -> list[str]:
    if is_folder(path) and not is_parquet(path):
        names = sorted(glob.glob(os.path.join(glob.escape(path), "*")))
        names = [name for name in names if not os.path.basename(name).startswith("~$")]  # Excel's
        for kinds in (ARRAYS, set(TABLES) - {".txt", ".dat"}):
            if found := [name for name in names if suffix(name) in kinds]:
                return found
        raise InputError(f"The folder {path} holds no netCDF file, zarr store or table.")
    is_pattern = glob.has_magic(path) and not path.startswith("http")
    if os.path.exists(path) or (is_url(path) and not is_pattern):
        return [path]
    if found := sorted(_in_bucket(path) if is_url(path) else glob.glob(path, recursive=True)):
        return found
    problem = "matches no file" if glob.has_magic(path) else "does not exist"
    raise InputError(f"{path} {problem}. Check the path.")

"""Put a finished file or folder in its place, so that it appears there whole or not at all."""

import errno
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from glob import has_magic

from dcnn.core.errors import InputError
from dcnn.engine.files import Place

ZARR_ROOTS = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")
_RESERVED = ".dcnn-pending"
_TRANSFERS = 16


def check_apart(place: Place, inputs: Collection[str], role: str) -> None:
    """Refuse a place where writing or deleting could touch anything but dcnn's own files."""
    if not place.is_local and has_magic(place.path):
        raise InputError(f"The {role} {place} reads as a pattern. Choose another name.")
    if any(place.is_inside(Place.of(name)) for name in inputs):
        raise InputError(f"The {role} {place} would alter an input. Choose another name.")


def check_vacant(output: str, inputs: Collection[str], overwrite: bool) -> None:
    place = Place.of(output)
    check_apart(place, inputs, "output")
    if any(Place.of(name).is_inside(place) for name in inputs):
        raise InputError(f"The output {output} would alter an input. Choose another name.")
    home = os.path.dirname(place.path) if place.is_local else place.path.partition("/")[0]
    if not place.fs.exists(home) or (place.is_local and not os.path.isdir(home)):
        kind = "folder" if place.is_local else "bucket"
        raise InputError(f"The {kind} {home} does not exist. Create it first.")
    if not overwrite and reservation(output) is None:
        refuse_existing(output)


def refuse_existing(output: str) -> None:
    if Place.of(output).exists():
        raise InputError(f"{output} exists. Choose another name, or pass --overwrite.")


def reserve(output: str, identity: str) -> None:
    """Until `release`, what lies at `output` belongs to this run, and its rerun may replace it."""
    Place.of(output).beside(_RESERVED).write(identity.encode())


def reservation(output: str) -> str | None:
    content = Place.of(output).beside(_RESERVED).read()
    return None if content is None else content.decode(errors="replace")


def release(output: str) -> None:
    Place.of(output).beside(_RESERVED).remove()


def sync_all(place: Place) -> None:
    if place.is_local:
        for folder, _, files in os.walk(place.path):
            for name in (*files, "."):
                Place.of(os.path.join(folder, name)).sync()
        place.sync()


def put_in_place(finished: Place, output: Place) -> None:
    """`finished` may be gone afterwards. What was at `output` goes only once it has a successor."""
    if output.is_local:
        _swap(finished, output)
    elif finished.is_folder():
        for root in ZARR_ROOTS:  # without these, what is left of an old store does not open
            (output / root).remove()
        output.remove()
        _copy_folder(finished, output)
    else:
        _copy_file(finished, output)


def _swap(finished: Place, output: Place) -> None:
    arriving, leaving = output.beside(".dcnn-new"), output.beside(".dcnn-old")
    arriving.remove()
    if not _renamed(finished, arriving):
        (_copy_folder if finished.is_folder() else _copy_file)(finished, arriving)
    sync_all(arriving)
    if output.exists() and (output.is_folder() or arriving.is_folder()):
        leaving.remove()
        os.rename(output.path, leaving.path)
    os.replace(arriving.path, output.path)
    Place(output.fs, os.path.dirname(output.path)).sync()
    leaving.remove()


def _renamed(source: Place, target: Place) -> bool:
    """False if they lie on different file systems."""
    if not source.is_local:
        return False
    try:
        os.rename(source.path, target.path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _copy_folder(source: Place, target: Place) -> None:
    """Values first, then the arrays' metadata, then the root's: nothing opens until it is whole."""
    waves: list[list[str]] = [[], [], []]
    for name in source.files():
        waves[(os.path.basename(name) in ZARR_ROOTS) + (name in ZARR_ROOTS)].append(name)
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        for wave in waves:
            list(pool.map(lambda name: _copy_file(source / name, target / name), wave))


def _copy_file(source: Place, target: Place) -> None:
    if target.is_local:
        os.makedirs(os.path.dirname(target.path), exist_ok=True)
        source.fs.get_file(source.path, target.path)
    elif source.is_local:
        target.fs.put_file(source.path, target.path)
    elif source.fs.protocol == target.fs.protocol:
        target.fs.cp_file(source.path, target.path)
    else:
        target.write(source.fs.cat_file(source.path))

"""Files on a disk or in an object store, and what it takes to write them safely on each."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem, make_path_posix

from dcnn.core.errors import InputError


def is_remote(name: str) -> bool:
    return "://" in name and not name.startswith("file://")


@dataclass(frozen=True)
class Place:
    """A file or a folder, which need not exist. Its `str` means the same to every worker."""

    fs: AbstractFileSystem
    path: str

    @classmethod
    def of(cls, name: str) -> Place:
        if not is_remote(name):
            return cls(
                LocalFileSystem(), make_path_posix(os.path.abspath(name.removeprefix("file://")))
            )
        url = urlsplit(name)
        if "@" in url.netloc or url.query:  # it would reach logs and messages
            raise InputError(
                f"A {url.scheme}:// address may hold no credentials or query. "
                "Put them in the environment or in fsspec's configuration."
            )
        try:  # workers change what is listed, so listings must not be remembered
            return cls(*fsspec.url_to_fs(name.rstrip("/"), use_listings_cache=False))
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot use {name}: {error}. For S3, install s3fs.") from None

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path)

    def __truediv__(self, name: str) -> Place:
        return Place(self.fs, f"{self.path}/{name}")

    def beside(self, suffix: str) -> Place:
        return Place(self.fs, self.path + suffix)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_web(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    def is_store(self) -> bool:
        """Whether it is a folder, and so zarr. A web server may show only the files in it."""
        if self.is_web:
            return any((self / name).exists() for name in ("zarr.json", ".zgroup"))
        return self.is_folder()

    def exists(self) -> bool:
        return self.fs.exists(self.path)

    def is_folder(self) -> bool:
        return self.fs.isdir(self.path)

    def is_inside(self, other: Place) -> bool:
        """Also under another name, as on a disk that ignores letter case."""
        if not (self.is_local and other.is_local):
            return f"{self}/".startswith(f"{str(other).rstrip('/')}/")
        own, outer = (Path(place.path).resolve() for place in (self, other))
        if outer.exists():
            return any(path.exists() and path.samefile(outer) for path in (own, *own.parents))
        return Path(str(own).casefold()).is_relative_to(str(outer).casefold())

    def files(self) -> list[str]:
        """The names of all files below this folder, counted from it."""
        return [file.removeprefix(f"{self.path}/") for file in self.fs.find(self.path)]

    def read(self) -> bytes | None:
        try:
            return self.fs.cat_file(self.path)
        except FileNotFoundError:
            return None

    def write(self, content: bytes) -> None:
        """Whole or not at all, durably, and for its owner's eyes only."""
        if not self.is_local:
            self.fs.pipe_file(self.path, content)
            return
        part = self.beside(".part")
        try:
            with open(part.path, "wb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(content)
            part.sync()
            os.replace(part.path, self.path)
        finally:
            part.remove()

    def make_private_folder(self) -> None:
        if self.is_local:  # an object store has no folders
            os.makedirs(self.path, 0o700, exist_ok=True)

    def sync(self) -> None:
        """Wait until this file, or this folder's list of names, would survive a power cut."""
        is_windows = os.name == "nt"  # which flushes no folder, and no file that is open to read
        if self.is_local and self.exists() and not (is_windows and self.is_folder()):
            descriptor = os.open(self.path, os.O_RDWR if is_windows else os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def remove(self) -> None:
        if not self.is_local:
            if self.exists():
                self.fs.rm(self.path, recursive=True)
        elif os.path.isdir(self.path) and not os.path.islink(self.path):
            shutil.rmtree(self.path)  # fsspec would read a name such as "run[1]" as a pattern
        elif os.path.lexists(self.path):
            os.remove(self.path)

"""The directory that holds a run's checkpoint, staged data and unfinished output."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from fsspec import AbstractFileSystem

from dcnn.core.errors import InputError
from dcnn.core.version import __version__
from dcnn.engine.files import Place
from dcnn.engine.locks import exclusive

FORMAT = 1
_MARKER, _LOCK = "dcnn-run.json", "dcnn-run.lock"
# All that dcnn puts there, and all that it deletes. States go first: they vouch for the rest.
_FOLDERS = ("states", "staged", "output")
_OTHER_INPUT = (
    "is from another input or other settings. "
    "Restore them to resume, or pass --overwrite to start again."
)


@dataclass(frozen=True)
class Workspace:
    root: Place
    identity: str  # of the input, the settings and the code
    resumed: bool
    confirm: Callable[[], None]  # raises if another run has taken the directory over

    @property
    def fs(self) -> AbstractFileSystem:
        return self.root.fs

    @property
    def marker(self) -> Place:
        return self.root / _MARKER

    def place(self, kind: str, *inner: str) -> Place:
        assert kind in _FOLDERS
        place = self.root
        for name in (kind, *inner):
            place /= name
            place.make_private_folder()
        return place

    def restarted(self, may_start_over: bool) -> Workspace:
        """For an input that has changed in a way that its fingerprint does not show."""
        if not may_start_over:
            raise InputError(f"The checkpoint in {self.root} {_OTHER_INPUT}")
        for name in _FOLDERS:
            (self.root / name).remove()
        return replace(self, resumed=False)

    def folder(self, kind: str, *inner: str) -> str:
        return self.place(kind, *inner).path


@contextmanager
def claim(root: Place, fingerprint: str, start_over: bool) -> Iterator[Workspace]:
    """Hold the directory for one run. It goes when that succeeds, or is refused with no past."""
    try:
        root.make_private_folder()
    except OSError as error:
        raise InputError(
            f"Cannot create {root} ({error.strerror}). Give another --checkpoint."
        ) from None
    try:
        with exclusive(root / _LOCK) as confirm:
            workspace = Workspace(root, *_adopt(root, fingerprint, start_over), confirm)
            try:
                yield workspace
            except InputError:
                if not workspace.resumed:
                    confirm()
                    _clear(root)
                raise
            confirm()
            _clear(root)
    finally:
        if root.is_local:
            with suppress(OSError):  # it stays if anything is left in it
                os.rmdir(root.path)


def _clear(root: Place) -> None:
    for name in (*_FOLDERS, _MARKER):
        (root / name).remove()


def _adopt(root: Place, fingerprint: str, start_over: bool) -> tuple[str, bool]:
    """The run's identity, and whether it resumes."""
    stamp = {"format": FORMAT, "dcnn": __version__, "fingerprint": fingerprint}
    content, found = json.dumps(stamp).encode(), (root / _MARKER).read()
    identity = hashlib.sha256(content).hexdigest()[:32]
    if found is None and any((root / name).exists() for name in _FOLDERS):
        raise InputError(f"{root} holds other files. Give an empty --checkpoint.")
    # The states' folder bears the identity too, so a damaged marker costs nothing.
    resumed = found == content or (root / "states" / identity).exists()
    if found is not None and not resumed:
        if not start_over:
            raise InputError(f"The checkpoint in {root} {_objection(found)}")
        _clear(root)
    (root / _MARKER).write(content)
    return identity, resumed


def _objection(marker: bytes) -> str:
    try:
        stamp = json.loads(marker)
        version, format_ = stamp["dcnn"], stamp["format"]
    except ValueError, KeyError, TypeError:
        return "is damaged. Pass --overwrite to start again."
    if (version, format_) != (__version__, FORMAT):
        return (
            f"is from dcnn {version} (format {format_}), and this is {__version__} (format "
            f"{FORMAT}). Install that version to resume, or pass --overwrite to start again."
        )
    return _OTHER_INPUT

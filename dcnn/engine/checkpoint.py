"""Named states on disk. Each keeps two generations, so a damaged one falls back to the other."""

import hashlib
import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from dcnn.core.records import flatten, unflatten
from dcnn.engine.files import Place


class Checkpoint:
    """Every state follows from the input and the settings alone. So the states agree with each
    other whichever generation of each survives, and a lost one is simply computed again."""

    def __init__(self, folder: Place, confirm: Callable[[], None] = lambda: None) -> None:
        self._folder, self._confirm = folder, confirm
        self._generations: dict[str, int] = {}

    def load(self) -> dict[str, Any]:
        states: dict[str, Any] = {}
        for file in self._folder.files():
            if file.endswith(".npz") and (entry := _decode((self._folder / file).read() or b"")):
                name, generation, state = entry
                if generation > self._generations.get(name, 0):
                    states[name], self._generations[name] = state, generation
        return states

    def save(self, name: str, state: Any) -> None:
        self._confirm()
        generation = self._generations.get(name, 0) + 1
        tree, arrays = flatten((name, generation, state))
        content = io.BytesIO()
        arrays["tree"] = np.frombuffer(json.dumps(tree).encode(), np.uint8)
        np.savez(content, allow_pickle=False, **arrays)
        self._file(name, generation).write(content.getvalue())
        self._generations[name] = generation

    def remove(self, name: str) -> None:
        self._confirm()
        for generation in range(2):
            self._file(name, generation).remove()

    def _file(self, name: str, generation: int) -> Place:
        stem = hashlib.sha256(name.encode()).hexdigest()[:16]
        return self._folder / f"{stem}.{generation % 2}.npz"


def _decode(content: bytes) -> tuple[str, int, Any] | None:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = dict(archive)
        return unflatten(json.loads(arrays["tree"].tobytes()), arrays)
    except Exception:  # damage shows as many kinds of error, from zipfile, NumPy and json
        return None

"""Tell whether a checkpoint was made from this input and these settings."""

import hashlib
import json
import os
from dataclasses import asdict

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.options import Options
from dcnn.core.records import flatten
from dcnn.data.staging import needs_staging
from dcnn.engine.fetching import fetched
from dcnn.engine.files import Place, is_remote
from dcnn.io.describing import Description
from dcnn.io.reading import Input


def files_of(inputs: list[Input]) -> list[str]:
    """The files behind the inputs, also where the user opened them."""
    stores = {name for name in _sources(inputs) if is_remote(name) and not name.startswith("http")}
    return sorted({*reachable_files(inputs), *stores})


def reachable_files(inputs: list[Input]) -> list[str]:
    """Without the remote ones that the user opened, perhaps with credentials that dcnn lacks."""
    local = {os.path.abspath(name) for name in _sources(inputs) if os.path.exists(name)}
    return sorted(local | {item.path for item in inputs if item.path})


def _sources(inputs: list[Input]) -> list[str]:
    owners = [own for item in inputs for own in (item.dataset, *item.dataset.data_vars.values())]
    return [name for own in owners if isinstance(name := own.encoding.get("source"), str)]


def fingerprint(inputs: list[Input], description: Description, options: Options) -> str:
    """Values in memory are hashed. Large lazy ones are known by their files and a few chunks,
    and compared with their staged copies when a run resumes."""
    tree, arrays = flatten((description.problem, description.layout))
    digest = hashlib.sha256(json.dumps([tree, asdict(options)], default=str).encode())
    for path in reachable_files(inputs):
        digest.update(repr(_listing(Place.of(path))).encode())
    contents = list(arrays.values())
    for name, source in description.values.items():
        whole = description.sources[description.layout.members[name].variable]
        if isinstance(source, Cells):
            contents += [source.index, source.values]
        elif isinstance(source, np.ndarray) or not needs_staging(whole, True):
            digest.update(np.ascontiguousarray(fetched(source, "threads")).data)
        else:
            digest.update(repr(source.chunks).encode())
            for place in sorted({0, source.npartitions // 2, source.npartitions - 1}):
                chunk = source.blocks[np.unravel_index(place, source.numblocks)]
                digest.update(np.ascontiguousarray(fetched(chunk)).data)
    for content in contents:
        digest.update(np.ascontiguousarray(content).data)
    return digest.hexdigest()


def _listing(place: Place) -> list[tuple[str, int, object]]:
    if place.is_web and place.is_store():  # a server need not list its folders
        return [("", 0, (place / name).read()) for name in ("zarr.json", ".zmetadata")]
    files = sorted(place.fs.find(place.path, detail=True).items())
    return [(name, file["size"], file.get("ETag", file.get("mtime"))) for name, file in files]

"""What the tests of clusters, checkpoints and stores have in common."""

import dask
import pytest
import xarray as xr

import dcnn
from dcnn.engine.progress import Watcher
from pipelines.synthetic import coupled

QUICK = {"rank": 2, "until": "convex"}
QUICK_FLAGS = ("--rank", "2", "--until", "convex")


def small():
    return coupled(1, shape=(12, 10, 8), columns=6, rank=2, observed=0.6).data


def staging_everything():
    return dask.config.set({"dcnn.stage-above": "1B", "dcnn.round-trip": 0})


class Script(Watcher):
    """Keeps the notes, and calls `action` once, at the `nth` update of `stage`."""

    def __init__(self, stage=None, action=None, nth=1):
        self.stage, self.action, self.left, self.notes = stage, action, nth, []

    def note(self, text):
        self.notes.append(text)

    def update(self, status):
        if status.stage == self.stage:
            self.left -= 1
            if self.left == 0:
                self.action()


def interrupt():
    raise KeyboardInterrupt


def interrupted(source, output, stage="low-rank fit", nth=3, **settings):
    with pytest.raises(KeyboardInterrupt):
        dcnn.complete(source, output, watcher=Script(stage, interrupt, nth), **QUICK | settings)


def assert_same(output, expected):
    with xr.open_dataset(output, engine="zarr" if str(output).endswith("zarr") else None) as found:
        xr.testing.assert_allclose(found[list(expected)], expected, atol=1e-4)

"""A made-up study in which a sparsely measured table gains from a better measured one."""

from typing import Any

import numpy as np
import xarray as xr

import dcnn
from dcnn.engine.progress import Watcher

_SIZES = {"patient": 60, "gene": 40, "visit": 12, "assay": 15}
_SHARES_OBSERVED = {"expression": 0.4, "bloodwork": 0.3}


def run_demo(watcher: Watcher) -> dict[str, Any]:
    random = np.random.default_rng(0)
    patient, gene, visit, assay = (random.normal(size=(n, 4)) for n in _SIZES.values())
    truth = xr.Dataset(
        {
            "expression": (
                ("patient", "gene", "visit"),
                np.einsum("pr,gr,vr->pgv", patient, gene, visit),
            ),
            "bloodwork": (("patient", "assay"), patient @ assay.T),
        }
    )
    data = xr.Dataset(
        {
            name: (truth[name] + 0.2 * random.normal(size=truth[name].shape)).where(
                random.random(truth[name].shape) < share
            )
            for name, share in _SHARES_OBSERVED.items()
        }
    )
    coupled, report = dcnn.complete(data, watcher=watcher).filled, {}
    for name in _SHARES_OBSERVED:
        fills = {"coupled": coupled[name], "alone": dcnn.complete(data[name]).filled[name]}
        fills["mean"] = data[name].mean()
        misses = {
            key: (fill - truth[name]).where(data[name].isnull()) for key, fill in fills.items()
        }
        report[name] = {key: float(np.sqrt((miss**2).mean())) for key, miss in misses.items()}
    return {"rmse": report}

"""Fill new data from a model."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dcnn.core.cells import Cells
from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.data.sources import Dense, Listed, source_of
from dcnn.io.describing import refuse_taken_names, values_of
from dcnn.io.labelling import with_fills
from dcnn.io.layout import Layout, stacked
from dcnn.io.quantiles import quantiles_of
from dcnn.io.restoring import Restorer, listed_arrays
from dcnn.model.conforming import conform
from dcnn.model.fitted import Fitted
from dcnn.model.folding import folded_in

MOST_CELLS = 10**8


def apply(
    model: Fitted, data: xr.Dataset, options: Options, new_dim: str | None
) -> tuple[xr.Dataset, Any, dict[str, dict[str, int]]]:
    """The filled data, the model on its labels, and the counts of each filled variable."""
    if model.main.posterior is None:
        raise InputError(
            "Fold-in needs the Bayesian refit. Fit without --until convex or --radius."
        )
    dataset, layout, move = conform(model, data, new_dim)
    values = {name: _values(dataset, name, options) for name in layout.members if name in dataset}
    sources = _sources(model, layout, values)
    ensembles, counts = folded_in(model, move, sources, options)
    arrays, quantiles, own_counts = dict[str, Any](), {}, {}
    for variable, source in sources.items():
        ensemble, is_asked = ensembles[variable], model.ensembles[variable].variable.rules.is_asked
        names = [
            n for n in ensemble.variable.members if n in values and layout.table(n, is_asked).any()
        ]
        if source.is_listed:
            arrays |= {name: listed_arrays(layout, name, ensemble, values[name]) for name in names}
        else:
            arrays |= Restorer(
                layout, ensemble, source, {n: values[n].dtype for n in names}
            ).lazy_arrays()
        for name in names:
            quantiles[name] = quantiles_of(layout, name, ensemble, options.quantiles)
            observed, existing = (int(layout.table(name, own).sum()) for own in counts[variable])
            own_counts[name] = {"observed": observed, "filled": existing - observed}
    used = {dim for name in values for dim in layout.members[name].dims}
    new = {dim: dataset[dim].variable for dim in used if dim in dataset.indexes}
    labels = model.labels.drop_vars(used, errors="ignore").assign_coords(new)
    folded = replace(model, labels=labels, layout=layout, ensembles=ensembles)
    return with_fills(dataset, arrays, quantiles), folded, dict(sorted(own_counts.items()))


def _values(dataset: xr.Dataset, name: str, options: Options) -> Any:
    refuse_taken_names(name, dataset)
    if getattr(dataset[name].data, "nnz", dataset[name].size) > MOST_CELLS:
        raise InputError(
            f"Fold-in works in memory, on up to {MOST_CELLS:,} cells a variable, and {name!r} "
            "has more. Give it a part of the new rows at a time."
        )
    values = values_of(dataset[name], dataset, options)
    return values if isinstance(values, Cells) else np.asarray(values)


def _sources(model: Fitted, layout: Layout, values: dict[str, Any]) -> dict[str, Dense | Listed]:
    """Of the variables that the data have. A stacked member that they lack is all gaps."""
    sources = {}
    for name, ensemble in model.ensembles.items():
        names = ensemble.variable.members
        if parts := {n: layout.arranged(n, values[n]) for n in names if n in values}:
            if names[1:]:
                parts = {
                    n: own.dense() if isinstance(own, Cells) else own for n, own in parts.items()
                }
            sources[name] = source_of(
                stacked([parts.get(n, np.array(np.nan, np.float32)) for n in names])
            )
    return sources

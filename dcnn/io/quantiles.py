"""The quantiles of a filled array, as arrays like it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import dask.array as da

from dcnn.core.grid import whole
from dcnn.core.options import quantile_suffix
from dcnn.ensemble.ensemble import Ensemble
from dcnn.ensemble.quantiles import Quantile
from dcnn.io.layout import Layout


def quantiles_of(
    layout: Layout, name: str, ensemble: Ensemble, levels: Iterable[float]
) -> dict[str, Quantile]:
    """Of one of the user's arrays, by their suffixes."""
    return {
        quantile_suffix(level): ensemble.quantile(level).laid_out(partial(layout.table, name))
        for level in levels
    }


def applied(quantile: Quantile, values: Any, std: Any) -> Any:
    """To arrays that are in memory or lazy, and dense or lists of cells."""
    if isinstance(values, da.Array):
        return da.map_blocks(partial(_of_block, quantile), values, std, meta=values._meta)
    if hasattr(values, "nnz"):
        found = values.copy(deep=False)
        found.data = quantile(values.data, std.data, values.coords)
        return found
    return quantile(values, std, whole(values.shape))


def _of_block(quantile: Quantile, values: Any, std: Any, block_info: Any) -> Any:
    if hasattr(values, "nnz"):  # a list is one block
        return applied(quantile, values, std)
    return quantile(values, std, tuple(slice(*ends) for ends in block_info[0]["array-location"]))

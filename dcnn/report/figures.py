"""The page's figures of the fit as a whole, and what all figures share."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dcnn.engine.progress import Status
from dcnn.ensemble.auditing import Audit

OBSERVED, FILLED = "#1f5c99", "#d9730d"
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name may hold a $
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "date.converter": "concise",
    "legend.frameon": False,
}
_LEADING, _MOST_ATOMS, _MOST_PANELS, _MOST_LABELS, _MOST_POINTS = 3, 16, 6, 24, 2000


def panels(rows: int, columns: int, height: float = 2.2, width: float = 9) -> tuple[Figure, Any]:
    figure = Figure((width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).ravel()


def short(label: Any) -> str:
    text = str(label)
    return text if len(text) <= 28 else text[:27] + "…"


def abscissa(labels: xr.DataArray) -> Any:
    """The labels, if an axis can be drawn in them, and else their places."""
    return labels.values if labels.dtype.kind in "fiuM" else np.arange(labels.size)


def coverage(validations: Mapping[str, Audit]) -> Figure:
    figure, (axes,) = panels(1, 1, 3, 4.4)
    levels = np.linspace(0.05, 0.99, 30)
    widths = np.array([NormalDist().inv_cdf(0.5 + level / 2) for level in levels])
    axes.plot([0, 100], [0, 100], ":", color="grey")
    lines, names = [], [name for name, own in validations.items() if len(own.errors)][:10]
    for own in map(validations.__getitem__, names):
        inside = np.abs(own.errors) <= widths[:, None] * own.deviations
        lines += axes.plot(100 * levels, 100 * np.average(inside, 1, own.weights))
    axes.legend(lines, list(map(short, names)))
    axes.set(xlabel="interval, %", ylabel="validation cells inside it, %")
    return figure


def convergence(history: Sequence[Status]) -> Figure:
    figure, (axes,) = panels(1, 1, 3, 4.4)
    errors, atoms = [status.error for status in history], [status.atoms or 0 for status in history]
    steps = np.arange(1, len(history) + 1)
    axes.plot(steps, errors, "o-", color=OBSERVED)
    for step, error, count in list(zip(steps, errors, atoms))[:: len(history) // 12 + 1]:
        axes.annotate(str(count), (step, error), (3, 5), textcoords="offset points", color="grey")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set(xlabel="step of the low-rank fit (grey: its atoms)", ylabel="validation error, in sd")
    return figure


def shares(factors: xr.Dataset) -> Figure:
    table = factors.variance_share[:_MOST_LABELS, :_MOST_ATOMS]
    figure, (axes,) = panels(1, 1, 0.7 + 0.32 * len(table))
    axes.imshow(table, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, atom), share in np.ndenumerate(table.values):
        colour = "white" if share > 0.6 else "black"
        axes.text(atom, row, f"{share:.0%}", ha="center", va="center", color=colour)
    axes.set_yticks(range(len(table)), list(map(short, table[table.dims[0]].values)))
    axes.set(xticks=range(table.shape[1]), xlabel="atom")
    return figure


def atoms(factors: xr.Dataset, dims: Sequence[str]) -> Figure:
    dims = dims[:_MOST_PANELS]
    figure, grid = panels(-(-len(dims) // 2), min(len(dims), 2), 2.5)
    for axes, dim in zip(grid, dims):
        vectors = factors[f"{dim}_factor"][:, :_LEADING]
        vectors = vectors[:: len(vectors) // _MOST_POINTS + 1]
        is_named = vectors[dim].dtype.kind in "OUT" and isinstance(vectors[dim].values[0], str)
        style = {"marker": "o", "markersize": 3, "linestyle": ""} if is_named else {"linewidth": 1}
        lines = axes.plot(abscissa(vectors[dim]), vectors.values, **style)
        if is_named and len(vectors) <= _MOST_LABELS:
            labels = list(map(short, vectors[dim].values))
            axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
        axes.set_title(short(dim))
    for axes in grid[len(dims) :]:
        axes.set_axis_off()
    figure.legend(lines, [f"atom {k}" for k in range(len(lines))], loc="outside right upper")
    return figure

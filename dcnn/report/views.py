"""The page's figures of one variable: where its gaps were, and what went into them."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dcnn.ensemble.stacking import Z90
from dcnn.io.axes import map_axes
from dcnn.report.figures import FILLED, OBSERVED, abscissa, panels, short
from dcnn.report.samples import FEWEST_INDIVIDUALS, Sample, anonymous

_SERIES, _STEPS, _BINS, _BARS = 3, 240, 30, 300


def gaps(sample: Sample, dataset: xr.Dataset) -> Figure:
    variable, cells = sample.variable, sample.cells
    figure, grid = panels(1, variable.order, 1.8)
    for axes, dim, rows in zip(grid, variable.dims, cells.index):
        present, places = np.unique(rows, return_inverse=True)
        shares = 100 * np.bincount(places, np.isnan(cells.values)) / np.bincount(places)
        at = abscissa(dataset[dim][present])
        if dim not in sample.shown:
            at, shares, dim = np.arange(len(shares)), np.sort(shares), f"{dim}, sorted"
        starts = np.arange(0, len(shares), len(shares) // _BARS + 1)
        means = np.add.reduceat(shares, starts) / np.diff(starts, append=len(shares))
        axes.fill_between(at[starts], means, step="mid", color=FILLED, linewidth=0)
        axes.set(xlabel=short(dim), ylim=(0, None))
        axes.tick_params("x", labelrotation=30 * (at.dtype.kind == "M"))
    grid[0].set_ylabel("missing, %")
    return figure


def before_and_after(sample: Sample) -> tuple[Figure, str]:
    """As a map if it is one, else as series, else as distributions. Gives a caption too."""
    if sample.view is not None:
        view, hidden = anonymous(sample.view, sample.shown)
        caption = f"Means over {' and '.join(hidden)}. " if hidden else ""
        if "gaps" not in view:
            view["gaps"] = view.before.isnull() & view.after.notnull()
        variable = sample.variable
        ordered = [d for d, at in zip(variable.dims, variable.positions) if at is not None]
        ordered = [dim for dim in ordered if dim in view.after.dims]
        if view.before.notnull().any() and (horizontal := map_axes(view.after)):
            dims = [view.after.dims[axis] for axis in horizontal]
            return _maps(view, dims), caption + "One scene before and after filling."
        if view.before.notnull().any() and ordered:
            along = max(ordered, key=view.sizes.__getitem__)
            band = "." if hidden else ", with their 90% interval."
            return _series(view, along), f"{caption}Observed in blue and filled in orange{band}"
    return _distributions(sample), "Observed values in blue and filled ones in orange."


def _gappiest(view: xr.Dataset, kept: list[Hashable], count: int) -> list[xr.Dataset]:
    """Slices with many gaps, but with data too."""
    others = [dim for dim in view.after.dims if dim not in kept]
    merit = view.gaps.sum(kept) * view.before.count(kept) + 1e-9 * view.before.count(kept)
    best = np.argsort(-merit.transpose(*others).values.ravel(), kind="stable")[:count]
    sizes = [view.sizes[dim] for dim in others]
    return [view.isel(dict(zip(others, np.unravel_index(k, sizes)))) for k in best]


def _title(part: xr.Dataset, view: xr.Dataset) -> str:
    picked = [dim for dim in view.after.dims if dim not in part.dims and dim in part.coords]
    return ", ".join(short(part[dim].expand_dims("_").to_index()[0]) for dim in picked)


def _maps(view: xr.Dataset, dims: list[Hashable]) -> Figure:
    dims = dims[::-1] if str(dims[0]).lower().startswith(("lon", "x", "rlon")) else dims
    scene = _gappiest(view, dims, 1)[0].transpose(*dims)
    scene = scene.isel({dim: slice(None, None, scene.sizes[dim] // 600 + 1) for dim in dims})
    y, x = (abscissa(scene[dim]) for dim in dims)
    keys = [key for key in ("before", "after", "sd") if key in scene]
    figure, grid = panels(1, len(keys), 3)
    low, high = np.nanquantile(np.append(scene.after, scene.before), [0.01, 0.99])
    for axes, key in zip(grid, keys):
        colours: dict[str, Any] = (
            {"cmap": "Oranges"} if key == "sd" else {"vmin": low, "vmax": high}
        )
        extent = (x[0], x[-1], y[0], y[-1])
        image = axes.imshow(scene[key], origin="lower", extent=extent, aspect="auto", **colours)
        axes.set(facecolor="#ddd", ylim=sorted(extent[2:]))
        axes.set_title("standard deviation" if key == "sd" else f"{key} {_title(scene, view)}")
        figure.colorbar(image, orientation="horizontal")
    return figure


def _series(view: xr.Dataset, along: str) -> Figure:
    lines = _gappiest(view, [along], _SERIES)
    figure, grid = panels(len(lines), 1, 1.7)
    for axes, line in zip(grid, lines):
        steps = min(_STEPS, line.sizes[along])
        gappy, seen = (
            np.convolve(a, np.ones(steps), "valid") for a in (line.gaps, line.before.notnull())
        )
        start = int(np.argmax(gappy * seen**2))
        part = line.isel({along: slice(start, start + steps)})
        at = abscissa(part[along])
        if "sd" in part:
            reach = Z90 * part.sd
            axes.fill_between(
                at, part.after - reach, part.after + reach, color=FILLED, alpha=0.2, lw=0
            )
        axes.plot(at, part.after, color=FILLED, linewidth=1)
        axes.plot(at, part.before, ".-", color=OBSERVED, linewidth=1, markersize=2)
        axes.set_title(_title(line, view), loc="left")
    grid[-1].set_xlabel(short(along))
    return figure


def _distributions(sample: Sample) -> Figure:
    """In standard units, with bars that stand for too few cells left out."""
    figure, (axes,) = panels(1, 1)
    scaling = sample.record.scaling.at(sample.cells.index)
    scores, is_gap = scaling.forward(sample.after), np.isnan(sample.cells.values)
    edges = np.linspace(-4, 4, _BINS + 1)
    for own, colour in ((scores[~is_gap], OBSERVED), (scores[is_gap], FILLED)):
        counts = np.histogram(own[~np.isnan(own)], edges)[0]
        heights = 100 * np.where(counts < FEWEST_INDIVIDUALS, 0, counts) / max(len(own), 1)
        axes.stairs(heights, edges, color=colour, fill=True, alpha=0.55)
    axes.set(xlabel="standard deviations from the mean", ylabel="cells, %")
    return figure

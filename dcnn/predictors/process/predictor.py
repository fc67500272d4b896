"""Kriging from the nearest cells, from a coarse lattice to the finest (Vecchia's approximation)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from dcnn.core.cells import Cells, look_up
from dcnn.core.draws import generator
from dcnn.core.grid import Box, whole
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.data.survey import domain_of
from dcnn.data.tiling import Tiling
from dcnn.kernels import gaps, neighbours
from dcnn.kernels.blocks import listed, places_of
from dcnn.predictors import calendar, folded, low_rank
from dcnn.predictors.process.covariance import Covariance, Terms, learn, sills_of
from dcnn.predictors.process.lattice import FILLING, LEARNING, MOST_AXES, Lattice
from dcnn.predictors.protocol import (
    Belief,
    Candidate,
    Correction,
    Lesson,
    Predictor,
    Scene,
    Surface,
    Trial,
)

_TERMS, _CELLS_PER_TERM = (2000, 6000), 200  # the former at least and at most
_TERMS_PER_QUANTITY = 100
_NS_TO_LEARN, _NS_PER_CELL = 2e8, 500


@record
class Process(Correction):
    axes: tuple[int, ...]
    covariance: Covariance
    # Fills deep inside gaps, made on a coarse lattice of the whole variable, so that all tiles
    # agree there. Each has its mean and its standard deviation.
    anchors: Cells | None = None

    def correct(self, scene: Scene, random: np.random.Generator | None) -> Belief:
        box, residuals = scene.window
        doubts = np.zeros_like(residuals)
        if self.anchors is not None:
            own = self.anchors.crop(box)
            own = own.select(np.isnan(residuals[*own.index]))
            residuals[*own.index], doubts[*own.index] = own.values.T
        filled = self._filled(scene.variable, box, scene.index, residuals, doubts, random)
        return Belief(*map(scene.pick, filled))

    def _filled(
        self,
        variable: Variable,
        box: Box,
        wanted: Array,
        residuals: Array,
        doubts: Array,
        random: np.random.Generator | None,
    ) -> tuple[Array, Array]:
        lattice, domain = Lattice(variable, box, self.axes), domain_of(variable, box)
        exists = lattice.fold(np.ones(1, bool) if domain is None else domain)
        values, doubts = lattice.fold(residuals), lattice.fold(doubts)
        sills = self.covariance.sills[_quantities(lattice, len(self.covariance.sills))]
        sills = sills.astype(self.covariance.precision)
        shocks = random.standard_normal(values.size) if random else np.zeros(0)
        arrays = (values, doubts, exists, lattice.ends(wanted), lattice.positions)
        for search in FILLING[len(self.axes)]:
            pyramid = lattice.pyramid(self.covariance.steps, search)
            neighbours.fill(*arrays, pyramid, self.covariance.matrices, sills, shocks)
        nuggets = sills[:, -1, None, None, None].astype(np.float32)
        return lattice.unfold(np.nan_to_num(values, copy=False)), lattice.unfold(
            np.sqrt(doubts**2 + nuggets)
        )

    def moved(self, move: Move, variable: Variable) -> Self | None:
        if (moved := super().moved(move, variable)) is None:
            return None
        anchors = self.anchors and move.cells(self.anchors, variable.dims)
        return replace(moved, covariance=self.covariance.moved(move, variable), anchors=anchors)

    def refitted(self, trial: Trial) -> Self:
        process = super().refitted(trial)
        tiling = Tiling.for_output(trial.variable)
        if all(len(tiling.grid.edges[axis]) == 2 for axis in self.axes):
            return process
        return replace(process, anchors=process._anchors(trial.lesson, tiling))

    def _anchors(self, lesson: Lesson, tiling: Tiling) -> Cells | None:
        """The sample, rounded to a lattice on which most blocks have a cell, and filled there."""
        variable, sample = lesson.variable, lesson.sample
        step = int(np.ceil((4 * variable.size / len(sample)) ** (1 / len(self.axes))))
        steps = [step if axis in self.axes else 1 for axis in range(variable.order)]
        coarse = Move({d: slice(None, None, n) for d, n in zip(variable.dims, steps)}).variable(
            variable
        )
        scale, last = np.array(steps, np.int32)[:, None], np.array(coarse.shape)[:, None] - 1
        residuals = np.full(coarse.shape, np.nan, np.float32)
        residuals[*np.minimum((sample.index + scale // 2) // scale, last)] = self.base.residuals(
            variable, sample.index, sample.values
        )[0]
        is_deep = _are_out_of_sight(residuals == residuals, tiling, self.axes, step)
        if coarse.domain is not None:
            is_deep &= coarse.domain
        if not is_deep.any():
            return None
        lags = step / np.sqrt(12) * (np.arange(MOST_AXES) < len(self.axes))
        filled = replace(self, covariance=self.covariance.blurred(lags))._filled(
            coarse,
            whole(coarse.shape),
            np.argwhere(is_deep).T,
            residuals,
            np.zeros_like(residuals),
            None,
        )
        means, deviations = (listed(own, places_of(is_deep)) for own in filled)
        return Cells(means.index * scale, np.c_[means.values, deviations.values], variable.shape)


def _are_out_of_sight(observed: Array, tiling: Tiling, axes: tuple[int, ...], step: int) -> Array:
    """On a coarse lattice: the insides of gaps that are too wide for the halo of a tile's edge."""
    from scipy.ndimage import label, maximum_filter  # slow to import

    reach = [(tiling.halo[k] // 2 // step + 1) * (k in axes) for k in range(observed.ndim)]
    is_deep = ~maximum_filter(observed, [2 * n + 1 for n in reach])
    insides, count = label(is_deep)
    is_shared = np.zeros(count + 1, bool)
    for axis in axes:
        for cut in np.array(tiling.grid.edges[axis][1:-1], int) // step:
            band = slice(max(cut - reach[axis], 0), cut + reach[axis] + 1)
            is_shared[insides.swapaxes(0, axis)[band]] = True
    return is_deep & is_shared[insides]


def candidates(trial: Trial, joint: Predictor) -> Iterator[Candidate]:
    cost = _NS_TO_LEARN + _NS_PER_CELL * trial.volume
    bases = (calendar.NAME, low_rank.JOINT, folded.NAME, low_rank.FEW, calendar.ACYCLIC)
    for base in bases if trial.variable.ordered_axes else ():
        yield Candidate(f"Gaussian process on {base}", "local", cost, _learn, base)


def _quantities(lattice: Lattice, count: int) -> Array:
    """Of each series, its row among `count` sills."""
    table = np.arange(count).reshape(*[1] * (len(lattice.box) - 1), -1)
    return lattice.per_series(look_up(table, lattice.box))


def _learn(lesson: Lesson, base: Surface) -> Process | None:
    variable, random = lesson.variable, generator(*lesson.seed, "process")
    residuals = [base.residuals(variable, w.box, w.values)[0] for w in lesson.windows]
    roughness = {axis: gaps.usual_step(residuals[0], axis) for axis in variable.ordered_axes}
    smoothest = sorted(roughness, key=roughness.__getitem__)[:MOST_AXES]
    axes = tuple(sorted(smoothest, key=lambda axis: -residuals[0].shape[axis]))
    steps = np.array([roughness[axis] for axis in axes] + [1.0] * (MOST_AXES - len(axes)))
    count = sills_of(variable)
    wanted = int(np.clip(sum(own.size for own in residuals) / _CELLS_PER_TERM, *_TERMS))
    parts = []
    for window, own in zip(lesson.windows, residuals):
        lattice = Lattice(variable, window.box, axes)
        values, pyramid = lattice.fold(own), lattice.pyramid(steps, LEARNING[len(axes)])
        places = places_of(values == values)
        size = min((wanted + _TERMS_PER_QUANTITY * count) // len(residuals), len(places))
        cells = np.array(
            np.unravel_index(np.sort(random.choice(places, size, replace=False)), values.shape)
        )
        # Half of the cells have their nearest neighbours, and the others ever more distant ones.
        levels = random.integers(max(len(pyramid.shifts) - 2, 1), size=size) * random.integers(
            2, size=size
        )
        found = neighbours.gather(
            values, np.ascontiguousarray(np.c_[cells.T, levels]), lattice.positions, pyramid
        )
        parts.append((*found, _quantities(lattice, count)[cells[0]]))
    terms = Terms(*(np.concatenate(own, axis=-1) for own in zip(*parts)))
    return Process(base, axes, learn(terms, count, steps)) if len(terms.quantities) else None

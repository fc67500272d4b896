"""Kriging across all series at once, which ties each to the others at nearby times.

The spectrum is fitted by simulation. Whiten the real residuals under the current spectrum; do
the same to a field drawn from it and seen through the same gaps; move each knot by the ratio of
the two powers. At the fixed point this is maximum likelihood, however many cells are missing.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self, cast

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.data.tiling import whole_axes
from dcnn.kernels.spectra import Basis, Field, Spectrum, frequencies, ranks, waves
from dcnn.predictors import calendar, folded, low_rank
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

_PACES = (1.5, 1.5, 1.2, 0.8)
_LEARNING_CELLS = 300_000
_ROUGHLY, _CLOSELY = (1e-3, 12), (1e-4, 60)  # tolerance and steps of conjugate gradients
_NS_TO_LEARN, _NS_PER_CELL = 3000, 1000


@record
class Spectral(Correction):
    spectrum: Spectrum

    def correct(self, scene: Scene, random: np.random.Generator | None) -> Belief:
        _, residuals = scene.window
        field = Field(self.spectrum, residuals == residuals)
        guess = field.draw(random) if random else 0  # a draw is a guess, kriged back to the data
        filled = guess + field.complete(field.padded(np.nan_to_num(residuals)) - guess, *_CLOSELY)
        # That of a lone gap. How it grows with depth is left to the calibration.
        deviation = np.full(len(scene), np.mean(1 / field.power) ** -0.5, np.float32)
        return Belief(scene.pick(filled[field.box]), deviation)

    def moved(self, move: Move, variable: Variable) -> Self | None:
        axes = zip(self.spectrum.bases, variable.dims, variable.shape)
        fits = all(basis.vectors is None or move.keeps(dim, n) for basis, dim, n in axes)
        return super().moved(move, variable) if fits else None


def candidates(trial: Trial, joint: Predictor) -> Iterator[Candidate]:
    cost = _NS_TO_LEARN * min(trial.volume, _LEARNING_CELLS) + _NS_PER_CELL * trial.volume
    if trial.variable.ordered_axes and whole_axes(trial.variable):
        for base in (low_rank.FEW, calendar.NAME, low_rank.JOINT, low_rank.FEWER, folded.NAME):
            yield Candidate(f"spectral kriging on {base}", "local", cost, _learn, base)


def _learn(lesson: Lesson, base: Surface) -> Spectral:
    variable, axes, window = lesson.variable, whole_axes(lesson.variable), lesson.windows[0]
    residuals = base.residuals(variable, window.box, window.values)[0]
    if cuttable := set(range(variable.order)) - set(axes):
        axis = max(cuttable, key=residuals.shape.__getitem__)
        parts = np.array_split(
            residuals, min(residuals.size // _LEARNING_CELLS + 1, residuals.shape[axis]), axis
        )
        residuals = max(parts, key=lambda part: np.count_nonzero(part == part))
    observed, residuals = residuals == residuals, np.nan_to_num(residuals)
    bases = tuple(
        _choose_basis(
            axis in variable.ordered_axes,
            n,
            _scatter(residuals, observed, axis) if axis in axes else None,
        )
        for axis, n in enumerate(residuals.shape)
    )
    field = Field(Spectrum(bases, np.zeros([len(basis.knots) for basis in bases])), observed)
    residuals, random = field.padded(residuals), generator(*lesson.seed, "spectrum")
    power, weight = (
        field.gather(field.analyse(residuals) ** 2),
        field.gather(field.power) * observed.mean(),
    )
    spectrum = Spectrum(bases, np.log((power + 1e-3) / (weight + 1e-3)))
    for step, pace in enumerate(_PACES):
        if step in (1, 2):
            spectrum = _relearnt(spectrum, residuals, observed)
        field = Field(spectrum, observed)
        # Stopping early biases the real and the simulated side alike, so it cancels.
        real, simulated = (
            field.gather(field.analyse(field.complete(own, *_ROUGHLY)) ** 2 / field.power)
            for own in (residuals, field.draw(random))
        )
        log_power = spectrum.log_power + np.clip(pace * np.log((real + 2) / (simulated + 2)), -3, 3)
        spectrum = Spectrum(spectrum.bases, np.maximum(log_power, log_power.max() - 16))
    return Spectral(base, spectrum)


def _relearnt(spectrum: Spectrum, residuals: Array, observed: Array) -> Spectrum:
    """Learn the vectors again, now from the filled window: gaps blurred the first estimate."""
    bases, field = list(spectrum.bases), Field(spectrum, observed)
    if axes := [axis for axis, basis in enumerate(bases) if basis.vectors is not None]:
        coefficients = field.analyse(field.complete(residuals, *_ROUGHLY))
    for axis in axes:
        whitened = np.moveaxis(
            coefficients / np.sqrt(field.power.mean(axis, keepdims=True)), axis, 0
        )
        lines = cast(Array, field.vectors[axis]) @ whitened.reshape(len(whitened), -1)
        bases[axis] = replace(bases[axis], vectors=_eigenvectors(lines @ lines.T, np.ones(1)))
    return replace(spectrum, bases=tuple(bases))


def _scatter(residuals: Array, observed: Array, axis: int) -> Array:
    """(two halves of the other axes, products or counts, rows, rows)"""
    both = np.moveaxis(np.array([residuals, observed], np.float32), axis + 1, 1)
    halves = np.array_split(both.reshape(2, both.shape[1], -1), 2, axis=2)
    return np.array([half @ half.transpose(0, 2, 1) for half in halves], np.float64)


def _choose_basis(is_ordered: bool, length: int, scatter: Array | None) -> Basis:
    """Waves, learnt vectors or none: whichever best describes residuals that it has not seen."""
    none, waving = Basis(np.zeros(1)), Basis(_knots(frequencies(length)))
    if scatter is None:
        return waving if is_ordered else none
    learnt = [_eigenvectors(*half) for half in (*scatter, scatter.sum(axis=0))]
    gain = _gain(learnt[0], scatter[1, 0]) + _gain(learnt[1], scatter[0, 0])
    choices = [(none, 0.0), (Basis(_knots(ranks(length)), learnt[2]), gain)]
    if is_ordered:
        choices.append((waving, sum(_gain(waves(length), half[0]) for half in scatter)))
    return max(choices, key=lambda choice: choice[1])[0]


def _knots(places: Array) -> Array:
    """Evenly over the places' range, but never two between neighbouring places."""
    wanted = np.linspace(places[0], places[-1], 9)
    return np.unique(places[np.abs(places[:, None] - wanted).argmin(axis=0)])


def _eigenvectors(products: Array, pairs: Array) -> Array:
    covariance = products / (pairs + 0.05 * pairs.mean() + 1e-9)
    return np.ascontiguousarray(np.linalg.eigh(covariance)[1][:, ::-1], np.float32)


def _gain(vectors: Array, products: Array) -> float:
    """Log-likelihood per row that the basis gains on a scatter matrix, over independence."""
    own = np.sqrt(products.diagonal() + 1e-9)
    correlations = products / np.outer(own, own) + np.diag(own < 1e-4)
    variances = np.sum(vectors * (correlations @ vectors), axis=0)
    return float(-np.mean(np.log(np.maximum(variances, 1e-6))))

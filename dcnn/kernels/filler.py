"""The finished recipe for one variable: which fits and corrections to mix, and how far to trust it.

How best to fill a cell, and how well, depends on how deep it lies in a gap. So weights and
calibrations are kept per class of depth, with one more class for when no neighbours are given.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from dcnn.core.cells import Where, look_up
from dcnn.core.fit import Fit
from dcnn.core.grid import Box
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.core.scaling import Scaling
from dcnn.kernels import gaps, predict
from dcnn.kernels.kriging import Spectrum, krige

_DEEPEST = (1, 2, 5, 15)  # of each class but the last
BLIND = len(_DEEPEST) + 1
CLASSES = BLIND + 1
_CLASS_OF_DEPTH = np.searchsorted(_DEEPEST, np.arange(_DEEPEST[-1] + 2)).astype(np.int8)

Classes = Array | int


def classify(depths: Array) -> Array:
    return _CLASS_OF_DEPTH.take(depths, mode="clip")


def mix(weights: Sequence[Array | float] | Array, members: Sequence[Array]) -> Array:
    terms = [weight * member for weight, member in zip(weights, members) if np.any(weight)]
    return sum(terms[1:], terms[0]) if terms else np.zeros_like(members[0])


@record
class Base:
    """A mixture of fits, whose residuals can be kriged. With no fits, those are the data."""

    fits: dict[str, Fit]
    weights: Array

    @property
    def lead(self) -> Fit:
        return list(self.fits.values())[int(np.argmax(self.weights))]

    def at(self, name: str, where: Where) -> tuple[Array, Array]:
        """The mixture, and the noise's standard deviation, which evens its residuals out."""
        if not self.fits:
            return np.zeros(1, np.float32), np.ones(1, np.float32)
        means = [predict.mean(fit, name, where) for fit in self.fits.values()]
        deviation = np.sqrt(predict.noise(self.lead, name, where))
        return mix(self.weights.astype(np.float32), means), deviation


@record
class Correction:
    base: Base
    spectrum: Spectrum

    def at(self, name: str, box: Box, scaled: Array) -> Array:
        mean, deviation = self.base.at(name, box)
        return mean + deviation * krige(self.spectrum, box, (scaled - mean) / deviation)


@record
class Lines:
    """Plain linear interpolation. One wild value can blur kriging everywhere, but not this."""

    base: Base  # for fibres with no observed cell
    axis: int
    positions: Array

    def at(self, name: str, box: Box, scaled: Array) -> Array:
        positions = self.positions[box[self.axis]]
        return gaps.linear_fill(scaled, self.axis, positions, self.base.at(name, box)[0])


@record
class Expert:
    """All that predicts a variable under one scaling."""

    scaling: Scaling
    fits: dict[str, Fit]  # the first gives the variance
    corrections: tuple[Correction | Lines, ...]
    weights: Array  # (fits and then corrections, classes)
    inflation: Array  # per class: the mean squared error over the predicted variance

    @property
    def all_fits(self) -> dict[str, Fit]:
        """Its own, and those that its corrections rest on."""
        return self.fits | {k: fit for c in self.corrections for k, fit in c.base.fits.items()}

    def with_fits(self, fits: dict[str, Fit]) -> "Expert":
        """Each fit replaced by the one of the same name."""
        corrections = tuple(
            replace(c, base=replace(c.base, fits={key: fits[key] for key in c.base.fits}))
            for c in self.corrections
        )
        return replace(self, fits={key: fits[key] for key in self.fits}, corrections=corrections)

    def predict(
        self, name: str, where: Where, classes: Classes, values: Array | None
    ) -> tuple[Array, Array]:
        members = [predict.mean(fit, name, where) for fit in self.fits.values()]
        variance = predict.variance(next(iter(self.fits.values())), name, where, members[0])
        if self.corrections and values is not None and isinstance(where, tuple):
            scaled = self.scaling.at(where).forward(values)
            members += [correction.at(name, where, scaled) for correction in self.corrections]
        return self.blend(members, variance, where, classes)

    def blend(
        self, members: Sequence[Array], variance: Array, where: Where, classes: Classes
    ) -> tuple[Array, Array]:
        """Mean and standard deviation in the data's units."""
        mean = mix([by_class(weights, classes) for weights in self.weights], members)
        return self.scaling.at(where).backward(mean, variance * by_class(self.inflation, classes))


def by_class(table: Array, classes: Classes) -> Array:
    table = table.astype(np.float32)
    return table[0] if (table == table[0]).all() else table.take(classes)


@record
class Filler:
    variable: Variable
    experts: tuple[Expert, ...]  # plain and warped; for an angle, its cosine and sine
    gap_axis: int  # along which gaps run, and depth is counted
    tested_depth: int
    # Tables over the slices that have their own units.
    share: Array  # of the last expert
    lowest: Array
    highest: Array
    dry_below: Array  # fills under this are 0
    slice_stretch: Array
    stretch: Array  # per class: the factor that makes the 90% interval hold

    @property
    def is_local(self) -> bool:
        """Whether it looks at the values beside a gap."""
        return any(expert.corrections for expert in self.experts)

    @property
    def fits(self) -> dict[str, Fit]:
        return {key: fit for expert in self.experts for key, fit in expert.all_fits.items()}

    def with_fits(self, fits: dict[str, Fit]) -> Self:
        return replace(self, experts=tuple(expert.with_fits(fits) for expert in self.experts))

    def depths(self, observed: Array) -> Array:
        is_ordered = self.variable.positions[self.gap_axis] is not None
        return gaps.depth(observed, self.gap_axis, is_ordered)

    def predict(
        self, where: Where, classes: Classes = BLIND, values: Array | None = None
    ) -> tuple[Array, Array]:
        """Mean and standard deviation. `values` are a box's own, for the local correction."""
        name = self.variable.name
        opinions = [expert.predict(name, where, classes, values) for expert in self.experts]
        return self.combine(opinions, where, classes)

    def combine(
        self, opinions: Sequence[tuple[Array, Array]], where: Where, classes: Classes
    ) -> tuple[Array, Array]:
        mean, deviation = opinions[0]
        if len(opinions) > 1:
            share = look_up(self.share, where)
            mean, deviation = (mix([1 - share, share], pair) for pair in zip(*opinions))
        lowest = look_up(self.lowest, where)
        if self.variable.turn is not None:
            turn = look_up(self.variable.turn, where)
            angle, error = _angle(opinions[0], opinions[1], turn, lowest)
            mean, deviation = np.where(turn > 0, angle, mean), np.where(turn > 0, error, deviation)
        if np.isfinite(self.dry_below).any():
            mean = np.where(mean < look_up(self.dry_below, where), 0, mean)
        stretch = by_class(self.stretch, classes) * look_up(self.slice_stretch, where)
        return np.clip(mean, lowest, look_up(self.highest, where)), deviation * stretch

    def errors(self, predicted: Array, truth: Array, where: Where) -> Array:
        """Prediction minus truth; for an angle, the short way round."""
        errors = predicted - truth
        if self.variable.turn is None:
            return errors
        turn = look_up(self.variable.turn, where)
        return errors - turn * np.round(errors / np.where(turn > 0, turn, np.inf))


def _angle(
    cosine: tuple[Array, Array], sine: tuple[Array, Array], turn: Array, lowest: Array
) -> tuple[Array, Array]:
    unit, start = turn / (2 * np.pi), np.where(turn > 0, lowest, 0)
    angle = (np.arctan2(sine[0], cosine[0]) * unit - start) % np.where(turn > 0, turn, 1) + start
    blur = np.hypot(cosine[1], sine[1]) / (np.hypot(cosine[0], sine[0]) + 1e-9)
    return angle, np.minimum(blur, np.pi / np.sqrt(3)) * unit  # no worse than a blind guess

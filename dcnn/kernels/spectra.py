"""Kriging on a window, under a covariance that is diagonal in a product of per-axis bases.

Each axis has an orthonormal basis: waves if it is ordered, learnt vectors if it is short, or
none. The log-variance of a product of basis vectors is interpolated from a small table of
knots, so the covariance need not be separable, and noise is simply its flat part.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dcnn.core.grid import whole
from dcnn.core.records import Array, record

_LONGEST_MATRIX = 256  # from here on, the fast cosine transform beats a matrix product


@record
class Basis:
    """One axis's basis. With a single knot, its positions are independent."""

    knots: Array  # on the scale of `ranks` or, for waves, of `frequencies`
    vectors: Array | None = None  # if they were learnt

    @property
    def is_waves(self) -> bool:
        return self.vectors is None and len(self.knots) > 1

    def tents(self, length: int) -> Array:
        """(vectors, knots): each vector's weights on the knots."""
        places = frequencies(length) if self.is_waves else ranks(length)
        return np.array(
            [np.interp(places, self.knots, peak) for peak in np.eye(len(self.knots))], np.float32
        ).T


@record
class Spectrum:
    bases: tuple[Basis, ...]
    log_power: Array  # one axis per basis, one entry per knot


def ranks(count: int) -> Array:
    return np.log1p(np.arange(count))


def frequencies(count: int) -> Array:
    return np.log(np.pi * np.arange(count) / count + 0.01)


@lru_cache(maxsize=32)
def waves(count: int) -> Array:
    """Cosines, as columns."""
    vectors = np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(count)) / count)
    return (vectors / np.linalg.norm(vectors, axis=0)).astype(np.float32)


def multiply_axes(array: Array, matrices: Sequence[Array | None]) -> Array:
    """Multiply each axis by its matrix, or leave it if that is None."""
    shape = [n if matrix is None else matrix.shape[1] for n, matrix in zip(array.shape, matrices)]
    # Each step moves the first axis to the end, so that it is one large matrix product.
    for length, matrix in zip(array.shape, matrices):
        array = array.reshape(length, -1).T
        array = array if matrix is None else array @ matrix
    return array.reshape(shape)


class Field:
    """The Gaussian field that a spectrum describes on one box, seen through a mask.

    Long axes are padded with gaps, to a length that transforms fast.
    """

    def __init__(self, spectrum: Spectrum, observed: Array) -> None:
        from scipy import fft  # slow to import

        self._fft, self.box, pairs = (
            fft,
            whole(observed.shape),
            list(zip(spectrum.bases, observed.shape)),
        )
        self._long = [
            k for k, (basis, n) in enumerate(pairs) if basis.is_waves and n > _LONGEST_MATRIX
        ]
        self._padding = [
            (0, fft.next_fast_len(n, True) - n if k in self._long else 0)
            for k, n in enumerate(observed.shape)
        ]
        self.gaps = 1 - self.padded(observed.astype(np.float32))
        self.vectors = [
            waves(n) if b.is_waves and k not in self._long else b.vectors
            for k, (b, n) in enumerate(pairs)
        ]
        self.tents = [basis.tents(n) for basis, n in zip(spectrum.bases, self.gaps.shape)]
        log_power = multiply_axes(spectrum.log_power.astype(np.float32), [t.T for t in self.tents])
        self.power = np.exp(log_power)

    def padded(self, array: Array) -> Array:
        return np.pad(array, self._padding)

    def analyse(self, array: Array) -> Array:
        return self._fft.dctn(multiply_axes(array, self.vectors), axes=self._long, norm="ortho")

    def compose(self, coefficients: Array) -> Array:
        inverses = [None if matrix is None else matrix.T for matrix in self.vectors]
        return multiply_axes(self._fft.idctn(coefficients, axes=self._long, norm="ortho"), inverses)

    def filter(self, array: Array, gain: Array) -> Array:
        return self.compose(self.analyse(array) * gain)

    def draw(self, random: np.random.Generator) -> Array:
        signs = random.integers(2, size=self.gaps.shape, dtype=np.int8) * 2 - 1
        return self.compose(signs * np.sqrt(self.power))

    def complete(self, values: Array, tolerance: float, most_steps: int) -> Array:
        """`values`, with the gaps set to their conditional mean by conjugate gradients.

        The unknowns are the gaps, under the field's precision. Stopping early then errs only
        deep inside large gaps, and towards 0. Preconditioning by the root of the covariance is a
        compromise between small gaps, which want none, and large ones, which want all of it.
        """
        precision, easing = 1 / self.power, np.sqrt(self.power)
        field = values * (1 - self.gaps)
        residual = -self.filter(field, precision) * self.gaps
        direction, previous, falls = np.zeros_like(field), 1.0, list[float]()
        enough = tolerance * float(self.gaps.sum())
        for _ in range(most_steps):
            eased = self.filter(residual, easing) * self.gaps
            size = float(np.vdot(residual, eased))
            if size <= 0 or (len(falls) >= 3 and sum(falls[-3:]) < enough):
                break
            direction *= np.float32(size / previous)
            direction += eased
            image = self.filter(direction, precision)
            image *= self.gaps
            step = size / float(np.vdot(direction, image))
            field += np.float32(step) * direction
            residual -= np.float32(step) * image
            previous = size
            falls.append(step * size)
        return field

    def gather(self, coefficients: Array) -> Array:
        """Sum a quantity given per basis product onto the knots."""
        return multiply_axes(coefficients, self.tents).astype(np.float64)

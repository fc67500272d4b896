"""The coupled nuclear norms. A norm is a list of balls, with a rule for an atom's size."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dcnn.core.errors import InputError
from dcnn.core.records import Array, record


@record
class Norm:
    """An atom belongs to one ball. Its size is a norm of its weights divided by that ball's radii.

    If `is_bounded`, the sizes in each ball sum to at most 1. If not, their sum is added to the
    loss, which traces the same solutions but lets a path step by the strength of the atoms.
    """

    radii: Array  # (balls, variables); 0 for a variable outside the ball
    is_max: bool  # the size is the largest entry (the paper's norms), not the Euclidean length
    is_bounded: bool

    @classmethod
    def named(cls, name: str, radii: Array, is_bounded: bool) -> Norm:
        """The shared ball, then a private ball for each latent variable."""
        variables = range(len(radii))
        latent = {"ccp-2": variables[:1], "ccp-3": variables[1:], "ccp-4": variables}.get(name, ())
        balls = [np.ones(len(radii)), *np.eye(len(radii))[list(latent)]]
        return cls(np.array(balls) * radii, name != "auto", is_bounded)

    @classmethod
    def given(cls, name: str, radius: float | Mapping[str, float], names: tuple[str, ...]) -> Norm:
        """The user's radii: one for all, or by `NAME`, and by `NAME:private` for a private ball."""
        if not isinstance(radius, Mapping):
            radius = dict.fromkeys(names, radius)
        if missing := [variable for variable in names if variable not in radius]:
            raise InputError(f"No radius for {missing[0]!r}. Add --radius {missing[0]}=NUMBER.")
        norm = cls.named(name, np.array([float(radius[variable]) for variable in names]), True)
        known = set(names)
        for ball in norm.radii[1:]:
            known.add(key := f"{names[ball.argmax()]}:private")
            ball[ball.argmax()] = radius.get(key, ball.max())
        if unknown := sorted(set(radius) - known):
            raise InputError(
                f"--radius names {unknown[0]!r}, but the norm {name} has radii for: "
                f"{', '.join(sorted(known))}."
            )
        return norm

    def grown(self, factors: Array | float) -> Norm:
        return replace(self, radii=self.radii * factors)

    def sizes(self, relative: Array) -> Array:
        """Per atom, from (variables, atoms) weights that are already divided by the radii."""
        return np.linalg.norm(relative, np.inf if self.is_max else 2, axis=0)

    def extremes(self, slopes: Array, balls: Array) -> Array:
        """Per atom, the weights of size 1 that gain most from (variables, atoms) `slopes`."""
        radii = self.radii[balls].T
        if self.is_max:
            return radii * np.where(slopes < 0, -1, 1)
        return radii**2 * slopes / (np.linalg.norm(radii * slopes, axis=0) + 1e-300)

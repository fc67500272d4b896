"""How far each atom stands above the noise, which tells whether data are exactly low-rank."""

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.records import Array

_STRONG, _ABSENT = 20, 2  # an atom's energy in a variable, over what noise would give it
_GAP = 30


def strongest(fit: Fit, cells: Array) -> Array:
    """The atoms, by their energy in all observed cells."""
    return np.argsort(-cells @ fit.energies(), kind="stable")


def strength_per_energy(fit: Fit, precisions: Array, cells: Array) -> Array:
    """Per variable, given its noise precision and its observed cells."""
    return precisions * cells / [sum(variable.shape) for variable in fit.problem.variables]


def strengths(fit: Fit, precisions: Array, cells: Array) -> Array:
    """(variables, atoms)."""
    return fit.energies() * strength_per_energy(fit, precisions, cells)[:, None]


def are_clean(strengths: Array) -> Array:
    """Which variables look exactly low-rank: every atom that they use stands far above the noise.

    Real fields have atoms of every strength down to the noise, and gain from a mixture of fits.
    """
    is_strong, is_used = strengths.max(axis=0, initial=0) > _STRONG, strengths > _ABSENT
    return is_used.any(axis=1) & (is_strong | ~is_used).all(axis=1)


def are_absent(strengths: Array) -> Array:
    """Which atoms no variable uses. Beside clean data, they are surely fitted to noise."""
    return strengths.max(axis=0) <= _ABSENT


def are_mostly_strong(strengths: Array) -> bool:
    return bool(2 * np.sum(strengths.max(axis=0) > _STRONG) > strengths.shape[1])


def above_a_gap(strengths: Array) -> Array | None:
    """The strong atoms, if there are weak ones too and nothing in between."""
    own = strengths.max(axis=0)
    is_strong = own > _STRONG
    if (
        is_strong.all()
        or not is_strong.any()
        or own[is_strong].min() < _GAP * own[~is_strong].max()
    ):
        return None
    return np.flatnonzero(is_strong)


def clean_variables(fit: Fit, cells: Array) -> set[str]:
    if fit.posterior is None:
        return set()
    is_clean = are_clean(strengths(fit, fit.posterior.noise_levels, cells))
    return {name for name, clean in zip(fit.problem.names, is_clean) if clean}

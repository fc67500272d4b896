"""Fits that seem exactly low-rank will stand alone, so their atoms get a second look."""

from functools import partial

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.run.fitting import Fitter
from dcnn.solve.bayes import posterior_of
from dcnn.solve.merging import merged_into, without_repeats
from dcnn.solve.noise_floor import with_missed_atoms
from dcnn.solve.strength import (
    above_a_gap,
    are_absent,
    are_clean,
    are_mostly_strong,
    clean_variables,
    strengths,
)

_SECOND_LOOKS = 4
_FEWER, _MORE = 1.01, 0.99  # the share of the validation error that such atoms may leave


def without_noise(fitter: Fitter, convex: Fit) -> Fit | None:
    """The strong atoms of a convex fit, each once, if its others are clearly fitted to noise."""
    cells, precisions = fitter.data.observed, 1 / (fitter.errors(convex) + 1e-6)
    own = strengths(convex, precisions, cells)
    if not (are_clean(own)[cells.argmax()] and are_absent(own).any()):
        return None
    strong = convex.keep(np.flatnonzero(~are_absent(own)))
    return without_repeats(strong, precisions, cells) or strong


def checked(fitter: Fitter, key: str, fit: Fit) -> tuple[str, Fit]:
    """The refit may have atoms of noise, or hold one component twice. And false atoms may have
    filled the path's room before the true ones were all found, so the last word is the oracle's."""
    job, data, cells = fitter.job, fitter.data, fitter.data.observed

    def is_within(share: float, refit: Fit) -> bool:
        ratios = (fitter.errors(refit) + 1e-12) / (fitter.errors(fit) + 1e-12)
        return bool(np.average(np.log(ratios), weights=cells) <= np.log(share))

    for label, thin_out in [("strong", _above_a_gap), ("merged", _merged)]:
        if start := thin_out(fit, cells):
            other, refit = fitter.bayes(start, f"all/{label}")
            if is_within(_FEWER, refit):
                key, fit = other, refit
    if not clean_variables(fit, cells):
        return key, fit
    for attempt in range(_SECOND_LOOKS):
        look = partial(with_missed_atoms, data, fit, generator(job.options.seed, "missed", attempt))
        if (start := job.driver.once(f"{fitter.name}/missed/{attempt}", look)) is None:
            break
        other, refit = fitter.bayes(start, f"all/{attempt}")
        if not is_within(_MORE, refit):
            break
        key, fit = other, refit
    return key, fit


def _above_a_gap(fit: Fit, cells: Array) -> Fit | None:
    strong = above_a_gap(strengths(fit, posterior_of(fit).noise_levels, cells))
    return None if strong is None else merged_into(fit, fit.keep(strong), cells)


def _merged(fit: Fit, cells: Array) -> Fit | None:
    """Without repeated atoms, if that leaves it clean."""
    precisions = posterior_of(fit).noise_levels
    if not are_mostly_strong(strengths(fit, precisions, cells)):
        return None
    merged = without_repeats(fit, precisions, cells)
    return merged if merged and are_clean(strengths(merged, precisions, cells)).any() else None

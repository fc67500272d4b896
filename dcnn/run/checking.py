"""Fits that seem exactly low-rank will stand alone, so their atoms get a second look."""

from functools import partial

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.fit import Fit
from dcnn.run.fitting import Fitter
from dcnn.solve.merging import merged_into, without_twins
from dcnn.solve.noise_floor import with_missed_atoms
from dcnn.solve.strength import above_a_gap, are_absent, are_clean, clean_variables, strengths

_SECOND_LOOKS = 4
_FEWER, _MORE = 1.01, 0.99  # the share of the validation error that such atoms may leave


def without_noise(fitter: Fitter, convex: Fit) -> Fit | None:
    """The strong atoms of a convex fit, each once, if its others are clearly fitted to noise."""
    cells = fitter.data.observed
    own = strengths(convex, 1 / (fitter.errors(convex) + 1e-6), cells)
    if not (are_clean(own)[cells.argmax()] and are_absent(own).any()):
        return None
    strong = convex.keep(np.flatnonzero(~are_absent(own)))
    return without_twins(strong, cells) or strong


def checked(fitter: Fitter, key: str, fit: Fit) -> tuple[str, Fit]:
    """The refit may have atoms of noise, or hold one component twice. And false atoms may have
    filled the path's room before the true ones were all found, so the last word is the oracle's."""
    job, data, cells = fitter.job, fitter.data, fitter.data.observed

    def is_within(share: float, refit: Fit) -> bool:
        ratios = (fitter.errors(refit) + 1e-12) / (fitter.errors(fit) + 1e-12)
        return bool(np.average(np.log(ratios), weights=cells) <= np.log(share))

    if (strong := above_a_gap(fit, cells)) is not None:
        other, refit = fitter.bayes(merged_into(fit, strong, cells), "all/strong")
        if is_within(_FEWER, refit):
            key, fit = other, refit
    if not clean_variables(fit, cells):
        return key, fit
    if start := without_twins(fit, cells):
        other, refit = fitter.bayes(start, "all/merged")
        if is_within(_FEWER, refit):
            key, fit = other, refit
    for attempt in range(_SECOND_LOOKS):
        look = partial(with_missed_atoms, data, fit, generator(job.options.seed, "missed", attempt))
        if (start := job.driver.once(f"{fitter.name}/missed/{attempt}", look)) is None:
            break
        other, refit = fitter.bayes(start, f"all/{attempt}")
        if not is_within(_MORE, refit):
            break
        key, fit = other, refit
    return key, fit

"""Look again at a refit that seems exactly low-rank, and so will stand alone."""

from functools import partial

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.fit import Fit
from dcnn.run.fitting import Fitter
from dcnn.solve.noise_floor import with_missed_atoms
from dcnn.solve.strength import clean_variables
from dcnn.solve.merging import without_twins

_SECOND_LOOKS = 4
_MERGED, _EXTENDED = 1.01, 0.99  # the most validation error that each may keep


def checked(fitter: Fitter, key: str, fit: Fit) -> tuple[str, Fit]:
    """The refit may hold one component twice. And false atoms may have filled the path's room
    before the true ones were all found, so the last word is the oracle's."""
    job, data = fitter.job, fitter.data
    if not clean_variables(fit, data.observed):
        return key, fit

    def is_within(share: float, refit: Fit) -> bool:
        ratios = (fitter.errors(refit) + 1e-12) / (fitter.errors(fit) + 1e-12)
        return bool(np.average(np.log(ratios), weights=data.observed) <= np.log(share))

    if start := without_twins(fit, data.observed):
        other, refit = fitter.bayes(start, "all/merged")
        if is_within(_MERGED, refit):
            key, fit = other, refit
    for attempt in range(_SECOND_LOOKS):
        look = partial(with_missed_atoms, data, fit, generator(job.options.seed, "missed", attempt))
        if (start := job.driver.once(f"{fitter.name}/missed/{attempt}", look)) is None:
            break
        other, refit = fitter.bayes(start, f"all/{attempt}")
        if not is_within(_EXTENDED, refit):
            break
        key, fit = other, refit
    return key, fit

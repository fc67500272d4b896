"""Gather opinions on each variable under one scaling: fits, then local corrections."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.fit import Fit
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling
from dcnn.core.stop import Stop
from dcnn.kernels.filler import Base, Correction, Lines
from dcnn.kernels.gaps import FAR
from dcnn.passes.staged import Staged
from dcnn.passes.study import StudyWindows
from dcnn.passes.training import TrainingSet
from dcnn.run.checking import checked, without_noise
from dcnn.run.fitting import Fitter
from dcnn.run.job import Job
from dcnn.run.preparing import Prepared
from dcnn.solve.blend import Opinion, Panel
from dcnn.solve.frank_wolfe import ConvexState
from dcnn.solve.local import Local
from dcnn.solve.strength import clean_variables

GLANCE, PLAIN, WARPED = "glance", "plain", "warped"  # the views
_ATOMS_AT_A_GLANCE = 32
# Among few cells, one large residual outweighs an atom that is spread over all of them.
_CAP = 1.5
_NOTHING = Base({}, np.ones(0))
_SPIKY = 1000  # kurtosis
_FURTHER_FITS = 3
_CLEARLY, _NEXT_TO_NOTHING = 0.9, 0.98  # shares of the squared error that are left


@dataclass(frozen=True)
class View:
    """The fit of all variables together, under one scaling of each."""

    name: str
    scalings: dict[str, Scaling]
    cells: Array  # per variable, how many it was fitted to
    convex: ConvexState
    main: tuple[str, Fit]  # with the name that it goes by
    clean: set[str]  # the variables for which nothing else is worth trying
    is_whole: bool  # or of an excerpt


def training_set(
    job: Job, items: list[Prepared], scalings: dict[str, Scaling], is_final: bool
) -> TrainingSet:
    def view(item: Prepared) -> tuple[Staged, Scaling, Cells | None]:
        scaling = scalings[item.variable.name]
        return (
            (item.staged, scaling, None) if is_final else (item.sample, scaling, item.holdout.cells)
        )

    total = sum((item.whole or item.staged).observed for item in items)
    return TrainingSet.load(job.engine, [view(item) for item in items], job.driver, total)


def study_view(
    job: Job,
    name: str,
    items: list[Prepared],
    scalings: dict[str, Scaling],
    progress: tuple[float, float],
    earlier: View | None = None,
) -> tuple[View, Fitter]:
    panels = {
        item.variable.name: Panel(item.variable.name, scalings[item.variable.name], item.holdout)
        for item in items
    }
    middle = sum(progress) / 2
    job.driver.enter("convex fit", progress[0], middle)
    fitter = Fitter(job, name, training_set(job, items, scalings, is_final=False), panels)
    if name == GLANCE:
        fitter = replace(fitter, most_atoms=_ATOMS_AT_A_GLANCE, cap=_CAP)
    # A mild warp changes the atoms too little to pay for a second path through large data.
    has_angles = any(item.variable.turn is not None for item in items)
    convex = earlier.convex if earlier and fitter.is_large and not has_angles else fitter.convex()
    if name == PLAIN and job.may_glance:
        convex = _or_capped(fitter, convex)
    main = (f"{name}/convex", convex.fit)
    start = without_noise(fitter, convex.fit) if name == GLANCE else None
    is_cut_short = convex.stop == Stop.ATOM_LIMIT and job.options.rank is None and start is None
    if job.options.runs("bayes") and not (is_cut_short and name == GLANCE):
        job.driver.enter("Bayesian refit", middle, progress[1])
        main = checked(fitter, *fitter.bayes(start or fitter.with_main_effects(convex.fit)))
    is_cut_short &= main[1].atoms >= convex.fit.atoms
    clean = set() if is_cut_short else clean_variables(main[1], fitter.data.observed)
    if clean and convex.stop == Stop.ATOM_LIMIT and job.options.rank is None:
        convex = replace(convex, stop=Stop.VALIDATION)  # only atoms of noise filled the room
    for item in items:
        if item.variable.name in clean and _Advisor(job, item, fitter).is_correlated(dict([main])):
            clean.remove(item.variable.name)
    is_whole = all(item.whole is None for item in items)
    return View(name, scalings, fitter.data.observed, convex, main, clean, is_whole), fitter


def _or_capped(fitter: Fitter, convex: ConvexState) -> ConvexState:
    """If a path has learnt nothing of the largest variable, a capped oracle may do better."""
    panel = fitter.panels[fitter.data.problem.names[fitter.data.observed.argmax()]]
    error = panel.error(convex.fit)
    if error <= _NEXT_TO_NOTHING * panel.error(convex.fit.keep(np.arange(0))):
        return convex
    capped = replace(fitter, name=f"{fitter.name}/capped", cap=_CAP).convex()
    return capped if panel.error(capped.fit) < _CLEARLY * error else convex


def gather_opinions(
    view: View, fitter: Fitter, asked: list[Prepared], progress: tuple[float, float]
) -> dict[str, Opinion]:
    marks, opinions = np.linspace(progress[0], progress[1], len(asked) + 1), {}
    for item, start, end in zip(asked, marks, marks[1:]):
        name, advisor = item.variable.name, _Advisor(fitter.job, item, fitter, start, end)
        opinions[name] = advisor.opinion(view)
    return opinions


@dataclass(frozen=True)
class _Advisor:
    """Puts the candidates for one variable before its validation cells."""

    job: Job
    item: Prepared
    fitter: Fitter
    start: float = 0  # on the progress bar
    end: float = 0

    @property
    def panel(self) -> Panel:
        return self.fitter.panels[self.item.variable.name]

    @property
    def may_correct(self) -> bool:
        return self.job.options.runs("local") and not self.item.staged.is_listed

    def opinion(self, view: View) -> Opinion:
        item, panel, options = self.item, self.panel, self.job.options
        main, is_clean = dict([view.main]), panel.name in view.clean
        has_gaps = item.existing > item.staged.observed and not item.variable.is_predictor
        if is_clean or not (options.runs("bayes") and has_gaps and len(panel.tuning_cells) >= 3):
            return panel.opinion(main, {})

        middle = (self.start + self.end) / 2
        self.job.driver.enter(f"other fits of {panel.name}", self.start, middle)
        convex = {f"{view.name}/convex": view.convex.fit}
        has_convex = view.name != WARPED and view.convex.fit.atoms <= (options.rank or np.inf)
        has_convex &= view.is_whole  # only a posterior can take on new rows
        if has_convex and self._is_spiky():
            bar = _CLEARLY * panel.error(view.convex.fit)
            corrected = self._corrections([_NOTHING], middle).items()
            return panel.opinion(convex, {c: own for c, own in corrected if panel.error(own) < bar})
        fitter, full = self._alone(main)
        smaller = fitter.smaller(next(iter(full.values())))
        fits = main | full | smaller
        if self._has_empty_fibres() and not fitter.is_large:
            for attempt in range(1, 1 + _FURTHER_FITS):
                fits |= fitter.afresh(attempt)
        if has_convex and panel.error(view.convex.fit) < min(map(panel.error, fits.values())):
            fits |= convex
        small = [Base({key: fit}, np.ones(1)) for key, fit in smaller.items() if fit.atoms]
        mixed = [] if small and fitter.is_large else [panel.base(fits)]
        bases = [_NOTHING, *small[-2:], *(b for b in mixed if b.lead.atoms)]
        return panel.opinion(fits, self._corrections(bases, middle))

    def _has_empty_fibres(self) -> bool:
        """There the atoms carry the fill, and the mean of several fits is steadier than one."""
        depths = self.item.holdout.depths
        return depths is not None and np.mean(depths == FAR) > 0.4

    def _is_spiky(self) -> bool:
        """Whether a few cells hold most of the variance. The refit would take them for noise or
        extrapolate wildly, and validation has too few of them to tell."""
        glance = self.item.survey.glance
        squares = self.panel.scaling.at(glance.index).forward(glance.values).astype(float) ** 2
        return bool(np.mean(squares**2) > _SPIKY * np.mean(squares) ** 2)

    def _alone(self, main: dict[str, Fit]) -> tuple[Fitter, dict[str, Fit]]:
        """The variable by itself: coupling can hurt, most of all a small variable."""
        (together,) = main.values()
        if len(together.problem.variables) == 1:
            return self.fitter, main
        fitter = self.fitter.alone(self.panel.name)
        start = together.restrict(fitter.data.problem) if fitter.is_large else fitter.convex().fit
        return fitter, dict([fitter.bayes(start)])

    def _local(self, base: Base, only_first: bool = False) -> Local:
        tiles = self.item.holdout.boxes[: 1 if only_first else None]
        study = StudyWindows(self.job.engine, self.item.staged, tiles)
        windows = study.scaled(self.panel.scaling, self.item.holdout.cells)
        return Local(study, windows, base, self.job.options.seed)

    def is_correlated(self, fits: dict[str, Fit]) -> bool:
        if not self.may_correct:
            return False
        return self._local(Base(fits, np.ones(1)), only_first=True).has_correlated_neighbours()

    def _corrections(self, bases: list[Base], start: float) -> dict[Correction | Lines, Array]:
        """Kriging on each base, and straight lines, with what each says of the validation cells."""
        if not self.may_correct:
            return {}
        driver, holdout = self.job.driver, self.item.holdout
        driver.enter(f"local correction of {self.panel.name}", start, self.end)
        name, local = f"{self.fitter.name}/local/{self.panel.name}", self._local(_NOTHING)
        candidates: list[Correction | Lines] = []
        for number, base in enumerate(bases):
            own = replace(local, base=base)
            learnt = driver.loop(f"{name}/{number}", own.start, own.step)
            candidates.append(Correction(base, learnt.spectrum))
        if (positions := self.item.variable.positions[holdout.gap_axis]) is not None:
            candidates.append(Lines(_NOTHING, holdout.gap_axis, positions))
        return {
            own: driver.once(f"{name}/{k}/validation", partial(local.predict, own, holdout.cells))
            for k, own in enumerate(candidates)
        }

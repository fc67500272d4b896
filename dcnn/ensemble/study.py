"""The part of the data on which all choices are made, with its hidden cells."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.fit import Fit
from dcnn.core.moving import Move
from dcnn.core.problem import Problem, Variable
from dcnn.core.scaling import Scaling
from dcnn.data import transforms
from dcnn.data.bundles import among
from dcnn.data.excerpts import Excerpt
from dcnn.data.holdout import Holdout, hold_out
from dcnn.data.preparing import Prepared
from dcnn.data.shards import cut_for
from dcnn.data.slices import Slices
from dcnn.data.subsets import rung_sizes
from dcnn.data.training import Cut, TrainingSet
from dcnn.data.units import tamed
from dcnn.data.windows import Window, some_gaps
from dcnn.engine.job import Job
from dcnn.lowrank.fitting import Fitter
from dcnn.lowrank.posterior import posterior_of
from dcnn.lowrank.validation import Validation

BRANCHES = ("first", "second")  # the scalings of a variable, by name
SHARDED = 2**17  # rows, from which the workers solve them
_ALIKE = 0.1  # the correlation of neighbouring rows, above which they are solved together


@dataclass(frozen=True)
class Subject:
    """One variable under study."""

    whole: Prepared
    part: Prepared  # the same, or an excerpt of it
    whole_scalings: dict[str, Scaling]  # by branch
    scalings: dict[str, Scaling]  # on the rows of the part
    holdout: Holdout
    seen: list[Window]  # with the hidden cells
    gaps: Cells  # some real ones

    @property
    def variable(self) -> Variable:
        return self.part.variable

    @property
    def scaling(self) -> Scaling:
        return self.scalings[BRANCHES[0]]

    @cached_property
    def windows(self) -> list[Window]:
        return [window.without(self.holdout.hidden) for window in self.seen]

    @cached_property
    def is_sparse(self) -> bool:
        """Whether most cells have one value, as counts of rare events do."""
        values = self.part.survey.sample.values
        return bool(np.mean(values == np.median(values)) > 0.5)

    @cached_property
    def worth(self) -> float:
        """Of a cell as a test. Among zeros, a few large values hold most of the squared error."""
        if not self.is_sparse:
            return 1.0
        sample = self.scaling.scaled(self.part.survey.sample)
        squares = tamed(Slices.along(sample, []), sample.values.astype(np.float64)) ** 2
        return min(3 * squares.mean() ** 2 / np.mean(squares**2), 1) if squares.any() else 1.0

    @property
    def tested_share(self) -> float:
        """Of all cells, about how many the candidates were fitted to."""
        cells = self.part.cells.observed - len(self.holdout.hidden)
        return min(cells, rung_sizes(self.variable)[1]) / self.whole.cells.observed

    def scaled(self, branch: str, cells: Cells) -> Cells:
        return of_branch(self.scalings, branch).scaled(cells)

    def sample(self) -> Cells:
        cells = self.part.lesson().sorted()
        return cells.select(~among(cells, self.holdout.hidden))


@dataclass(frozen=True)
class Study:
    job: Job
    subjects: list[Subject]
    excerpt: Excerpt | None

    @classmethod
    def of(cls, job: Job, items: list[Prepared]) -> Study:
        options = job.options
        # Only a posterior can take on the rows that an excerpt leaves out.
        excerpt = Excerpt.of(items) if options.runs("bayes") and options.radius is None else None
        parts = excerpt.prepared(job) if excerpt else items
        windows = [part.windows() for part in parts]
        holdouts = job.driver.once("holdout", partial(hold_out, job, parts, windows))
        problem, subjects = Problem(tuple(item.variable for item in items)), []
        narrowing = Move(excerpt.rows if excerpt else {})
        for item, part, holdout, seen in zip(items, parts, holdouts, windows):
            own = dict(
                zip(BRANCHES, transforms.scalings(problem, item.variable, item.survey, options))
            )
            narrow = {
                branch: narrowing.tables(scaling, item.variable) for branch, scaling in own.items()
            }
            gaps = some_gaps(part.variable, seen, job.random("gaps", job.number(item.variable)))
            subjects.append(Subject(item, part, own, narrow, holdout, seen, gaps))
        return cls(job, subjects, excerpt)

    @property
    def observed(self) -> int:
        return sum(subject.whole.cells.observed for subject in self.subjects)

    def placed(self, item: Prepared, cells: Cells) -> Cells:
        """Cells of the study, among all rows of a variable."""
        return self.excerpt.placed(cells, item.variable) if self.excerpt else cells

    def fitter(self, branch: str, height: int) -> Fitter:
        """For a rung below the last."""
        views = [
            (s.part.rung(height), of_branch(s.scalings, branch), s.holdout.hidden)
            for s in self.subjects
        ]
        cells = {
            s.variable.name: s.scaled(branch, s.holdout.cells.select(~s.holdout.is_audit))
            for s in self.subjects
        }
        return Fitter(
            self.job,
            TrainingSet.load(self.job.engine, views, self.job.driver, self.observed),
            Validation(cells),
        )

    def cut(self, fit: Fit) -> Cut | None:
        """Into shards, for the last rung. `fit` is of all variables, on the excerpt."""
        if self.excerpt is None:
            return None
        dim, *others = self.excerpt.rows
        is_long = others or self.job.problem.lengths[dim] >= SHARDED
        if not is_long or posterior_of(fit).priors[dim].correlation.max(initial=0) > _ALIKE:
            return None
        return cut_for([subject.whole.cells for subject in self.subjects], dim)

    def last_fitter(self, branch: str, cut: Cut | None) -> Fitter:
        views = [(s.whole.cells, of_branch(s.whole_scalings, branch), None) for s in self.subjects]
        data = TrainingSet.load(self.job.engine, views, self.job.driver, self.observed, cut)
        return Fitter(self.job, data, None)


def of_branch(scalings: dict[str, Scaling], branch: str) -> Scaling:
    """A variable with one scaling keeps that in the fits of other variables' second."""
    return scalings.get(branch, scalings[BRANCHES[0]])

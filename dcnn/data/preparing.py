"""Stage each variable and survey it."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.errors import InputError
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.data import traits
from dcnn.data.lists import Shelved
from dcnn.data.slices import Slices
from dcnn.data.sources import Given, Listed, Source
from dcnn.data.staging import stage
from dcnn.data.subsets import MOST_LESSON, Subset, rung_sizes
from dcnn.data.survey import Reader, Survey
from dcnn.data.windows import Window, choose_tiles, read_windows
from dcnn.engine.job import Job


@dataclass(frozen=True)
class Prepared:
    cells: Subset  # all of them
    survey: Survey
    reader: Reader

    @property
    def variable(self) -> Variable:
        return self.cells.variable

    @property
    def existing(self) -> Array:
        """Table over the quantities: the cells that are observed, or are gaps to be filled."""
        variable, shape = self.variable, self.survey.observed.shape
        if isinstance(self.cells.source, Listed):
            return Slices(self.cells.source.cells, shape).counts.astype(int)
        if isinstance(self.cells.source, Shelved):
            return self.survey.observed + self.cells.source.blanks
        domain = (
            np.ones(shape, bool)
            if variable.domain is None
            else variable.domain | np.zeros(shape, bool)
        )
        others = tuple(axis for axis, n in enumerate(shape) if n == 1)
        return domain.sum(others, keepdims=True) * (variable.size // domain.size)

    @property
    def has_gaps(self) -> bool:
        return bool(np.any((self.existing > self.survey.observed) & self.variable.rules.is_asked))

    def windows(self, most: int | None = None) -> list[Window]:
        if self.cells.source.is_listed:
            return []
        job = self.reader.job
        random = job.random("tiles", job.number(self.variable))
        tiles = islice(choose_tiles(self.cells, self.survey.sample, random), most)
        return read_windows(job.engine, self.cells, list(tiles))

    def rung(self, height: int) -> Subset:
        """The cells of a rung of the ladder, or all where that would save little."""
        size = rung_sizes(self.variable)[height]
        if not self.cells.is_spared_by(size):
            return self.cells
        return Subset.listing(self.variable, self._sample(size) if height else self.survey.sample)

    def lesson(self) -> Cells:
        """What the predictors that take a list of cells learn from."""
        return self._sample(min(rung_sizes(self.variable)[1], MOST_LESSON))

    def _sample(self, size: int) -> Cells:
        if len(self.survey.sample) == self.cells.observed:
            return self.survey.sample
        quotas = np.ceil(size / self.cells.observed * self.cells.counts).astype(int)
        draw = partial(self.reader.sample, quotas)
        return self.reader.job.driver.once(f"sample/{self.reader.name}/{size}", draw)


def prepare(job: Job, sources: dict[str, Given]) -> list[Prepared]:
    """Those variables that have an observed value."""
    items = []
    for number, variable in enumerate(job.problem.variables):
        item = surveyed(job, variable, stage(job, variable, sources[variable.name]), str(number))
        counts = item.survey.observed.reshape(len(variable.members), -1).sum(axis=1)
        for name in np.array(variable.members)[counts == 0]:
            job.note(f"{name} has no observed value, so it passes through unchanged.")
        if counts.any():
            items.append(_with_traits(job, item))
    if not items:
        raise InputError("No variable has an observed value, so there is nothing to learn from.")
    return items


def surveyed(job: Job, variable: Variable, source: Source, name: str) -> Prepared:
    reader = Reader(job, variable, source, name)
    survey = reader.survey(rung_sizes(variable)[0])
    return Prepared(Subset(variable, source, survey.counts), survey, reader)


def _with_traits(job: Job, item: Prepared) -> Prepared:
    if (variable := traits.with_domain(item.variable, item.survey)) is None:
        variable = item.variable
        job.note(
            f"{', '.join(variable.members)}: too few time steps to tell land from cloud, so every "
            "gap is filled. --domain marks the cells that exist."
        )
    if len(variable.members) > 1:
        is_asked = variable.rules.is_asked & (item.survey.observed > 0)
        variable = replace(variable, rules=replace(variable.rules, is_asked=is_asked))
    for window in item.windows(1):
        variable = traits.with_true_order(variable, window)
        if job.options.radius is None:
            variable = traits.with_wrapping(variable, window, item.survey)
    return replace(item, cells=replace(item.cells, variable=variable))

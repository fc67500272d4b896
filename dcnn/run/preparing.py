"""Stage each variable, survey it, and set its validation cells aside."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod, sqrt
from typing import cast

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.draws import generator
from dcnn.core.problem import Variable
from dcnn.engine.graphs import Source
from dcnn.engine.pieces import PieceStore
from dcnn.passes.layout import dense_blocks
from dcnn.passes.staged import Staged, block_grid, copy_slabs, draw_sample, slab_grid
from dcnn.passes.study import StudyWindows, choose_tiles
from dcnn.passes.survey import (
    SMALLEST_GLANCE,
    Survey,
    draw_cells,
    draw_levelled,
    survey_blocks,
    within,
)
from dcnn.run.batches import in_batches
from dcnn.run.job import Job
from dcnn.solve.holdout import Holdout, scattered_holdout, shaped_holdout

SMALLEST_SAMPLE, _MOST_FOR_ROWS = 10**6, 8 * 10**6  # cells
SAMPLE_PER_ROW, _FEWEST_PER_ROW = 300, 30
# The oracle sees a tensor's atoms only among dozens of cells for each root of its size.
_SAMPLE_PER_ROOT = 100
_FEWEST_SCENES = 5


@dataclass(frozen=True)
class Prepared:
    staged: Staged
    sample: Staged  # what the choices are made on: `staged` itself, or some of its cells
    survey: Survey
    holdout: Holdout
    whole: Staged | None = None  # if `staged` is only an excerpt of it

    @property
    def variable(self) -> Variable:
        return self.staged.variable

    @property
    def existing(self) -> int:
        """The cells that are observed or asked for."""
        if self.staged.is_listed:
            return len(self.staged.source)
        domain, size = self.variable.domain, self.variable.size
        return size if domain is None else int(domain.sum()) * (size // domain.size)


def prepare(job: Job, variable: Variable, source: Source) -> Prepared | None:
    """None if the variable has no observed value."""
    return surveyed(job, variable, _stage(job, variable, source), variable.name)


def surveyed(job: Job, variable: Variable, source: Source, name: str) -> Prepared | None:
    """`name` keeps its states apart from those of other sources."""
    seed, engine, grid = job.options.seed, job.engine, block_grid(variable, source)

    def look(boxes: list, so_far: Survey | None) -> Survey:
        job.count_read(variable, len(boxes) / len(grid))
        return survey_blocks(engine, variable, source, boxes, len(grid), so_far, seed)

    survey = in_batches(job.driver, f"survey/{name}", grid.boxes(), engine.threads, look)
    if not survey.observed:
        return None
    staged = Staged(_with_inferred_domain(job, variable, survey), source, survey.counts)
    holdout = job.driver.once(f"holdout/{name}", partial(_hold_out, job, staged, survey))
    return Prepared(staged, staged, survey, holdout)


def _stage(job: Job, variable: Variable, source: Source) -> Source:
    if isinstance(source, Cells):
        return source.sorted()
    if not job.is_staged(source):
        return np.asarray(source if isinstance(source, np.ndarray) else source.compute())
    slabs = dense_blocks(variable) if isinstance(source, np.ndarray) else slab_grid(source)
    workspace = job.workspace
    assert workspace is not None
    folder = workspace.folder("staged", str(job.problem.names.index(variable.name)))
    store = PieceStore(workspace.fs, folder, slabs.cut_by(dense_blocks(variable)), source.dtype)

    def copy(boxes: list, _: None) -> None:
        job.count_read(variable, len(boxes) / len(slabs))
        copy_slabs(job.engine, source, store, boxes)

    in_batches(job.driver, f"stage/{variable.name}", slabs.boxes(), job.engine.threads, copy)
    return store


def _with_inferred_domain(job: Job, variable: Variable, survey: Survey) -> Variable:
    """On a map, what is never observed does not exist, unless chance could have hidden it."""
    if survey.seen is None or survey.seen.all():
        return variable
    scenes = prod(n for axis, n in enumerate(variable.shape) if axis not in variable.map_axes)
    cover = 1 - survey.observed / (scenes * survey.seen.sum())
    if scenes >= _FEWEST_SCENES and cover**scenes < 0.01:
        return replace(variable, domain=survey.seen)
    job.note(
        f"{variable.name}: too few time steps to tell land from cloud, so every gap is filled. "
        "--domain marks the cells that exist."
    )
    return variable


def _hold_out(job: Job, staged: Staged, survey: Survey) -> Holdout:
    random = generator(job.options.seed, "holdout", staged.variable.name)
    if staged.is_listed:
        return scattered_holdout(survey.glance, random)
    tiles = choose_tiles(staged, survey.glance, random)
    return shaped_holdout(StudyWindows(job.engine, staged, tiles), random)


def at_a_glance(job: Job, item: Prepared) -> Prepared:
    """With few cells as its sample, if they are far fewer than all and still enough."""
    staged, glance = item.staged, item.survey.glance
    size = min(len(glance), staged.observed // 3)
    if size < min(len(glance), SMALLEST_GLANCE) or size < _FEWEST_PER_ROW * sum(glance.shape):
        return item
    random = generator(job.options.seed, "thinning", item.variable.name)
    if staged.is_listed:
        known = cast(Cells, within(staged.source, item.variable.domain))
        cells = draw_levelled(known, size, random)
    else:
        cells = draw_cells(glance, size, random).sorted()
    return replace(item, sample=Staged.listing(item.variable, cells))


def sample_size(variable: Variable) -> int:
    for_rows = np.clip(SAMPLE_PER_ROW * sum(variable.shape), SMALLEST_SAMPLE, _MOST_FOR_ROWS)
    return int(max(for_rows, _SAMPLE_PER_ROOT * sqrt(variable.size)))


def sampled(job: Job, item: Prepared) -> Prepared:
    """With a sample that is large enough for real data, if that is far fewer cells than all."""
    staged, variable = item.staged, item.variable
    size = sample_size(variable)
    if size < 2 * _FEWEST_PER_ROW * sum(variable.shape) or staged.observed < 4 * size:
        return item

    def draw() -> Cells:
        job.count_read(variable, 1)
        return draw_sample(job.engine, staged, size, job.options.seed)

    cells = job.driver.once(f"sample/{variable.name}", draw)
    return replace(item, sample=Staged.listing(variable, cells))

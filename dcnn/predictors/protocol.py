"""What every predictor can do, and what it may learn from. All values are in the solvers' units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dcnn.core.cells import Cells, Where, look_up
from dcnn.core.fit import Fit
from dcnn.core.grid import Box, extent
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array
from dcnn.data.training import DENSE_FROM
from dcnn.data.windows import Window
from dcnn.kernels import compiled
from dcnn.kernels.blocks import places_of
from dcnn.lowrank.fitting import Fitter


class Belief(NamedTuple):
    mean: Array
    deviation: Array  # noise included


@dataclass(frozen=True)
class Scene:
    """Some cells to predict, and the box around them if its values are at hand."""

    variable: Variable
    cells: Array  # flat places in the box or, without one, an (order, cells) index
    box: Box | None = None
    values: Array | None = None  # with NaN in the gaps

    def __len__(self) -> int:
        return self.cells.shape[-1]

    @cached_property
    def index(self) -> Array:
        if self.box is None:
            return self.cells
        corner = np.array([[side.start] for side in self.box], np.int32)
        return compiled.unravel(self.cells, np.array(extent(self.box))) + corner

    @property
    def window(self) -> tuple[Box, Array]:
        assert self.box is not None and self.values is not None
        return self.box, self.values

    def pick(self, array: Array) -> Array:
        """The cells of an array that broadcasts to the box."""
        assert self.box is not None
        if array.shape == extent(self.box):
            return array.reshape(-1).take(self.cells)
        places = zip(self.index, self.box, array.shape)
        found = array[tuple(rows - side.start if n > 1 else 0 for rows, side, n in places)]
        return np.broadcast_to(found, len(self))

    def look_up(self, table: Array) -> Array:
        return table.reshape(1) if table.size == 1 else look_up(table, self.index)

    def evaluate(self, function: Callable[[Where], tuple[Array, ...]]) -> list[Array]:
        """On the whole box if that is faster than cell by cell."""
        if self.box is not None and len(self) > DENSE_FROM / 2 * prod(extent(self.box)):
            return list(map(self.pick, function(self.box)))
        return [np.broadcast_to(own, len(self)) for own in function(self.index)]


def scenes(
    variable: Variable, windows: list[Window], index: Array
) -> Iterator[tuple[Array, Scene]]:
    """For each window: which of some cells lie in its tile, and those as a scene."""
    cells = Cells(index, index[0], variable.shape)
    for window in windows:
        if len(inside := places_of(cells.inside(window.tile))):
            yield inside, Scene(variable, window.flat(index[:, inside]), window.box, window.values)


@dataclass(frozen=True)
class Lesson:
    """One variable under one scaling, without its hidden cells and its suspect ones."""

    variable: Variable
    windows: list[Window]
    sample: Cells
    seed: tuple[int, ...]

    @property
    def each_window(self) -> list[slice]:
        return [slice(k, k + 1) for k in range(len(self.windows))]


@dataclass(frozen=True)
class Trial:
    """Where candidates for a variable are made, and where the chosen ones are fitted again."""

    key: str  # under which their states are kept
    variable: Variable
    fitter: Fitter  # of all variables together
    make_lesson: Callable[[], Lesson]
    volume: int = 0  # the cells of the lesson's windows or, if it has none, of its sample
    is_whole: bool = True  # its sample is all the cells
    is_sparse: bool = False  # most of its cells have one value
    # For a refit: the index of some gaps, and the share of the cells that the tested fits had.
    gaps: Array | None = None
    tested: float = 1.0
    is_corrected: bool = False  # for a refit: neighbours make up for what the atoms miss

    @cached_property
    def lesson(self) -> Lesson:
        return self.make_lesson()


class Predictor:
    """A subclass is a `@record`, so that it can be checkpointed and saved."""

    is_local: ClassVar[bool]  # it looks at the values beside a gap

    def predict(self, scene: Scene) -> Belief:
        raise NotImplementedError

    def draw(self, scene: Scene, random: np.random.Generator) -> Array:
        """Values that the cells might have. By default their errors are independent."""
        mean, deviation = self.predict(scene)
        return mean + deviation * random.standard_normal(len(scene), np.float32)

    def moved(self, move: Move, variable: Variable) -> Self | None:
        """On other rows of `variable`. None if it cannot serve those."""
        return self

    def refitted(self, trial: Trial) -> Predictor:
        """Once the hidden cells, and all others, are back. Its level of noise must stay as it is,
        as the error bars were calibrated on that."""
        return self

    def folded_in(self, trial: Trial, is_new: dict[str, Array]) -> Self:
        """With the rows that are new, per dimension, learnt from their data."""
        return self

    @property
    def fits(self) -> list[Fit]:
        """What holds a state for every row."""
        return []


def beliefs_at(
    predictor: Predictor, lesson: Lesson, index: Array, windows: slice = slice(None)
) -> Belief:
    """About hidden cells, each from the window of its own tile. With only some `windows`, the
    other cells get zeros, so that the parts add up."""
    if not predictor.is_local:
        return predictor.predict(Scene(lesson.variable, index))
    said = np.zeros((2, index.shape[1]), np.float32)
    for cells, scene in scenes(lesson.variable, lesson.windows[windows], index):
        said[:, cells] = predictor.predict(scene)
    return Belief(*said)


@dataclass(frozen=True, eq=False)
class Surface(Predictor):
    """It knows every cell without a neighbour, so local predictors can correct it."""

    caution: float = field(default=1.0, kw_only=True)  # a factor on its doubt
    is_local: ClassVar[bool] = False

    def mean(self, variable: Variable, where: Where) -> Array:
        raise NotImplementedError

    def refitted(self, trial: Trial) -> Surface:
        return self

    def noise(self, variable: Variable, where: Where) -> Array:
        """The variance of what it leaves of the observed cells."""
        raise NotImplementedError

    def doubt(self, variable: Variable, where: Where, mean: Array) -> Array | float:
        """The variance of the mean itself."""
        return 0.0

    def predict(self, scene: Scene) -> Belief:
        def moments(where: Where) -> tuple[Array, Array]:
            mean = self.mean(scene.variable, where)
            doubt = self.caution * self.doubt(scene.variable, where, mean)
            return mean, doubt + self.noise(scene.variable, where)

        mean, variance = scene.evaluate(moments)
        return Belief(mean, np.sqrt(variance))

    def no_surer_than(self, tested: Surface, trial: Trial) -> Self:
        """A refit grows surer as it settles further, but only its new cells make it better."""
        if trial.gaps is None or not trial.gaps.size:
            return self
        before, after = (
            np.mean(own.doubt(trial.variable, trial.gaps, own.mean(trial.variable, trial.gaps)))
            for own in (tested, self)
        )
        return replace(self, caution=max(float(trial.tested * before / (after + 1e-30)), 1))

    def residuals(self, variable: Variable, where: Where, values: Array) -> tuple[Array, ...]:
        """What it leaves of `values`, in standard deviations; and its mean and those deviations."""
        mean, deviation = self.mean(variable, where), np.sqrt(self.noise(variable, where))
        return (values - mean) / deviation, mean, deviation


@dataclass(frozen=True, eq=False)
class Correction(Predictor):
    """It predicts what its `base` leaves, from what that leaves of the neighbours."""

    base: Surface
    is_local: ClassVar[bool] = True

    def correct(self, scene: Scene, random: np.random.Generator | None) -> Belief:
        """For a scene of residuals. With `random`, the mean is a draw."""
        raise NotImplementedError

    def predict(self, scene: Scene) -> Belief:
        return self._corrected(scene, None)

    def draw(self, scene: Scene, random: np.random.Generator) -> Array:
        return self._corrected(scene, random).mean

    def _corrected(self, scene: Scene, random: np.random.Generator | None) -> Belief:
        residuals, _, units = self.base.residuals(scene.variable, *scene.window)
        (mean, whole), unit = self.base.predict(scene), scene.pick(units)
        own = self.correct(replace(scene, values=residuals), random)
        # The base has absorbed its own error at the neighbours, so they cannot show that.
        doubt = np.maximum(whole**2 - unit**2, 0)
        mean = mean + np.sqrt(doubt) * random.standard_normal(len(scene), "f4") if random else mean
        return Belief(mean + unit * own.mean, np.sqrt((unit * own.deviation) ** 2 + doubt))

    def moved(self, move: Move, variable: Variable) -> Self | None:
        base = self.base.moved(move, variable)
        return None if base is None else replace(self, base=base)

    def refitted(self, trial: Trial) -> Self:
        return replace(self, base=self.base.refitted(trial))

    def folded_in(self, trial: Trial, is_new: dict[str, Array]) -> Self:
        return replace(self, base=self.base.folded_in(trial, is_new))

    @property
    def fits(self) -> list[Fit]:
        return self.base.fits


@dataclass(frozen=True)
class Candidate:
    """A predictor that is yet to be fitted."""

    name: str  # as users read it; unique in its trial
    stage: str  # the `--until` from which it runs
    cost: float  # in about nanoseconds
    # From the lesson and the predictor that it `needs`. None if it finds nothing to learn.
    learn: Callable[[Lesson, Any], Predictor | None]
    needs: str | None = None
    is_task: bool = True  # if not, it runs on the driver and sends out passes of its own

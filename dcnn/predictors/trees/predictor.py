"""Train the trees: one forest for all cells, or one for each quantity, whichever starts better."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, cycle
from typing import NamedTuple, Self, cast

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.data.stamps import Stamper
from dcnn.kernels.blocks import places_of
from dcnn.predictors import calendar, mixture
from dcnn.predictors.contest import LEAST_GAIN, Arena, Contest, side_by_side
from dcnn.predictors.process import stations
from dcnn.predictors.protocol import Belief, Lesson, Predictor, Scene, Trial, scenes
from dcnn.predictors.trees.features import Lens, View
from dcnn.predictors.trees.forests import ALL, Examples, Forest, Nursery, Pace, answer

NAME = "boosted trees"


class Size(NamedTuple):
    """Of a set of examples."""

    per_cell: int
    most: int


_TRIAL, _IN_EARNEST = Pace(25, 0.3), Pace(150, 0.12)
_TRIAL_SIZE, _TESTED_SIZE, _FINAL_SIZE = Size(1, 50_000), Size(2, 200_000), Size(4, 500_000)
_BAGS = 2  # forests for all cells, each on its own examples
_STAMPED, _SCATTERED = 0.1, 0.05  # of the observed cells, in one draw
_FEWEST_EXAMPLES, _FEWEST_TESTS = 200, 20  # for a forest
_MOST_QUANTITIES = 64


@record
class Trees(Predictor):
    lens: Lens
    forests: tuple[tuple[int, Forest], ...]  # each with the quantity that it serves
    is_local = True

    def predict(self, scene: Scene) -> Belief:
        found = np.zeros((2, len(scene)), np.float32)
        bags = max(sum(quantity == ALL for quantity, _ in self.forests), 1)
        for part, guess, features in View(self.lens, scene).chunks():
            own, quantities = found[:, part], scene.index[-1, part]
            for quantity, forest in self.forests:
                if (cells := _of(quantities, quantity)).any():
                    seen = features[cells]
                    own[:, cells] += [answer(trees, seen) / bags for trees in vars(forest).values()]
            own[0] += guess
        mean, width = found
        return Belief(mean, np.sqrt(np.pi / 2, dtype=np.float32) * np.where(width > 0, width, 1))

    def moved(self, move: Move, variable: Variable) -> Self | None:
        lens = self.lens.moved(move, variable)
        return None if lens is None else replace(self, lens=lens)

    def refitted(self, trial: Trial) -> Self:
        if not trial.lesson.windows:
            return self
        shares = _shared_out(trial, list(self.forests))
        calls = [partial(_regrown, self.lens, own, bag) for bag, own in shares]
        return replace(
            self, forests=_joined(side_by_side(trial, f"{NAME}/final", calls, trial.lesson))
        )


def learn(arena: Arena) -> Iterator[tuple[str, Trees]]:
    lesson, known = arena.contest.lesson, arena.predictors
    if calendar.NAME not in known:
        return
    variable = lesson.variable
    guides = [mixture.SMALLEST] * (not variable.ordered_axes) + [stations.NAME]
    guides += [f"Gaussian process on {calendar.NAME}"] * (
        variable.order - 1 in variable.ordered_axes
    )
    guide = next((known[name] for name in guides if name in known), None)
    lens = Lens.learn(lesson, cast(calendar.Calendar, known[calendar.NAME]), guide)
    plans = [[ALL]]
    if variable.has_quantities and lens.peers.size and variable.shape[-1] <= _MOST_QUANTITIES:
        counts = np.bincount(arena.contest.cells.index[-1])
        if tested := np.flatnonzero(counts >= _FEWEST_TESTS).tolist():
            plans.append(tested)
    tests = _tests(arena, lens)
    means = arena.run(f"{NAME} on trial", [partial(_tried, lens, tests, own) for own in plans])
    gains = [arena.contest.gain([own]) for own in means]
    if max(gains) < LEAST_GAIN:
        return
    plan = plans[int(np.argmax(gains))]
    shares = _shared_out(arena.trial, [(own, None) for own in plan * (_BAGS if ALL in plan else 1)])
    calls = [partial(_grown, lens, tests, [k for k, _ in own], bag) for bag, own in shares]
    if forests := _joined(arena.run(NAME, calls)):
        yield NAME, Trees(lens, forests)


def _shared_out[T](
    trial: Trial, forests: list[tuple[int, T]]
) -> list[tuple[int, list[tuple[int, T]]]]:
    """To tasks, each with the number of its bag. That of the tasks changes no forest."""
    if forests[0][0] == ALL:
        return [(bag, [own]) for bag, own in enumerate(forests)]
    tasks = min(trial.fitter.job.engine.threads, len(forests))
    return [(0, forests[first::tasks]) for first in range(tasks)]


def _joined(parts: list[list[tuple[int, Forest]]]) -> tuple[tuple[int, Forest], ...]:
    return tuple(sorted(chain.from_iterable(parts), key=lambda own: own[0]))


def _of(quantities: Array, quantity: int) -> Array:
    return (quantities == quantity) | (quantity == ALL)


def _tried(lens: Lens, tests: Examples, plan: list[int], contest: Contest) -> Array:
    """What a few trees say of the hidden cells."""
    examples = _drawn(lens, contest.lesson, plan, _TRIAL_SIZE, 0)
    mean = contest.cells.values - tests.errors
    for quantity, nursery in _nurseries(examples, tests, plan):
        cells = _of(tests.quantities, quantity)
        mean[cells] += answer(nursery.mean(_TRIAL), tests.features[cells])
    return mean


def _grown(
    lens: Lens, tests: Examples, plan: list[int], bag: int, contest: Contest
) -> list[tuple[int, Forest]]:
    examples = _drawn(lens, contest.lesson, plan, _TESTED_SIZE, bag)
    return [(k, own.forest(_IN_EARNEST)) for k, own in _nurseries(examples, tests, plan)]


def _regrown(
    lens: Lens, forests: list[tuple[int, Forest]], bag: int, lesson: Lesson
) -> list[tuple[int, Forest]]:
    examples = _drawn(lens, lesson, [k for k, _ in forests], _FINAL_SIZE, bag)
    nurseries = (Nursery(examples.of(k)) for k, _ in forests)
    return [(k, new.regrown(own, _IN_EARNEST.rate)) for (k, own), new in zip(forests, nurseries)]


def _nurseries(
    examples: Examples, tests: Examples, plan: list[int]
) -> Iterator[tuple[int, Nursery]]:
    for quantity in plan:
        if len((own := examples.of(quantity)).errors) >= _FEWEST_EXAMPLES:
            yield quantity, Nursery(own, tests.of(quantity))


def _drawn(lens: Lens, lesson: Lesson, plan: list[int], size: Size, bag: int) -> Examples:
    count = size.per_cell * sum(int(np.sum(w.values == w.values)) for w in lesson.windows)
    count = min(count, size.most) // (_BAGS if ALL in plan and size != _TRIAL_SIZE else 1)
    return Examples.joined(_redrawn(lens, lesson, plan, count, bag), count)


def _redrawn(
    lens: Lens, lesson: Lesson, plan: list[int], count: int, bag: int
) -> Iterator[Examples]:
    """Hide so many more cells, in the shape of the gaps, a few at a time. Gives the plan's."""
    variable, random = lesson.variable, generator(*lesson.seed, "trees", bag)
    for window in cycle(lesson.windows):
        observed = window.values == window.values
        quota = int(_STAMPED * np.count_nonzero(observed))
        is_hidden = observed & (random.random(observed.shape, np.float32) < _SCATTERED)
        stamper = Stamper(variable, observed, window.gaps(variable), random)
        is_hidden.flat[stamper.hide(quota, quota, 0).targets] = True
        cells = np.sort(random.permutation(places_of(is_hidden))[:count])
        count -= max(len(cells), 1)
        if ALL not in plan:
            cells = cells[np.isin(cells % variable.shape[-1], plan)]
        scene = Scene(variable, cells, window.box, np.where(is_hidden, np.nan, window.values))
        yield from _examples(lens, scene, scene.pick(window.values))
        if count <= 0:
            return


def _tests(arena: Arena, lens: Lens) -> Examples:
    """The contest's cells, in their order."""
    calls = [partial(_tests_in, lens, own) for own in arena.contest.lesson.each_window]
    found = chain.from_iterable(arena.run(f"{NAME}, tests", calls))
    places, *parts = map(np.concatenate, zip(*found))
    order = np.argsort(places)
    return Examples(*(own[order] for own in parts))


def _tests_in(lens: Lens, windows: slice, contest: Contest) -> list[tuple[Array, ...]]:
    lesson, cells = contest.lesson, contest.cells
    return [
        (places, *Examples.joined(_examples(lens, scene, cells.values[places]), len(places)))
        for places, scene in scenes(lesson.variable, lesson.windows[windows], cells.index)
    ]


def _examples(lens: Lens, scene: Scene, truth: Array) -> Iterator[Examples]:
    for part, guess, features in View(lens, scene).chunks():
        yield Examples(features, truth[part] - guess, scene.index[-1, part])

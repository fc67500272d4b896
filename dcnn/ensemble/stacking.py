"""Learn a blend from what its members said of the hidden cells."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dcnn.core.records import Array
from dcnn.data.slices import Slices
from dcnn.ensemble.blend import Blend, Gate, even_blend, signs, softmax
from dcnn.predictors.protocol import Belief, Scene

Z90 = 1.6449
_BORROWED, _FEW = 30, 5  # cells' worth that a slice takes from the others; and for a rough figure
_WILD = 3  # times the usual error: one beyond that says more of the cell than of the members
_FAVOUR = 8  # a member's weight starts as this power of the least squared error over its own
_TRUST = 0.5  # and as this power of the inverse of its own deviation
# How far evidence may be expected to move a logit: of a member, by a feature, in a slice, by trust.
_LEEWAY = (1.0, 0.4, 0.5, 0.3)
_NEGLIGIBLE = 0.02  # a weight that does not pay for its member's work
_FAINT = 0.05  # of the mean error. Exact fills, as of nights, would else make all slopes vast
_QUIET = 0.5  # of a unit's deviation. A smaller one, as among zeros, adds no weight to an error
_RARE = 0.002  # the share of the errors, at either end, that set no limit and no scale
_STEPS = 40  # of the search for a gate; more change no fill
_TAIL = 5  # degrees of freedom of the errors, when their scale is learnt


@dataclass(frozen=True)
class Tests:
    """The hidden cells that may choose."""

    scene: Scene
    slices: Slices  # whose cells hold the true values
    units: Slices  # the same, or finer where there are too many units to learn about each
    features: Array  # (features, cells); none for predictors without neighbours
    weights: Array  # with which they stand for the real gaps
    stamps: Array
    worth: float  # of a cell in telling means apart, if that of a Gaussian one is 1

    @cached_property
    def evidence(self) -> float:
        """As how many independent tests they count. The errors in one stamp go together."""
        return float(len(self.weights) ** 2 / np.sum(np.bincount(self.stamps, self.weights) ** 2))

    @cached_property
    def is_telling(self) -> Array:
        """The cells that tell how large an error is usual: among zeros, the few others."""
        values = self.units.cells.values
        differs = values != self.units.spread(self.units.quantile(values, 0.5))
        return differs if differs.any() else ~differs

    def pooled(self, values: Array) -> Array:
        """Each slice's weighted mean, pulled towards that of all."""
        total, count = (self.slices.total(self.weights * own) for own in (values, 1))
        borrowed = _BORROWED * np.sqrt(len(values) / self.evidence)
        return (total + borrowed * np.average(values, weights=self.weights)) / (count + borrowed)


Width = Callable[[Tests, Array], Array]  # from errors in deviations, a factor per slice


def by_variance(tests: Tests, scores: Array) -> Array:
    """Right for undoing a transform."""
    usual = np.quantile(np.abs(scores), 0.9) / Z90
    return np.sqrt(tests.pooled(np.minimum(scores**2, (2 * _WILD * usual) ** 2)))


def by_coverage(tests: Tests, scores: Array) -> Array:
    """So that 90% of the errors lie within 1.645 deviations."""

    def needed(cells: Array | slice) -> float:
        # As in conformal prediction, few tests need a higher quantile. A stamp is one test, and
        # learning the weights and the widths has used one up.
        own = np.abs(scores[cells])
        level = min(0.9 * (1 + max(1 / len(own), min(2 / tests.evidence, 0.05))), 1)
        found = np.quantile(own, level, method="inverted_cdf", weights=tests.weights[cells])
        return float(np.log(np.clip(found / Z90, 0.05, 20)))

    slices, pooled = tests.slices, needed(slice(None)) * len(scores) / (len(scores) + 5)
    logs, counts = np.full(slices.counts.size, pooled), slices.counts.ravel()
    for number in np.flatnonzero((counts >= _BORROWED) & (counts < len(scores))):
        trust = counts[number] / (
            counts[number] + _BORROWED * np.sqrt(len(scores) / tests.evidence)
        )
        logs[number] += trust * (needed(slices.numbers == number) - pooled)
    return np.exp(logs).reshape(slices.shape)


def learn_blend(
    tests: Tests, said: Mapping[str, Belief], least_gain: float, width: Width, has_signs: bool
) -> Blend:
    """Of members that remove at least the share `least_gain` of the squared error."""
    blend, truth = even_blend(list(said), tests.scene.variable.order), tests.slices.cells.values
    if len(truth) < 3:
        return blend.only([0])
    means, deviations = (np.array(own) for own in zip(*said.values()))
    errors, deviations = means - truth, deviations + np.finfo(deviations.dtype).tiny
    if has_signs:
        scores = np.abs(errors) / deviations
        # Not a quantile: most fills of dry hours may be exact.
        gains = np.minimum(scores, np.quantile(scores, 1 - 5 * _RARE, 1, keepdims=True)).mean(1)
        blend = replace(blend, bars=replace(blend.bars, gains=np.sqrt(np.pi / 2) * gains + 1e-9))
    if len(said) > 1:
        kept, gate = _Stack(tests, errors, deviations * blend.bars.gains[:, None]).learn(least_gain)
        blend = blend.only(kept)
        shift = gate.trust * np.log(blend.bars.gains).reshape(-1, *[1] * tests.scene.variable.order)
        blend = replace(blend, gate=replace(gate, offsets=gate.offsets - shift))
    mean, deviation, spread = blend.mixed(tests.scene, said, lambda: tests.features)
    scores = (mean - truth) / (deviation + np.finfo(deviation.dtype).tiny)
    bars = blend.bars
    if has_signs:
        own = signs(mean, deviation, spread, tests.features)
        if (slopes := _widening(tests, own, scores)) is not None:
            ends = np.quantile(own, [_RARE, 1 - _RARE], axis=1).astype(np.float32)
            ceiling = float(np.quantile(np.abs(mean - truth), 1 - _RARE) / Z90)
            bars = replace(bars, slopes=slopes, ends=ends, ceiling=ceiling)
            scores = scores * np.exp(-slopes @ np.clip(own, *ends[:, :, None]))
    return replace(blend, bars=replace(bars, widths=width(tests, scores)))


def _standardised(features: Array) -> tuple[Array, Array, Array]:
    centres, scales = features.mean(axis=1), features.std(axis=1) + 0.05
    return (features - centres[:, None]) / scales[:, None], centres, scales


def _widening(tests: Tests, own: Array, scores: Array) -> Array | None:
    """The slopes of the log-deviation, by Fisher scoring. None if chance would do as well."""
    design, _, scales = _standardised(own)
    scores = np.hypot(scores, _FAINT * np.mean(np.abs(scores)))
    # The cells of a stamp count as the cube root of their number.
    counts = (np.bincount(tests.stamps)[tests.stamps] ** (-2 / 3)).astype(np.float32)
    design -= (design @ counts / counts.sum())[:, None]
    information = 2 * _TAIL / (_TAIL + 3)
    hessian = information * (counts * design) @ design.T + np.eye(len(design)) / _LEEWAY[1] ** 2
    slopes, logs = (
        np.zeros(len(design)),
        np.full(len(scores), np.log(np.mean(np.abs(scores)) + 1e-30), np.float32),
    )
    for _ in range(_STEPS // 5):
        squares = (scores * np.exp(-logs)) ** 2
        pulls = (_TAIL + 1) * squares / (_TAIL + squares) - 1
        step = np.linalg.solve(hessian, design @ (counts * pulls) - slopes / _LEEWAY[1] ** 2)
        slopes += step
        logs += step.astype(np.float32) @ design
        logs += (
            tests.slices.spread(
                tests.slices.total(counts * pulls) / (tests.slices.total(counts) + _BORROWED / 3)
            )
            / information
        )
        if np.abs(step).max() < 0.01 and abs(np.average(pulls, weights=counts)) < 0.05:
            break
    is_real = slopes @ hessian @ slopes > 2 * len(design) and np.std(slopes @ design) > 0.05
    return slopes / scales if is_real else None


def _comparable(tests: Tests, errors: Array, usual: Array, depths: Array) -> Array:
    """Errors (members, cells) on one scale, so that no cell, unit or depth drowns the rest."""
    units, telling = tests.units, tests.is_telling
    usual = np.maximum(usual, _QUIET * units.spread(np.sqrt(units.mean(usual**2))))
    best = np.abs(errors).min(axis=0) / usual
    errors = errors / np.maximum(best / (_WILD * np.quantile(best[telling], 0.9) + 1e-30), 1)
    # Noisy cells count more than quiet ones, as in an RMSE, but less than in proportion.
    # Each unit counts alike. One lucky fill must not make a small slice's usual error tiny.
    scores = [units.total(own) + _FEW * own.mean() for own in np.abs(errors) / usual]
    levels = units.mean(np.sqrt(usual)) * np.min(scores, axis=0) / (units.counts + _FEW)
    errors = errors / (units.spread(levels) * np.sqrt(usual) + 1e-300)
    # The gate can tell shallow gaps from deep ones, so the deep need not drown them.
    sizes = np.abs(errors[np.argmin(np.sum(errors**2, axis=1))])
    sizes = np.log(sizes + _FAINT * sizes.mean() + 1e-30)
    errors = errors / np.exp(np.linalg.lstsq(depths.T, sizes - sizes.mean())[0] @ depths)
    return np.clip(errors, -1e6, 1e6)  # beside a member that is all but exact


class _Stack:
    """The gate whose mixture has the least squared error, as far as the evidence bears it out."""

    def __init__(self, tests: Tests, errors: Array, deviations: Array) -> None:
        self.tests = tests
        self.design, self.centres, self.scales = _standardised(tests.features)
        usual = np.exp(np.log(deviations).mean(axis=0))
        errors = _comparable(tests, errors, usual, self.design[:-1])
        self.errors = (errors * np.sqrt(tests.weights)).astype(np.float32)
        self.logs = np.log(deviations / usual).astype(np.float32)

    def learn(self, least_gain: float) -> tuple[list[int], Gate]:
        members = list(range(len(self.errors)))
        numbers, logits = self._fit(members)
        weights = softmax(logits)
        shares = np.maximum(
            weights.mean(axis=1), [np.max(self.tests.pooled(own)) for own in weights]
        )
        kept, least = list(members), self._loss(members, logits)
        for member in np.argsort(shares)[:-1]:
            others = [k for k in kept if k != member]
            loss = self._loss(others, logits[others])
            if loss < least * (
                1 + (max(least_gain, 1e-3) if shares[member] < _NEGLIGIBLE else least_gain)
            ):
                kept, least = others, loss
        if len(kept) < len(members):
            numbers, _ = self._fit(kept)
        offsets, slopes, own, trust = self._split(numbers, len(kept))
        slopes = slopes / self.scales
        offsets = (offsets - slopes @ self.centres)[:, None] + own
        return kept, Gate(offsets.reshape(-1, *self.tests.slices.shape), slopes, trust)

    def _loss(self, members: list[int], logits: Array) -> float:
        return float(np.mean(np.sum(softmax(logits) * self.errors[members], axis=0) ** 2))

    def _split(self, numbers: Array, count: int) -> tuple[Array, Array, Array, float]:
        table = numbers[:-1].reshape(count, -1)
        return (
            table[:, 0],
            table[:, 1 : 1 + len(self.design)],
            table[:, 1 + len(self.design) :],
            float(numbers[-1]),
        )

    def _fit(self, members: list[int]) -> tuple[Array, Array]:
        from scipy.optimize import minimize  # slow to import

        errors, logs, slices = self.errors[members], self.logs[members], self.tests.slices
        logs = logs - (levels := logs.mean(axis=1, keepdims=True))
        widths = [1, len(self.design), slices.counts.size]
        leeway = np.append(np.tile(np.repeat(_LEEWAY[:3], widths), len(members)), _LEEWAY[3])
        table = np.zeros((len(members), sum(widths)))
        cells = errors.shape[1] * self.tests.worth
        table[:, 0] = -min(_FAVOUR, cells / 2) * np.log(np.mean(errors**2, axis=1) + 1e-30)
        # A handful of cells is too few to overrule the first member, which is the safest.
        table[0, 0] += (members[0] == 0) * 2 * _BORROWED / cells
        start, evidence = np.append(table, _TRUST), self.tests.evidence * self.tests.worth

        def logits_at(numbers: Array) -> Array:
            offsets, slopes, own, trust = self._split(numbers.astype(np.float32), len(members))
            tables = own + offsets[:, None]
            return (
                (tables if own.shape[1] == 1 else tables[:, slices.numbers])
                + slopes @ self.design
                - trust * logs
            )

        def objective(steps: Array) -> tuple[float, Array]:
            weights = softmax(logits_at(start + leeway * steps))
            mixed = np.sum(weights * errors, axis=0)
            total = float(mixed @ mixed) + 1e-30
            pulls = weights * (errors - mixed) * (mixed * np.float32(evidence / total))
            by_slice = np.array([slices.total(row).ravel() for row in pulls])
            gradient = np.append(
                np.c_[by_slice.sum(axis=1), pulls @ self.design.T, by_slice], -np.vdot(pulls, logs)
            )
            return (evidence * np.log(total) + steps @ steps) / 2, leeway * gradient + steps

        steps = minimize(
            objective, 0 * start, jac=True, method="L-BFGS-B", options={"maxfun": _STEPS}
        ).x
        numbers = start + leeway * steps
        logits = logits_at(numbers)
        numbers[: -1 : sum(widths)] += numbers[-1] * levels[:, 0]
        return numbers, logits

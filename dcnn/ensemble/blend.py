"""Several beliefs as one: convex weights and an error bar, both functions of a cell's support."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.predictors.protocol import Belief, Scene

Features = Callable[[], Array]  # (features, cells), made only if they are needed


@record
class Gate:
    """The weights are a softmax over the members of these terms."""

    offsets: Array  # (members, ...): a table each
    slopes: Array  # (members, features)
    trust: float  # times minus the logarithm of a member's own deviation

    def weights(self, scene: Scene, deviations: Array, features: Features) -> Array:
        logits = np.array([scene.look_up(table) for table in self.offsets], np.float32)
        logits = logits - self.trust * np.log(deviations + np.finfo(deviations.dtype).tiny)
        if self.slopes.size:
            logits += self.slopes.astype(np.float32) @ features()
        return softmax(logits)


@record
class Bars:
    """The deviation is the members' own, mixed, times a factor per slice and one from `signs`."""

    gains: Array  # per member
    widths: Array  # table
    slopes: Array  # per sign; none if they told nothing
    ends: Array  # (2, signs): their range on the hidden cells
    ceiling: float = 0.0  # the signs widen no 90% bar past what the hidden cells' errors reached


@record
class Blend:
    members: tuple[str, ...]
    gate: Gate
    bars: Bars

    def mix(self, scene: Scene, beliefs: Mapping[str, Belief], features: Features) -> Belief:
        mean, deviation, spread = self.mixed(scene, beliefs, features)
        bars, widths = self.bars, scene.look_up(self.bars.widths)
        if not bars.slopes.size:
            return Belief(mean, deviation * widths.astype(deviation.dtype))
        own = np.clip(signs(mean, deviation, spread, features()), *bars.ends[:, :, None])
        # In double precision: either factor alone may be vast.
        widened = deviation * widths * np.exp(bars.slopes @ own)
        widened = np.minimum(widened, np.maximum(deviation, bars.ceiling))
        return Belief(mean, widened.astype(deviation.dtype))

    def mixed(
        self, scene: Scene, beliefs: Mapping[str, Belief], features: Features
    ) -> tuple[Array, ...]:
        """The mean; the members' own deviation; and how far they lie from the mean."""
        gains = dict(zip(self.members, self.bars.gains.tolist()))
        if len(gains) == 1:
            mean, deviation = beliefs[self.members[0]]
            return mean, deviation * gains[self.members[0]], np.zeros(1, np.float32)
        weights = np.array(list(self.weights(scene, beliefs, features).values()))
        means, deviations = (np.array(own) for own in zip(*(beliefs[name] for name in gains)))
        mean = np.einsum("mc,mc->c", weights, means)
        deviation = np.einsum("mc,mc,m->c", weights, deviations, np.array([*gains.values()], "f4"))
        return mean, deviation, np.einsum("mc,mc->c", weights, np.abs(means - mean))

    def weights(
        self, scene: Scene, beliefs: Mapping[str, Belief], features: Features
    ) -> dict[str, Array]:
        if len(self.members) == 1:
            return {self.members[0]: np.ones(len(scene), np.float32)}
        deviations = np.array([beliefs[name].deviation for name in self.members])
        return dict(zip(self.members, self.gate.weights(scene, deviations, features)))

    def only(self, kept: Sequence[int]) -> Blend:
        gate = replace(
            self.gate, offsets=self.gate.offsets[list(kept)], slopes=self.gate.slopes[list(kept)]
        )
        bars = replace(self.bars, gains=self.bars.gains[list(kept)])
        return Blend(tuple(self.members[k] for k in kept), gate, bars)

    def moved(self, move: Move, variable: Variable) -> Blend:
        offsets = np.array([move.table(table, variable.dims) for table in self.gate.offsets])
        bars = replace(self.bars, widths=move.table(self.bars.widths, variable.dims))
        return Blend(self.members, replace(self.gate, offsets=offsets), bars)


def even_blend(names: list[str], order: int) -> Blend:
    count, one = len(names), np.ones((1,) * order)
    gate = Gate(np.zeros((count, *one.shape)), np.zeros((count, 0)), 0.0)
    return Blend(tuple(names), gate, Bars(np.ones(count), one, np.zeros(0), np.zeros((2, 0))))


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=0))
    return weights / weights.sum(axis=0)


def signs(mean: Array, deviation: Array, spread: Array, features: Array) -> Array:
    """What may foretell a large error: support, level, and the members' doubts and quarrels."""
    deviation = deviation + np.float32(1e-30)
    own = [mean, np.abs(mean), np.log(deviation), np.log1p(spread / deviation)]
    return np.vstack([*own, features], dtype=np.float32)

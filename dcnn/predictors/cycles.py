"""The cycles and the trend that a series may have."""

from enum import StrEnum

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.problem import Variable
from dcnn.core.records import Array, record
from dcnn.kernels import gaps

_MOST_SLOTS = 288  # of a day
_YEARLY_HARMONICS = 4
_FEWEST_CYCLES = 1.8  # each half of the data must have seen nearly a whole one
_BLOCKS = 16  # of time, dealt to the two halves in turn
_EASINGS = 16
_MOST_SERIES, _PADDING = 32, 8  # in a periodogram
_BENT = 0.8  # a correlation that so many unrelated blocks reach once in 5,000 times
_PEAK = 12  # over the power beside it: noise gets there at one frequency in 160,000


class Shape(StrEnum):
    LEVEL = "level"
    TREND = "trend"
    BEND = "bend"  # of a trend: a parabola, which goes on straight beyond the data
    SLOTS = "slots"  # a value for each part of a cycle
    WEEKEND = "weekend"  # the same, for the days of weekends and for the others
    COS = "cos"
    SIN = "sin"


@record
class Term:
    shape: str
    period: float = 0.0  # for a trend, the span that it was fitted over
    bins: int = 1
    origin: float = 0.0

    @property
    def is_trend(self) -> bool:
        return self.shape in (Shape.TREND, Shape.BEND)

    @property
    def is_cycle(self) -> bool:
        return self.shape != Shape.LEVEL and not self.is_trend

    def at(self, ticks: Array) -> tuple[Array, Array]:
        """Each tick's bin, and the factor on that bin's effect."""
        turns = (ticks - self.origin) / (self.period or 1)
        bins, heights = np.zeros(len(ticks), int), np.ones(len(ticks))
        match self.shape:
            case Shape.TREND:
                heights = turns
            case Shape.BEND:
                inner = np.clip(turns, -0.5, 0.5)
                heights = inner * (2 * turns - inner) - 1 / 12
            case Shape.SLOTS:
                bins = slots(turns, self.bins) % self.bins
            case Shape.WEEKEND:
                is_weekend = (slots(ticks, 1) + 3) % 7 >= 5  # 1970 began on a Thursday
                bins = 2 * (slots(turns, self.bins // 2) % (self.bins // 2)) + is_weekend
            case Shape.COS | Shape.SIN:
                heights = np.cos(2 * np.pi * (turns - (self.shape == Shape.SIN) / 4))
        return bins, heights.astype(np.float32)

    def bridged(self, effects: Array, is_seen: Array) -> Array:
        """Flat effects of some series, with curves across the slots that have no cell."""
        if self.bins == 1 or is_seen.all():
            return effects
        kinds = 1 + (self.shape == Shape.WEEKEND)
        count = self.bins // kinds
        cycles = np.tile(np.where(is_seen, effects, np.nan).reshape(-1, count, kinds), (1, 3, 1))
        filled = gaps.linear_fill(cycles, 1, np.arange(3.0 * count), np.zeros(1))
        filled, is_free = filled[:, count:-count], np.isnan(cycles[:, :count])
        for _ in range(_EASINGS):  # towards a cubic spline, which short bridges reach
            around = np.pad(filled, [(0, 0), (2, 2), (0, 0)], "wrap")
            filled = filled - is_free * np.diff(around, 4, axis=1) / 10
        return filled.ravel()

    def halves(self, ticks: Array) -> Array:
        """Which of two halves each tick is in. They are far enough apart to err differently."""
        span = np.ptp(ticks) + 1e-9
        block = max(self.period, span / _BLOCKS)
        if self.is_trend:
            block = span / (2 if self.shape == Shape.TREND else _BLOCKS)
        return ((ticks - ticks.min()) // block % 2).astype(bool)


def slots(turns: Array, count: int) -> Array:
    """Times counted in parts of a cycle. One that rounding put just before a part is in it."""
    return np.floor(turns * count + 1e-4).astype(int)


def ticks_of(variable: Variable, axis: int) -> Array:
    """Days if the axis is a time, and else its steps."""
    if variable.clock and variable.clock.axis == axis:
        return variable.clock.days
    positions = variable.positions[axis]
    return np.arange(float(variable.shape[axis])) if positions is None else positions


def usual_step(ticks: Array) -> float:
    return float(np.median(np.diff(ticks))) if len(ticks) > 1 else 1.0


def calendar_terms(variable: Variable, axis: int) -> list[Term]:
    ticks = ticks_of(variable, axis)
    span, step, terms = float(np.ptp(ticks)), usual_step(ticks), []

    def shows(period: float) -> bool:
        return variable.clock is not None and 2 * step <= period <= span / _FEWEST_CYCLES

    per_day = min(max(round(1 / step), 1), _MOST_SLOTS)
    if shows(1):
        terms.append(Term(Shape.SLOTS, 1.0, per_day))
    if shows(7) and step <= 1:
        terms += [Term(Shape.WEEKEND, 1.0, 2 * per_day), Term(Shape.SLOTS, 7.0, 7)]
        terms += [Term(Shape.SLOTS, 7.0, 7 * per_day)] * shows(1)
    if variable.clock and shows(year := variable.clock.year):
        periods = filter(shows, year / np.arange(1, 1 + _YEARLY_HARMONICS))
        terms += [Term(shape, period) for period in periods for shape in (Shape.COS, Shape.SIN)]
    return [*terms, Term(Shape.TREND, span or 1.0, origin=float(np.mean(ticks)))]


def find_bend(ticks: Array, values: Array) -> Term | None:
    """If the means of blocks of time lie on a parabola, which slow noise would not give them."""
    bend = Term(Shape.BEND, float(np.ptp(ticks)) or 1.0, origin=(ticks.min() + ticks.max()) / 2)
    blocks = np.minimum(slots((ticks - ticks.min()) / bend.period, _BLOCKS), _BLOCKS - 1)
    if np.count_nonzero(counts := np.bincount(blocks)) < _BLOCKS / 2:
        return None
    heights, means = (
        np.bincount(blocks, own)[counts > 0] / counts[counts > 0]
        for own in (bend.at(ticks)[1], values)
    )
    heights, means = heights - heights.mean(), means - means.mean()
    return (
        bend if (heights @ means) ** 2 > _BENT**2 * (heights @ heights) * (means @ means) else None
    )


def find_period(variable: Variable, axis: int, cells: Cells) -> float | None:
    """Of the highest sharp peak in the periodogram of some series."""
    from scipy import fft, ndimage  # slow to import

    ticks = ticks_of(variable, axis)
    # That of the observed times: at a finer one, each peak would have aliases as high as itself.
    step = usual_step(ticks[np.bincount(cells.index[axis], minlength=len(ticks)) > 0])
    step = max(step, np.ptp(ticks) / (4 * len(ticks)))
    rows = np.round((ticks - ticks[0]) / step).astype(int)
    if (length := rows[-1] + 1) < 4 * _BLOCKS:
        return None
    others = [k for k in range(variable.order) if k != axis]
    numbers = sum(cells.index[k].astype(np.int64) * 7919**n for n, k in enumerate(others))
    count = min(_MOST_SERIES, variable.size // len(ticks), 2**20 // length + 1)
    places = numbers % count * length + rows[cells.index[axis]]
    series = (
        np.bincount(places, cells.values, count * length).reshape(count, length).astype(np.float32)
    )
    power = np.mean(np.abs(fft.rfft(series, size := fft.next_fast_len(length))) ** 2, axis=0)
    beside = ndimage.median_filter(power, 2 * _BLOCKS + 1, mode="mirror") / np.log(2)
    # A red spectrum falls so fast that its first few frequencies would all pass for peaks.
    peaks = np.where(power > _PEAK * beside, power, 0)[_BLOCKS // 2 :]
    if not peaks.any():
        return None
    around = (peaks.argmax() + _BLOCKS // 2 + np.linspace(-1, 1, 8 * _PADDING + 1)) / size
    waves = np.exp(-2j * np.pi * np.outer(np.arange(length), around)).astype(np.complex64)
    return float(step / around[np.sum(np.abs(series @ waves) ** 2, axis=0).argmax()])

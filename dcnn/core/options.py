"""The settings of a run, checked once."""

import operator
import re
import zoneinfo
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from decimal import Decimal
from math import inf, isfinite, nan
from numbers import Integral, Real
from typing import Any

from dcnn.core.errors import InputError

NORMS = ("auto", "ccp-1", "ccp-2", "ccp-3", "ccp-4")
STAGES = ("convex", "bayes", "local", "learned")
TRANSFORMS = ("none", "sqrt", "log", "angle")
ROWS = ("own", "union")
READING = (
    *("valid_where", "na_values", "freq"),
    *("index", "rows", "decimal", "date_format", "timezone", "sheet"),
)
MOST_ATOMS = 256

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_CONDITION = re.compile(
    rf"([^<>=!]+?)\s*({'|'.join(_COMPARISONS)})\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
)


@dataclass(frozen=True)
class Condition:
    """A variable, a comparison and a number. It is matched, never evaluated as code."""

    name: str
    comparison: str
    number: float

    @classmethod
    def parse(cls, text: str) -> Condition:
        if not (match := _CONDITION.fullmatch(str(text).strip())):
            raise InputError(
                "--valid-where takes a variable, a comparison and a number, "
                f"such as 'quality_level>=4', not {text!r}. Repeat the flag for several."
            )
        return cls(match[1], match[2], float(match[3]))

    def holds(self, values: Any) -> Any:
        return _COMPARISONS[self.comparison](values, self.number)


@dataclass(frozen=True)
class Options:
    """Everything that decides the answer. A checkpoint is tied to these."""

    var: Sequence[str] = ()
    exclude: Sequence[str] = ()
    predictor: Sequence[str] = ()
    domain: str | None = None
    max_gap: Mapping[str, float | str] = field(default_factory=dict)
    transform: Mapping[str, str] = field(default_factory=dict)
    bounds: Mapping[str, Any] = field(default_factory=dict)
    norm: str = "auto"
    radius: float | Mapping[str, float] | None = None
    rank: int | None = None
    until: str | None = None
    textbook_steps: int | None = None
    seed: int = 0
    quantiles: Sequence[float] = ()
    valid_where: Sequence[str] = ()
    na_values: Sequence[str] = ()
    freq: str | None = None
    index: Sequence[str] = ()
    rows: str = "own"
    decimal: str | None = None
    date_format: str | None = None
    timezone: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name in ("var", "exclude", "predictor", "valid_where"):
            object.__setattr__(self, name, _texts(getattr(self, name)))
        for name in ("index", "na_values"):
            parts = (part for text in _texts(getattr(self, name)) for part in text.split(","))
            object.__setattr__(self, name, tuple(dict.fromkeys(part.strip() for part in parts)))
        for name in ("max_gap", "transform", "bounds"):
            if not isinstance(getattr(self, name), Mapping):
                raise InputError(f"{name} takes a dict by name, not {getattr(self, name)!r}.")
        object.__setattr__(self, "bounds", {n: _ends(n, own) for n, own in self.bounds.items()})
        levels = (part for text in _texts(self.quantiles) for part in text.split(","))
        object.__setattr__(self, "quantiles", tuple(sorted(set(map(level_of, levels)))))
        for text in self.valid_where:
            Condition.parse(text)
        _one_of("--rows", self.rows, ROWS)
        _one_of("--decimal", self.decimal or ".", (".", ","))
        _one_of("--norm", self.norm, NORMS)
        _one_of("--until", self.last_stage, STAGES)
        for transform in self.transform.values():
            _one_of("--transform", transform, TRANSFORMS)
        if self.timezone is not None and self.timezone not in zoneinfo.available_timezones():
            raise InputError(
                f"--timezone takes a name such as Europe/Berlin or UTC, not {self.timezone!r}."
            )
        if not isinstance(self.seed, Integral):
            raise InputError(f"--seed must be a whole number, not {self.seed!r}.")
        if self.rank is not None and self.rank not in range(1, MOST_ATOMS + 1):
            raise InputError(f"--rank must be from 1 to {MOST_ATOMS}, not {self.rank!r}.")
        if self.radius is not None:
            radii = self.radius.values() if isinstance(self.radius, Mapping) else [self.radius]
            if not all(isinstance(r, Real) and isfinite(r) and float(r) > 0 for r in radii):
                raise InputError(f"--radius must be a positive number, not {self.radius!r}.")
            if set(self.transform.values()) - {"none"}:
                raise InputError("--radius is in the data's units. Drop it, or --transform.")
        if self.textbook_steps is not None and (self.radius is None or self.textbook_steps < 1):
            raise InputError("textbook_steps must be 1 or more, and needs a radius.")
        if both := set(self.exclude) & {*self.var, *self.predictor}:
            raise InputError(f"{min(both)!r} is both excluded and asked for. Drop one of the two.")

    @property
    def last_stage(self) -> str:
        """Whoever gives a radius asks for the solution of that problem, not for a refit of it."""
        return self.until or ("learned" if self.radius is None else "convex")

    @property
    def conditions(self) -> list[Condition]:
        return [Condition.parse(text) for text in self.valid_where]

    def runs(self, stage: str) -> bool:
        return STAGES.index(stage) <= STAGES.index(self.last_stage)


@dataclass(frozen=True)
class Resources:
    """Where a run happens. None of it changes the answer."""

    client: Any = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None
    memory_limit: str | int | None = None
    checkpoint: str | None = None

    def __post_init__(self) -> None:
        ways = ("client", "scheduler", "scheduler_file", "workers")
        if sum(getattr(self, way) is not None for way in ways) > 1:
            raise InputError("Give only one of --scheduler, --scheduler-file and --workers.")
        if self.workers is not None and not (isinstance(self.workers, int) and self.workers > 0):
            raise InputError(f"--workers must be 1 or more, not {self.workers!r}.")


def sort_keywords(keywords: Mapping[str, Any]) -> tuple[Options, Resources]:
    """Deal a caller's keywords to the two kinds of setting. None means the default."""
    names = [{f.name for f in fields(kind)} for kind in (Options, Resources)]
    if unknown := set(keywords).difference(*names):
        known = ", ".join(sorted(set().union(*names)))
        raise TypeError(f"Unknown keyword {min(unknown)!r}. The settings are: {known}.")
    options, resources = (
        {key: value for key, value in keywords.items() if key in own and value is not None}
        for own in names
    )
    return Options(**options), Resources(**resources)


def level_of(given: Any) -> float:
    try:
        level = float(given)
    except TypeError, ValueError:
        level = nan
    if not 0 < level < 1:
        raise InputError(f"A quantile's level lies between 0 and 1, as 0.05 does. Not {given!r}.")
    return level


def quantile_suffix(level: float) -> str:
    """0.5 gives _q50, and 0.025 gives _q025."""
    return "_q" + f"{Decimal(repr(level)):f}".removeprefix("0.").ljust(2, "0")


def _texts(value: Any) -> tuple[str, ...]:
    is_single = isinstance(value, str) or not isinstance(value, Iterable)
    return tuple(map(str, [value] if is_single else value))


def _ends(name: str, bounds: Any) -> tuple[float, float]:
    """Of `LOW:HIGH` or a pair. An end that is empty, or None, is open."""
    try:
        pairs = zip(
            bounds.split(":") if isinstance(bounds, str) else bounds, (-inf, inf), strict=True
        )
        low, high = (open_ if end in (None, "") else float(end) for end, open_ in pairs)
    except TypeError, ValueError:
        low = high = nan
    if not low < high:
        raise InputError(
            f"--bounds for {name!r} must be LOW:HIGH, such as 0:100 or 0:, not {bounds!r}."
        )
    return low, high


def _one_of(flag: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{flag} must be one of {', '.join(choices)}, not {value!r}.")

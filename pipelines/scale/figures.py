"""A measured figure, and the table that a study prints."""

from collections.abc import Iterable
from typing import NamedTuple

from pipelines.pages import markdown


class Figure(NamedTuple):
    name: str
    value: float
    at_most: float | None = None

    @property
    def is_met(self) -> bool:
        return self.at_most is None or self.value <= self.at_most


def table(figures: Iterable[Figure]) -> str:
    def row(figure: Figure) -> list[str]:
        verdict = "" if figure.at_most is None else "yes" if figure.is_met else "**no**"
        return [figure.name, _number(figure.value), _number(figure.at_most), verdict]

    return markdown(["figure", "measured", "at most", "met"], map(row, figures))


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

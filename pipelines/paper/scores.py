"""Means and standard errors over the repeats."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd


def panel(results: pd.DataFrame, experiment: str, measure: str) -> pd.DataFrame:
    """Rows by (setting, repeat), and a column for each method that has the measure."""
    own = results[results["experiment"] == experiment].dropna(subset=measure)
    table = own.pivot(index=["setting", "repeat"], columns="method", values=measure)
    return table[own["method"].unique()]


def by_setting(table: pd.DataFrame) -> dict[float, pd.DataFrame]:
    return dict(list(table.groupby(level="setting")))


def spread(values: pd.Series) -> str:
    """The mean ± its standard error, to two digits of the error."""
    error = values.sem()
    digits = max(1 - int(f"{error:.1e}".partition("e")[2] or 0), 0)
    return f"{values.mean():.{digits}f} ± {error:.{digits}f}"


@dataclass(frozen=True)
class Duel:
    """Two methods' errors on the same repeats."""

    ours: pd.Series
    theirs: pd.Series

    @classmethod
    def hardest(cls, errors: pd.DataFrame, ours: Sequence[str], theirs: Sequence[str]) -> Duel:
        """The worst of `ours` against the best of `theirs`."""
        means = errors.mean()
        return cls(errors[means[list(ours)].idxmax()], errors[means[list(theirs)].idxmin()])

    @property
    def excess(self) -> pd.Series:
        return self.ours - self.theirs

    @property
    def outcome(self) -> str:
        """Pairing takes out what a repeat's data and split do to both methods."""
        if abs(self.excess.mean()) <= 2 * self.excess.sem():
            return "level"
        return "better" if self.excess.mean() < 0 else "worse"

"""The whole study and its quick setting: what runs, and what is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from pipelines.pages import refreshed
from pipelines.paper import convergence, generalisation
from pipelines.paper.experiments import SIMULATIONS, Experiment, on_uclaf
from pipelines.paper.figures import all_figures
from pipelines.paper.runner import Run
from pipelines.paper.tables import all_tables


@dataclass(frozen=True)
class Study:
    experiments: Sequence[Experiment]
    sweeps: Mapping[str, Sequence[int]]
    sweep_repeats: int
    textbook_steps: int

    @classmethod
    def full(cls, uclaf: Path | None) -> Study:
        real = on_uclaf(uclaf) if uclaf else ()
        return cls((*SIMULATIONS, *real), generalisation.SWEEPS, 10, 400)

    @classmethod
    def quick(cls) -> Study:
        """Every kind of run, table and figure, on too few repeats to conclude anything."""
        return cls([replace(SIMULATIONS[0], fractions=(0.5,), repeats=2)], {"rank": (1, 2)}, 2, 30)

    def runs(self) -> list[Run]:
        return [
            *(run for experiment in self.experiments for run in experiment.runs()),
            *generalisation.runs(self.sweeps, self.sweep_repeats),
            *convergence.runs(self.textbook_steps),
        ]

    def write(self, results: pd.DataFrame, folder: Path) -> Path:
        """Draw the figures, and refresh the tables of the folder's page or start one."""
        (folder / "images").mkdir(parents=True, exist_ok=True)
        for name, figure in all_figures(results, self.experiments).items():
            figure.savefig(folder / "images" / f"paper-{name}.png", dpi=100)
        tables, page = all_tables(results, self.experiments), folder / "paper.md"
        blank = "\n".join(f"## {name}\n\n<!-- {name} -->\n<!-- end -->\n" for name in tables)
        text = page.read_text("utf-8") if page.exists() else blank
        page.write_text(refreshed(text, tables), "utf-8")
        return page

"""Make the candidate fits of one scaling of the data, with the validation cells hidden."""

from dataclasses import dataclass, replace

import numpy as np

from dcnn.core.draws import generator
from dcnn.core.fit import Fit
from dcnn.core.options import MOST_ATOMS
from dcnn.core.problem import Problem
from dcnn.core.records import Array
from dcnn.core.stop import Stop
from dcnn.kernels import predict
from dcnn.passes.training import TrainingSet
from dcnn.run.job import Job
from dcnn.run.plan import most_atoms
from dcnn.solve.bayes import Bayes, BayesState, with_posterior
from dcnn.solve.blend import Panel
from dcnn.solve.frank_wolfe import EXACT, ROUGH, ConvexState, Effort, FrankWolfe
from dcnn.solve.merging import merged_into
from dcnn.solve.norms import Norm
from dcnn.solve.path import Path
from dcnn.solve.strength import strongest
from dcnn.solve.textbook import Textbook
from dcnn.solve.weights import Iterate

_MANY_CELLS = 300_000
_SWEEPS, _FEWER_SWEEPS = 25, 10


def is_large(data: TrainingSet) -> bool:
    """With many cells, each candidate costs more and a mixture of them gains less."""
    return bool(data.observed.sum() > _MANY_CELLS)


def frank_wolfe(job: Job, data: TrainingSet, effort: Effort) -> FrankWolfe:
    """The convex solver. `effort` gives way to a radius from the user, which is solved exactly."""
    options = job.options
    problem = Problem(tuple(job.problem[name] for name in data.problem.names))  # with all rows
    limit = most_atoms(problem, options, data.observed.sum())
    if options.textbook_steps is not None:
        effort = replace(EXACT, steps=options.textbook_steps, tolerance=-1)
        return Textbook(data, limit, effort, options.seed)
    return FrankWolfe(data, limit, effort if options.radius is None else EXACT, options.seed)


@dataclass(frozen=True)
class Fitter:
    """Fits some variables together. `name` keeps its states apart from other fitters'."""

    job: Job
    name: str
    data: TrainingSet
    panels: dict[str, Panel]
    attempt: int = 0  # sets the oracle's starts apart
    most_atoms: int = MOST_ATOMS  # if the user gave no rank
    cap: float = np.inf  # see `FrankWolfe`

    @property
    def is_large(self) -> bool:
        return is_large(self.data)

    def alone(self, variable: str) -> "Fitter":
        return replace(self, name=f"{self.name}/{variable}", data=self.data.only([variable]))

    def convex(self) -> ConvexState:
        options, data, loop = self.job.options, self.data, self.job.driver.loop
        solver = frank_wolfe(self.job, data, ROUGH)
        if options.radius is not None:
            norm = Norm.given(options.norm, options.radius, data.problem.names)
            zero = Iterate.zero(Fit.empty(data.problem), norm, has_offsets=False)
            return loop(f"{self.name}/convex", lambda: solver.start(zero, norm), solver.step)
        validation = {name: self.panels[name].tuning_cells for name in data.problem.names}
        solver = replace(solver, seed=options.seed + 7919 * self.attempt, cap=self.cap)
        if options.rank is None:
            solver = replace(solver, atom_limit=min(solver.atom_limit, self.most_atoms))
        # Spare room lets true atoms in beside early false ones. Only the strongest stay.
        spare = 0 if options.rank is None else options.rank // 2 + 2
        path = Path(replace(solver, atom_limit=solver.atom_limit + spare), validation, options.norm)
        end = loop(f"{self.name}/path", path.start, path.step)
        iterate, stop = end.best.iterate, end.stop
        if iterate.fit.atoms > solver.atom_limit and not options.runs("bayes"):
            kept = strongest(iterate.fit, data.observed)[: solver.atom_limit]
            iterate = replace(iterate, fit=iterate.fit.keep(kept), balls=iterate.balls[kept])
            stop = Stop.ATOM_LIMIT
        return ConvexState(iterate, end.best.norm, end.steps, stop, end.best.noise)

    def bayes(self, start: Fit, label: str = "all") -> tuple[str, Fit]:
        """The refit from `start`, and the name that it goes by."""
        name = f"{self.name}/bayes/{label}"

        def begin() -> BayesState:
            return BayesState(with_posterior(start, self.errors(start)))

        has_all = label.startswith("all")
        sweeps = _SWEEPS if has_all and not self.is_large else _FEWER_SWEEPS
        fit = self.job.driver.loop(name, begin, Bayes(self.data, sweeps, has_all).step).fit
        if (rank := self.job.options.rank) is not None and fit.atoms > rank:
            cells = self.data.observed
            cut = merged_into(fit, fit.keep(strongest(fit, cells)[:rank]), cells)
            return self.bayes(cut, f"{label}/cut")
        return name, fit

    def afresh(self, attempt: int) -> dict[str, Fit]:
        """Another fit from other starts, and the same with a quarter of its atoms."""
        other = replace(self, name=f"{self.name}/again{attempt}", attempt=attempt)
        key, fit = other.bayes(other.convex().fit)
        few = fit.keep(strongest(fit, self.data.observed)[: fit.atoms // 4])
        return dict([(key, fit), other.bayes(few, "few")])

    def with_main_effects(self, fit: Fit) -> Fit:
        """`fit`, or if it has no atoms, one per dimension that varies along that one alone.

        With very few cells per row a single cell outweighs any spread-out atom, so the convex
        fit finds none. The refit has no such bias, but needs somewhere to start.
        """
        if fit.atoms or all(variable.order == 1 for variable in fit.problem.variables):
            return fit
        random, dims = generator(self.job.options.seed, "effects"), list(fit.factors)
        factors = {dim: np.ones((len(rows), len(dims) + 1)) for dim, rows in fit.factors.items()}
        for atom, dim in enumerate(dims):
            factors[dim][:, atom] = random.normal(size=len(factors[dim]))
        shares = [[0.3 * (dim in v.dims) for dim in dims] for v in fit.problem.variables]
        return Fit(fit.problem, factors, np.hstack([shares, fit.weights]))

    def smaller(self, fit: Fit) -> dict[str, Fit]:
        """Refits with fewer of the atoms, down to none. Long gaps are often safer with few."""
        order = strongest(fit, self.data.observed)
        counts = {fit.atoms // divisor for divisor in ((5,) if self.is_large else (2, 4, 8))}
        return dict(
            self.bayes(fit.keep(order[:atoms]), str(atoms))
            for atoms in sorted(counts | {0}, reverse=True)
        )

    def errors(self, fit: Fit) -> Array:
        """Per variable, the typical squared error on validation cells."""
        errors = []
        for name in fit.problem.names:
            cells = self.panels[name].tuning_cells
            squares = (predict.mean(fit, name, cells.index) - cells.values) ** 2
            errors.append(min(squares.mean(), 4 * np.median(squares)) if len(cells) else 0.5)
        return np.array(errors)

"""Fold-in: a model on new rows, which are learnt from their data while all else is held fixed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcnn.core.cells import Cells, along
from dcnn.core.fit import Fit
from dcnn.core.problem import Problem, Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling, warp
from dcnn.engine.scheduler import InProcess
from dcnn.kernels.filler import Filler
from dcnn.kernels.moving import Move
from dcnn.model.conforming import Places
from dcnn.model.fitted import Model
from dcnn.model.storing import low_rank
from dcnn.passes.staged import Staged
from dcnn.passes.training import TrainingSet
from dcnn.solve.bayes import posterior_of, update_rows
from dcnn.solve.units import Slices

_FEWEST_CELLS = 5  # from which a new slice takes its own scale


@dataclass(frozen=True)
class Folding:
    model: Model
    places: Places
    positions: dict[str, Array | None]  # of the data's rows, where it has the dimension
    cells: dict[str, Cells]  # observed, with their axes in the model's order

    def folded(self) -> Model:
        """The model on the data's rows, as yet with the old labels."""
        model = self.model
        fits = {key: fit for _, expert in self._experts() for key, fit in expert.fits.items()}
        done = {key: self._fit(fit, self._scalings_of(key, fit)) for key, fit in fits.items()}
        main = next((done[k] for k, fit in fits.items() if fit.weights is model.main.weights), None)
        return replace(
            model,
            fillers={name: self._filler(own, done) for name, own in model.fillers.items()},
            main=main or self._fit(model.main, model.scalings),
            scalings={name: self._scaling(name, own) for name, own in model.scalings.items()},
        )

    @property
    def _move(self) -> Move:
        return Move(self.places, self.positions)

    def _experts(self) -> list[tuple[str, Any]]:
        return [(name, e) for name, filler in self.model.fillers.items() for e in filler.experts]

    def _scalings_of(self, key: str, fit: Fit) -> dict[str, Scaling]:
        """Those that a fit was made under, as far as the model kept them."""
        if fit.weights is self.model.main.weights:
            return self.model.scalings
        view = key.partition("/")[0]
        return {
            name: expert.scaling
            for name, expert in self._experts()
            if any(own.partition("/")[0] == view for own in expert.fits)
        }

    def _filler(self, filler: Filler, fits: dict[str, Fit]) -> Filler:
        filler, name = low_rank(filler).with_fits(fits), filler.variable.name
        experts = tuple(replace(e, scaling=self._scaling(name, e.scaling)) for e in filler.experts)
        moved = self._move.tables(filler, filler.variable)
        variable = self._unlimited(self._move.variable(filler.variable))
        return replace(moved, variable=variable, experts=experts)

    def _unlimited(self, variable: Variable) -> Variable:
        """Without what limited the fills of the old data alone."""
        is_table = any(group.name == variable.name for group in self.model.groups)
        return replace(variable, domain=None if is_table else variable.domain, max_gaps=())

    def _scaling(self, name: str, scaling: Scaling) -> Scaling:
        """Where each row has units of its own, a new row's come from its data."""
        variable, shape = self.model.fillers[name].variable, scaling.scale.shape
        moved, is_new = self._move.tables(scaling, variable), np.zeros(1, bool)
        for axis, dim in enumerate(variable.dims):
            if shape[axis] > 1:
                is_new = is_new | along(self.places[dim] < 0, axis, variable.order)
        if not is_new.any() or name not in self.cells:
            return moved
        slices = Slices(self.cells[name], moved.scale.shape)
        warped = warp(slices.cells.values, slices.spread(moved.kind), slices.spread(moved.knob))
        centre, scale, _ = slices.standardise(warped)
        is_own = is_new & (slices.counts >= _FEWEST_CELLS) & (scale > 0)
        return replace(
            moved,
            centre=np.where(is_own, centre, moved.centre),
            scale=np.where(is_own, scale, moved.scale),
            ceiling=np.where(is_own, 1 - slices.least(-warped), moved.ceiling),
        )

    def _fit(self, fit: Fit, scalings: dict[str, Scaling]) -> Fit:
        fit = self._move.fit(fit)
        fit = replace(fit, problem=Problem(tuple(map(self._unlimited, fit.problem.variables))))
        data = TrainingSet.load(
            InProcess(), [self._view(v, scalings) for v in fit.problem.variables]
        )
        for round_ in fit.problem.rounds():
            for dim, users in round_.items():
                if (is_new := self.places[dim] < 0).any():
                    solved = update_rows(fit, dim, data.moments({dim: users}, fit))
                    fit.factors[dim][is_new] = solved.factors[dim][is_new]
                    seconds = posterior_of(solved).seconds[dim]
                    posterior_of(fit).seconds[dim][is_new] = seconds[is_new]
        return fit

    def _view(self, variable: Variable, scalings: dict[str, Scaling]) -> tuple[Any, ...]:
        name = variable.name
        if name in self.cells and name in scalings:
            return (
                Staged.listing(variable, self.cells[name]),
                self._scaling(name, scalings[name]),
                None,
            )
        nothing = Cells(np.zeros((variable.order, 0), np.int32), np.zeros(0), variable.shape)
        return Staged.listing(variable, nothing), Scaling.identity(variable.order), None

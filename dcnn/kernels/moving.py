"""Move what has been fitted onto other rows: fewer, more, or the same in another order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TypeVar

import numpy as np

from dcnn.core.fit import Fit
from dcnn.core.problem import Problem, Variable
from dcnn.core.records import Array
from dcnn.core.scaling import Scaling
from dcnn.kernels import packed
from dcnn.kernels.filler import Correction, Filler, Lines

T = TypeVar("T", Filler, Scaling)


@dataclass(frozen=True)
class Move:
    """Dimensions that it does not name stay as they are. A new row is like the typical one."""

    places: Mapping[str, Array | slice]  # where each row was before, or -1 if it is new
    positions: Mapping[str, Array | None]  # of the rows, if those are not simply taken along

    def variable(self, variable: Variable) -> Variable:
        turn, domain = (
            None if table is None else self._table(table, variable)
            for table in (variable.turn, variable.domain)
        )
        shape = tuple(map(self._length, variable.dims, variable.shape))
        positions = tuple(map(self._positions, variable.dims, variable.positions))
        return replace(variable, shape=shape, positions=positions, turn=turn, domain=domain)

    def tables(self, record: T, variable: Variable) -> T:
        """`record`, with its tables over slices moved."""
        parts = {f.name: getattr(record, f.name) for f in fields(record) if f.name != "stretch"}
        tables = {k: self._table(v, variable) for k, v in parts.items() if type(v) is np.ndarray}
        return replace(record, **tables)  # type: ignore[arg-type]

    def fit(self, fit: Fit) -> Fit:
        """New rows start at the prior's mean, with the usual noise."""
        problem, posterior = (
            Problem(tuple(map(self.variable, fit.problem.variables))),
            fit.posterior,
        )

        def start(dim: str) -> Array:
            assert posterior is not None
            return np.append(posterior.priors[dim].mean, 1)[None]

        factors = {dim: self._rows(dim, rows, start) for dim, rows in fit.factors.items()}
        if posterior is None:
            return Fit(problem, factors, fit.weights)
        seconds = {
            dim: self._rows(dim, rows, lambda dim: packed.outer(start(dim)))
            for dim, rows in posterior.seconds.items()
        }
        noise_factors = tuple(
            tuple(map(self._noise_factors, variable.dims, axes))
            for variable, axes in zip(fit.problem.variables, posterior.noise_factors)
        )
        posterior = replace(posterior, seconds=seconds, noise_factors=noise_factors)
        return Fit(problem, factors, fit.weights, posterior)

    def filler(self, filler: Filler) -> Filler:
        """All of it but its fits, which several fillers may share: see `Filler.with_fits`."""
        variable = filler.variable
        experts = tuple(
            replace(
                expert,
                scaling=self.tables(expert.scaling, variable),
                corrections=tuple(self._correction(c, variable) for c in expert.corrections),
            )
            for expert in filler.experts
        )
        moved = self.tables(filler, variable)
        return replace(moved, variable=self.variable(variable), experts=experts)

    def _correction(self, correction: Correction | Lines, variable: Variable) -> Correction | Lines:
        positions = list(map(self._positions, variable.dims, variable.positions))
        if isinstance(correction, Lines):
            return replace(correction, positions=positions[correction.axis])  # type: ignore[arg-type]
        bases = tuple(
            basis if basis.positions is None else replace(basis, positions=own)
            for basis, own in zip(correction.spectrum.bases, positions)
        )
        return replace(correction, spectrum=replace(correction.spectrum, bases=bases))

    def _length(self, dim: str, before: int) -> int:
        places = self.places.get(dim, slice(None))
        return len(range(before)[places] if isinstance(places, slice) else places)

    def _positions(self, dim: str, before: Array | None) -> Array | None:
        if dim in self.positions or before is None:
            return self.positions.get(dim)
        return before[self.places.get(dim, slice(None))]

    def _rows(self, dim: str, rows: Array, new: Callable[[str], Array]) -> Array:
        places = self.places.get(dim, slice(None))
        return (rows if isinstance(places, slice) else np.concatenate([rows, new(dim)]))[places]

    def _noise_factors(self, dim: str, factors: Array) -> Array:
        return self._rows(dim, factors, lambda _: 1 / np.mean(1 / factors, keepdims=True))

    def _table(self, table: Array, variable: Variable) -> Array:
        for axis, dim in enumerate(variable.dims):
            if table.shape[axis] > 1:
                table = self._table_rows(dim, table.swapaxes(0, axis)).swapaxes(0, axis)
        return table

    def _table_rows(self, dim: str, rows: Array) -> Array:
        typical = len(rows) - 1 if rows.dtype == bool else len(rows) // 2
        return self._rows(dim, rows, lambda _: np.sort(rows, axis=0)[[typical]])

"""The data of each experiment, and its split into training, validation and test cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.random import Generator

NOISE = 0.1  # not in the paper, but its tensor panels start at an MSE of 0.01
WEIGHTS = (4, 12)  # five such weights sum to about 40, inside the paper's range of radii
VALIDATION = 0.1
RANK = 5

Estimate = dict[str, np.ndarray]  # per variable, a value for every cell


@dataclass(frozen=True)
class Case:
    """Every cell has a draw in [0, 1): the lowest train, the next validate, the rest test."""

    data: xr.Dataset
    draws: xr.Dataset
    fraction: float

    @classmethod
    def split(cls, data: xr.Dataset, fraction: float, random: Generator) -> Case:
        def draw(array: xr.DataArray) -> xr.DataArray:
            return array.copy(data=random.permutation(array.size).reshape(array.shape) / array.size)

        return cls(data, data.map(draw), fraction)

    def between(self, low: float, high: float) -> xr.Dataset:
        return self.data.where((self.draws >= low) & (self.draws < high))

    @property
    def training(self) -> xr.Dataset:
        return self.between(0, self.fraction)

    @property
    def validation(self) -> xr.Dataset:
        return self.between(self.fraction, self.fraction + VALIDATION)

    @property
    def known(self) -> xr.Dataset:
        return self.between(0, self.fraction + VALIDATION)

    @property
    def test(self) -> xr.Dataset:
        return self.between(self.fraction + VALIDATION, 1)

    def only(self, names: Sequence[str]) -> Case:
        return Case(self.data[list(names)], self.draws[list(names)], self.fraction)


def mse(estimate: Estimate, cells: xr.Dataset) -> dict[str, float]:
    """Per variable, over the cells that are not NaN in `cells`."""
    errors = {}
    for name, values in estimate.items():
        wanted = cells[name].values
        errors[name] = float(np.mean((values - wanted)[~np.isnan(wanted)] ** 2))
    return errors


def unit_columns(random: Generator, rows: int, columns: int) -> np.ndarray:
    vectors = random.normal(size=(rows, columns))
    return vectors / np.linalg.norm(vectors, axis=0)


def orthonormal(random: Generator, rows: int, columns: int) -> np.ndarray:
    return np.linalg.qr(random.normal(size=(rows, columns))).Q


def outer_sum(factors: Sequence[np.ndarray]) -> np.ndarray:
    """The sum over columns of the outer product of each factor's column."""
    rows = factors[0]
    for factor in factors[1:-1]:
        rows = rows[..., None, :] * factor
    return np.tensordot(rows, factors[-1], (-1, -1))


def from_factors(
    random: Generator, factors: Mapping[str, np.ndarray], dims: Mapping[str, str]
) -> xr.Dataset:
    """Noisy variables with their own random weights. A letter of `dims` names a factor."""
    variables = {}
    for name, letters in dims.items():
        first, *rest = (factors[letter] for letter in letters)
        truth = outer_sum([first * random.uniform(*WEIGHTS, first.shape[1]), *rest])
        variables[name] = (list(letters), truth + NOISE * random.normal(size=truth.shape))
    return xr.Dataset(variables)


def cp_pair(random: Generator) -> xr.Dataset:
    """Figure 1: a tensor of CP rank 5, and a matrix that shares its vectors along `a`."""
    factors = {dim: unit_columns(random, 20, RANK) for dim in "abc"}
    factors["m"] = orthonormal(random, 30, RANK)
    return from_factors(random, factors, {"tensor": "abc", "matrix": "am"})


def multilinear_pair(random: Generator) -> xr.Dataset:
    """Figure 2: multilinear rank (5, 5, 5). The core is scaled to the matrix's Frobenius norm."""
    factors = {dim: orthonormal(random, n, RANK) for dim, n in zip("abcm", (20, 20, 20, 30))}
    pair = from_factors(random, factors, {"matrix": "am"})
    core = random.normal(size=(RANK,) * 3)
    core *= np.linalg.norm(pair["matrix"]) / np.linalg.norm(core)
    tensor = np.einsum("ijk,ai,bj,ck->abc", core, *map(factors.get, "abc"), optimize=True)
    tensor += NOISE * random.normal(size=tensor.shape)
    return pair.assign(tensor=(list("abc"), tensor))[["tensor", "matrix"]]


def chain(random: Generator) -> xr.Dataset:
    """Three variables of CP rank 5. The matrix reaches the largest only through the middle one."""
    lengths = dict(zip("abcdefm", (12, 10, 10, 8, 20, 15, 30)))
    factors = {dim: unit_columns(random, n, RANK) for dim, n in lengths.items()}
    return from_factors(random, factors, {"order 4": "abcd", "order 3": "aef", "order 2": "em"})


def uclaf(path: Path) -> xr.Dataset:
    """Every variable of the file, with zeros as values and no labels."""
    data = xr.load_dataset(path).rename(user_location_activity="tensor")
    return data.drop_vars(list(data.coords)).drop_attrs()


def uclaf_pair(path: Path) -> xr.Dataset:
    """Figure 3. The paper's norms couple one mode, so the matrix gets its own location axis."""
    data = uclaf(path)
    return data[["tensor"]].assign(matrix=data["user_location"].rename(location="place"))

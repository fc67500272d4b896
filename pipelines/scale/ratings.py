"""A made-up list of cells with very unequal rows: low rank, main effects and noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

DIMS = ("user", "item", "week")
NOISE = 0.1
_SKEW = (3, 3, 1)  # a row is drawn as a uniform number to this power


@dataclass(frozen=True)
class Ratings:
    factors: list[np.ndarray]
    effects: list[np.ndarray]
    labels: list[np.ndarray]  # shuffled, so that they do not tell how full a row is
    parts: int

    @classmethod
    def drawn(cls, shape: tuple[int, ...], rank: int, parts: int, seed: int = 0) -> Self:
        random = np.random.default_rng(seed)
        factors = [random.normal(size=(n, rank)) for n in shape]
        effects = [0.5 * random.normal(size=n) for n in shape]
        return cls(factors, effects, [random.permutation(n) + 1 for n in shape], parts)

    def part(self, number: int, cells: int, blank: float = 0.01) -> tuple[pd.DataFrame, np.ndarray]:
        """About so many rows in no order, and their true values. No cell is in two parts."""
        random, shape = np.random.default_rng(number), [len(own) for own in self.labels]
        index = [(n * random.random(cells) ** k).astype(int) for n, k in zip(shape, _SKEW)]
        keys = np.ravel_multi_index(index, shape)
        keys = pd.unique(keys - keys % self.parts + number)
        index = np.unravel_index(keys[keys < np.prod(shape)], shape)
        products = np.prod([own[rows] for own, rows in zip(self.factors, index)], axis=0)
        truth = 3 + products.sum(axis=1) / np.sqrt(products.shape[1])
        truth += sum(own[rows] for own, rows in zip(self.effects, index))
        values = truth + NOISE * random.normal(size=len(truth))
        values[random.random(len(values)) < blank] = np.nan
        columns = {dim: own[rows] for dim, own, rows in zip(DIMS, self.labels, index)}
        return pd.DataFrame(columns | {"rating": values}), truth

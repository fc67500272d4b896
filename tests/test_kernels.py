"""The kernels against dense formulas, on random shapes."""

import pickle

import fsspec
import numpy as np
import pytest
from dask.sizeof import sizeof

from dcnn.core.cells import Cells
from dcnn.core.fit import Fit
from dcnn.core.grid import whole
from dcnn.core.problem import Variable
from dcnn.core.scaling import Scaling
from dcnn.data import tiling
from dcnn.data.sources import Dense, Staged
from dcnn.data.subsets import Subset
from dcnn.data.training import TrainingSet
from dcnn.engine.pieces import PieceStore
from dcnn.engine.scheduler import InProcess
from dcnn.kernels import gaps, packed
from dcnn.kernels.blocks import DenseBlock, Residuals, SparseBlock, evaluate, listed, other_axes
from dcnn.kernels.spectra import Basis, Field, Spectrum
from dcnn.lowrank import oracle
from dcnn.lowrank.likelihoods import residuals as residuals_of
from dcnn.lowrank.norms import Norm


@pytest.mark.parametrize("seed", range(18))
def test_both_kinds_of_block_contract_like_einsum(seed):
    random, order = np.random.default_rng(seed), seed % 6 + 1
    shape, width = tuple(random.integers(1, 7, order).tolist()), int(random.integers(1, 80))
    values = np.where(random.random(shape) < 0.6, random.normal(size=shape), np.nan)
    values = values.astype(np.float32)
    tables = [random.normal(size=(n, width)) for n in shape]
    cells = listed(values, np.flatnonzero(~np.isnan(values)))
    operands = [item for k, table in enumerate(tables) for item in (table, [k, order])]
    fitted = np.einsum(*operands, list(range(order)))
    np.testing.assert_allclose(evaluate(tables, whole(shape)), fitted, atol=1e-3)
    np.testing.assert_allclose(evaluate(tables, cells.index), fitted[*cells.index], atol=1e-3)
    for block in (DenseBlock.of(values), SparseBlock.of(cells)):
        for axis in range(order):
            others = [*operands[: 2 * axis], *operands[2 * axis + 2 :], np.ones(width), [order]]
            residuals = np.nan_to_num(values - fitted)
            expected = np.einsum(residuals, list(range(order)), *others, [axis, order])
            found = block.minus(Residuals(tables)).contract(other_axes(tables, axis), axis)
            np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max() + 1e-4)
            thrice = [np.tile(table, 3) for table in other_axes(tables, axis)]
            sums = block.moments(thrice, (width, 2 * width), axis)
            for power, found in enumerate(np.hsplit(sums, 3)):
                powers = np.where(np.isnan(values), 0, values**power)
                expected = np.einsum(powers, list(range(order)), *others, [axis, order])
                np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("size", [1, 2, 7])
def test_packed_algebra_matches_numpy(size):
    random = np.random.default_rng(size)
    roots = random.normal(size=(5, size + 1, size + 3))
    matrices, ridges = roots @ roots.transpose(0, 2, 1), random.random(size)
    leading, targets = matrices[:, :-1, :-1] + np.diag(ridges), random.normal(size=(5, size))
    stored = np.ascontiguousarray(packed.pack(matrices))
    solved = packed.solve(packed.factorise(stored, ridges), targets)
    np.testing.assert_allclose(solved, np.linalg.solve(leading, targets[..., None])[..., 0])
    np.testing.assert_allclose(packed.unpack(packed.invert(stored, ridges)), np.linalg.inv(leading))


@pytest.mark.parametrize("length", [9, 271])
def test_spectral_kriging_is_the_gaussian_conditional_mean(length):
    """The longer axis is padded, and goes through the fast transform."""
    random, shape = np.random.default_rng(0), (length, 4)
    learnt = np.linalg.qr(random.normal(size=(4, 4)))[0]
    bases = (Basis(np.array([-4.0, 0, 1.2])), Basis(np.array([0.0, 1.4]), learnt))
    values = np.where(random.random(shape) < 0.7, random.normal(size=shape), np.nan)
    field = Field(Spectrum(bases, random.normal(size=(3, 2))), ~np.isnan(values))
    known, rows = field.gaps.ravel() == 0, len(field.gaps)
    cosines = np.cos(np.pi * np.outer(np.arange(rows) + 0.5, np.arange(rows)) / rows)
    vectors = np.kron(cosines / np.linalg.norm(cosines, axis=0), learnt)
    covariance, given = (
        vectors * field.power.ravel() @ vectors.T,
        field.padded(np.nan_to_num(values)),
    )
    solved = np.linalg.solve(covariance[np.ix_(known, known)], given.ravel()[known])
    found = field.complete(given, 1e-7, 100)
    np.testing.assert_allclose(found.ravel(), covariance[:, known] @ solved, atol=1e-2)


@pytest.mark.parametrize("seed", range(4))
def test_both_kinds_of_block_take_a_likelihoods_values_and_weights(seed):
    random, shape = np.random.default_rng(seed), (5, 6, 7, 3)[: seed + 1]
    values = np.where(random.random(shape) < 0.7, random.normal(size=shape), np.nan).astype("f4")
    atoms, scales, tables = ([random.uniform(0.5, 1, (n, k)) for n in shape] for k in (2, 1, 3))
    means = evaluate(atoms, whole(shape))
    scores = (values - means) * evaluate(scales, whole(shape))
    working, weights = np.nan_to_num([values + means, 1 / (1 + scores**2)])
    cells = listed(values, np.flatnonzero(~np.isnan(values)))
    for block in (DenseBlock.of(values), SparseBlock.of(cells)):
        block = block.reweighted(Residuals(atoms, scales), lambda y, m, z: (y + m, 1 / (1 + z**2)))
        for axis in range(len(shape)):
            found = block.moments(other_axes(tables, axis), (1, 2), axis)
            for power in range(3):
                others = [t[:, [power]] ** (k != axis) for k, t in enumerate(tables)]
                terms = weights * working**power * evaluate(others, whole(shape))
                expected = np.moveaxis(terms, axis, 0).reshape(shape[axis], -1).sum(axis=1)
                np.testing.assert_allclose(found[:, power], expected, rtol=1e-4, atol=1e-4)


def test_depth_and_span_of_gaps():
    observed = np.array([[0, 1, 0, 0, 0, 1, 0, 0], [0] * 8], bool)
    assert gaps.depth(observed, 1, (False, False)).tolist() == [
        [1, 0, 1, 2, 1, 0, 1, 2],
        [gaps.FAR] * 8,
    ]
    assert gaps.depth(observed, 1, (False, True))[:, -2:].tolist() == [[1, 1], [2, 1]]
    assert gaps.span(observed, 1, np.arange(8.0))[0, [0, 2, 3, 7]].tolist() == [1, 3, 3, 2]


@pytest.mark.parametrize("axis", range(3))
def test_straight_lines_match_numpy(axis):
    random, shape = np.random.default_rng(axis), (5, 6, 7)
    values = np.where(random.random(shape) < 0.3, random.normal(size=shape), np.nan)
    at = np.cumsum(random.uniform(0.5, 2, shape[axis]))

    def expected(line):
        known = ~np.isnan(line)
        return np.interp(at, at[known], line[known]) if known.any() else np.full(len(at), 9.0)

    found = gaps.linear_fill(values, axis, at, np.full(1, 9.0))
    np.testing.assert_allclose(found, np.apply_along_axis(expected, axis, values))


def test_the_oracle_finds_the_best_atom_of_an_orthogonally_decomposable_tensor():
    random, shape = np.random.default_rng(0), (9, 8, 7)
    vectors = [np.linalg.qr(random.normal(size=(n, 4)))[0] for n in shape]
    tensor = np.einsum("r,ir,jr,kr->ijk", [5.0, 4, 2, 1], *vectors)
    variable = Variable.plain("t", dict(zip("ijk", shape)))
    staged = Subset(variable, Dense(tensor), np.array([tensor.size]))
    data = TrainingSet.load(InProcess(), [(staged, Scaling.identity(3), None)])
    norm = Norm.named("auto", np.ones(1), is_bounded=True)
    found = oracle.search(
        data.minus(residuals_of(Fit.empty(data.problem))), norm, 8, random, 90, 1e-6
    )
    best = found.gains.argmax()
    assert found.gains[best] == pytest.approx(5, rel=1e-5)
    for dim, true in zip("ijk", vectors):
        assert abs(found.vectors[dim][:, best] @ true[:, 0]) == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("room", [0, 10**5, 10**9])
def test_bundles_of_staged_blocks_sum_like_einsum(tmp_path, monkeypatch, room):
    """Some blocks are empty, some sparse and some dense; `room` is for caching them."""
    monkeypatch.setattr(tiling, "LARGEST_BLOCK", 60)
    monkeypatch.setattr(tiling, "_SMALLEST_BLOCK", 60)
    random, shape = np.random.default_rng(0), (33, 30, 29)
    is_known = random.random(shape) < np.linspace(-0.3, 0.9, 33)[:, None, None]
    values = np.where(is_known, random.normal(size=shape), np.nan)
    variable = Variable.plain("t", dict(zip("ijk", shape)))
    grid = tiling.dense_blocks(shape)
    assert len(tiling.bundle_grid(grid)) < len(grid) / 4
    store = PieceStore(fsspec.filesystem("memory"), str(tmp_path), grid, values.dtype)
    store.write(whole(shape), values)
    staged = Subset(
        variable, Staged(store), np.array([is_known[box].sum() for box in grid.boxes()])
    )
    hidden = listed(values, np.flatnonzero(is_known)[::7])
    values[*hidden.index] = np.nan
    engine = InProcess()
    engine.cache_bytes = room
    data = TrainingSet.load(engine, [(staged, Scaling.identity(3), hidden)])
    held = sum(sizeof(bundle()) for bundle in data.parts[0].bundles)
    assert min(room, values.nbytes) / 2 <= held <= room
    factors = {dim: random.normal(size=(n, 3)) for dim, n in zip("ijk", shape)}
    fit = Fit(data.problem, factors, random.normal(size=(1, 3)))
    residuals = values - np.einsum("r,ir,jr,kr->ijk", *fit.weights, *factors.values())
    for dim in "ijk":
        others = {own: rows for own, rows in factors.items() if own != dim}
        formula = f"ijk,{'r,'.join(others)}r->{dim}r"
        cross = data.moments({dim: [0]}, fit)[0].cross
        slopes = data.minus(residuals_of(fit)).correlations({dim: [0]}, factors)[0]
        for found, array in [(cross, values), (slopes, residuals)]:
            expected = np.einsum(formula, np.nan_to_num(array), *others.values())
            np.testing.assert_allclose(found, expected, atol=1e-3)


def test_positions_beyond_sixteen_bits():
    random, shape = np.random.default_rng(0), (70_000, 3)
    index = np.array([[5, 65_535, 65_536, 69_999], [0, 1, 2, 2]], np.int32)
    tables, values = [random.normal(size=(n, 2)) for n in shape], np.arange(4.0)
    fitted = np.sum(tables[0][index[0]] * tables[1][index[1]], axis=1)
    np.testing.assert_allclose(evaluate(tables, index), fitted, atol=1e-5)
    found = (
        SparseBlock.of(Cells(index, values, shape)).minus(Residuals(tables)).contract(tables[1:], 0)
    )
    expected = (values - fitted)[:, None] * tables[1][index[1]]
    np.testing.assert_allclose(found[index[0]], expected, atol=1e-5)


def test_a_block_that_arrives_at_an_odd_byte_is_aligned():
    block, buffers = DenseBlock.of(np.ones((3, 4), "f4")), []
    content = pickle.dumps(block, 5, buffer_callback=buffers.append)
    odd = [memoryview(bytearray(b" " + bytes(own)))[1:] for own in buffers]
    arrived = pickle.loads(content, buffers=odd)
    assert arrived.values.flags.aligned and np.array_equal(arrived.mask, block.mask)

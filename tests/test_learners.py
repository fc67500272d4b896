"""Mixtures and trees: beside a dense formula, on curves that atoms miss, and where they lose."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import multivariate_normal

import dcnn
from dcnn.engine import cluster
from dcnn.engine.scheduler import InProcess
from dcnn.ensemble import search
from dcnn.predictors.contest import Contest
from dcnn.predictors.mixture import Components
from dcnn.predictors.trees import predictor as trees
from pipelines.scale.faults import curves
from pipelines.scenarios.cases import hourly


def punched(truth, seed=0, share=0.2):
    return truth.mask(np.random.default_rng(seed).random(truth.shape) < share)


def error(filled, truth, given):
    return np.sqrt(np.mean((filled - truth).to_numpy()[given.isna()] ** 2))


@pytest.fixture(scope="module")
def learnt():
    return dcnn.complete(punched(curves(2500, 0)))


@pytest.mark.parametrize("seed", range(3))
def test_a_mixture_conditions_as_the_dense_formula_does(seed):
    random, size, columns = np.random.default_rng(seed), 32, 5
    shares, means = random.random(size), random.normal(size=(size, columns))
    roots = random.normal(size=(size, columns, columns + 2))
    covariances = roots @ roots.swapaxes(1, 2) / columns
    rows = np.where(random.random((30, columns)) < 0.4, np.nan, random.normal(size=(30, columns)))
    rows[:, seed] = random.normal(size=30)
    found = Components.of(shares, means, covariances).filled(rows.astype("f4"))
    for row, filled, variances in zip(rows, *found):
        seen, weights, moments = ~np.isnan(row), [], []
        for share, mean, covariance in zip(shares, means, covariances):
            inner, across = covariance[seen][:, seen], covariance[seen][:, ~seen]
            gain = np.linalg.solve(inner, across)
            own = mean[~seen] + (row - mean)[seen] @ gain
            moments.append([own, own**2 + np.diag(covariance[~seen][:, ~seen] - across.T @ gain)])
            weights.append(share * multivariate_normal(mean[seen], inner).pdf(row[seen]))
        first, second = np.tensordot(weights, moments, 1) / sum(weights)
        np.testing.assert_allclose(filled[~seen], first, atol=0.01)
        np.testing.assert_allclose(variances[~seen], second - first**2, atol=0.03)


def test_they_follow_curves_that_atoms_miss(learnt):
    given = punched(truth := curves(2500, 0))
    plain = dcnn.complete(given, until="local")
    assert error(learnt.filled, truth, given) < 0.7 * error(plain.filled, truth, given)
    assert trees.NAME in learnt.summary["variables"]["step"]["predictors"]
    assert trees.NAME not in plain.summary["variables"]["step"]["predictors"]
    is_inside = (abs(learnt.filled - truth) < 1.645 * learnt.std).to_numpy()[given.isna()]
    assert 0.85 < is_inside.mean() < 0.95


def test_a_saved_model_brings_them_to_new_rows(learnt, tmp_path):
    learnt.model.save(tmp_path / "model.nc")
    given = punched(truth := curves(800, 1), 1).set_axis(range(5000, 5800))
    filled = dcnn.load_model(tmp_path / "model.nc").complete(given[given.columns[::-1]]).filled
    pd.testing.assert_frame_equal(filled[given.columns], learnt.model.complete(given).filled)
    old = curves(2500, 0)
    usual = error(learnt.filled, old, punched(old))
    assert error(filled[given.columns], truth.set_axis(given.index), given) < 1.2 * usual


def test_workers_grow_the_same_trees(learnt, client):
    filled = dcnn.complete(punched(curves(2500, 0)), client=client).filled
    pd.testing.assert_frame_equal(filled, learnt.filled, atol=1e-4)


def test_trees_that_gain_nothing_end_with_their_trial(monkeypatch):
    random = np.random.default_rng(0)
    truth = random.normal(size=(3000, 2)) @ random.normal(size=(2, 8))
    frame = pd.DataFrame(truth + random.normal(0, 0.5, truth.shape)).add_prefix("c")
    tried, trial = [], trees._tried
    monkeypatch.setattr(trees, "_tried", lambda *own: tried.append(1) or trial(*own))
    monkeypatch.delattr(trees, "_grown")
    summary = dcnn.complete(punched(frame)).summary
    assert tried and trees.NAME not in summary["variables"]["c0"]["predictors"]


def test_a_column_without_values_and_many_threads_change_no_other_tree(monkeypatch):
    truth = xr.DataArray(curves(1200, 0).assign(empty=np.nan), dims=("row", "column"), name="x")
    given = truth.where(np.random.default_rng(0).random(truth.shape) > 0.2)
    results = []
    for threads in (1, 8):
        monkeypatch.setattr(cluster, "InProcess", partial(InProcess, threads=threads))
        results.append(dcnn.complete(given))
    assert trees.NAME in results[0].summary["variables"]["x"]["predictors"]
    xr.testing.assert_equal(*(own.filled for own in results))


def test_a_single_new_time_is_folded_in_without_them(monkeypatch):
    monkeypatch.setattr(Contest, "gain", lambda *_: 1)
    monkeypatch.setattr(search, "LEARNERS", [trees.learn])
    truth = hourly(curves(1001, 0).to_numpy()).rename("x")
    given = truth.where(np.random.default_rng(0).random(truth.shape) > 0.2)
    result = dcnn.complete(given[:-1])
    assert trees.NAME in result.summary["variables"]["x"]["predictors"]
    assert result.model.complete(truth[-1:].where(truth.site != "s2")).filled.x.notnull().all()

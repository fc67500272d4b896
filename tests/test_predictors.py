"""The contract that every predictor keeps, and the Gaussian process beside its dense formula."""

from dataclasses import replace

import numpy as np
import pytest
from runs import Script, assert_same, interrupt

import dcnn
from dcnn import pipeline
from dcnn.core.grid import whole
from dcnn.core.moving import Move
from dcnn.core.problem import Variable
from dcnn.core.records import flatten, unflatten
from dcnn.engine.driver import Driver
from dcnn.ensemble.search import search
from dcnn.kernels import conditioning
from dcnn.predictors import LEARNERS, PROPOSERS
from dcnn.predictors.contest import Contest
from dcnn.predictors.process.covariance import Covariance
from dcnn.predictors.process.predictor import Process
from dcnn.predictors.protocol import Scene
from pipelines.scale.faults import series

KINDS = ["LowRank", "Calendar", "Lines", "Folded", "Process", "Spectral", "Nearest", "Stations"]
KINDS += ["Mixture", "Trees"]


@pytest.fixture(scope="module")
def findings():
    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "search", lambda study: found.extend(search(study)) or found)
        patch.setattr(Contest, "gain", lambda *_: 1)
        dcnn.complete(series())
    return found[0]


@pytest.fixture(params=KINDS)
def predictor(request, findings):
    own = findings.predictors["first"].values()
    return next(predictor for predictor in own if type(predictor).__name__ == request.param)


@pytest.fixture
def test(findings):
    """A scene of the hidden cells, and their true values."""
    subject, (window,) = findings.subject, findings.windows
    cells, values = subject.holdout.cells, subject.scaling.forward(window.values)
    scene = Scene(subject.variable, window.flat(cells.index), window.box, values)
    return scene, subject.scaling.scaled(cells).values


def test_no_predictor_escapes_the_contract(findings):
    assert {type(own).__name__ for own in findings.predictors["first"].values()} == set(KINDS)
    assert len(PROPOSERS) + len(LEARNERS) == len(KINDS)


def test_it_beats_the_mean_and_leaves_the_values_alone(predictor, test):
    scene, truth = test
    before = scene.values.copy()
    mean, deviation = predictor.predict(scene)
    assert mean.shape == deviation.shape == truth.shape
    assert np.std(mean - truth) < 0.9 * np.std(truth)
    assert np.isfinite(deviation).all() and (deviation > 0).all()
    np.testing.assert_array_equal(scene.values, before)


def test_a_cell_does_not_depend_on_which_others_are_asked(predictor, test):
    scene, _ = test
    few = Scene(scene.variable, scene.cells[::7], scene.box, scene.values)
    expected = np.array(predictor.predict(scene))[:, ::7]
    np.testing.assert_allclose(predictor.predict(few), expected, atol=1e-3)
    if not predictor.is_local:
        listed = Scene(scene.variable, few.index)
        np.testing.assert_allclose(predictor.predict(listed), expected, atol=1e-3)


def test_its_draws_scatter_around_its_mean(predictor, test):
    scene, _ = test
    random, (mean, deviation) = np.random.default_rng(0), predictor.predict(scene)
    scores = (np.array([predictor.draw(scene, random) for _ in range(40)]) - mean) / deviation
    assert abs(scores.mean()) < 0.15
    assert 0.5 < np.median(scores.std(axis=0)) < 2


def test_it_is_saved_as_plain_arrays(predictor, test):
    loaded = unflatten(*flatten(predictor))
    np.testing.assert_array_equal(loaded.predict(test[0]), predictor.predict(test[0]))


def test_it_moves_onto_fewer_rows(predictor, test):
    scene, _ = test
    move, start = Move({"time": slice(240, None)}), 240 * 5
    variable, is_kept = move.variable(scene.variable), scene.cells >= start
    part = Scene(variable, scene.cells[is_kept] - start, whole(variable.shape), scene.values[240:])
    misses = predictor.moved(move, scene.variable).predict(part).mean
    misses = misses - predictor.predict(scene).mean[is_kept]
    assert np.quantile(np.abs(misses), 0.9) < 0.02  # those at the cut have lost neighbours


def test_a_run_resumes_after_any_candidate(tmp_path, monkeypatch):
    series().to_netcdf(source := tmp_path / "in.nc")
    names, once = [], Driver.once

    def watched(driver, name, work):
        if name in stops:
            stops.remove(name)
            interrupt()
        names.append(name)
        return once(driver, name, work)

    stops = []
    monkeypatch.setattr(Driver, "once", watched)
    unbroken = dcnn.complete(source, watcher=Script()).filled
    stops = [name for name in names if name.endswith(("/tried", "/final")) or "audit" in name]
    assert len(stops) >= 3
    while stops:
        with pytest.raises(KeyboardInterrupt):
            dcnn.complete(source, tmp_path / "out.nc")
    assert dcnn.complete(source, tmp_path / "out.nc").summary["resumed"]
    assert_same(tmp_path / "out.nc", unbroken)


@pytest.mark.parametrize(("seed", "nugget"), [(0, 0.01), (1, 0.01), (2, 1e-5)])
def test_the_process_comes_close_to_the_gaussian_conditional(seed, nugget):
    random, shape = np.random.default_rng(seed), (24, 20)
    at = np.indices(shape).reshape(2, -1).T * [0.15, 0.3]
    squares = np.sum((at[:, None] - at) ** 2, axis=2)
    kernel = 0.5 / (1 + squares) + 0.5 * np.exp(-np.sqrt(squares)) + nugget * np.eye(len(at))
    values = np.linalg.cholesky(kernel) @ random.normal(size=len(at))
    is_gap = random.random(len(at)) < 0.3
    weights = np.linalg.solve(kernel[~is_gap][:, ~is_gap], kernel[~is_gap][:, is_gap])
    deviation = np.sqrt(np.diag(kernel[is_gap][:, is_gap] - kernel[is_gap][:, ~is_gap] @ weights))

    matrices = np.tile(np.diag([0.15, 0.3, 0]), (3, 1, 1))
    process = Process(None, (0, 1), Covariance(np.array([[0, 0.5, 0.5, nugget]]), matrices))
    variable = Variable.plain("v", dict(zip("yx", shape)))
    variable = replace(variable, positions=tuple(np.arange(float(n)) for n in shape))
    given = np.where(is_gap, np.nan, values).reshape(shape).astype("f4")
    said = process.correct(Scene(variable, np.flatnonzero(is_gap), whole(shape), given), None)
    assert np.std((said.mean - values[~is_gap] @ weights) / deviation) < 0.15
    assert np.median(said.deviation / deviation) == pytest.approx(1, abs=0.1)


def test_the_slopes_of_the_process_match_finite_differences():
    random = np.random.default_rng(0)
    lags, seen = 3 * random.normal(size=(9, 3, 40)), random.normal(size=(9, 40))
    lags[-1] = 0
    matrices, sills = np.triu(0.5 * random.random((3, 3, 3))), random.random((4, 40))
    found = conditioning.score(lags, seen, matrices, sills)
    for k, nudge in enumerate(1e-7 * np.eye(22)):
        nudged = matrices.copy()
        nudged[:, *zip(*conditioning.UPPER)] += nudge[4:].reshape(3, 6)
        slopes = conditioning.score(lags, seen, nudged, sills * np.exp(nudge[:4, None])) - found
        slopes = slopes[:, 0] / 1e-7
        np.testing.assert_allclose(found[:, 1 + k], slopes, rtol=1e-3, atol=1e-4)

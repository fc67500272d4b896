"""Run the contestants in turn on each case, each in a fresh process, and compare their times."""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dcnn
from pipelines.benchmarks import contestants
from pipelines.benchmarks.cases import Case, all_cases, synthetic
from pipelines.benchmarks.contestants import OURS, PEERS
from pipelines.pages import DOCS, markdown

Curve = list[tuple[float, float]]  # seconds and error
GOOD_ENOUGH = 1.1
_PATIENCE = (10.0, 8)  # a peer gets at least these seconds, and this many times dcnn's
_MOST_SECONDS = 40.0


def _curve(name: str, case: Case, goal: float, budget: float) -> Curve:
    if name in OURS:  # warm: imports, and kernels for arrays of this order
        dcnn.complete(synthetic((8,) * len(case.scored), 300, 2).data).filled.compute()
    with open(os.devnull, "w") as nowhere:  # some peers cannot be told to keep quiet
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
    curve, began = [], time.monotonic()
    for seconds, predicted in (OURS | PEERS)[name](case):
        curve.append((seconds, case.error(predicted)))
        # A peer that gives up by itself never has a run as long as the budget.
        if curve[-1][1] <= goal or seconds >= budget or time.monotonic() - began > 3 * budget:
            break
    return curve


def _apart(name: str, case: Case, goal: float = 0, budget: float = np.inf) -> Curve:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_curve, name, case, goal, budget).result()


def _race(case: Case) -> dict[str, Curve]:
    curves = {name: _apart(name, case) for name in OURS}
    seconds, error = curves["dcnn"][0]
    budget = min(max(_PATIENCE[0], (1 if case.is_real else _PATIENCE[1]) * seconds), _MOST_SECONDS)
    return curves | {name: _apart(name, case, GOOD_ENOUGH * error, budget) for name in PEERS}


def _row(curves: dict[str, Curve]) -> list[str]:
    best = np.nanmin([error for curve in curves.values() for _, error in curve])
    reached = {
        name: next((seconds for seconds, error in curve if error <= GOOD_ENOUGH * best), None)
        for name, curve in curves.items()
    }
    cells = [f"{best:.3g}"]
    for name, curve in curves.items():
        if reached[name] is not None:
            cells.append(f"{reached[name]:.2f}")
        else:
            seconds, error = np.reshape(curve, (-1, 2)).T
            cells.append(f"no: {np.nanmin(error):.3g} in {max(seconds):.1f}" if curve else "cannot")
    # A peer that was stopped before it got there would have needed longer still.
    times = [(reached[n] or max(curves[n])[0], reached[n] is None) for n in PEERS if curves[n]]
    fastest, is_bound = min(times)
    for seconds in map(reached.get, OURS):
        cells.append(f"{'> ' * is_bound}{fastest / seconds:.1f}×" if seconds else "–")
    return cells


def _plot(results: dict[str, dict[str, Curve]]) -> None:
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(3, 3).flat, results.items()):
        for place, (name, curve) in enumerate(curves.items()):
            style = {"marker": "*", "markersize": 13} if name in OURS else {"marker": "."}
            axes.loglog(*np.reshape(curve, (-1, 2)).T, color=f"C{place}", label=name, **style)
        axes.set(title=title, xlabel="seconds", ylabel="RMSE")
        axes.tick_params(which="minor", labelbottom=False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    figure.savefig(DOCS / "images" / "time-against-error.png", dpi=80)


def race(folder: Path) -> str:
    results = {}
    for title, make in all_cases(folder).items():
        results[title] = _race(make())
        print(title, *_row(results[title]), sep=" | ", flush=True)
    _plot(results)
    header = ["case", "best RMSE", *OURS, *PEERS, "lead, rank given", "lead, no rank"]
    table = markdown(header, [[title, *_row(curves)] for title, curves in results.items()])
    return f"{table}\n\n![Error against time for each case](images/time-against-error.png)"


def record(folder: Path) -> str:
    """dcnn beside TensorLy's default 100 iterations, the yardstick that SPLATT was timed with."""
    case = all_cases(folder)["200³, 10%"]()
    parafac, labels = contestants.masked_parafac(case), dict(zip("abc", case.scored))
    result = dcnn.complete(case.data, rank=case.rank)
    error = case.error(result.model.predict("tensor", **labels).values)
    ours, theirs = [], []
    for _ in range(5):  # in turn, as the speed of a shared machine drifts
        theirs.append(contestants.timed(parafac, None, 100)[0])
        ours += [contestants.timed(dcnn.complete, case.data, rank=case.rank)[0] for _ in range(3)]
    seconds, slow = np.median(ours), np.median(theirs)
    return (
        f"On 200³ at 10%, with the rank given, dcnn reaches an RMSE of {error:.4f} in "
        f"{seconds:.2f} s. TensorLy's default 100 iterations take {slow:.1f} s, which is "
        f"{slow / seconds:.1f} times as long (medians of 15 and 5 runs, made in turn)."
    )

"""Run the cases and write their tables into docs/accuracy.md."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from pipelines.accuracy import cases, made_up, scoring
from pipelines.pages import markdown, write_sections

SEEDS = 5


def traffic(folder: Path) -> str:
    rows, ratios, spreads, by_source = [], [], [], {}
    for case in cases.traffic(folder):
        ((name, published),) = case.targets.items()
        runs = [scoring.run(case, 0, seed) for seed in range(SEEDS)]
        by_source.setdefault(case.source, []).extend(runs)
        error, spread = _over_seeds(runs, name)
        ratios.append(error / published)
        spreads.append(spread)
        errors = (f"{own:.2f}" for own in (scoring.linear(case, 0)[name], published, error))
        rows.append([case.name, *errors, f"{spread:.1%}", f"{ratios[-1]:.3f}", *_bars(runs)])
    header = ["case", "linear", "LRTC-TNN", "dcnn", "spread", "ratio", "90% bar holds", "seconds"]
    pooled = ", ".join(f"{_bars(own)[0]} on `{source}`" for source, own in by_source.items())
    return (
        f"{markdown(header, rows)}\n\ndcnn is better in {sum(r < 1 for r in ratios)} of "
        f"{len(ratios)} cases. The geometric mean of the ratio is "
        f"{np.exp(np.mean(np.log(ratios))):.3f}. The spreads have a root mean square of "
        f"{np.sqrt(np.mean(np.square(spreads))):.1%}. Pooled, the 90% bar holds {pooled}."
    )


def fields(folder: Path) -> str:
    rows = []
    for case in cases.fields(folder):
        runs = [scoring.run(case, seed) for seed in range(case.mask_seeds)]
        for name, target in case.targets.items():
            error = np.mean([run.rmse[name] for run in runs])
            rows.append([case.name, name, f"{target:.2f}", f"{error:.3f}", *_bars(runs)])
        worst = {"linear": scoring.linear(case, 0)}
        worst["alone"] = scoring.alone(case, 0) if len(case.data) > 1 else runs[0].rmse
        ratios = [max(runs[0].rmse[n] / own[n] for n in worst["linear"]) for own in worst.values()]
        for row in rows[-len(case.targets) :]:
            row += [f"{ratio:.3f}" for ratio in ratios]
    header = ["case", "variable", "goal", "dcnn", "90% bar holds", "seconds"]
    return markdown([*header, "worst ratio to linear", "worst ratio to alone"], rows)


def promises(folder: Path) -> str:
    return markdown(["measure", "goal", "dcnn"], list(_promises(folder)))


def _promises(folder: Path) -> Iterator[list[str]]:
    paper = made_up.papers_case()
    yield ["The paper's case: RMSE of the tensor", "≤ 0.045", f"{paper['tensor']:.4f}"]
    ratio = paper["matrix"] / paper["best matrix"]
    yield ["The same: RMSE of the matrix over the best possible", "≤ 1.10", f"{ratio:.3f}"]
    yield ["The same: share of fits with 5 or 6 atoms", "≥ 0.8", f"{paper['5 or 6 atoms']:.1f}"]
    for name, ratio in made_up.beside_noise().items():
        yield [f"Beside 100 times as much noise: {name} over alone", "≤ 1.03", f"{ratio:.3f}"]
    ratio = np.mean([made_up.missing_slices(seed) for seed in range(3)])
    yield ["Wholly missing slices: RMSE over the mean's", "< 0.5", f"{ratio:.3f}"]
    ratio = np.mean([made_up.log_normal_total(seed) for seed in range(5)])
    yield ["Log-normal field: filled total over the true one", "0.97 to 1.03", f"{ratio:.3f}"]
    ratio = scoring.wet_hours(xr.load_dataset(folder / "beijing_air.nc"))
    yield ["Beijing's rain: wet hours filled over the true count", "0.5 to 2", f"{ratio:.2f}"]


def seeds(folder: Path) -> str:
    rows = []
    for case in cases.fields(folder):
        runs = [scoring.run(case, 0, seed) for seed in range(SEEDS)]
        for name in case.targets:
            error, spread = _over_seeds(runs, name)
            rows.append([case.name, name, f"{error:.3f}", f"{spread:.1%}"])
    return markdown(["case", "variable", "mean RMSE", "spread"], rows)


def _over_seeds(runs: list[scoring.Run], name: str) -> tuple[float, float]:
    """The mean error, and the standard deviation as a share of it."""
    errors = np.array([run.rmse[name] for run in runs])
    return errors.mean(), errors.std(ddof=1) / errors.mean()


def _bars(runs: list[scoring.Run]) -> list[str]:
    coverage = sum(run.covered for run in runs) / sum(run.hidden for run in runs)
    return [f"{coverage:.1%}", f"{max(run.seconds for run in runs):.0f}"]


if __name__ == "__main__":
    write_sections("accuracy.md", [traffic, fields, promises, seeds])

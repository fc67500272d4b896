"""`complete` and fold-in: open the inputs, run the stages, and label the result."""

import os
import time
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.options import READING, Options, sort_keywords
from dcnn.core.records import Array
from dcnn.engine.files import Place
from dcnn.io import outputs, placing
from dcnn.io.describing import Description, describe, with_natural_rank
from dcnn.io.groups import COLUMNS
from dcnn.io.labelling import lazy_arrays, with_fills
from dcnn.io.lookup import plain
from dcnn.io.matching import merge
from dcnn.io.outputs import Destination
from dcnn.io.reading import Input, open_inputs
from dcnn.io.roles import FILL
from dcnn.model import Model
from dcnn.model.applying import apply
from dcnn.report import text
from dcnn.report.columns import by_column, roles_of
from dcnn.report.evidence import Evidence, Recorder, validation_of
from dcnn.result import Path, Result
from dcnn.run.job import Job
from dcnn.run.output import count_flags, write_output
from dcnn.run.pipeline import Outcome, Solution, solve
from dcnn.run.progress import Watcher
from dcnn.run.session import open_job
from dcnn.run.summary import summarise, unfitted


def complete(
    inputs: Any,
    output: Path | None = None,
    *,
    model: Path | None = None,
    report: Path | None = None,
    report_details: bool = False,
    overwrite: bool = False,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Result:
    """Fill the gaps in a Dataset, a DataArray, a DataFrame or a file, or in a list of them.

    Variables are coupled wherever they share a dimension's name. With `output`, the result is
    also written there, and the same call again resumes after a crash. `settings` mirror the
    flags of `dcnn complete`: see docs/reference.md.
    """
    began, recorder, notes = time.perf_counter(), Recorder(watcher or Watcher()), list[str]()
    options, resources = sort_keywords(settings)
    opened = open_inputs(inputs, options, notes.append)
    destination = None if output is None else Destination.of(os.fspath(output), opened, overwrite)
    paths = _checked_paths(destination, [model, report], opened, overwrite)
    description = describe(merge(opened, notes.append), options)
    options = with_natural_rank(options, description)
    is_store = destination is not None and destination.is_one_store
    if destination:
        asked = [name for name, role in description.roles.items() if role == FILL]
        destination.check_fits(description.dataset, asked)
        resources = replace(
            resources, checkpoint=resources.checkpoint or f"{destination.path}.dcnn"
        )
    for line in text.roles(roles_of(description.roles, opened)):
        recorder.note(line)

    leaves = [leaf for item in opened for leaf in item.leaves]
    with open_job(
        leaves, description, options, resources, paths, is_store, overwrite, recorder
    ) as job:
        for note in notes:
            job.note(note)
        solution = solve(job, description.sources)
        dataset, names, flags = _deliver(job, description, solution, destination)
        validations = {name: validation_of(solution.outcomes[name]) for name in names}
        evidence = Evidence(description.sources, validations, recorder.history)
        summary = _summary(job, description, solution, flags)
        summary = by_column(summary, opened, dataset, evidence, bool(options.max_gap))
        fitted = _model(description, solution, opened, options)
        result = Result(dataset, summary, fitted, tuple(opened), names, evidence)
        summary["seconds"] = time.perf_counter() - began
        if model is not None:
            job.reserve(os.fspath(model))
            fitted.save(model, overwrite)
        if report is not None:
            job.reserve(os.fspath(report))
            result.report(report, overwrite, report_details)
    return result


def fold_in(
    model: Model,
    inputs: Any,
    output: Path | None = None,
    *,
    along: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Result:
    """See `Model.complete`."""
    began, notes = time.perf_counter(), list[str]()
    if unknown := set(settings) - set(READING):
        raise TypeError(f"Fold-in has no setting {min(unknown)!r}. It has: {', '.join(READING)}.")
    options, _ = sort_keywords(settings | {"index": settings.get("index") or model.index})
    opened = open_inputs(inputs, options, notes.append, model.groups)
    destination = None if output is None else Destination.of(os.fspath(output), opened, overwrite)
    data = merge(opened, notes.append)
    dataset, folded, counts = apply(model, data, options, along)
    if destination:
        destination.check_fits(dataset, list(counts))
        destination.write(dataset, list(counts))
    summary = {
        "atoms": folded.main.atoms,
        "passes": 1,
        "resumed": False,
        "stop_reason": text.FOLD_IN,
        "variables": {name: unfitted() | own for name, own in counts.items()},
        "roles": {str(n): FILL if n in counts else "not in the model" for n in data.data_vars},
        "notes": notes,
    }
    evidence = Evidence({}, {}, [])
    summary = by_column(summary, opened, dataset, evidence, False)
    summary["seconds"] = time.perf_counter() - began
    return Result(dataset, summary, folded, tuple(opened), tuple(counts), evidence)


def _checked_paths(
    destination: Destination | None, extras: list[Path | None], opened: list[Input], overwrite: bool
) -> list[str]:
    """All that the run will write."""
    paths = [own.path for own in destination.targets] if destination else []
    for path in (os.fspath(extra) for extra in extras if extra is not None):
        placing.check_place(path, outputs.sources(opened), overwrite)
        if any(Place.of(path).is_inside(Place.of(other)) for other in paths):
            raise InputError(
                f"{path} would be written over another output. Give each its own name."
            )
        paths.append(path)
    return paths


def _deliver(
    job: Job, description: Description, solution: Solution, destination: Destination | None
) -> tuple[xr.Dataset, tuple[str, ...], dict[str, Array]]:
    """Write the filled data. Gives them, the names of the filled variables, and counts of flags."""
    targets = {n: o for n, o in solution.outcomes.items() if description.roles[n] == FILL}
    if destination:
        job.driver.enter("write", 0.9, 1)
    arrays = {name: _arrays(description, name, outcome) for name, outcome in targets.items()}
    dataset = with_fills(description.dataset, arrays)
    gappy = {name: outcome for name, outcome in targets.items() if _has_gaps(outcome)}
    if destination and destination.is_one_store:
        return dataset, tuple(targets), write_output(job, dataset, gappy, destination.path)
    if destination:
        destination.write(dataset, tuple(targets), job.reserve)
    limited = {n: o for n, o in gappy.items() if o.filler.variable.max_gaps}
    flags = {n: count_flags(job, o) for n, o in limited.items() if not o.prepared.staged.is_listed}
    return dataset, tuple(targets), flags


def _has_gaps(outcome: Outcome) -> bool:
    return outcome.prepared.staged.observed < outcome.filler.variable.size


def _arrays(description: Description, name: str, outcome: Outcome) -> list[Any]:
    original, source = description.dataset[name], description.sources[name]
    if _has_gaps(outcome) or outcome.prepared.staged.is_listed:
        arrays = lazy_arrays(outcome.filler, source)
        # A table is in memory anyway, and each of its views would fill it anew.
        return list(da.compute(*arrays)) if COLUMNS in original.encoding else arrays
    zeros = (da.zeros(original.shape, dtype=dtype) for dtype in (source.dtype, np.int8))
    return [original.data, *zeros]


def _model(
    description: Description, solution: Solution, opened: list[Input], options: Options
) -> Model:
    dataset = description.dataset
    labels = {dim: dataset.indexes[dim] for dim in solution.main.factors if dim in dataset.indexes}
    tables = [table for item in opened for table in item.tables]
    return Model(
        xr.Dataset(
            coords={dim: (dim, plain(own), dataset[dim].attrs) for dim, own in labels.items()}
        ),
        {name: outcome.filler for name, outcome in solution.outcomes.items()},
        solution.main,
        solution.scalings,
        tuple(dict.fromkeys(group for table in tables for group in table.groups)),
        tuple(options.index or dict.fromkeys(n for table in tables for n in table.sheet.index)),
    )


def _summary(
    job: Job, description: Description, solution: Solution, flags: dict[str, Array]
) -> dict[str, Any]:
    variables = {name: unfitted() for name in job.problem.names}
    for name, outcome in solution.outcomes.items():
        variables[name] = summarise(outcome, flags.get(name), description.dataset)
    return {
        "atoms": solution.main.atoms,
        "passes": int(np.ceil(job.driver.passes - 1e-6)),
        "resumed": job.driver.resumed,
        "stop_reason": solution.stop.value,
        "variables": variables,
        "roles": description.roles,
        "notes": job.notes,
        **solution.extras,
    }

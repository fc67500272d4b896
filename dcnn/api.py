"""`complete` and fold-in: open the inputs, run the pipeline, and label the result."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import xarray as xr

from dcnn.core.errors import InputError
from dcnn.core.options import READING, Options, sort_keywords
from dcnn.core.stop import Stop
from dcnn.engine.cluster import LateEngine
from dcnn.engine.files import Place
from dcnn.engine.job import Job
from dcnn.engine.progress import Watcher
from dcnn.io import formats, outputs, placing
from dcnn.io.describing import Description, describe
from dcnn.io.layout import Layout
from dcnn.io.lookup import plain
from dcnn.io.matching import merge
from dcnn.io.outputs import Destination
from dcnn.io.reading import Input, open_inputs
from dcnn.io.roles import FILL
from dcnn.jobs.output import deliver
from dcnn.jobs.session import open_job, reserve
from dcnn.model.applying import apply
from dcnn.model.fitted import Fitted
from dcnn.pipeline import Outcome, solve
from dcnn.report import text
from dcnn.report.blanks import blanks_left
from dcnn.report.columns import by_column, roles_of
from dcnn.report.evidence import Evidence, Record, Recorder
from dcnn.report.summary import summarise, unfitted
from dcnn.result import Path, Result


class Model(Fitted):
    """What a fit has learnt, with its labels."""

    def complete(
        self,
        inputs: Any,
        output: Path | None = None,
        *,
        along: str | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> Result[Model]:
        """Fold-in: fill new subjects or new days, with the other dimensions held fixed.

        Takes what `dcnn.complete` takes of inputs, outputs and the settings for reading them.
        `along` names the new dimension, which is needed only if its labels do not show it.
        """
        began, notes = time.perf_counter(), list[str]()
        if unknown := set(settings) - {*READING, "quantiles"}:
            raise TypeError(
                f"Fold-in has no setting {min(unknown)!r}. It has: {', '.join(READING)}, quantiles."
            )
        own = {key: settings.get(key) or getattr(self, key) for key in ("index", "timezone")}
        options, _ = sort_keywords(settings | own)
        opened = open_inputs(inputs, options, notes.append, self.groups)
        destination = (
            None if output is None else Destination.of(os.fspath(output), opened, overwrite)
        )
        outputs.check_names_are_free(opened, options.quantiles)
        data = merge(opened, notes.append)
        dataset, folded, counts = apply(self, data, options, along)
        if destination:
            destination.check_fits(dataset, list(counts), len(options.quantiles))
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
        summary = by_column(summary, opened, dataset, Evidence(), False)
        summary["seconds"] = time.perf_counter() - began
        return Result(dataset, summary, folded, tuple(opened), tuple(counts), Evidence())


def load_model(path: Path) -> Model:
    """Open what `Model.save` or `--model` wrote. Nothing in the file is run as code."""
    return Model.load(path)


def complete(
    inputs: Any,
    output: Path | None = None,
    *,
    model: Path | None = None,
    report: Path | None = None,
    report_details: bool = False,
    suspects: Path | None = None,
    overwrite: bool = False,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Result[Model]:
    """Fill the gaps in a Dataset, a DataArray, a DataFrame or a file, or in a list of them.

    Variables are coupled wherever they share a dimension's name. With `output`, the result is
    also written there, and the same call again resumes after a crash. `settings` mirror the
    flags of `dcnn complete`: see docs/reference.md.
    """
    began, recorder, notes = time.perf_counter(), Recorder(watcher or Watcher()), list[str]()
    options, resources = sort_keywords(settings)
    with LateEngine(resources, recorder.note) as engine:
        opened = open_inputs(inputs, options, notes.append, engine=engine.get)
        destination = (
            None if output is None else Destination.of(os.fspath(output), opened, overwrite)
        )
        if suspects is not None:
            formats.check_is_table(os.fspath(suspects), "Suspects")
        paths = _checked_paths(destination, [model, report, suspects], opened, overwrite)
        outputs.check_names_are_free(opened, options.quantiles)
        description = describe(merge(opened, notes.append), options)
        is_store = destination is not None and destination.is_one_store
        if destination:
            asked = [name for name, role in description.roles.items() if role == FILL]
            destination.check_fits(description.dataset, asked, len(options.quantiles))
            resources = replace(
                resources, checkpoint=resources.checkpoint or f"{destination.path}.dcnn"
            )
        for line in text.roles(roles_of(description.roles, opened)):
            recorder.note(line)

        leaves = [leaf for item in opened for leaf in item.leaves]
        with open_job(
            leaves, description, options, resources, engine, paths, is_store, overwrite, recorder
        ) as job:
            for note in notes:
                job.note(note)
            outcomes = {own.ensemble.variable.name: own for own in solve(job, description.sources)}
            layout = _fitted_part(description.layout, outcomes)
            records = {
                name: Record.of(name, layout, description.values[name], outcomes[member.variable])
                for name, member in sorted(layout.members.items())
            }
            names = [
                n
                for n, own in records.items()
                if description.roles[n] == FILL and own.observed.any()
            ]
            fills = {v: (own.ensemble, own.prepared.cells.source) for v, own in outcomes.items()}
            gappy = [
                name for name in names if records[name].observed.sum() < records[name].variable.size
            ]
            dataset, flags = deliver(job, description, fills, names, gappy, destination)
            fitted = _model(description, layout, outcomes, opened, options)
            evidence = Evidence(records, recorder.history)
            summary = _summary(job, description, fitted, evidence, flags)
            summary = by_column(summary, opened, dataset, evidence, bool(options.max_gap))
            summary["blanks_left"] = blanks_left(summary, opened, description.dataset)
            result = Result(dataset, summary, fitted, tuple(opened), tuple(names), evidence)
            summary["seconds"] = time.perf_counter() - began
            extras: list[tuple[Path | None, Callable[[Path, bool], None]]] = [
                (model, fitted.save),
                (report, partial(result.report, details=report_details)),
                (suspects, result.write_suspects),
            ]
            for path, write in extras:
                if path is not None:
                    reserve(job, os.fspath(path))
                    write(path, overwrite)
    return result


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


def _fitted_part(layout: Layout, outcomes: dict[str, Outcome]) -> Layout:
    members = {name: own for name, own in layout.members.items() if own.variable in outcomes}
    return replace(layout, members=members)


def _model(
    description: Description,
    layout: Layout,
    outcomes: dict[str, Outcome],
    opened: list[Input],
    options: Options,
) -> Model:
    dataset = description.dataset
    dims = sorted({dim for member in layout.members.values() for dim in member.dims})
    labels = {
        d: (d, plain(dataset.indexes[d]), dataset[d].attrs) for d in dims if d in dataset.indexes
    }
    tables = [table for item in opened for table in item.tables]
    return Model(
        xr.Dataset(coords=labels),
        layout,
        {name: outcome.ensemble for name, outcome in outcomes.items()},
        tuple(dict.fromkeys(group for table in tables for group in table.groups)),
        tuple(options.index or dict.fromkeys(n for table in tables for n in table.sheet.index)),
        options.timezone,
    )


def _summary(
    job: Job, description: Description, model: Model, evidence: Evidence, flags: dict[str, Any]
) -> dict[str, Any]:
    variables = {name: unfitted() for name in sorted(description.values)}
    for name, record in evidence.records.items():
        if record.observed.any():
            variables[name] = summarise(record, flags.get(name), description.dataset)
    ending = next(iter(model.ensembles.values())).joint.ending
    stop = Stop(ending.stop or Stop.STEP_LIMIT)
    if not ending.is_settled and stop == Stop.ATOM_LIMIT:
        job.note("The final fit also ran out of steps before it converged.")
    return {
        "atoms": model.main.atoms,
        "passes": ceil(job.driver.passes - 1e-6),
        "resumed": job.driver.resumed,
        "stop_reason": (
            stop if ending.is_settled or stop == Stop.ATOM_LIMIT else Stop.STEP_LIMIT
        ).value,
        "variables": variables,
        "roles": description.roles,
        "notes": job.notes,
        **({"trace": [list(point) for point in ending.trace]} if ending.trace else {}),
    }

"""One function per command."""

import os
from collections.abc import Callable
from json import dumps
from typing import Any

import dcnn
from dcnn.cli import inspecting, summaries
from dcnn.cli.demo import run_demo
from dcnn.cli.display import watching
from dcnn.core.errors import InputError
from dcnn.core.options import sort_keywords


def complete(json: bool, quiet: bool, **settings: Any) -> None:
    written = [
        settings[key]
        for key in ("output", "model", "report", "suspects")
        if settings[key] is not None
    ]
    if not written:
        raise InputError(
            "Say where the result goes: -o OUTPUT, or at least --model, --report or --suspects."
        )
    with watching(quiet) as watcher:
        summary = dcnn.complete(watcher=watcher, **settings).summary
    _show(summary, json, quiet, lambda report: summaries.completion(report, written))


def predict(
    json: bool,
    quiet: bool,
    model: str,
    inputs: list[str],
    at: str | None,
    output: str | None,
    overwrite: bool,
    along: str | None,
    var: list[str] | None,
    **reading: Any,
) -> None:
    if bool(inputs) == bool(at):
        raise InputError("Give either new data to fill, or --at with a table of cells.")
    if output and os.path.realpath(output) == os.path.realpath(model):
        raise InputError(f"The output {output} would alter the model. Choose another name.")
    if at:
        from dcnn.model.listing import predict_at  # pyarrow is slow to import

        if json or reading["quantiles"]:
            raise InputError("--at gives means and error bars only. Drop --json and --quantiles.")
        options, _ = sort_keywords(reading | {"var": var})
        return predict_at(dcnn.load_model(model), at, output, options, overwrite)
    if not output or var:
        raise InputError("To fill new data, give -o OUTPUT, and no --var.")
    fitted = dcnn.load_model(model)
    summary = fitted.complete(inputs, output, along=along, overwrite=overwrite, **reading).summary
    _show(summary, json, quiet, lambda report: summaries.completion(report, [output]))


def inspect(json: bool, quiet: bool, **settings: Any) -> None:
    _show(dcnn.inspect(**settings), json, False, inspecting.describe)


def evaluate(json: bool, quiet: bool, **settings: Any) -> None:
    with watching(quiet) as watcher:
        report = dcnn.evaluate(watcher=watcher, **settings)
    _show(report, json, False, summaries.evaluation)


def demo(json: bool, quiet: bool) -> None:
    with watching(quiet) as watcher:
        report = run_demo(watcher)
    _show(report, json, False, summaries.demo)


def _show(report: dict[str, Any], json: bool, quiet: bool, text: Callable[[Any], str]) -> None:
    if json:
        print(dumps(report))
    elif not quiet:
        print(text(report))

"""One HTML page that needs no other file and runs no script."""

import base64
import io
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dcnn.core.errors import InputError
from dcnn.core.problem import Problem
from dcnn.io import placing
from dcnn.model.fitted import Fitted
from dcnn.report import figures, samples, text, views
from dcnn.report.comparing import compare
from dcnn.report.evidence import Evidence

_MOST_VARIABLES = 12


class Run(NamedTuple):
    dataset: xr.Dataset
    summary: dict[str, Any]
    model: Fitted
    evidence: Evidence


def write_page(result: Run, path: str, details: bool) -> None:
    if result.summary["stop_reason"] == text.FOLD_IN:
        raise InputError("Fold-in validates nothing. Ask for the report when you fit the model.")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"cell": text.cell, "percent": text.percent}
    template = environment.from_string((files("dcnn.report") / "page.html").read_text("utf-8"))
    with matplotlib.rc_context(figures.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Attempting to set identical")
        page = template.render(_content(result, details))
    with placing.replacing(path) as draft:
        Path(draft).write_text(page, "utf-8")


def _content(result: Run, details: bool) -> dict[str, Any]:
    model, evidence = result.model, result.evidence
    problem = Problem(tuple(record.variable for record in evidence.records.values()))
    records = {n: own for n, own in evidence.records.items() if f"{n}_std" in result.dataset}
    shown = set(problem.lengths) if details else samples.impersonal_dims(result.dataset)
    drawn = [
        samples.draw(result.dataset, result.model, own, shown)
        for own in list(records.values())[:_MOST_VARIABLES]
    ]
    # Slices go by their labels, which may be individuals'.
    variables = {
        name: own | {"slices": {}} if "slices" in own else own
        for name, own in result.summary["variables"].items()
    }
    dims = [dim for dim, length in problem.lengths.items() if dim in shown and length > 1]
    return {
        "summary": result.summary,
        "headline": text.headline(result.summary),
        "table": text.variable_rows(result.summary | {"variables": variables}),
        "footnotes": text.footnotes(result.summary),
        "makers": list(text.makers(result.summary)),
        "roles": list(text.roles(result.summary["roles"])),
        "problem": problem,
        "withheld": [dim for dim in problem.lengths if dim not in shown],
        "undrawn": len(records) - len(drawn),
        "variables": [_variable(s, result) for s in drawn if np.isnan(s.cells.values).any()],
        "comparisons": [row for s in drawn for row in compare(s, result.dataset)],
        "coverage": _inline(figures.coverage({n: own.audit for n, own in records.items()})),
        "convergence": evidence.history and _inline(figures.convergence(evidence.history)),
        "shares": model.main.atoms and _inline(figures.shares(model.factors)),
        "atoms": model.main.atoms and dims and _inline(figures.atoms(model.factors, dims)),
    }


def _variable(sample: samples.Sample, result: Run) -> dict[str, Any]:
    figure, caption = views.before_and_after(sample)
    return {
        "name": sample.name,
        "gaps": _inline(views.gaps(sample, result.dataset)),
        "fills": _inline(figure),
        "caption": caption,
        "is_part": sample.view is None or sample.view.after.size < sample.variable.size,
    }


def _inline(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=120)
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()

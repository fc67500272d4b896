"""A run's summary in plain text."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from dcnn.core.stop import Stop
from dcnn.io.roles import FILL, PREDICTOR

FOLD_IN = "fold_in"  # in the place of a reason for stopping
_MOST_SLICES = 12
_MOST_ROWS = 40
_MOST_NAMES = 30
_MOST_PREDICTORS = 3


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in lines
    )


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def in_one_unit(entry: dict[str, Any], figure: float | None) -> float | None:
    """None if the figure pools slices that have units of their own."""
    return None if "slices" in entry else figure


def honesty(entry: dict[str, Any]) -> list[Any]:
    return [in_one_unit(entry, entry["bias"]), percent(entry["coverage_90"])]


def with_slices(variables: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, entry in variables.items():
        yield f"{name} ({entry['units']})" if entry.get("units") else name, entry
        slices = list(entry.get("slices", {}).items())[:_MOST_SLICES]
        yield from ((f"  {label}", own) for label, own in slices)


def roles(by_name: dict[str, str]) -> Iterator[str]:
    """A line per role."""
    for role in dict.fromkeys(by_name.values()):
        names = [name for name, own in by_name.items() if own == role]
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        does = role if role in (FILL, PREDICTOR) else f"passes through ({role})"
        yield f"{', '.join(names[:_MOST_NAMES])}{more}: {does}"


def headline(summary: dict[str, Any]) -> str:
    reason = summary["stop_reason"]
    why = "new rows were folded into the model" if reason == FOLD_IN else Stop(reason).message
    filled = sum(entry["filled"] for entry in summary["variables"].values())
    return f"{filled:,} cells filled with {summary['atoms']} atoms; {why}."


def variable_rows(summary: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """A header and its rows."""
    variables, is_validated = summary["variables"], summary["stop_reason"] != FOLD_IN
    rare = ("left_missing", "outside_domain", "suspects")
    counts = ["observed", "filled", *(k for k in rare if any(v.get(k) for v in variables.values()))]

    def errors(entry: dict[str, Any]) -> list[Any]:
        rmse = in_one_unit(entry, entry["validation_rmse"])
        return [entry["validation_cells"], rmse, *honesty(entry)] * is_validated

    rows = [
        [label, *(entry.get(key, "") for key in counts), *errors(entry)]
        for label, entry in with_slices(_shown(summary))
    ]
    header = ["variable", *(key.replace("_", " ") for key in counts)]
    return header + ["tested", "RMSE", "bias", "in 90% bar"] * is_validated, rows


def makers(summary: dict[str, Any]) -> Iterator[tuple[str, str, float]]:
    """Each shown variable that has fills, with each of its predictors and that one's share."""
    for name, entry in _shown(summary).items():
        if entry["filled"]:
            yield from ((name, k, share) for k, share in entry.get("predictors", {}).items())


def _shown(summary: dict[str, Any]) -> dict[str, Any]:
    """Of very many variables, those with the most fills."""
    variables = summary["variables"]
    shown = set(sorted(variables, key=lambda name: -variables[name]["filled"])[:_MOST_ROWS])
    return {name: entry for name, entry in variables.items() if name in shown}


def _mixtures(summary: dict[str, Any]) -> Iterator[str]:
    for name, own in groupby(makers(summary), lambda row: row[0]):
        shown = [f"{predictor} {share:.0%}" for _, predictor, share in own]
        more = f"; {len(shown) - _MOST_PREDICTORS} more" * (len(shown) > _MOST_PREDICTORS)
        yield f"{name} was filled by: {'; '.join(shown[:_MOST_PREDICTORS])}{more}."


def _blanks(left: dict[str, Any]) -> Iterator[str]:
    for name, own in list(left.items())[:_MOST_NAMES]:
        count = "may have" if own["cells"] is None else f"keeps {own['cells']:,}"
        way = f"{own['flag']} would fill them" if own["flag"] else "nothing can fill them"
        yield f"{name} {count} blanks ({own['reason']}): {way}."
    if (more := len(left) - _MOST_NAMES) > 0:
        yield f"{more:,} more keep blanks, as the summary that --json prints shows."


def footnotes(summary: dict[str, Any]) -> list[str]:
    lines = []
    if any(len(own.get("slices", ())) > _MOST_SLICES for own in summary["variables"].values()):
        lines.append("More slices are in the summary that --json prints.")
    if (more := len(summary["variables"]) - _MOST_ROWS) > 0:
        lines.append(f"{more:,} more variables are in the summary that --json prints.")
    if summary["stop_reason"] != FOLD_IN:
        lines.append("Errors are measured on the tested cells, which were hidden from the fit.")
    return [*lines, *_blanks(summary.get("blanks_left", {})), *summary["notes"]]


def completion(summary: dict[str, Any]) -> str:
    return "\n".join(
        [
            headline(summary),
            "",
            table(*variable_rows(summary)),
            "",
            *_mixtures(summary),
            *footnotes(summary),
        ]
    )

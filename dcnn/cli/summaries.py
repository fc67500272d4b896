"""The closing text of each command."""

from collections.abc import Sequence
from typing import Any

from dcnn.report import text
from dcnn.report.text import honesty, table, with_slices


def completion(summary: dict[str, Any], written: Sequence[str]) -> str:
    resumed = ", resumed from a checkpoint" if summary["resumed"] else ""
    first = f"Wrote {', '.join(written)} in {summary['seconds']:.1f} s{resumed}."
    return f"{first}\n{text.completion(summary)}"


def evaluation(report: dict[str, Any]) -> str:
    methods, parts = ("dcnn", "alone", "linear", "nearest", "calendar", "mean"), []
    entries = list(with_slices(report["variables"]))
    for measure, more in [("rmse", ["bias", "in 90% bar"]), ("mae", ["CRPS"])]:
        rows = [
            [
                label,
                entry["hidden"],
                *(text.in_one_unit(entry, entry[measure].get(m)) for m in methods),
                *(
                    honesty(entry)
                    if measure == "rmse"
                    else [text.in_one_unit(entry, entry["crps"])]
                ),
            ]
            for label, entry in entries
        ]
        parts.append(f"{measure.upper()} on the hidden cells (--hide {report['hide']}):")
        parts.append(table(["variable", "hidden", *methods, *more], rows))
    parts.append(
        "alone: dcnn on that variable only. linear: interpolation along its best axis.\n"
        "nearest: the nearest observed cell. calendar: the mean at that point of the best cycle."
    )
    return "\n\n".join(parts)


def demo(report: dict[str, Any]) -> str:
    rows = [[name, *errors.values()] for name, errors in report["rmse"].items()]
    return (
        "Two made-up arrays share their patients. RMSE of the filled cells against the truth:\n\n"
        + table(["variable", "with coupling", "without coupling", "mean"], rows)
    )

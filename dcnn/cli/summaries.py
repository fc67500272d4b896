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
    methods = ("dcnn", "alone", "linear", "mean")
    rows = [
        [
            label,
            entry["hidden"],
            *(text.in_one_unit(entry, entry["rmse"].get(m)) for m in methods),
            *honesty(entry),
        ]
        for label, entry in with_slices(report["variables"])
    ]
    body = table(["variable", "hidden", *methods, "bias", "in 90% bar"], rows)
    return (
        f"RMSE on the hidden cells (--hide {report['hide']}):\n\n{body}\n\n"
        "alone: dcnn on that variable only. linear: interpolation along its best axis."
    )


def demo(report: dict[str, Any]) -> str:
    rows = [[name, *errors.values()] for name, errors in report["rmse"].items()]
    return (
        "Two made-up arrays share their patients. RMSE of the filled cells against the truth:\n\n"
        + table(["variable", "with coupling", "without coupling", "mean"], rows)
    )

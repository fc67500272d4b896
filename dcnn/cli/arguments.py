"""The commands' flags. Each becomes the keyword of the same name in the Python API."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from dcnn.core.errors import InputError
from dcnn.core.options import NORMS, ROWS, STAGES, TRANSFORMS
from dcnn.core.version import __version__

_INPUTS = "netCDF, zarr, CSV, TSV, Parquet, .xlsx or .tns, or a folder or pattern of such files"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so -999,-1e30 is no flag

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _Pairs(argparse.Action):
    """Collects repeated NAME=VALUE into a dict. `const` converts each value."""

    def __call__(self, parser: Any, namespace: Any, text: Any, flag: str | None = None) -> None:
        name, _, value = text.rpartition("=")
        known = getattr(namespace, self.dest)
        try:
            if not name and self.dest == "radius" and known is None:
                setattr(namespace, self.dest, self.const(value))
            elif name and isinstance(known or {}, dict):
                setattr(namespace, self.dest, (known or {}) | {name: self.const(value)})
            else:
                raise ValueError
        except ValueError:
            parser.error(f"{flag} takes {self.metavar}, not {text!r}")


def _pairs(group: Any, flag: str, metavar: str, convert: Callable[[str], Any], help: str) -> None:
    group.add_argument(flag, action=_Pairs, const=convert, metavar=metavar, help=help)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="dcnn", description="Fill the gaps in labelled arrays that share dimensions."
    )
    parser.add_argument("--version", action="version", version=f"dcnn {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str, *groups: Callable[[argparse.ArgumentParser], None]) -> None:
        own = commands.add_parser(name, help=help, description=help)
        for add in (*groups, _printing):
            add(own)

    fitting = (_fit, _cluster)
    command("complete", "fill the gaps and write the result", _inputs, _output, *fitting)
    command("inspect", "show what `complete` would do, without doing it", _inputs, *fitting)
    command("evaluate", "hide cells and measure the errors on them", _inputs, _hiding, *fitting)
    command("predict", "use a saved model on listed cells or on new data", _prediction, _reading)
    command("demo", "fill a small made-up data set, with and without coupling")
    return parser


def _inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=_INPUTS)
    group = parser.add_argument_group("variables")
    for flag, help in [
        ("--var", "fill only these, from all the others; default: every numeric measurement"),
        ("--exclude", "do not use these at all; shell patterns work"),
        ("--predictor", "learn from these, but never fill them"),
    ]:
        group.add_argument(flag, action="append", metavar="NAME", help=f"{help} (repeatable)")
    group.add_argument("--domain", metavar="NAME|all", help="a 0/1 mask of the cells that exist")
    _reading(parser)


def _reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--valid-where", action="append", metavar="TEST", help="such as 'quality_level>=4'")
    add("--na-values", action="append", metavar="VALUE,...", help="these stand for gaps")
    add("--freq", metavar="STEP", help="insert and fill absent time steps, such as 1h")
    add = parser.add_argument_group("tables").add_argument
    add("--index", action="append", metavar="COLUMN,...", help="the columns that identify a row")
    add("--rows", choices=ROWS, help="union adds the rows that only other inputs have")
    add("--decimal", metavar=".|,", help="the decimal mark, where the file leaves a doubt")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, likewise")
    add("--timezone", metavar="ZONE", help="of local times, such as Europe/Berlin")
    add("--sheet", metavar="NAME", help="of a workbook that holds several tables")


def _prediction(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="what `dcnn complete --model` wrote")
    add("inputs", nargs="*", metavar="INPUT", help="new subjects or days to fill")
    add("--at", metavar="TABLE", help="cells to predict: a column of labels for each dimension")
    add("--var", action="append", metavar="NAME", help="with --at, only these (repeatable)")
    add("--along", metavar="DIM", help="the new dimension, if its labels do not show it")
    add("-o", "--output", help="with --at, the default is standard output")
    add("--overwrite", action="store_true", help="replace an existing output")
    _quantiles(parser)


def _quantiles(group: Any) -> None:
    help = "such as 0.05,0.95, which adds NAME_q05 and NAME_q95"
    group.add_argument("--quantiles", action="append", metavar="LEVEL,...", help=help)


def _output(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "-o", "--output", help="ends in .zarr, .nc, .csv, .parquet or .xlsx, or in /"
    )
    _quantiles(group)
    group.add_argument("--model", metavar="PATH", help="save the model, for `dcnn predict`")
    group.add_argument("--report", metavar="PATH.html", help="write a page of evidence")
    group.add_argument("--report-details", action="store_true", help="show individuals in it")
    group.add_argument("--suspects", metavar="PATH", help="list doubtful readings in a table")
    group.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    group.add_argument("--checkpoint", metavar="DIR", help="default: OUTPUT.dcnn")
    _pairs(group, "--max-gap", "DIM=LENGTH", str, "longer gaps stay missing; in steps, or as 6h")


def _hiding(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cells to hide")
    ways = ("gaps", "random", "fibres", "blocks")
    group.add_argument("--hide", choices=ways, default="gaps", help="default: like the real gaps")
    group.add_argument("--share", type=float, default=0.2, help="of the observed cells (0.2)")
    group.add_argument("--along", metavar="DIM", help="of the fibres; default: the last dimension")
    _pairs(group, "--block", "DIM=SIDE", int, "the sides of the blocks (repeatable)")
    group.add_argument("--mask", metavar="PATH", help="a file with a 0/1 mask for each variable")


def _fit(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the fit (none of these is needed)")
    group.add_argument("--seed", type=int, metavar="N", help="default: 0")
    group.add_argument("--rank", type=int, metavar="N", help="the most atoms in one fit")
    group.add_argument("--until", choices=STAGES, help="the last stage to run; default: learned")
    group.add_argument("--norm", choices=NORMS, help="default: auto")
    _pairs(group, "--radius", "[NAME=]NUMBER", float, "solve the convex problem at this radius")
    _pairs(group, "--transform", f"NAME={'|'.join(TRANSFORMS)}", str, "default: by validation")
    _pairs(group, "--bounds", "NAME=LOW:HIGH", str, "no fill lies outside; an end may be empty")


def _cluster(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where to run (default: in this process)")
    group.add_argument("--workers", type=int, metavar="N", help="start N worker processes")
    group.add_argument("--memory-limit", metavar="SIZE", help="per worker, such as 1GB")
    group.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask cluster")
    group.add_argument("--scheduler-file", metavar="FILE", help="use the cluster that wrote FILE")


def _printing(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("printing")
    group.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    group.add_argument("--quiet", action="store_true", help="print no progress and no summary")

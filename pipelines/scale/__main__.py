"""Run one study in a scratch folder, and print its figures as a Markdown table."""

import argparse
import sys
import tempfile
from pathlib import Path

from pipelines.scale import faults, flat, large, lists, real, shapes, slurm, workers
from pipelines.scale.figures import Figure, table

STUDIES = {"large": large, "shapes": shapes, "faults": faults, "flat": flat}
STUDIES |= {"lists": lists, "real": real, "workers": workers, "slurm": slurm}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m pipelines.scale", description=__doc__)
    commands = parser.add_subparsers(dest="case", required=True)
    for name, study in STUDIES.items():
        own = commands.add_parser(name, help=study.__doc__)
        own.add_argument("--scratch", metavar="DIR", help="default: the temporary folder")
        study.add_flags(own)
    flags = vars(parser.parse_args())
    with tempfile.TemporaryDirectory(prefix="dcnn-scale-", dir=flags.pop("scratch")) as folder:
        figures: list[Figure] = []
        for figure in STUDIES[flags.pop("case")].run(Path(folder), **flags):
            print(f"{figure.name}: {figure.value:.4g}", file=sys.stderr, flush=True)
            figures.append(figure)
    print(table(figures))
    return int(not all(figure.is_met for figure in figures))


if __name__ == "__main__":
    sys.exit(main())

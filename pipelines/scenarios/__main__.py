"""Run the scenarios and write their table into docs/accuracy.md."""

import argparse

import numpy as np

from pipelines.pages import markdown, write_tables
from pipelines.scenarios.cases import SCENARIOS
from pipelines.scenarios.judging import judge

SEEDS, DRAWS = 3, 4


def row(name: str) -> list[str]:
    errors, holds, says, faults = zip(*(judge(name, seed, DRAWS) for seed in range(SEEDS)))
    ranges = [
        "-" if None in own else f"{min(own):.2f} to {max(own):.2f}" for own in (errors, holds, says)
    ]
    return [name, *ranges, ", ".join(np.unique(np.concatenate(faults)))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, help="and write nothing")
    only = parser.parse_args().only
    header = ["scenario", "error over simple", "90% bar holds", "said over real", "falls short in"]
    print(table := markdown(header, map(row, only or SCENARIOS)))
    if not only:
        write_tables("accuracy.md", {"scenarios": table})

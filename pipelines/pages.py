"""Put measured tables into the pages under docs/."""

import argparse
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def refreshed(page: str, tables: Mapping[str, str]) -> str:
    """`page` with each table between `<!-- NAME -->` and `<!-- end -->`. Others stay."""

    def fill(match: re.Match[str]) -> str:
        name = match[1]
        return f"<!-- {name} -->\n{tables[name]}\n<!-- end -->" if name in tables else match[0]

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", fill, page, flags=re.DOTALL)


def write_tables(page: str, tables: Mapping[str, str]) -> None:
    path = DOCS / page
    path.write_text(refreshed(path.read_text("utf-8"), tables), "utf-8")


def write_sections(page: str, sections: Sequence[Callable[[Path], str]]) -> None:
    """The command line of a study whose sections are functions of the data's folder."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=f"Measure the tables of docs/{page} anew.")
    parser.add_argument("folder", type=Path, help="with the data sets that the page lists")
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    arguments = parser.parse_args()
    for name in arguments.only:
        print(table := by_name[name](arguments.folder), end="\n\n", flush=True)
        write_tables(page, {name: table})

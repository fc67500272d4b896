"""Decide which columns are measurements, and which only pass through."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

import numpy as np

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.core.records import Array
from dcnn.io.arrays.packing import EXACT
from dcnn.io.describing import SUFFIXES
from dcnn.io.groups import folded
from dcnn.io.roles import FILL, JUDGE, POSITIONS, PREDICTOR, TOO_LONG
from dcnn.io.tables.axes import CALENDAR_PARTS
from dcnn.io.tables.dates import are_compact
from dcnn.io.tables.numbers import Column
from dcnn.io.tables.sheets import Sheet

INDEX = "the index"
# Only a name's last word says what a column is: `patient_id` is a code, and `patient_age` is not.
POSITION = "a position"
_CODES = re.compile(
    r"(^|[_ .])(id|code|key|zip|postcode|row|subject|patient|participant|person|user"
    r"|customer|sample|item|station|site|sensor|mask|flag|qc|qa|quality(_level)?|sex|gender|group"
    r"|class|category|type|status|batch|week(day)?)s?$"
    r"|(subject|patient|user|item|movie|sample)id$"
    r"|^(index|unnamed:? \d+|(__index_)?level_\d+_*)$|^(qc|qa|flag)[_ .]"
)


def column_roles(
    sheet: Sheet, columns: Mapping[int, Column], options: Options, known: Collection[str]
) -> dict[int, str]:
    """By place: `FILL`, `PREDICTOR`, or why the column passes through. A model's `known` columns
    are measurements whatever they hold in this table."""

    def places(names: Collection[str]) -> set[int | None]:
        return {sheet.place(name) for name in names}

    asked, predictors = places(options.var or known), places(options.predictor)
    judges = places([condition.name for condition in options.conditions])
    exact = places(options.exclude)
    patterns = [folded(own) for own in options.exclude if sheet.place(own) is None]
    roles = {}
    for place, column in columns.items():
        name = sheet.columns[place].strip()
        if place in exact:
            roles[place] = "excluded"
        elif place in predictors or place in asked:
            roles[place] = PREDICTOR if place in predictors else FILL
        elif any(fnmatchcase(folded(name), pattern) for pattern in patterns):
            roles[place] = "excluded"
        elif known or (options.var and column.words):
            roles[place] = "not asked for"
        else:
            obstacle = None if sheet.is_tensor else _obstacle(name, column)
            roles[place] = obstacle or (PREDICTOR if options.var else FILL)
    measured = {place for place, role in roles.items() if role in (FILL, PREDICTOR)}
    if measured - judges:
        roles |= dict.fromkeys(measured.intersection(judges) - asked - predictors, JUDGE)
    refuse_strays(sheet, columns, roles, options)
    for place in (place for place, role in roles.items() if role == FILL):
        _refuse_taken_names(sheet, sheet.columns[place].strip())
    return roles


def refuse_strays(
    sheet: Sheet, columns: Mapping[int, Column], roles: Mapping[int, str], options: Options
) -> None:
    """Words among the numbers of a column that is used."""
    judges = {sheet.place(condition.name) for condition in options.conditions}
    for place, column in columns.items():
        if roles[place] in (FILL, PREDICTOR) or place in judges:
            _refuse_stray(sheet, place, column)


def _obstacle(name: str, column: Column) -> str | None:
    if column.is_text():
        return "text"
    values, name = column.numbers(), folded(name)
    seen = values[~np.isnan(values)]
    if not len(seen) and not column.words:
        return "no observed value"
    if name in POSITIONS:
        return POSITION
    if column.has_leading_zero or not name:
        return "codes"
    if not len(seen) or not np.array_equal(seen, np.round(seen)):
        return None
    if _CODES.search(name):
        return "codes"
    if are_compact(seen, name):
        return "times"
    if EXACT <= np.abs(seen).max() < 2**64 and not column.is_real:
        return TOO_LONG
    if name in CALENDAR_PARTS and name not in ("min", "mn", "mo", "mm", "hr", "ss"):
        return "part of a date"
    if _counts_rows(values):
        return "a row counter"
    return "flags" if (seen.min(), seen.max()) == (0, 1) and not column.words else None


def _counts_rows(values: Array) -> bool:
    """Also if rows were since deleted or sorted, or if it starts again for each station."""
    if np.isnan(values).any() or len(values) < 3:
        return False
    steps = np.diff(np.sort(values))
    return bool(np.mean(np.diff(values) == 1) > 0.9 or (steps.all() and np.mean(steps == 1) > 0.6))


def _refuse_stray(sheet: Sheet, place: int, column: Column) -> None:
    name = sheet.columns[place].strip()
    for word, row in column.examples.items():
        way_out = f"Correct it, or pass --na-values '{word}' if it marks a gap"
        if re.fullmatch(r"[-+]?\d[\d.,'\s]*", word):
            way_out = (
                f"The decimal mark was taken to be '{sheet.decimal}': give the other with "
                "--decimal, or save the numbers without thousands separators"
            )
        if re.match(r"[<>≤≥]", word):
            way_out = (
                "It is a bound on the value, and as a gap it would be filled beyond that. "
                "Replace it with a number"
            )
        raise InputError(
            f"{sheet.where(row)}: {word!r} in the numeric column {name!r} is not a number. "
            f"{way_out}. --exclude '{name}' leaves the column as it is."
        )


def _refuse_taken_names(sheet: Sheet, name: str) -> None:
    if taken := {name + suffix for suffix in SUFFIXES} & set(map(str.strip, sheet.columns)):
        raise InputError(
            f"{sheet.name} has a column {min(taken)!r}, which filling {name!r} would add. "
            f"Rename it, or pass --exclude '{name}'."
        )

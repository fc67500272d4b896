"""Text files as sheets: CSV and its kin, and FROSTT's lists of cells."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dcnn.core.errors import InputError
from dcnn.core.options import Options
from dcnn.engine.files import Place
from dcnn.io.tables import sheets
from dcnn.io.tables.headers import HEAD, Header, check_header, find_header
from dcnn.io.tables.numbers import decimal_mark
from dcnn.io.tables.records import BLOCK_BYTES, Text
from dcnn.io.tables.sheets import Batches, Dialect, Sheet, as_batch, may_hold, opened

_SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # as spreadsheets save; the strictest first
_HEAD_BYTES = 2**17
_PACKING = 4  # of numbers, by gzip
_MARK = "\ufeff"
csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))


def of_text(path: str, index: Sequence[str], options: Options) -> Sheet:
    encoding = _encoding(path)
    with opened(path, "rt", encoding=encoding, newline="") as file:
        head = [*islice(file, HEAD), *file.readlines(_HEAD_BYTES)] or [""]
    mark = _MARK * head[0].startswith(_MARK)
    head[0] = head[0].removeprefix(mark)
    separator, header = _separator(head, index, options.na_values)
    records, ends = _split(head, separator)
    start, stop = ends[header.place], ends[header.place + 1 + header.units]
    names = next(csv.reader(head[start:], delimiter=separator), [])
    is_spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    names = records[header.place] if is_spaced else names
    check_header(path, names, header, index)

    data = records[header.place + 1 + header.units :]
    # A separator at the end of each row makes a column without a name or a value.
    width = len(names) + (bool(data) and len(data[-1]) == len(names) + 1)
    text = Text(path, encoding, separator, width, stop, is_spaced=is_spaced)
    sample = pc.list_flatten(pc.split_pattern(pa.array(head[stop:], pa.string()), separator))
    cells = sample if separator != "," else pa.array([c for row in data for c in row], pa.string())
    decimal = options.decimal or decimal_mark(pc.ascii_trim(cells, '" \r\n'), separator)
    newline = head[stop - 1][len(head[stop - 1].rstrip("\r\n")) :] or "\n"
    dialect = Dialect(separator, decimal, newline, encoding, mark + "".join(head[:start]))
    units = tuple(map(tuple, records[header.place + 1 :][: header.units]))
    return replace(_sheet(text, names, _batches, dialect), units=units)


def _sheet(
    text: Text, names: Sequence[str], read: Callable[[Text, int], Any], dialect: Dialect
) -> Sheet:
    """A file that cannot be cut is a part, if it is small enough."""
    place, is_packed = Place.of(text.path), text.path.lower().endswith(".gz")
    size = (place.fs.size(place.path) or 0) * (_PACKING if is_packed else 1)
    can_cut = not (is_packed or text.encoding == "utf-16" or dialect.newline == "\r")

    def parts() -> list[Batches]:
        own = text.parts(sheets.PART_BYTES) if can_cut else [text]
        return [partial(read, part, len(names)) for part in own]

    sheet = Sheet(text.path, tuple(names), partial(read, text, len(names)), str(place), dialect)
    return replace(
        sheet, size=size, parts=parts if can_cut or size < _PACKING * sheets.PART_BYTES else None
    )


def _encoding(path: str) -> str:
    with opened(path) as file:
        blocks = iter(lambda: file.read(_HEAD_BYTES) + file.readline(), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    sample += b" " * (len(sample) % 2)  # a line of UTF-16 ends a byte later
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10)
    if not matches:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252. Save it as CSV (UTF-8).")
    return min((own.encoding for own in matches), key=_ENCODINGS.index).replace("_", "-")


def _separator(lines: list[str], index: Sequence[str], gaps: Sequence[str]) -> tuple[str, Header]:
    """Excel's own hint, or else whichever shows the header best."""
    hint, found = lines[0].strip()[4:] if lines[0].lower().startswith("sep=") else "", {}
    for separator in hint if len(hint) == 1 else _SEPARATORS:
        header = find_header(records := _split(lines, separator)[0], index, gaps)
        # Of two that split alike, the comma may be the decimal mark.
        found[separator, header] = header.score, separator != "," and len(records[header.place]) > 1
    return max(found, key=found.__getitem__)


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first records, and how many lines lie before each and before the next."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, ends = zip(*((record, reader.line_num) for record in islice(reader, HEAD)))
    return list(records), [0, *ends]


def _batches(text: Text, width: int) -> Iterator[pd.DataFrame]:
    for lines, columns in text.rows():
        blank = np.arange(len(lines) * (width > 1))  # in a lone column, an empty line is a gap
        for cells in columns:
            own = cells if len(blank) == len(cells) else cells.take(blank)
            blank = blank[np.asarray(pc.or_(pc.equal(own, ""), pc.ascii_is_space(own)))]
        for cells in columns[width:]:
            if (is_extra := np.asarray(pc.not_equal(pc.ascii_trim_whitespace(cells), ""))).any():
                raise InputError(
                    f"{text.path}, line {lines[is_extra][0]} has {len(columns)} fields where "
                    f"{width} belong. Name every column, or quote the text that holds a separator."
                )
        batch = as_batch(columns[:width], lines)
        if len(blank) < len(batch):
            yield batch.drop(lines[blank]) if len(blank) else batch


def of_tensor(path: str, index: Sequence[str]) -> Sheet:
    """FROSTT's format: per line, positions from 1 and then a value; # starts a comment."""
    with opened(path, "rt", encoding="utf-8-sig") as file:
        first: list[str] = next(filter(None, (line.partition("#")[0].split() for line in file)), [])
    if (order := len(first) - 1) < 1:
        raise InputError(f"{path} lists no cell. Each line needs positions and then a value.")
    modes = tuple(index) if len(index) == order else tuple(f"mode{k + 1}" for k in range(order))
    text = Text(path, "utf-8", "\x1f", 1, has_quotes=False)
    return replace(_sheet(text, (*modes, "value"), _tensor_batches, Dialect(" ")), index=modes)


def _tensor_batches(text: Text, width: int) -> Iterator[pd.DataFrame]:
    for lines, (cells,) in text.rows():
        if may_hold(cells, b"#"):
            cells = pc.list_element(pc.split_pattern(cells, "#", max_splits=1), 0)
        cells = pc.ascii_trim_whitespace(cells)
        if not (is_used := np.asarray(pc.not_equal(cells, ""))).all():
            lines, cells = lines[is_used], cells.filter(is_used)
        fields = pc.ascii_split_whitespace(cells)
        if (is_odd := (counts := np.asarray(pc.list_value_length(fields))) != width).any():
            raise InputError(
                f"{text.path}, line {lines[is_odd][0]} has {counts[is_odd][0]} fields where "
                f"{width} belong. Complete or delete the line."
            )
        if len(lines):
            yield as_batch(
                [fields.values.take(np.arange(k, counts.sum(), width)) for k in range(width)], lines
            )

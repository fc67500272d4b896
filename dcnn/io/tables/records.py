"""Split delimited text with Arrow, and keep the number of each row's line."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dcnn.core.errors import InputError
from dcnn.core.records import Array
from dcnn.engine.files import Place
from dcnn.io.tables.sheets import explained, may_hold, opened

BLOCK_BYTES = 2**24  # no row may be longer


@dataclass(frozen=True)
class Text:
    path: str
    encoding: str
    separator: str
    width: int
    skipped: int = 0  # lines
    has_quotes: bool = True
    is_spaced: bool = False  # a space after each separator is layout
    span: tuple[int, int] | None = None  # the bytes of a part
    before: int = 0  # the lines before those

    def parts(self, size: int) -> list[Text]:
        """Of about `size` bytes each. They end where a line does, outside quotes."""
        starts, lines, quotes = {0: 0}, 0, 0
        with opened(self.path) as file:
            while block := file.read(size) + file.readline():
                lines, quotes = lines + block.count(b"\n"), quotes + block.count(b'"')
                while self.has_quotes and quotes % 2 and (line := file.readline()):
                    lines, quotes = lines + 1, quotes + line.count(b'"')
                if len(starts) > 1 and len(block) < size:  # the rest may hold no row
                    starts.popitem()
                if lines > self.skipped:
                    starts[file.tell()] = lines
        spans = list(pairwise(starts))
        own = [replace(self, span=span, before=starts[span[0]], skipped=0) for span in spans[1:]]
        return [replace(self, span=spans[0]), *own] if own else [self]

    def rows(self) -> Iterator[tuple[Array, list[pa.Array]]]:
        """In batches: the number of each row's first line, and the columns."""
        line = self.before + self.skipped + 1
        for columns, uneven in self._blocks():
            heights = 1 + sum(map(_line_breaks, columns)) + np.zeros(len(columns[0]), int)
            lines = line + np.cumsum(heights) - heights
            for place, text in uneven.items():
                self._check_uneven(lines[place], text)
            self._check_quotes(lines, columns, heights > 1)
            line += heights.sum()
            yield lines, [_unspaced(own) for own in columns] if self.is_spaced else columns

    def fields(self, text: str) -> list[str]:
        lines = text.splitlines(keepends=True)
        return next(
            csv.reader(lines, delimiter=self.separator, skipinitialspace=self.is_spaced), []
        )

    def _blocks(self) -> Iterator[tuple[list[pa.Array], dict[int, str]]]:
        """Arrow leaves out the rows of another width. They are put back, and given by place."""
        uneven: dict[int, str] = {}
        names, done = [str(k) for k in range(self.width)], self.skipped

        def keep(row: Any) -> str:
            uneven[row.number - 1] = row.text
            return "skip"

        reading = arrow_csv.ReadOptions(
            use_threads=False,  # or it would not know the rows' numbers
            block_size=BLOCK_BYTES,
            skip_rows=self.skipped,
            column_names=names,
            encoding=self.encoding,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self.separator,
            quote_char=self.has_quotes and '"',
            newlines_in_values=self.has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=keep,
        )
        converting = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        # Arrow reads ahead on a thread, which a Python file that is closed early would upset.
        place = Place.of(self.path)
        is_plain = place.is_local and not self.path.lower().endswith(".gz")
        with explained(self.path) if is_plain or self.span else opened(self.path) as file:
            if self.span:
                file = pa.BufferReader(place.fs.cat_file(place.path, *self.span))
            try:
                batches = arrow_csv.open_csv(
                    place.path if file is None else file, reading, parsing, converting
                )
                for batch in _then_nothing(batches):
                    own: dict[int, str] = {}
                    for number in sorted(uneven):  # Arrow may have read ahead
                        if number - done <= len(batch) + len(own):
                            own[number - done] = uneven.pop(number)
                    done += len(batch) + len(own)
                    if len(batch) + len(own):
                        yield self._with_rows(batch.columns, own), own
            except pa.ArrowInvalid as error:
                if "straddl" in str(error):
                    raise InputError(
                        f"{self.path} has a row of over {BLOCK_BYTES >> 20} MB after row "
                        f"{self.before + done}. A quote is probably left open there: close or "
                        "delete it."
                    ) from None
                if not str(error).startswith(("Empty CSV", "Could not skip")):  # there is no row
                    raise

    def _with_rows(self, columns: list[pa.Array], rows: dict[int, str]) -> list[pa.Array]:
        if not rows:
            return columns
        cells = zip(
            *((self.fields(text) + [""] * self.width)[: self.width] for text in rows.values())
        )
        count = len(columns[0])
        order = np.insert(
            np.arange(count), list(rows) - np.arange(len(rows)), count + np.arange(len(rows))
        )
        return [pa.concat_arrays([a, pa.array(b)]).take(order) for a, b in zip(columns, cells)]

    def _check_uneven(self, line: int, text: str) -> None:
        fields = self.fields(text)
        if "".join(fields[self.width if len(fields) >= self.width else 0 :]).strip():
            cause = "Complete or delete the line, or quote the text that holds a separator"
            if text.count('"') % 2 or "\n" in text:
                cause = "A quote seems to be left open there: close or delete it"
            raise InputError(
                f"{self.path}, line {line} has {len(fields)} fields where {self.width} belong. "
                f"{cause}."
            )

    def _check_quotes(self, lines: Array, columns: list[pa.Array], is_tall: Array) -> None:
        """A cell of several lines that holds a row's worth of fields has swallowed rows."""
        if not is_tall.any():
            return
        mark = rf"\x{ord(self.separator):02x}"
        number = rf"(^|[\r\n{mark}])[-+]?\d[-\d.,:/ ]*[\r\n{mark}]"
        for cells in (own.filter(is_tall) for own in columns):
            is_full = pc.greater_equal(pc.count_substring(cells, self.separator), self.width - 1)
            is_row = pc.and_(*(pc.match_substring_regex(cells, own) for own in (number, r"[\r\n]")))
            if (place := pc.index(pc.and_(is_full, is_row), True).as_py()) >= 0:
                raise InputError(
                    f"{self.path}, line {lines[is_tall][place]} opens a quote that runs on over "
                    "the next rows. Close or delete it."
                )


def _then_nothing(batches: Any) -> Iterator[pa.RecordBatch]:
    yield from batches
    yield pa.RecordBatch.from_pylist([], batches.schema)


def _line_breaks(cells: pa.Array) -> Any:
    if not may_hold(cells, b"\n", b"\r"):
        return 0
    return pc.count_substring_regex(cells, r"\r\n|\r|\n").to_numpy()


def _unspaced(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.ascii_ltrim(cells, " "), r'^"([^"]*)"$', r"\1")

"""Read a column's cells as numbers, and keep what tells a measurement from text or a code."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dcnn.core.records import Array
from dcnn.io.tables.sheets import as_text, may_hold

BLANKS = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>")
_FEW_WORDS = 3
_DIGITS = r"(\d{1,3}([.,' \x{a0}\x{202f}]\d{3})+|\d+)([.,]\d+)?"
# What a person would read as an amount: <0.5, (12), 1,234.5, 40%, 3 mg.
_AMOUNT = rf"^[<>≤≥~=($€£ ]*[-+]?{_DIGITS}([-)%€*]|[ \x{{a0}}][^\d\s]{{1,8}}\d?|[°µ]\S+)?$"


def _matches(cells: pa.Array, pattern: str) -> Array:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _grouped(decimal: str, is_clear: bool) -> str:
    """Numbers with thousands separators. The clear ones could have no other decimal mark."""
    other, spaces = "," if decimal == "." else ".", r" '\x{a0}\x{202f}"
    fraction, groups = rf"[{decimal}]\d+", rf"([{other}{spaces}]\d{{3}})+"
    ends = (
        [groups + fraction, rf"([{other}]\d{{3}}){{2,}}"]
        if is_clear
        else [f"{groups}({fraction})?"]
    )
    return rf"^[-+]?[1-9]\d{{0,2}}({'|'.join(ends)})$"


def decimal_mark(texts: pa.Array, separator: str) -> str:
    """The mark that more cells leave no doubt about. 1,234 could be either."""
    fraction = r"^\s*[-+−]?((0|\d{4,})%s\d+|\d+%s(\d{1,2}|\d{4,}))([eE][-+]?\d+)?\s*$"
    points, commas = (_matches(texts, fraction % (mark, mark)).sum() for mark in (r"\.", ","))
    points, commas = (
        n + _matches(texts, _grouped(mark, True)).sum() for n, mark in zip((points, commas), ".,")
    )
    is_customary = separator == ";" and not points and _matches(texts, r"^\s*-?\d+,\d+\s*$").any()
    return "," if commas > points or is_customary else "."


def parse(text: pa.Array, decimal: str, blanks: Collection[str]) -> tuple[Array, Array]:
    """The numbers among text cells, and which cells hold something else."""
    with suppress(pa.ArrowInvalid):  # most columns need no closer look
        if decimal == ".":
            plain = pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
            return plain.to_numpy(zero_copy_only=False), np.zeros(len(text), bool)
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "−", "-")
    if _matches(text, _grouped(decimal, True)).any():
        bare = pc.replace_substring_regex(text, rf"[^-+\d{decimal}]", "")
        text = pc.if_else(pc.match_substring_regex(text, _grouped(decimal, False)), bare, text)
    is_blank = pc.is_in(pc.utf8_lower(text), pa.array(list(blanks), text.type))
    number = rf"^[-+]?((\d+[{decimal}]?\d*|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:inf(inity)?))$"
    is_number = pc.match_substring_regex(text, number)
    numbers = pc.if_else(is_number, pc.replace_substring(text, decimal, "."), None)
    is_word = pc.invert(pc.or_(is_number, is_blank)).to_numpy(zero_copy_only=False)
    return pc.cast(numbers, pa.float64()).to_numpy(zero_copy_only=False), is_word


def has_leading_zero(text: pa.Array) -> bool:
    text = pc.ascii_ltrim_whitespace(text)
    starts = text.filter(pc.and_not(pc.starts_with(text, "0"), pc.starts_with(text, "0.")))
    return bool(_matches(starts, r"^0\d+\s*$").any())


@dataclass
class Column:
    """Collects one column, batch by batch."""

    parts: list[Array] = field(default_factory=list)
    words: int = 0  # cells that are neither blank nor a number
    amounts: int = 0  # those of them that a person would read as a number
    examples: dict[str, int] = field(default_factory=dict)  # the first few, with their rows
    has_leading_zero: bool = False
    is_real: bool = False  # its type or its spelling is not that of whole numbers
    is_opaque: bool = False  # its type says that it holds no numbers

    def add(self, cells: pd.Series, decimal: str, blanks: Collection[str]) -> None:
        kind = getattr(cells.dtype, "pyarrow_dtype", None)
        if cells.dtype.kind in "fiu" or (kind and pa.types.is_decimal(kind)):
            self.parts.append(cells.to_numpy(np.float64, na_value=np.nan))
            self.is_real = cells.dtype.kind not in "iu"
            return
        if self.is_opaque:
            self.parts.append(np.broadcast_to(np.nan, len(cells)))
            self.words += int(cells.count())
            return
        numbers, is_word = parse(text := as_text(cells), decimal, blanks)
        self.is_real = self.is_real or may_hold(text, b".", b"E+", b"e+")
        self.has_leading_zero = self.has_leading_zero or has_leading_zero(text)
        is_empty = np.isnan(numbers).all()  # then it need take no memory, as for most text
        self.parts.append(np.broadcast_to(np.nan, len(cells)) if is_empty else numbers)
        if is_word.any():
            words = pc.utf8_trim_whitespace(text.filter(is_word))
            self.words += len(words)
            self.amounts += _matches(words, _AMOUNT).sum()
            for word in words.unique()[: _FEW_WORDS + 1 - len(self.examples)].to_pylist():
                row = cells.index[is_word][pc.index(words, word).as_py()]
                self.examples.setdefault(word, row)

    def numbers(self) -> Array:
        return np.concatenate(self.parts)

    def blanks(self) -> int:
        return sum(int(np.isnan(part).sum()) for part in self.parts) - self.words

    def is_text(self) -> bool:
        """Otherwise it is numeric, and any word in it is a stray one."""
        count = sum(np.count_nonzero(~np.isnan(part)) for part in self.parts)
        if 2 * (count + self.amounts) >= count + self.words:
            return False
        if not count or len(self.examples) > _FEW_WORDS:
            return True
        return len(np.unique(self.numbers())) <= _FEW_WORDS + 1  # NaN is one of them

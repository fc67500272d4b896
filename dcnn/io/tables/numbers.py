"""Read a column's cells as numbers, and keep what tells a measurement from text or a code."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dcnn.core.records import Array

BLANKS = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>")
_FEW_WORDS = 3
_DIGITS = r"(\d{1,3}([.,' \x{a0}\x{202f}]\d{3})+|\d+)([.,]\d+)?"
# What a person would read as an amount: <0.5, (12), 1,234.5, 40%, 3 mg.
_AMOUNT = rf"^[<>≤≥~=($€£ ]*[-+]?{_DIGITS}([-)%€*]|[ \x{{a0}}][^\d\s]{{1,8}}\d?|[°µ]\S+)?$"


def _matches(cells: pa.Array, pattern: str) -> Array:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def decimal_mark(cells: Sequence[str], separator: str) -> str:
    """The mark that more cells leave no doubt about. 1,234 could be either."""
    texts = pa.array(cells, pa.string())
    fraction = r"^\s*[-+−]?((0|\d{4,})%s\d+|\d+%s(\d{1,2}|\d{4,}))([eE][-+]?\d+)?\s*$"
    points, commas = (_matches(texts, fraction % (mark, mark)).sum() for mark in (r"\.", ","))
    is_customary = separator == ";" and not points and _matches(texts, r"^\s*-?\d+,\d+\s*$").any()
    return "," if commas > points or is_customary else "."


def parse(cells: pd.Series, decimal: str, blanks: Collection[str]) -> tuple[Array, Array, pa.Array]:
    """The numbers among text cells, which cells hold something else, and the trimmed text."""
    text = pa.chunked_array(pa.array(cells.astype("string[pyarrow]"))).combine_chunks()
    text = pc.replace_substring(pc.utf8_trim_whitespace(text.fill_null("")), "−", "-")
    is_blank = pc.is_in(pc.utf8_lower(text), pa.array(list(blanks), text.type))
    number = rf"^[-+]?((\d+[{decimal}]?\d*|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:inf(inity)?))$"
    is_number = pc.match_substring_regex(text, number)
    numbers = pc.if_else(is_number, pc.replace_substring(text, decimal, "."), None)
    is_word = pc.invert(pc.or_(is_number, is_blank)).to_numpy(zero_copy_only=False)
    return pc.cast(numbers, pa.float64()).to_numpy(zero_copy_only=False), is_word, text


@dataclass
class Column:
    """Collects one column, batch by batch."""

    parts: list[Array] = field(default_factory=list)
    words: int = 0  # cells that are neither blank nor a number
    amounts: int = 0  # those of them that a person would read as a number
    examples: dict[str, int] = field(default_factory=dict)  # the first few, with their rows
    has_leading_zero: bool = False

    def add(self, cells: pd.Series, decimal: str, blanks: Collection[str]) -> None:
        if cells.dtype.kind in "fiu":
            self.parts.append(cells.to_numpy(np.float64, na_value=np.nan))
            return
        numbers, is_word, text = parse(cells, decimal, blanks)
        self.has_leading_zero |= bool(_matches(text, r"^0\d+$").any())
        is_empty = np.isnan(numbers).all()  # then it need take no memory, as for most text
        self.parts.append(np.broadcast_to(np.nan, len(cells)) if is_empty else numbers)
        if is_word.any():
            words = text.filter(is_word)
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

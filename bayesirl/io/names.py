"""Columns of ids or names. Work on text is done once per distinct value, never per row."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

BLANK = -1

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # survives a round trip through int64
_NEEDLESS_DECIMALS = re.compile(r"-?[0-9]+\.0+")
_WHOLE = re.compile(r"-?[0-9]+(,0+)?")  # if all are, then "3,0" is 3 and no pair of numbers
_DIGITS = re.compile(r"[0-9]+")


@dataclass(frozen=True)
class Names:
    """A column as its distinct texts, and each row's position among them (`BLANK` if empty)."""

    column: str
    codes: NDArray[np.int64]
    texts: list[str]

    @classmethod
    def of(cls, column: str, cells: pd.Series, *, decimal_commas: bool = False) -> Names:
        """Encode a column, merging the spellings that `as_text` treats as one."""
        codes, values = pd.factorize(cells)
        texts = np.array([as_text(value) or None for value in values.tolist()], dtype=object)
        if decimal_commas and all(_WHOLE.fullmatch(text) for text in texts if text):
            texts = np.array([text and text.partition(",")[0] for text in texts], dtype=object)
        merged, distinct = pd.factorize(texts)
        return cls(column, _spread(merged, codes), distinct.tolist())

    def per_row(self, values: Any) -> NDArray[np.int64]:
        """Turn one integer per distinct text into one per row; blanks stay `BLANK`."""
        return _spread(values, self.codes)

    def first_row(self, text: str) -> int:
        """Return the position of the first row that holds `text`."""
        return int(np.argmax(self.codes == self.texts.index(text)))

    def ranked(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Return each row's position among the sorted values, and those values."""
        if all(map(_INTEGER.fullmatch, self.texts)):
            values = np.array(list(map(int, self.texts)), dtype=np.int64)
            order = np.argsort(values)
        else:
            values, order = np.array(self.texts), natural_order(self.texts)
        return self.per_row(np.argsort(order)), values[order]

    def sorted_labels(self) -> tuple[NDArray[np.int64], Sequence[Any]]:
        """Like `ranked`, with the values as an MDP's labels."""
        rank, values = self.ranked()
        ids = values.dtype.kind == "i" and np.array_equal(values, np.arange(len(values)))
        return rank, range(len(values)) if ids else values.tolist()


def as_text(value: Any) -> str:
    """Spell a cell or label one way: accents composed, no outer spaces, and 3.0 as 3."""
    text = unicodedata.normalize("NFC", str(value).strip().strip("\0"))
    return text.partition(".")[0] if "." in text and _NEEDLESS_DECIMALS.fullmatch(text) else text


def as_numbers(texts: Iterable[str]) -> NDArray[np.float64]:
    """Return the number that each text spells, or NaN."""
    return pd.to_numeric(np.array(list(texts), dtype=object), errors="coerce").astype(np.float64)


def natural_order(texts: list[str]) -> NDArray[np.int64]:
    """Return the order that sorts names, with "run2" before "run10"."""
    keys = [(_DIGITS.sub(lambda digits: digits[0].zfill(20), text), text) for text in texts]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def _spread(values: Any, codes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.append(values, BLANK).astype(np.int64)[codes]  # a code of -1 picks the last entry

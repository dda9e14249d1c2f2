"""Numbers as people type them: with either decimal mark, and with separators of thousands."""

import re
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_OTHER = {".": ",", ",": "."}
_DOUBTFUL = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # a decimal, or a number of thousands
_SPACES = "[ \u00a0\u202f'’]"  # which can only separate thousands
_GROUPED_ID = re.compile(rf"[1-9][0-9]{{0,2}}(?:([.,]|{_SPACES})[0-9]{{3}})+")
_EXPONENT = re.compile(r"-?[0-9](?:[.,]([0-9]+))?[eE]\+([0-9]{1,2})")
_SMALL_ID = re.compile(r"-?[0-9]{0,3}")
_WHOLE = re.compile(r"(-?[0-9]+(,0+)?)?")  # if all are, then "3,0" is 3 and no pair of numbers


class Numerals(NamedTuple):
    """``[row, column]`` cells as numbers, with NaN for any that spells none."""

    values: NDArray[np.float64]
    ambiguous: NDArray[np.bool_]  # the cells that may be decimals or thousands


def read_numerals(cells: NDArray[Any], decimal: str | None, delimiter: str) -> Numerals:
    """Read cells with the `decimal` mark given, or that their column or else the others show.

    The other mark separates thousands if `decimal` rules it out, if some cell proves it, or if
    both the cells and the file's `delimiter` point to it.
    """
    codes, distinct = pd.factorize(cells.ravel())
    codes, distinct = codes.reshape(cells.shape), pd.Series([*distinct, None], dtype=object)
    typed = np.array([isinstance(own, str) for own in distinct])
    texts = distinct.where(typed, "").astype(str).str.strip().str.replace("−", "-")
    texts = texts.str.lower().replace({"true": "1", "false": "0"})
    spaced = texts.str.fullmatch(_grouped(_SPACES, "[.,]"))
    texts = texts.mask(spaced, texts[spaced].str.replace(_SPACES, "", regex=True))
    others = pd.to_numeric(distinct.mask(typed), errors="coerce").to_numpy(float)
    doubtful = (texts.str.fullmatch(_DOUBTFUL) & ~spaced).to_numpy()

    read = {mark: np.where(typed, _with_mark(texts, mark), others) for mark in _OTHER}
    fits = {mark: np.isfinite(values) for mark, values in read.items()}
    numeric = ((fits["."] | fits[","])[codes] | (codes < 0)).all(axis=0)
    shows = {mark: (fits[mark] & ~fits[other])[codes].any(axis=0) for mark, other in _OTHER.items()}
    shown = [mark for mark in _OTHER if (shows[mark] & numeric).any()]
    usual = "," if delimiter == ";" else "."
    marks = np.full(cells.shape[1], decimal or (shown[0] if len(shown) == 1 else usual))
    proven = shows["."] != shows[","]
    if decimal is None:
        marks[proven] = np.where(shows[","], ",", ".")[proven]
    commas = texts.str.contains(",", regex=False).to_numpy()[codes]
    thousands = commas != (marks == ",")
    conventional = shown == [usual] and delimiter in (",", ";")
    # A cell such as 1,234.5 or 1,234,567 shows that this file does separate thousands.
    grouped = texts.str.fullmatch(r".*[.,].*[.,].*").to_numpy() & (fits["."] | fits[","])
    conventional |= len(shown) == 1 and grouped[codes].any()
    ambiguous = (thousands & (not conventional)) | (~proven & (len(shown) > 1))
    values = np.where(marks == ",", read[","][codes], read["."][codes])
    return Numerals(values, doubtful[codes] & ambiguous & (decimal is None))


def grouped_ids(texts: list[str], decimal: str | None) -> list[str]:
    """Return the ids that have separators of thousands, if the rest are integers below 1000."""
    grouped = [own for own in map(_GROUPED_ID.fullmatch, texts) if own and own[1] != decimal]
    small = sum(map(bool, map(_SMALL_ID.fullmatch, texts))) if grouped else 0
    return [own[0] for own in grouped] if small and small + len(grouped) == len(texts) else []


def is_rounded(text: str) -> bool:
    """Whether a text is like 1.23457E+11, as a spreadsheet saves an id of 12 digits or more."""
    parts = _EXPONENT.fullmatch(text)
    return bool(parts and int(parts[2]) >= 11 and len(parts[1] or "") < int(parts[2]))


def without_exponent(text: str) -> str:
    """Spell a whole number such as R's 1e+05 in full."""
    number = Decimal(text.replace(",", ".")) if _EXPONENT.fullmatch(text) else None
    return str(int(number)) if number is not None and number == int(number) else text


def without_decimal_commas(texts: list[str]) -> list[str]:
    """Spell "3,0" as "3", if every text is such a whole number."""
    return [own.partition(",")[0] for own in texts] if all(map(_WHOLE.fullmatch, texts)) else texts


def _grouped(separator: str, mark: str) -> str:
    return rf"[-+]?[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+(?:{mark}[0-9]+)?"


def _with_mark(texts: pd.Series, mark: str) -> NDArray[np.float64]:
    other = _OTHER[mark]
    grouped = texts.str.fullmatch(_grouped(f"[{other}]", f"[{mark}]"))
    plain = texts.mask(grouped, texts[grouped].str.replace(other, "", regex=False))
    plain = plain.mask(plain.str.contains(other, regex=False)).str.replace(",", ".", regex=False)
    is_number = plain.str.fullmatch(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?")
    return plain.where(is_number).astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)

"""The wanted columns of a file or DataFrame, and the row that each cell came from."""

import os
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesirl.io.files import File, Opened, letters, open_table
from bayesirl.io.names import BLANK, Names

Source: TypeAlias = str | os.PathLike[str] | File | pd.DataFrame
Columns: TypeAlias = Mapping[str, Hashable | None]

_NUMERIC = ("step", "probability", "rank", "initial_probability", "row", "column")
_GROUPED = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # a decimal, or a number of thousands


class Table:
    """A table's columns under their standard names, without its empty rows.

    With `others`, the remaining columns are kept too, and listed in `others`.
    """

    def __init__(
        self,
        source: Source,
        columns: Columns | None,
        *,
        required: Sequence[str],
        optional: Sequence[str] = (),
        others: bool = False,
    ) -> None:
        columns = dict(columns or {})
        headers = _headers(columns, required, optional)
        source = File(source) if isinstance(source, str | os.PathLike) else source
        if isinstance(source, pd.DataFrame):
            self.name, self._unit, self._decimal = "DataFrame", "index", None
            frame, self._delimiter = Opened(source)
        elif isinstance(source, File):
            self.name, self._unit, self._decimal = os.fspath(source.path), "row", source.decimal
            texts = [header for name, header in headers.items() if name not in _NUMERIC]
            frame, self._delimiter = open_table(source, list(headers.values()), texts)
        else:
            raise TypeError(f"Give the path of a table, or a DataFrame; got {source!r:.60}.")
        present = list(frame.columns)
        found: dict[Any, int] = {
            name: at
            for name, header in headers.items()
            if (at := self._find(present, name, header, name in required or name in columns)) >= 0
        }
        # A column without a header is an index that was saved along.
        rest = [
            n
            for n, h in enumerate(present)
            if n not in found.values() and letters(h) not in ("", "unnamed0")
        ]
        self.others = [present[n] for n in rest] * others
        for header in self.others:
            found[("other", header)] = self._find(present, header, header, True)
        self._frame = (
            frame.iloc[:, list(found.values())]
            .set_axis(range(len(found)), axis=1)
            .dropna(how="all")
        )
        self._at = {name: n for n, name in enumerate(found)}
        if self._frame.empty and found:
            raise ValueError(f"{self.name} has no rows of data. Check that it is the right table.")

    def __contains__(self, column: str) -> bool:
        return column in self._at

    def row(self, position: int) -> str:
        """Name a row as its owner sees it: by spreadsheet row number, or by DataFrame index."""
        return f"{self._unit} {self._frame.index[position]}"

    def error(self, position: Any, problem: str) -> ValueError:
        """Return the error for a problem in one row."""
        return ValueError(f"{self.name}, {self.row(position)}: {problem}")

    def names(self, column: str, *, allow_blank: bool = False) -> Names:
        """Return a column of ids or names."""
        commas = self._decimal == "," or (self._delimiter == ";" and not self._decimal)
        names = Names.of(column, self._frame[self._at[column]], decimal_commas=commas)
        if not allow_blank:
            self._refuse_blank(column, names.codes == BLANK)
        return names

    def numbers(
        self, column: Any, *, other: bool = False, allow_blank: bool = False
    ) -> NDArray[Any]:
        """Return a column of finite numbers. Integers stay integers, so long ones stay apart."""
        cells = parsed = self._frame[self._at[("other", column) if other else column]]
        blank = cells.isna().to_numpy()
        if not allow_blank:
            self._refuse_blank(column, blank)
        if cells.dtype.kind not in "biuf":
            codes, distinct = pd.factorize(cells)
            parsed = self._read(column, pd.Series(distinct, dtype=object), codes).reindex(codes)
        values = parsed.to_numpy(np.float64, na_value=np.nan)
        if (bad := ~np.isfinite(values) & ~blank).any():
            raise self.error(
                int(bad.argmax()),
                f"{column} is {str(cells.iloc[bad.argmax()])!r}. Give a plain number, with no "
                "units or separators of thousands." + " Or name the features to use." * other,
            )
        return parsed.to_numpy(np.int64) if parsed.dtype.kind == "i" and not blank.any() else values

    def refuse_repeats(self, keys: NDArray[Any], what: str) -> None:
        """Raise if two rows are about the same thing."""
        if (again := pd.Series(keys).duplicated().to_numpy()).any():
            first = int(np.argmax(keys == keys[again.argmax()]))
            raise self.error(
                int(again.argmax()), f"this {what} is also at {self.row(first)}. Keep one."
            )

    def refuse_lookalikes(self, *columns: Names) -> None:
        """Raise if two names, which no list vouches for, differ only by a likely slip."""
        seen: dict[str, str] = {}
        for names, text in ((own, text) for own in columns for text in own.texts):
            plain = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
            if len(plain) > 1 and seen.setdefault(plain, text) != text:
                raise self.error(
                    names.first_row(text),
                    f"{names.column} {text!r} looks like {seen[plain]!r}. Spell them alike or, if "
                    "they differ, more clearly apart.",
                )

    def _read(self, column: str, values: pd.Series, codes: NDArray[np.int64]) -> pd.Series:
        """Turn a column's distinct cells into numbers, with whichever decimal mark they prove."""
        typed = values.map(lambda value: isinstance(value, str)).astype(bool)
        texts = values[typed].astype(str).str.strip().str.replace("−", "-")
        doubtful, mark = texts.str.fullmatch(_GROUPED), self._decimal
        if mark is None:
            proven = [
                m
                for m in ".,"
                if texts[~doubtful].str.fullmatch(rf"[-+]?\d*[{m}]\d+([eE].+)?").any()
            ]
            usual = "," if self._delimiter == ";" else "."
            mark = proven[0] if len(proven) == 1 else usual  # type: ignore[assignment]
            if len(odd := texts[doubtful & ~texts.str.contains(mark, regex=False)]) and not proven:
                raise self.error(
                    int(np.argmax(codes == odd.index[0])),
                    f"{column} is {odd.iloc[0]!r}, which may be a decimal or thousands. Drop any "
                    "separators of thousands, or name the decimal mark: File(path, decimal=...), "
                    "or --decimal on the command line.",
                )
        if mark == ",":
            texts = texts.str.translate(str.maketrans(".,", ",."))
        texts = texts.str.casefold().replace({"true": "1", "false": "0"})
        return pd.to_numeric(values.mask(typed, texts.astype(object)), errors="coerce")

    def _refuse_blank(self, column: str, blank: NDArray[np.bool_]) -> None:
        if blank.any():
            raise self.error(int(blank.argmax()), f"{column} is blank. Fill it in or drop the row.")

    def _find(self, present: list[Any], name: Any, header: Hashable, needed: bool) -> int:
        """Return a column's position, or -1. Its exact header beats another spelling."""
        at = [n for n, own in enumerate(present) if own == header]
        at = at or [n for n, own in enumerate(present) if letters(own) == letters(header)]
        # pandas renames the second of two equal headers.
        if len(at) + (bool(at) and f"{header}.1" in present) > 1:
            raise ValueError(f"{self.name} has two columns called {header!r}. Rename or drop one.")
        if needed and not at:
            raise ValueError(
                f"{self.name} has no column {header!r}; its columns are {present!r:.300}. Say "
                f"which to use with columns={ {name: '...'} }, or --columns {name}=... on the "
                "command line."
            )
        return at[0] if at else -1


def _headers(
    columns: Columns, required: Sequence[str], optional: Sequence[str]
) -> dict[str, Hashable]:
    """Return the header to look for under each standard name."""
    standard = [*required, *optional]
    for name, header in columns.items():
        if name not in standard or (header is None and name in required):
            raise ValueError(
                f"columns has the entry {name!r}: {header!r}. Its keys are among {standard}, and "
                "its values are the table's own headers."
            )
    # A header that was given another role no longer plays its default one.
    taken = set(map(letters, columns.values()))
    defaults = {n: n for n in standard if n in required or letters(n) not in taken}
    return {name: header for name, header in {**defaults, **columns}.items() if header is not None}

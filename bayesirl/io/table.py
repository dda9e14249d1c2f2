"""The wanted columns of a CSV file or DataFrame, and the row that each cell came from."""

import os
import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesirl.io.names import BLANK, Names

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Columns: TypeAlias = Mapping[str, Hashable | None]

_NUMERIC = ("step", "probability")


class Table:
    """A table's columns under their standard names, without its empty rows."""

    def __init__(
        self,
        source: Source,
        columns: Columns | None,
        *,
        required: Sequence[str],
        optional: Sequence[str] = (),
    ) -> None:
        columns = dict(columns or {})
        headers = _headers(columns, required, optional)
        if isinstance(source, pd.DataFrame):
            self.name, self._unit, frame = "DataFrame", "index", source
        elif isinstance(source, str | os.PathLike):
            self.name, self._unit = os.fspath(source), "row"
            frame = _parse(Path(source), [headers[n] for n in headers if n not in _NUMERIC])
        else:
            raise TypeError(f"Give the path of a CSV file, or a DataFrame; got {source!r:.60}.")
        found = {
            name: header
            for name, header in headers.items()
            if self._has(frame, name, header, needed=name in required or name in columns)
        }
        self._frame = frame[list(found.values())].set_axis(list(found), axis=1).dropna(how="all")
        if self._frame.empty:
            raise ValueError(f"{self.name} has no rows of data. Check that it is the right table.")

    def __contains__(self, column: str) -> bool:
        return column in self._frame

    def row(self, position: int) -> str:
        """Name a row as its owner sees it: by spreadsheet row number, or by DataFrame index."""
        return f"{self._unit} {self._frame.index[position]}"

    def error(self, position: int, problem: str) -> ValueError:
        """Return the error for a problem in one row."""
        return ValueError(f"{self.name}, {self.row(position)}: {problem}")

    def names(self, column: str, *, allow_blank: bool = False) -> Names:
        """Return a column of ids or names."""
        names = Names.of(column, self._frame[column])
        if not allow_blank:
            self._refuse_blank(column, names.codes == BLANK)
        return names

    def numbers(self, column: str) -> NDArray[Any]:
        """Return a column of finite numbers. Integers stay integers, so long ones stay apart."""
        cells = self._frame[column]
        self._refuse_blank(column, cells.isna().to_numpy())
        parsed = pd.to_numeric(cells, errors="coerce")
        if (bad := ~np.isfinite(parsed.to_numpy(np.float64, na_value=np.nan))).any():
            position = int(bad.argmax())
            raise self.error(
                position,
                f"{column} is {str(cells.iloc[position])!r}. Give a plain number, with a point "
                "for decimals and no units or separators.",
            )
        return parsed.to_numpy(np.int64 if parsed.dtype.kind == "i" else np.float64)

    def _refuse_blank(self, column: str, blank: NDArray[np.bool_]) -> None:
        if blank.any():
            raise self.error(int(blank.argmax()), f"{column} is blank. Fill it in or drop the row.")

    def _has(self, frame: pd.DataFrame, name: str, header: Hashable, *, needed: bool) -> bool:
        present = list(frame.columns)
        # pandas renames the second of two equal headers.
        if present.count(header) + present.count(f"{header}.1") > 1:
            raise ValueError(f"{self.name} has two columns called {header!r}. Rename or drop one.")
        if header in present:
            return True
        # To pass over "Action" as an unrelated column would quietly lose every decision.
        alike = [other for other in present if _letters(other) == _letters(header)]
        if needed or alike:
            way_out = (
                f"Rename {alike[0]!r}, or pass columns={ {name: alike[0]} }."
                if alike
                else f"Say which to use with columns={ {name: '...'} }. A file must be "
                "separated by commas, with the header in its first row."
            )
            raise ValueError(
                f"{self.name} has no column {header!r}; its columns are {present!r:.300}. {way_out}"
            )
        return False


def _letters(header: Hashable) -> str:
    return re.sub(r"[\W_]", "", str(header)).casefold().removesuffix("s")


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
    defaults = {n: n for n in standard if n in required or n not in columns.values()}
    return {name: header for name, header in {**defaults, **columns}.items() if header is not None}


def _parse(path: Path, text_columns: list[Hashable]) -> pd.DataFrame:
    """Read a CSV file, indexed by the row numbers that a spreadsheet would show."""
    try:
        with warnings.catch_warnings():
            # pandas only warns when it drops the cells of rows that are longer than the header.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            # Mixed types are either in an unused column or reported later, with their row.
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            frame = pd.read_csv(
                path,
                dtype=dict.fromkeys(text_columns, object),  # "007" and "true" are names
                keep_default_na=False,  # and so is "NA"
                na_values=[""],
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    except (ValueError, pd.errors.ParserWarning) as error:
        raise ValueError(
            f"{path} cannot be read as a table ({str(error).strip()}). Save it as CSV in UTF-8, "
            "separated by commas, with the header in its first row; or load it with pandas and "
            "pass the DataFrame."
        ) from None
    frame.index += 2
    return frame

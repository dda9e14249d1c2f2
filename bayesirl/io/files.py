"""Opening a CSV, TSV, Excel or Parquet file, and finding the table in it."""

import csv
import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

DELIMITERS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
HEADER_WITHIN = 50  # rows


@dataclass(frozen=True)
class File:
    """A table's path, with what the file cannot say for itself. Any reader takes one.

    Parameters
    ----------
    sheet
        Of a workbook; by default the only one with the columns that are wanted.
    encoding
        Of a text file; by default UTF-8, with or without a byte-order mark.
    decimal
        ``"."`` or ``","``, for a file in which that is ambiguous.

    Examples
    --------
    >>> source = File("steps.csv", encoding="cp1252")
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None


class Opened(NamedTuple):
    """A file's cells, indexed by the row numbers that a spreadsheet would show."""

    frame: pd.DataFrame
    delimiter: str = ""


def letters(header: Hashable) -> str:
    """Spell a header without its case, spaces, punctuation and plural."""
    return re.sub(r"[\W_]", "", str(header)).casefold().removesuffix("s")


def open_table(file: File, wanted: Sequence[Hashable], texts: Sequence[Hashable]) -> Opened:
    """Read a file whose header is the first row with the most of the `wanted` names.

    The columns `texts` stay as they were typed, so that "007" and "NA" are names.
    """
    path, known, named = Path(file.path), set(map(letters, wanted)), set(map(letters, texts))

    def matches(row: Iterable[Any]) -> int:
        return len(known.intersection(map(letters, row)))

    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if file.decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {file.decimal!r}.")
    try:
        if path.suffix.lower() in WORKBOOKS:
            # calamine warns of how pandas calls it.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                return Opened(_sheet(path, file.sheet, matches))
        if file.sheet is not None:
            raise ValueError("it is not a workbook, so it has no sheets")
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = pd.read_parquet(path)
            frame = frame.reset_index(drop=not any(frame.index.names))
            return Opened(frame.set_axis(range(1, len(frame) + 1)))
        return _text(path, file.encoding, matches, named)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be read as text ({error}). Save it as CSV in UTF-8, or name its "
            "encoding: File(path, encoding='cp1252'), or --encoding on the command line."
        ) from None
    except (OSError, MemoryError):
        raise
    except Exception as error:  # each engine has errors of its own
        raise ValueError(f"{path} cannot be read as a table: {str(error).strip()}") from None


def _text(path: Path, encoding: str, matches: Callable[[Any], int], named: set[str]) -> Opened:
    with path.open(encoding=encoding, newline="") as stream:
        lines = list(islice(stream, HEADER_WITHIN))
    rows = [
        (number, delimiter, cells)
        for delimiter in DELIMITERS
        for number, cells in enumerate(
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        )
        if any(cells)
    ]
    if not rows:
        raise ValueError("it is empty.")
    above, delimiter, header = max(rows, key=lambda r: (matches(r[2]), -r[0], len(r[2])))
    # With semicolons a point may separate thousands, so numbers too are kept as typed.
    as_typed = {
        n: object for n, name in enumerate(header) if letters(name) in named or delimiter == ";"
    }
    with warnings.catch_warnings():
        # pandas only warns when it drops the cells of rows that are longer than the header.
        warnings.simplefilter("error", pd.errors.ParserWarning)
        # Mixed types are either in an unused column or reported later, with their row.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        frame = pd.read_csv(
            path,
            sep=delimiter,
            encoding=encoding,
            header=0,
            skiprows=above,
            names=range(len(header)),
            dtype=as_typed,
            keep_default_na=False,
            na_values=[""],
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    frame.index += above + 2
    return Opened(frame.set_axis([name.strip() for name in header], axis=1), delimiter)


def _sheet(path: Path, sheet: str | None, matches: Callable[[Any], int]) -> pd.DataFrame:
    cells: Any = {"header": None, "dtype": object, "keep_default_na": False, "na_values": [""]}
    with pd.ExcelFile(path, engine="calamine") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"it has no sheet {sheet!r}, but {book.sheet_names}.")
        scores = {
            name: [
                0,
                *map(matches, pd.read_excel(book, name, nrows=HEADER_WITHIN, **cells).to_numpy()),
            ]
            for name in (book.sheet_names if sheet is None else [sheet])
        }
        best = max(map(max, scores.values()))
        first, *others = (name for name, own in scores.items() if max(own) == best)
        if others and best:
            raise ValueError(
                f"the sheets {[first, *others]} all have the columns. Name one, as "
                f"File(path, sheet={first!r}), or {path.name}#{first} on the command line."
            )
        frame, above = pd.read_excel(book, first, **cells), max(scores[first].index(best) - 1, 0)
    if frame.empty:
        raise ValueError("it is empty.")
    frame.index += 1
    header = ["" if pd.isna(name) else str(name).strip() for name in frame.iloc[above]]
    return frame.iloc[above + 1 :].set_axis(header, axis=1)
